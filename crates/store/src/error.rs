//! What can go wrong with a store, and the way forward.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "there is no store in {0}: check `store` in the configuration, or run `countersign serve` first"
    )]
    Missing(PathBuf),
    #[error(
        "the store has format {found} and this program knows up to {known}: upgrade countersign"
    )]
    Newer { found: u32, known: usize },
    #[error("another gateway is serving {0}: stop it, or give this one its own `store` folder")]
    Claimed(PathBuf),
    #[error("{0} is not 32 bytes in base64; `openssl rand -base64 32` makes a key for a new store")]
    MalformedKey(String),
    #[error("{0} is open to other users: run `chmod 600 {0}`")]
    ExposedKey(PathBuf),
    #[error(
        "the store in {0} has no key: set COUNTERSIGN_KEY to the key it was created with, or restore its `key` file"
    )]
    LostKey(PathBuf),
    #[error(
        "the store was created with a different key: set COUNTERSIGN_KEY to that key, or unset it to use the store's `key` file"
    )]
    WrongKey,
    #[error("the store is damaged: {0}; restore it from a backup")]
    Damaged(&'static str),
    #[error("too many writes are waiting for the store's disk: try again shortly")]
    Overloaded,
    #[error("the store stopped before finishing")]
    Stopped,
    #[error("{0} was removed or replaced while in use: restart the gateway")]
    Replaced(PathBuf),
    #[error("the cryptography library failed")]
    Crypto,
    #[error("cannot use {path}: {cause}")]
    File { path: PathBuf, cause: Arc<io::Error> },
    #[error("the store's database failed: {0}")]
    Database(Arc<rusqlite::Error>),
}

impl StoreError {
    /// For `map_err`: names the file that failed.
    pub(crate) fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause: Arc::new(cause) }
    }
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        Self::Database(Arc::new(error))
    }
}

impl From<aws_lc_rs::error::Unspecified> for StoreError {
    fn from(_: aws_lc_rs::error::Unspecified) -> Self {
        Self::Crypto
    }
}

impl From<tokio::task::JoinError> for StoreError {
    fn from(_: tokio::task::JoinError) -> Self {
        Self::Stopped
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(_: serde_json::Error) -> Self {
        Self::Damaged("a stored value cannot be read")
    }
}
