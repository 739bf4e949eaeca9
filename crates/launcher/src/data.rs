//! Room for a Node.js server that keeps its data beside its code.
//!
//! The folder of its entry point becomes a data folder, with each installed file mounted into it
//! read-only. So the server can add files there, and change none that was installed.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use sandbox::Moved;

use crate::{Error, PACKAGE};

/// Each costs a mount at every start.
const MAX_ENTRIES: usize = 100;
const CODE: [&str; 6] = ["cjs", "js", "mjs", "node", "ts", "wasm"];
const RESOLVING: [&str; 2] = ["node_modules", "package.json"];

/// The mounts that put `data` at `beside`, a folder within `files`.
pub(crate) fn mounts(files: &Path, beside: &Path, data: &Path) -> Result<Vec<Moved>, Error> {
    let installed = names(&files.join(beside))?;
    let from = |name: &PathBuf| files.join(beside).join(name);
    if installed.len() > MAX_ENTRIES || installed.iter().any(|name| from(name).is_symlink()) {
        return Ok(Vec::new());
    }
    DirBuilder::new().recursive(true).mode(0o700).create(data)?;
    for name in names(data)?.iter().filter(|name| !installed.contains(name)) {
        let path = data.join(name);
        // Mounting leaves empty files and folders, which an update may have no use for.
        let is_empty = || path.symlink_metadata().is_ok_and(|about| about.len() == 0);
        let is_cleared =
            || fs::remove_dir(&path).is_ok() || is_empty() && fs::remove_file(&path).is_ok();
        if could_be_loaded(name, &installed) && !is_cleared() {
            return Err(Error::Failed(format!(
                "it has put {} beside its code, where Node.js could load it; remove that",
                path.display()
            )));
        }
    }
    let inside = Path::new(PACKAGE).join(beside);
    let code = installed.iter().map(|name| Moved {
        from: from(name),
        to: inside.join(name),
        write: false,
    });
    Ok(code.chain([Moved { from: data.into(), to: inside.clone(), write: true }]).collect())
}

/// `require("./x")` tries `x`, `x.js`, `x.json` and `x/index.js`, in that order.
fn could_be_loaded(name: &Path, installed: &[PathBuf]) -> bool {
    let extension = name.extension().and_then(OsStr::to_str).unwrap_or_default();
    let shadows = |other: &PathBuf| {
        other.with_extension("") == name
            || (extension == "json" && name.with_extension("") == *other)
    };
    RESOLVING.iter().any(|own| name == Path::new(own))
        || CODE.contains(&extension)
        || installed.iter().any(shadows)
}

fn names(folder: &Path) -> std::io::Result<Vec<PathBuf>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().into())).collect()
}
