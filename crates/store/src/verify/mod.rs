//! Proves the record against its chain of hashes and its checkpoints.

mod breaks;
mod seals;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use rusqlite::Connection;

use crate::chain::Link;
use crate::checkpoint::{Checkpoint, Signer, file};
use crate::database::Identity;
use crate::fault::Cause;
use crate::{Fault, Key, StoreError};
use breaks::Breaks;
use seals::Seals;

/// The first record that the span which should cover it does not lead to.
const HIDDEN: &str = "SELECT min(seq) FROM records WHERE NOT coalesce((
    SELECT coalesce(seq >= first_seq AND call BETWEEN min_call AND max_call, false)
    FROM spans WHERE last_seq >= seq ORDER BY last_seq LIMIT 1), true)";

#[derive(Clone, Debug)]
pub struct Verification {
    pub records: u64,
    /// Those that are truly this store's. One kept in both places counts once.
    pub checkpoints: u64,
    /// Records after the last checkpoint, which could be rewritten or cut off unnoticed.
    pub unsealed: u64,
    pub faults: Vec<Fault>,
}

pub fn verify(
    db: &Connection,
    key: Option<&Key>,
    elsewhere: Option<&Path>,
) -> Result<Verification, StoreError> {
    // Measured before the snapshot, so that a checkpoint written meanwhile does not look like a cut.
    let open = |path: &Path| {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        Ok(file.take(if metadata.is_file() { metadata.len() } else { u64::MAX }))
    };
    let copy = elsewhere.map(|path| open(path).map_err(StoreError::at(path))).transpose()?;
    let db = db.unchecked_transaction()?;
    let identity = Identity::read(&db)?;
    if key
        .map(Signer::new)
        .transpose()?
        .is_some_and(|signer| signer.public_key != identity.public_key)
    {
        return Err(StoreError::WrongKey);
    }

    let mut breaks = Breaks::find(&db, Link::origin(&identity.id))?;
    let mut seals = Seals::new(&db, &identity, &mut breaks);
    let mut query =
        db.prepare("SELECT seq, hash, time, signature FROM checkpoints ORDER BY seq")?;
    for checkpoint in query.query_map([], |row| Checkpoint::read(row, &identity))? {
        seals.check(Some(checkpoint?), None)?;
    }
    if let Some((copy, path)) = copy.zip(elsewhere) {
        for line in file::lines(BufReader::new(copy)) {
            let (number, checkpoint) = line.map_err(StoreError::at(path))?;
            seals.check(checkpoint, Some(number))?;
        }
    }

    let checkpoints = seals.genuine;
    let unsealed: i64 =
        db.query_row("SELECT count(*) FROM records WHERE seq > ?1", [seals.furthest], |row| {
            row.get(0)
        })?;
    let mut faults = seals.faults();
    let records = breaks.records;
    faults.extend(breaks.faults());
    if faults.is_empty() {
        let hidden: Option<i64> = db.query_row(HIDDEN, [], |row| row.get(0))?;
        faults.extend(hidden.map(|seq| Fault { seq, cause: Cause::Hidden }));
    }
    faults.sort_by_key(Fault::seq);
    Ok(Verification { records, checkpoints, unsealed: unsealed.cast_unsigned(), faults })
}
