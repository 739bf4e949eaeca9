//! The settings of the built-in Python server.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Launch, Target};

/// What each call of `run_python` gets.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default = "Python::unwritten", deny_unknown_fields)]
pub struct Python {
    /// The folder that the code sees as `/`, read-only. Default: a copy of the python3 on PATH.
    pub root: Option<PathBuf>,
    /// The memory of all its processes and files together, in MiB. Default: 512.
    #[schemars(range(min = 64, max = 65536))]
    pub memory_mb: u64,
    /// The most processes and threads. Default: 32.
    #[schemars(range(min = 1, max = 1024))]
    pub processes: u64,
    /// Follows from the server's `timeout`.
    #[schemars(skip)]
    pub deadline: Duration,
}

impl Python {
    /// The hidden subcommand that serves it, given these settings as JSON.
    pub const SERVE: &str = "builtin-python";
    pub(crate) const MAX_CALLS: usize = 4;

    pub fn memory_bytes(&self) -> u64 {
        self.memory_mb << 20
    }

    pub(crate) fn unwritten() -> Self {
        Self { root: None, memory_mb: 512, processes: 32, deadline: Duration::ZERO }
    }

    /// Stops the code a little before the gateway gives up, so that its output still arrives.
    pub(crate) fn end_within(&mut self, timeout: Duration) {
        self.deadline = timeout - (timeout / 4).min(Duration::from_secs(1));
    }

    pub(crate) fn launch(&self) -> Launch {
        let args = self.root.iter().map(|root| format!("root={}", root.display())).collect();
        Launch { command: "builtin:python".into(), args, cwd: None, env: Vec::new() }
    }

    pub(crate) fn target(&self) -> Result<Target, String> {
        // Unlike its path, this still leads to the running binary after an upgrade.
        let command = if cfg!(target_os = "linux") {
            "/proc/self/exe".into()
        } else {
            env::current_exe().map_err(|error| format!("cannot find this program: {error}"))?
        };
        let settings =
            serde_json::to_string(self).map_err(|error| format!("is invalid: {error}"))?;
        let inherited = |name: &str| Some((name.to_owned(), env::var(name).ok()?));
        Ok(Target::Stdio {
            command,
            args: vec![Self::SERVE.into(), settings],
            env: ["TMPDIR", "XDG_CACHE_HOME"].into_iter().filter_map(inherited).collect(),
            cwd: "/".into(),
        })
    }
}
