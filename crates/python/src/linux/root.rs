//! The folder that the code sees as `/`.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

const ADVICE: &str = "put Python 3 on PATH (on Debian: apt install python3), or set `python.root`";

/// Copies the `python3` on PATH into the cache, unless it is there already.
pub async fn copy_of_python() -> Result<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no cache folder; set HOME or XDG_CACHE_HOME")?
        .join("countersign/python");
    let copied = Command::new("python3")
        .args(["-I", "-S", "-c", include_str!("copy_root.py")])
        .arg(&cache)
        .stdin(Stdio::null())
        .output()
        .await
        .with_context(|| format!("cannot start python3; {ADVICE}"))?;
    ensure!(
        copied.status.success(),
        "cannot copy Python into {} ({}); make that folder writable or set XDG_CACHE_HOME, and {ADVICE}",
        cache.display(),
        String::from_utf8_lossy(&copied.stderr).lines().last().unwrap_or_default(),
    );
    Ok(String::from_utf8(copied.stdout)?.trim_end().into())
}

/// Python's path as the code sees it.
pub fn interpreter(root: &Path) -> Result<PathBuf> {
    ensure!(
        root.canonicalize().ok().is_none_or(|root| root.parent().is_some()),
        "`python.root` would show the code this whole machine; name a folder made for it"
    );
    let found = ["usr/local/bin/python3", "usr/bin/python3"]
        .into_iter()
        .find(|path| root.join(path).symlink_metadata().is_ok());
    found.map(|path| Path::new("/").join(path)).with_context(|| {
        format!(
            "{} holds neither usr/local/bin/python3 nor usr/bin/python3; set `python.root` to a \
             root file system with Python, or remove it",
            root.display()
        )
    })
}
