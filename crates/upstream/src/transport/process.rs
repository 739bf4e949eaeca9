//! Starting a server's process, and ending it with all that it started.

use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};
use tokio::time::timeout;

use crate::Failure;

/// All that a server inherits. Launchers need these to find an interpreter and their cache.
const INHERITED: [&str; 3] = ["PATH", "HOME", "LANG"];
const GRACE: Duration = Duration::from_secs(1);

pub(super) struct Process {
    pub child: Child,
    group: Option<Pid>,
}

pub(super) fn spawn(
    program: &Path,
    args: &[String],
    env: &[(String, String)],
    cwd: &Path,
) -> Result<Process, Failure> {
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    let child = Command::new(program)
        .args(args)
        .env_clear()
        .envs(inherited)
        .envs(env.iter().map(|(name, value)| (name, value)))
        .current_dir(cwd)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .map_err(|error| {
            let (program, cwd) = (program.display(), cwd.display());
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
    Ok(Process { child, group })
}

impl Process {
    /// Call after closing its input, which is the polite request to stop.
    pub async fn stop(mut self) -> Option<ExitStatus> {
        for signal in [Signal::TERM, Signal::KILL] {
            if timeout(GRACE, self.child.wait()).await.is_ok() {
                break;
            }
            self.signal(signal);
        }
        self.child.wait().await.ok()
    }

    fn signal(&self, signal: Signal) {
        if let Some(group) = self.group {
            // It fails only when the group is already empty.
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Process {
    /// A wrapper script's children outlive it.
    fn drop(&mut self) {
        self.signal(Signal::KILL);
    }
}
