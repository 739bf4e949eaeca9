//! Starting a confined program.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::sync::Arc;

use tokio::process::Child;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::program::default_search_path;
use crate::{Egress, Error, Plan, proxy, system};

/// Dropping it ends the program with all that it started, and so does the end of this process.
pub struct Confined {
    /// Has the program's three streams, piped, and ends with its status (128 + N for signal N).
    pub child: Child,
    lifeline: UnixStream,
    _proxy: DropGuard,
}

/// If this run of the binary is a sandbox's, does that job and returns how to exit. Must be called
/// before any thread exists.
pub fn enter() -> Option<ExitCode> {
    system::enter()
}

/// `observe` hears of each destination that the program asks the proxy for.
pub async fn spawn(
    mut plan: Plan,
    observe: impl Fn(Egress) + Send + Sync + 'static,
) -> Result<Confined, Error> {
    // Under the gateway's own name for it, so that grants below `~` are where programs look.
    let home = std::env::home_dir()
        .filter(|home| home.is_absolute() && home.parent().is_some() && home.is_dir());
    let home = home.unwrap_or_else(|| "/home/sandbox".into());
    let mut env = vec![
        ("HOME".to_owned(), home.to_string_lossy().into_owned()),
        ("PATH".to_owned(), default_search_path()),
    ];
    env.extend(std::env::var("LANG").map(|language| ("LANG".to_owned(), language)));
    env.append(&mut plan.env);
    let (network, onward) = (plan.network.clone(), plan.onward.clone());
    if !network.is_empty() {
        proxy::add_variables(&mut env);
    }
    let (child, lifeline, listener) = system::start(Plan { env, ..plan }, home).await?;
    let ended = CancellationToken::new();
    if let Some(listener) = listener {
        proxy::serve(listener, network, onward, Arc::new(observe), ended.clone())
            .map_err(|error| Error(format!("cannot start the proxy: {error}")))?;
    }
    Ok(Confined { child, lifeline, _proxy: ended.drop_guard() })
}

impl Confined {
    /// Sends SIGTERM to every process inside.
    pub fn terminate(&self) {
        // It fails only when they have all ended.
        drop((&self.lifeline).write(&[0]));
    }
}
