//! What a confined program may have.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Destination, Error, Onward, Program};

/// Every path is absolute, and is seen inside under the same name. Where paths nest, the deepest
/// decides.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Plan {
    pub program: PathBuf,
    pub args: Vec<String>,
    /// Besides `HOME`, `PATH`, `LANG` and the proxy's variables, which it may override.
    pub env: Vec<(String, String)>,
    /// Is empty inside unless it is granted.
    pub cwd: PathBuf,
    /// What [`crate::Program`] found: readable, and writable where `write` says so. An entry that
    /// leads through a link in `write` grants only its links.
    pub code: Vec<PathBuf>,
    /// Besides the system's folders.
    pub read: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    /// Can be neither read, replaced nor created, even inside a granted folder.
    pub hidden: Vec<PathBuf>,
    #[serde(skip)]
    pub network: Vec<Destination>,
    #[serde(skip)]
    pub onward: Option<Onward>,
    /// The exception to the rule on names. The gateway's own folders are not hidden from these.
    pub moved: Vec<Moved>,
    pub quotas: Quotas,
}

/// A file or folder of the host that has another name inside.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Moved {
    pub from: PathBuf,
    pub to: PathBuf,
    pub write: bool,
}

/// For all of a sandbox's processes together.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Quotas {
    /// In bytes, with the files in its private folders.
    pub memory: u64,
    /// Processor cores.
    pub cpu: usize,
    /// Threads count as processes.
    pub processes: u64,
}

impl Plan {
    /// Looks for `program`, and adds what it needs in order to start. Blocks.
    pub fn with_program(mut self) -> Result<Self, Error> {
        let search_path =
            self.env.iter().find(|(name, _)| name == "PATH").map(|(_, value)| value.as_str());
        let program =
            Program::find(&self.program, &self.args, &self.cwd, search_path, &self.write)?;
        self.env.push(("PATH".into(), program.search_path));
        Ok(Self { program: program.path, code: program.code, ..self })
    }

    /// Passes an operator's grant unless it lies in a hidden folder, where the deeper path would win.
    pub fn outside_hidden(&self, grant: PathBuf) -> Result<PathBuf, Error> {
        let real = |path: &Path| {
            path.ancestors().find_map(|above| {
                Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?))
            })
        };
        let granted = real(&grant).unwrap_or_default();
        match self.hidden.iter().find(|own| real(own).is_some_and(|own| granted.starts_with(own))) {
            Some(own) => Err(Error(format!(
                "{} cannot be granted, since {} is the gateway's own; give the server another place",
                grant.display(),
                own.display()
            ))),
            None => Ok(grant),
        }
    }
}

impl Default for Quotas {
    fn default() -> Self {
        Self { memory: 2 << 30, cpu: 4, processes: 512 }
    }
}
