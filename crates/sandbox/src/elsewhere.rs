//! Systems that cannot confine a server.

use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::ExitCode;

use tokio::process::Child;

use crate::{Error, Plan};

pub(crate) fn enter() -> Option<ExitCode> {
    None
}

pub(crate) async fn start(
    _: Plan,
    _: PathBuf,
) -> Result<(Child, UnixStream, Option<TcpListener>), Error> {
    Err(Error(
        "servers can be confined only on Linux; run the gateway in a Linux virtual machine, \
         or run this server unconfined with `sandbox: off`"
            .into(),
    ))
}
