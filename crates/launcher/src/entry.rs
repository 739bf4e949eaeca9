//! What runs in place of a launcher's line.

use std::path::{Path, PathBuf};

use sandbox::{Moved, Plan, Program};

use crate::{Error, PACKAGE, data};

pub struct Entry {
    /// For the server. They may still hold `{user}` and `{tenant}`.
    pub args: Vec<String>,
    /// Within the installation, if there is one.
    pub(crate) program: PathBuf,
    pub(crate) installation: Option<Installation>,
}

pub(crate) struct Installation {
    pub files: PathBuf,
    /// Chosen by the gateway: nothing that a package wrote may widen what it sees.
    pub interpreter: Program,
    /// For a Node.js server, the folder that holds each owner's data.
    pub data: Option<PathBuf>,
}

impl Entry {
    /// Makes `plan` run this. `owner` names those who share the process. Blocks.
    pub fn run_in(&self, mut plan: Plan, owner: &str) -> Result<Plan, Error> {
        let Some(Installation { files, interpreter, data }) = &self.installation else {
            return Ok(Plan { program: self.program.clone(), ..plan }.with_program()?);
        };
        plan.moved.push(Moved { from: files.clone(), to: PACKAGE.into(), write: false });
        let (script, root) = (files.join(&self.program).canonicalize()?, files.canonicalize()?);
        let beside = script.parent().and_then(|folder| folder.strip_prefix(&root).ok());
        if let (Some(data), Some(beside)) = (data, beside)
            && beside.components().count() > 1
            && !beside.ends_with(".bin")
        {
            plan.moved.extend(data::mounts(files, beside, &data.join(owner))?);
        }
        let program = Path::new(PACKAGE).join(&self.program);
        let programs = program.parent().unwrap_or(&program).display();
        plan.env.push(("PATH".into(), format!("{programs}:{}", interpreter.search_path)));
        Ok(Plan { program, code: interpreter.code.clone(), ..plan })
    }
}
