//! A server's installations. Each is a folder that appears whole, named for its versions.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use config::{Endpoint, Resolved};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wire::Digest;
use wire::text::excerpt;

use crate::digests::Tree;
use crate::entry::Installation;
use crate::install::{Installed, Site, Tools};
use crate::line::{Line, Manager};
use crate::temporary::{Temporary, remove};
use crate::{Entry, Error, Found, blocking, npm, uv};

const FILES: &str = "files";
const RECEIPT: &str = "receipt.json";

#[derive(Clone)]
pub(crate) struct Cache {
    root: PathBuf,
    line: Line,
    endpoint: Endpoint,
}

/// Beside the files, where no package's code can write.
#[derive(Serialize, Deserialize)]
struct Receipt {
    installed: Installed,
    /// Also covers what the lock's digest leaves out, such as compiled bytecode.
    seal: Digest,
}

impl Cache {
    pub fn new(endpoint: &Endpoint, line: Line) -> Self {
        Self { root: endpoint.folder.join("packages"), line, endpoint: endpoint.clone() }
    }

    pub async fn find(self, keep: Option<&Resolved>) -> Result<Found, Error> {
        let kept = keep.map(|pinned| self.folder(&pinned.packages));
        let folder = match kept.filter(|folder| folder.exists()) {
            Some(folder) => folder,
            None => self.install(keep).await?,
        };
        let mut found = blocking(move || self.examine(&folder)).await?;
        if let (Some(now), Some(pinned)) = (&mut found.resolved, keep) {
            // Another platform may need more or fewer of them.
            now.packages.clone_from(&pinned.packages);
        }
        Ok(found)
    }

    fn folder(&self, packages: &BTreeMap<String, Value>) -> PathBuf {
        let key = json!([packages, self.line.command, self.line.python]).to_string();
        self.root.join(format!("{:.16}", Digest::of(key).hex().as_ref()))
    }

    async fn install(&self, keep: Option<&Resolved>) -> Result<PathBuf, Error> {
        let root = self.root.clone();
        let turn = blocking(move || {
            DirBuilder::new().recursive(true).mode(0o700).create(&root)?;
            let turn = File::open(&root)?;
            turn.lock()?;
            Ok(turn)
        })
        .await?;
        let kept = keep.map(|pinned| self.folder(&pinned.packages));
        if let Some(made_meanwhile) = kept.clone().filter(|folder| folder.exists()) {
            return Ok(made_meanwhile);
        }
        let requests = self.line.requests().collect::<Vec<_>>().join(" ");
        let wanted = excerpt(keep.map_or(&requests, |pinned| &pinned.name), 200);
        tracing::info!("installing {wanted}");
        let draft = Temporary::new("draft-", &self.root)?;
        let hidden = self.endpoint.sandbox.iter().flat_map(|own| own.hidden.clone()).collect();
        let site =
            Site { files: draft.path().join(FILES), tools: Tools::of(&self.endpoint), hidden };
        fs::create_dir(&site.files)?;
        let installed = match self.line.manager {
            Manager::Npm => npm::install(&self.line, keep, &site).await,
            Manager::Uv => uv::install(&self.line, keep, &site).await,
        };
        let installed = installed.map_err(|why| format!("cannot install {wanted}: {why}"))?;
        let folder = kept.unwrap_or_else(|| self.folder(&installed.packages));
        let cache = self.clone();
        blocking(move || {
            cache.publish(draft.path(), installed, &folder)?;
            cache.sweep(&folder)?;
            drop(turn);
            Ok(folder)
        })
        .await
    }

    fn publish(&self, draft: &Path, installed: Installed, folder: &Path) -> Result<(), Error> {
        let files = draft.join(FILES).canonicalize()?;
        let program = files.join(&installed.entry).canonicalize();
        if !program.is_ok_and(|program| program.starts_with(&files) && program.is_file()) {
            let command = installed.entry.file_name().unwrap_or_default().to_string_lossy();
            let option =
                if self.line.manager == Manager::Npm { "npx --package" } else { "uvx --from" };
            return Err(Error::Failed(format!(
                "{} has no program named `{command}`; name one, as in `{option} PACKAGE PROGRAM`",
                installed.name
            )));
        }
        let receipt = Receipt { installed, seal: Tree::read(&files)?.digest(|_| true) };
        fs::write(draft.join(RECEIPT), serde_json::to_vec(&receipt).map_err(io::Error::from)?)?;
        if folder.exists() {
            // Processes may be running from it.
            let before = self.examine(folder)?;
            if before.damaged.is_none() && before.resolved == self.examine(draft)?.resolved {
                return Ok(());
            }
            fs::rename(folder, Temporary::new("replaced-", &self.root)?.path())?;
        }
        Ok(fs::rename(draft, folder)?)
    }

    /// Leaves the newest installation and the pinned one.
    fn sweep(&self, newest: &Path) -> io::Result<()> {
        let pinned = self.endpoint.resolved.as_ref().map(|pinned| self.folder(&pinned.packages));
        for entry in fs::read_dir(&self.root)? {
            let folder = entry?.path();
            if folder != newest && Some(&folder) != pinned.as_ref() {
                // What cannot be removed costs only space.
                drop(remove(&folder));
            }
        }
        Ok(())
    }

    fn examine(&self, folder: &Path) -> Result<Found, Error> {
        let files = folder.join(FILES);
        let receipt = fs::read(folder.join(RECEIPT)).ok();
        let receipt = receipt.and_then(|text| serde_json::from_slice::<Receipt>(&text).ok());
        let intact = receipt.zip(Tree::read(&files).ok());
        let intact = intact.filter(|(receipt, tree)| {
            let python = receipt.installed.python.as_deref();
            tree.digest(|_| true) == receipt.seal && python.is_none_or(Path::exists)
        });
        let Some((Receipt { installed, .. }, _)) = intact else {
            let resolved = self.endpoint.resolved.clone();
            return Ok(Found { resolved, damaged: Some(folder.into()), entry: None });
        };
        let Installed { name, platform, digest, packages, entry, python } = installed;
        let data = python.is_none().then(|| self.endpoint.folder.join("data"));
        let interpreter = python.unwrap_or_else(|| "node".into());
        let interpreter = Tools::of(&self.endpoint).find(&interpreter, Path::new("/"))?;
        let installation = Some(Installation { files, interpreter, data });
        Ok(Found {
            resolved: Some(Resolved { name, digests: [(platform, digest)].into(), packages }),
            damaged: None,
            entry: Some(Entry { program: entry, args: self.line.args.clone(), installation }),
        })
    }
}
