//! Running a package manager.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use parking_lot::Mutex;
use sandbox::{Moved, Plan, Program};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::PACKAGE;
use crate::install::Site;
use crate::network::Network;

const INSTALL_TIMEOUT: Duration = Duration::from_mins(10);
const QUESTION_TIMEOUT: Duration = Duration::from_secs(30);
const KEPT_BYTES: usize = 1200;

/// One confined step of an installation. It has nothing of the server's own entry.
pub(crate) struct Job {
    pub plan: Plan,
    pub network: Network,
}

impl Job {
    pub fn new(program: &Program, site: &Site) -> Self {
        let plan = Plan {
            program: program.path.clone(),
            code: program.code.clone(),
            env: vec![("PATH".into(), program.search_path.clone())],
            cwd: PACKAGE.into(),
            moved: vec![Moved { from: site.files.clone(), to: PACKAGE.into(), write: true }],
            hidden: site.hidden.clone(),
            ..Plan::default()
        };
        Self { plan, network: Network::default() }
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.plan.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Passes on some of the gateway's own variables.
    pub fn inherit(&mut self, wanted: impl Fn(&str) -> bool) {
        self.plan.env.extend(variables().filter(|(name, _)| wanted(name)));
    }

    pub async fn run(self) -> Result<(), String> {
        let Self { mut plan, network } = self;
        network.grant(&mut plan).await?;
        let name = plan.program.file_name().unwrap_or_default().display().to_string();
        let refused = Arc::new(Mutex::new(None));
        let noted = refused.clone();
        let observe = move |egress: sandbox::Egress| {
            if egress.refusal.is_some() {
                *noted.lock() = Some(egress.destination);
            }
        };
        let mut confined = sandbox::spawn(plan, observe).await.map_err(|why| why.to_string())?;
        let child = &mut confined.child;
        drop(child.stdin.take());
        let (stdout, stderr) = (tail(child.stdout.take()), tail(child.stderr.take()));
        let ended = timeout(INSTALL_TIMEOUT, async { tokio::join!(child.wait(), stdout, stderr) });
        let (status, stdout, stderr) =
            ended.await.map_err(|_| format!("{name} did not finish within {INSTALL_TIMEOUT:?}"))?;
        let status = status.map_err(|error| error.to_string())?;
        if status.success() {
            return Ok(());
        }
        let blocked = refused.lock().take().map(|destination| {
            format!(
                "it asked for {destination}, but an installation may reach only its registry; \
                 if it needs that, install the server yourself and name its program in `command`. "
            )
        });
        let said = if stderr.is_empty() { stdout } else { stderr };
        Err(format!("{}{name} failed ({status}): {said}", blocked.unwrap_or_default()))
    }
}

/// Asks the operator's own package manager about its settings, unconfined. It runs no package's
/// code, and in no folder that a server could have put settings in.
pub(crate) async fn ask(program: &Program, args: &[&str]) -> Result<String, String> {
    let mut command = Command::new(&program.path);
    command.args(args).env("PATH", &program.search_path).current_dir("/");
    let output =
        timeout(QUESTION_TIMEOUT, command.stdin(Stdio::null()).kill_on_drop(true).output());
    let output = output.await.unwrap_or(Err(io::ErrorKind::TimedOut.into()));
    let output =
        output.map_err(|error| format!("cannot run {}: {error}", program.path.display()))?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).trim().to_owned());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The gateway's own.
pub(crate) fn variables() -> impl Iterator<Item = (String, String)> {
    env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
}

async fn tail(stream: Option<impl AsyncRead + Unpin>) -> String {
    let Some(mut stream) = stream else { return String::new() };
    let mut kept = Vec::with_capacity(4 * KEPT_BYTES);
    while stream.read_buf(&mut kept).await.is_ok_and(|read| read > 0) {
        kept.drain(..kept.len().saturating_sub(KEPT_BYTES));
    }
    String::from_utf8_lossy(&kept).trim().to_owned()
}
