//! Writes checkpoints as records are added.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::Mutex;

use super::{Checkpoint, Signer, file};
use crate::chain::Link;
use crate::database::Identity;
use crate::{Durability, Store, StoreError};

/// When checkpoints are written, and where besides the store.
#[derive(Clone, Debug)]
pub struct Checkpoints {
    pub file: Option<PathBuf>,
    pub every: Duration,
}

pub struct Notary {
    store_id: String,
    signer: Signer,
    file: Option<PathBuf>,
    /// The last record with a checkpoint in every place that keeps them.
    covered: Mutex<i64>,
}

impl Notary {
    /// Also returns the furthest place in the chain that a true checkpoint vouches for.
    pub fn resume(
        db: &Connection,
        identity: Identity,
        signer: Signer,
        file: Option<PathBuf>,
    ) -> Result<(Self, Link), StoreError> {
        let origin = Link::origin(&identity.id);
        let newest = |mut checkpoints: Vec<Checkpoint>| {
            checkpoints.sort_by_key(|checkpoint| checkpoint.link.seq);
            let found = checkpoints
                .iter()
                .rfind(|checkpoint| checkpoint.belongs_to(&identity) && checkpoint.is_signed());
            found.map_or(origin, |checkpoint| checkpoint.link)
        };
        let mut query = db.prepare(
            "SELECT seq, hash, time, signature FROM checkpoints ORDER BY seq DESC LIMIT 256",
        )?;
        let here = newest(
            query
                .query_map([], |row| Checkpoint::read(row, &identity))?
                .collect::<Result<_, _>>()?,
        );
        let elsewhere = match &file {
            Some(path) => newest(file::recent(path).map_err(StoreError::at(path))?),
            None => here,
        };
        let covered = Mutex::new(here.seq.min(elsewhere.seq));
        Ok((Self { store_id: identity.id, signer, file, covered }, elsewhere.or_later(Some(here))))
    }
}

impl Store {
    pub(crate) fn checkpoint_every(&self, period: Duration) {
        let store = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(period).await;
                let Some(store) = store.upgrade() else { return };
                Self(store).checkpoint().await;
            }
        });
    }

    pub(crate) async fn checkpoint(&self) {
        if let Err(error) = self.try_checkpoint().await {
            tracing::error!("no audit checkpoint was written: {error}");
        }
    }

    async fn try_checkpoint(&self) -> Result<(), StoreError> {
        let mut covered = self.0.notary.covered.lock().await;
        if self.read(Link::last).await?.is_none_or(|last| last.seq <= *covered) {
            return Ok(());
        }
        let store = self.0.clone();
        // Synced first: power loss must not leave a checkpoint elsewhere for records that are gone.
        let signed = self.write(Durability::Synced, 0, move |transaction| {
            let checkpoint = store.notary.signer.sign(&store.notary.store_id, transaction.head());
            let Checkpoint { link, time, signature, .. } = &checkpoint;
            transaction.execute(
                "INSERT INTO checkpoints (seq, hash, time, signature) VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO NOTHING",
                (link.seq, link.hash.to_string(), time, signature),
            )?;
            Ok(checkpoint)
        });
        let checkpoint = signed.await?;
        let seq = checkpoint.link.seq;
        if let Some(path) = self.0.notary.file.clone() {
            tokio::task::spawn_blocking(move || {
                file::append(&path, &checkpoint).map_err(StoreError::at(&path))
            })
            .await??;
        }
        *covered = seq;
        Ok(())
    }
}
