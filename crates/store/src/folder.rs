//! The store's folder and the owner-only files in it.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use crate::StoreError;

pub const DATABASE: &str = "countersign.db";
pub const WRITE_AHEAD_LOG: &str = "countersign.db-wal";
pub const KEY: &str = "key";
pub const CLAIM: &str = "gateway.lock";

/// Creates the folder if need be, and keeps other processes from setting it up until the
/// returned handle is dropped.
pub fn lock(folder: &Path) -> Result<File, StoreError> {
    let lock = || {
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let handle = File::open(folder)?;
        handle.lock()?;
        // A folder that already holds something may be shared on purpose.
        if fs::read_dir(folder)?.next().is_none()
            && handle.set_permissions(Permissions::from_mode(0o700)).is_ok()
        {
            sync_parent(folder)?;
        }
        Ok(handle)
    };
    lock().map_err(StoreError::at(folder))
}

/// Options that open a file for writing, creating it for its owner only.
pub fn private() -> OpenOptions {
    let mut options = File::options();
    options.write(true).create(true).mode(0o600);
    options
}

/// Makes a new name survive power loss.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    std::path::absolute(path)?.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
