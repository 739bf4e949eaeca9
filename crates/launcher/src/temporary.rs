//! Removing folders that a package's code has written to.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

/// The gateway's own may lead through a folder that a server can write.
const SYSTEM_PATH: &str = "/usr/bin:/bin:/run/current-system/sw/bin";

/// A private folder that goes when this does.
pub(crate) struct Temporary(PathBuf);

impl Temporary {
    pub fn new(prefix: &str, parent: &Path) -> io::Result<Self> {
        Ok(Self(TempDir::with_prefix_in(prefix, parent)?.keep()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        drop(remove(&self.0));
    }
}

/// `remove_dir_all` recurses, so deeply nested folders would overflow the gateway's stack.
pub(crate) fn remove(folder: &Path) -> io::Result<()> {
    let mut rm = Command::new("rm");
    rm.env("PATH", SYSTEM_PATH).args(["-rf", "--"]).arg(folder);
    if folder.exists() && !rm.output()?.status.success() {
        return Err(io::Error::other(format!("cannot remove {}", folder.display())));
    }
    Ok(())
}
