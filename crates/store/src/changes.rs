//! How a gateway learns what a command, in another process, has done to the store.

use crate::writer::Transaction;
use crate::{Store, StoreError};

/// Counts that grow with every change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Changes {
    pub holds: i64,
    pub revocations: i64,
}

impl Store {
    pub async fn changes(&self) -> Result<Changes, StoreError> {
        self.read(|db| {
            let mut query = db.prepare_cached("SELECT count FROM changes WHERE topic = ?1")?;
            let mut count = |topic| query.query_row([topic], |row| row.get(0));
            Ok(Changes { holds: count("holds")?, revocations: count("revocations")? })
        })
        .await
    }
}

pub(crate) fn note(transaction: &Transaction, topic: &str) -> Result<(), StoreError> {
    transaction.execute("UPDATE changes SET count = count + 1 WHERE topic = ?1", [topic]).map(drop)
}
