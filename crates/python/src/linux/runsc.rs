//! One sandbox on the host: its folder and its processes.
//!
//! It changes settings of the whole process and ends all its children, so a process has only one.

use std::fs;
use std::io::{self, ErrorKind};
use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use config::Python;
use rustix::process::{self, Pid, Resource, Rlimit, Signal, WaitOptions};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::bundle;

const CHILDREN: &str = "/proc/thread-self/children";
const NICENESS: i32 = 5;

/// Dropping it destroys the sandbox.
pub struct Sandbox {
    folder: TempDir,
}

impl Sandbox {
    pub fn start(settings: &Python) -> Result<(Self, Child)> {
        let description = bundle::describe(settings)?;
        prepare_process(settings).context("cannot set the sandbox's limits")?;
        let folder = TempDir::with_prefix("countersign-python-")
            .context("cannot make a temporary folder; set TMPDIR to a writable one")?;
        let sandbox = Self { folder };
        let folder = sandbox.folder.path();
        fs::write(folder.join("config.json"), description)?;
        let mut command = Command::new("runsc");
        command
            .arg("--root")
            .arg(folder)
            .args(["--log=errors", "--network=none", "--ignore-cgroups", "--overlay2=none"])
            .args((!process::geteuid().is_root()).then_some("--rootless"))
            .args(["run", "--pid-file=pid"])
            // It names an abstract socket, so it must be unique on the machine.
            .args(folder.file_name())
            .current_dir(folder)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = spawn_on_one_core(command).map_err(|error| match error.kind() {
            ErrorKind::NotFound => {
                anyhow!("runsc is not on PATH; install gVisor (on Debian: apt install runsc)")
            }
            _ => anyhow!("cannot start runsc: {error}"),
        })?;
        Ok((sandbox, child))
    }

    /// The process of gVisor's kernel, once it has booted.
    pub fn pid(&self) -> Option<u32> {
        fs::read_to_string(self.folder.path().join("pid")).ok()?.parse().ok()
    }

    /// Whether runsc itself failed, which its exit status cannot tell from the code's.
    pub fn has_failed(&self) -> bool {
        fs::metadata(self.folder.path().join("errors")).is_ok_and(|log| log.len() > 0)
    }
}

impl Drop for Sandbox {
    /// Orphans become children of the main thread, so this reaches every descendant.
    fn drop(&mut self) {
        loop {
            let children = fs::read_to_string(CHILDREN).unwrap_or_default();
            for pid in children.split(' ').filter_map(|pid| Pid::from_raw(pid.parse().ok()?)) {
                // A child that has not been waited for can always be signalled.
                let _ = process::kill_process(pid, Signal::KILL);
            }
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => {}
                Ok(None) => std::thread::sleep(std::time::Duration::from_millis(1)),
                Err(_) => return,
            }
        }
    }
}

fn prepare_process(settings: &Python) -> Result<()> {
    fs::metadata(CHILDREN).context("the kernel lacks CONFIG_PROC_CHILDREN")?;
    process::set_child_subreaper(Some(process::getpid()))?;
    fs::write("/proc/self/oom_score_adj", "1000")?;
    // A ceiling on gVisor's memory file that holds even if the meter is late. The file starts at
    // 1 GiB and doubles.
    let most = Some((2 * settings.memory_bytes()).next_power_of_two().max(1 << 30));
    Ok(process::setrlimit(Resource::Fsize, Rlimit { current: most, maximum: most })?)
}

/// A child inherits both settings from its thread, and the supervisor must stay free of them.
fn spawn_on_one_core(mut command: Command) -> io::Result<Child> {
    let runtime = tokio::runtime::Handle::current();
    let spawner = std::thread::Builder::new().spawn(move || {
        let _entered = runtime.enter();
        let mut core = CpuSet::new();
        core.set(sched_getcpu());
        sched_setaffinity(None, &core)?;
        process::nice(NICENESS)?;
        command.spawn()
    })?;
    spawner.join().map_err(|_| io::Error::other("its thread failed"))?
}
