//! Confinement by namespaces, Landlock and seccomp, set up by a second run of this binary.

mod control;
mod filter;
mod init;
mod layout;
mod quotas;
mod restrict;
mod root;
mod sys;

use std::fmt::Display;
use std::io;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{ExitCode, Stdio};

use serde::{Deserialize, Serialize};
use tokio::process::{Child, ChildStdin, Command};

use crate::{Error, Plan};

const ENTRY: &str = "countersign-sandbox";
const APPARMOR: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

#[derive(Serialize, Deserialize)]
struct Order {
    plan: Plan,
    home: PathBuf,
    proxied: bool,
}

pub(crate) fn enter() -> Option<ExitCode> {
    (std::env::args_os().next()? == ENTRY).then(|| init::run().into())
}

/// Returns once the program runs, with the socket that keeps it alive and the proxy's listener.
pub(crate) async fn start(
    plan: Plan,
    home: PathBuf,
) -> Result<(Child, UnixStream, Option<TcpListener>), Error> {
    const STARTING: &str = "cannot start the sandbox";
    let (socket, theirs) = UnixStream::pair().or_say(STARTING)?;
    let (input, stdin) = io::pipe().or_say(STARTING)?;
    // This path still works after an upgrade has replaced the binary.
    let mut child = Command::new("/proc/self/exe")
        .arg0(ENTRY)
        .env_clear()
        .stdin(OwnedFd::from(theirs))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(0)
        .kill_on_drop(true)
        .spawn()
        .or_say(STARTING)?;
    child.stdin = Some(ChildStdin::from_std(OwnedFd::from(stdin).into()).or_say(STARTING)?);
    let order = Order { proxied: !plan.network.is_empty(), plan, home };
    let exchange = tokio::task::spawn_blocking(move || {
        control::send(&socket, &order, Some(input.as_fd()))?;
        control::receive::<Option<String>>(&socket).map(|report| (socket, report))
    });
    match exchange.await.or_say(STARTING)?.or_say(STARTING)? {
        (socket, (None, listener)) => Ok((child, socket, listener.map(TcpListener::from))),
        (_, (Some(cause), _)) => Err(Error(cause)),
    }
}

trait Explain<T> {
    fn or_say(self, what: &str) -> Result<T, Error>;
}

impl<T, E: Display> Explain<T> for Result<T, E> {
    fn or_say(self, what: &str) -> Result<T, Error> {
        self.map_err(|error| Error(format!("{what}: {error}")))
    }
}

/// For a step that this system's policy may forbid.
fn refused(step: &str, error: &io::Error) -> Error {
    let is_ubuntu = [APPARMOR.to_owned(), format!("{}{APPARMOR}", root::HOST)]
        .iter()
        .any(|file| std::fs::read(file).is_ok_and(|value| value.starts_with(b"1")));
    let fix = if is_ubuntu {
        "AppArmor restricts user namespaces here: give countersign a profile with `userns,`"
    } else {
        "allow user namespaces (sysctl user.max_user_namespaces), and in a container use \
         `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
         --security-opt systempaths=unconfined`"
    };
    Error(format!(
        "this system does not let the sandbox {step} ({error}); {fix} (see docs/sandbox.md), \
         or run the server unconfined with `sandbox: off`"
    ))
}

fn kernel_version() -> (u32, u32) {
    let system = rustix::system::uname();
    let release = system.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap_or(0));
    (numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
}
