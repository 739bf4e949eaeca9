//! Starting a server's process, and ending it with all that it started.

use std::collections::HashSet;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use config::Sandbox;
use launcher::Entry;
use memchr::memmem::Finder;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};
use sandbox::{Confined, Egress, Plan};
use tokio::process::{Child, Command};
use tokio::time::timeout;
use wire::text::excerpt;

use crate::Failure;
use crate::personal::Names;

/// All that a server inherits. Launchers need these to find an interpreter and their cache.
const INHERITED: [&str; 3] = ["PATH", "HOME", "LANG"];
const GRACE: Duration = Duration::from_secs(1);
const MAX_ERROR_BYTES: usize = 4096;
const MAX_HINTS: usize = 20;

pub(crate) enum Process {
    Confined(Confined, Arc<Adviser>),
    Free { child: Child, group: Option<Pid> },
}

/// Tells the operator, once each, which grants a server seems to lack.
pub(crate) struct Adviser {
    server: Arc<str>,
    plan: Plan,
    given: Mutex<HashSet<String>>,
}

/// The command as one user's process runs it, without grants.
pub(crate) fn plan(
    program: &Path,
    args: &[String],
    env: &[(String, String)],
    cwd: &Path,
    names: &Names,
) -> Plan {
    Plan {
        program: program.to_owned(),
        args: args.iter().map(|arg| names.fill(arg)).collect(),
        env: env.iter().map(|(name, value)| (name.clone(), names.fill(value))).collect(),
        cwd: names.fill_path(cwd),
        ..Plan::default()
    }
}

pub(crate) async fn confine(
    server: Arc<str>,
    plan: Plan,
    grants: Sandbox,
    names: Names,
    entry: Option<(Arc<Entry>, String)>,
    observe: impl Fn(Egress) + Send + Sync + 'static,
) -> Result<Process, Failure> {
    let granted = tokio::task::spawn_blocking(move || {
        let plan = grant(plan, grants, &names)?;
        match entry {
            Some((entry, sharers)) => entry.run_in(plan, &sharers).map_err(unreachable),
            None => plan.with_program().map_err(unreachable),
        }
    });
    let plan = granted.await.map_err(unreachable)??;
    let confined = sandbox::spawn(plan.clone(), observe).await.map_err(unreachable)?;
    Ok(Process::Confined(confined, Adviser { server, plan, given: Mutex::default() }.into()))
}

fn grant(plan: Plan, grants: Sandbox, names: &Names) -> Result<Plan, Failure> {
    let Sandbox { read, write, network, quotas, hidden } = grants;
    let mut plan = Plan { network, quotas, hidden, ..plan };
    for written in write {
        let path = plan.outside_hidden(names.fill_path(&written)).map_err(unreachable)?;
        if path != written && !path.exists() {
            let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
            created.map_err(|error| {
                unreachable(format!("cannot create {}: {error}", path.display()))
            })?;
        }
        plan.write.push(path);
    }
    for written in read {
        let path = plan.outside_hidden(names.fill_path(&written)).map_err(unreachable)?;
        // A user who has no folder yet simply sees none.
        if path == written || path.exists() {
            plan.read.push(path);
        }
    }
    Ok(plan)
}

pub(crate) fn spawn_unconfined(plan: &Plan) -> Result<Process, Failure> {
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let child = Command::new(&plan.program)
        .args(&plan.args)
        .env_clear()
        .envs(inherited)
        .envs(plan.env.iter().map(|(name, value)| (name, value)))
        .current_dir(&plan.cwd)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|error| {
            let (program, cwd) = (plan.program.display(), plan.cwd.display());
            Failure::Unreachable(match error.kind() {
                std::io::ErrorKind::NotFound => {
                    format!(
                        "the command `{program}` was not found (in {cwd}); check `command` and PATH"
                    )
                }
                _ => format!("cannot start `{program}`: {error}"),
            })
        })?;
    let group = child.id().and_then(|id| Pid::from_raw(id.try_into().ok()?));
    Ok(Process::Free { child, group })
}

impl Process {
    pub fn child(&mut self) -> &mut Child {
        match self {
            Self::Confined(Confined { child, .. }, _) | Self::Free { child, .. } => child,
        }
    }

    pub fn adviser(&self) -> Option<Arc<Adviser>> {
        if let Self::Confined(_, adviser) = self { Some(adviser.clone()) } else { None }
    }

    /// Call after closing its input, which is the polite request to stop.
    pub async fn stop(mut self) -> Option<ExitStatus> {
        for signal in [Signal::TERM, Signal::KILL] {
            if timeout(GRACE, self.child().wait()).await.is_ok() {
                break;
            }
            self.signal(signal);
        }
        self.child().wait().await.ok()
    }

    /// These fail only when nobody is left to signal.
    fn signal(&mut self, signal: Signal) {
        match self {
            Self::Confined(confined, _) if signal == Signal::TERM => confined.terminate(),
            Self::Confined(confined, _) => drop(confined.child.start_kill()),
            Self::Free { group, .. } => drop(group.map(|group| kill_process_group(group, signal))),
        }
    }
}

impl Drop for Process {
    /// A wrapper script's children outlive it.
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}

impl Adviser {
    /// Only short replies that may be errors are read, since every call passes here.
    pub fn hear_reply(&self, line: &[u8]) {
        static FAILED: LazyLock<Finder> = LazyLock::new(|| Finder::new(b"rror\""));
        if line.len() <= MAX_ERROR_BYTES && FAILED.find(line).is_some() {
            self.hear(line);
        }
    }

    pub fn hear(&self, text: &[u8]) {
        let mut given = self.given.lock();
        if given.len() < MAX_HINTS
            && let Some(advice) = self.plan.advice(text)
            && given.insert(advice.clone())
        {
            tracing::warn!("server {} is confined: {}", self.server, excerpt(&advice, 500));
        }
    }
}

fn unreachable(cause: impl ToString) -> Failure {
    Failure::Unreachable(cause.to_string())
}
