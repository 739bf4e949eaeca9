//! What the two package managers have in common.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{env, io};

use config::{Endpoint, Target};
use sandbox::{Program, is_out_of_reach};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use wire::Digest;

use crate::digests::Tree;
use crate::temporary::Temporary;
use crate::{Error, blocking};

/// Where an installation is being made.
pub(crate) struct Site {
    pub files: PathBuf,
    pub tools: Tools,
    /// The gateway's own files.
    pub hidden: Vec<PathBuf>,
}

/// Where a server's package manager and interpreter are looked for.
#[derive(Clone)]
pub(crate) struct Tools {
    search_path: String,
    writable: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Installed {
    pub name: String,
    pub platform: String,
    /// For the lock.
    pub digest: Digest,
    pub packages: BTreeMap<String, Value>,
    /// Within the files.
    pub entry: PathBuf,
    pub python: Option<PathBuf>,
}

impl Site {
    /// It may be run unconfined, so it must be none that the server could have written.
    pub async fn tool(&self, name: &str) -> Result<Program, Error> {
        let (tools, name) = (self.tools.clone(), PathBuf::from(name));
        blocking(move || tools.find_out_of_reach(&name)).await
    }

    pub async fn tree(&self) -> Result<Tree, Error> {
        let files = self.files.clone();
        blocking(move || Ok(Tree::read(&files)?)).await
    }

    /// A folder that only the jobs that are granted it can see.
    pub fn scratch(&self) -> io::Result<Temporary> {
        Temporary::new("scratch-", self.files.parent().unwrap_or(&self.files))
    }
}

impl Tools {
    pub fn of(endpoint: &Endpoint) -> Self {
        let mut search_path = env::var("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin".into());
        if let Target::Stdio { command, env, .. } = &endpoint.target {
            if let Some((_, own)) = env.iter().find(|(name, _)| name == "PATH") {
                search_path.clone_from(own);
            }
            // `/opt/node/bin/npx` means the npm and Node.js that are there.
            if let Some(beside) = command.parent().filter(|folder| folder.is_absolute()) {
                search_path = format!("{}:{search_path}", beside.display());
            }
        }
        let writable = endpoint.sandbox.iter().flat_map(|grants| grants.write.clone()).collect();
        Self { search_path, writable }
    }

    pub fn find(&self, command: &Path, cwd: &Path) -> Result<Program, Error> {
        Ok(Program::find(command, &[], cwd, Some(&self.search_path), &self.writable)?)
    }

    fn find_out_of_reach(&self, name: &Path) -> Result<Program, Error> {
        let is_safe = |path: &Path| is_out_of_reach(path, &self.writable);
        let folders: Vec<_> = self.search_path.split(':').filter(|f| is_safe(f.as_ref())).collect();
        let safe = Self { search_path: folders.join(":"), ..self.clone() };
        let root = Path::new("/");
        if let Some(program) = safe.find(name, root).ok().filter(|found| is_safe(&found.path)) {
            return Ok(program);
        }
        Err(Error::Failed(format!(
            "{} lies in `sandbox.write`, where the server could replace it; grant less, \
             or install it elsewhere",
            self.find(name, root)?.path.display()
        )))
    }
}
