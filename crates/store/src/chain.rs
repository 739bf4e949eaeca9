//! How each record's hash depends on all those before it.

use rusqlite::{Connection, OptionalExtension};
use wire::Digest;

use crate::{StoreError, database};

/// A place in the chain.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Link {
    pub seq: i64,
    pub hash: Digest,
}

impl Link {
    /// What the first record follows.
    pub fn origin(store_id: &str) -> Self {
        Self { seq: 0, hash: Digest::of(store_id) }
    }

    /// The newest record, as it is stored.
    pub fn last(db: &Connection) -> Result<Option<Self>, StoreError> {
        let mut query =
            db.prepare_cached("SELECT seq, hash FROM records ORDER BY seq DESC LIMIT 1")?;
        Ok(query.query_row([], Self::read).optional()?)
    }

    /// From a row that starts with `seq, hash`. What is not a hash reads as one that nothing has.
    pub fn read(row: &rusqlite::Row<'_>) -> rusqlite::Result<Self> {
        Ok(Self {
            seq: row.get(0)?,
            hash: database::text(row, 1)?.parse().unwrap_or(Digest([0; 32])),
        })
    }

    pub fn next(self, content: Digest) -> Self {
        let seq = self.seq.saturating_add(1);
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.hash.0).update(&seq.to_le_bytes()).update(&content.0);
        Self { seq, hash: Digest(hasher.finalize().into()) }
    }

    /// `other` only if it is further along.
    pub fn or_later(self, other: Option<Self>) -> Self {
        other.filter(|other| other.seq > self.seq).unwrap_or(self)
    }
}

/// Hashed apart from its place, so that verification can cheaply try a record in other places.
pub fn content(call: &str, body: &str) -> Digest {
    Digest::of_parts([call, body])
}
