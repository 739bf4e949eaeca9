//! The blocking half of writing: one transaction for each batch.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rusqlite::{Connection, TransactionBehavior};

use crate::StoreError;
use crate::chain::{self, Link};

/// Call ids are ordered by time, so noting the range of ids in each span of this many records
/// finds a call without the cost of an index entry for every record.
const SPAN: i64 = 1024;

/// Large enough that a nearly full disk does not pass for a recovered one.
const PROBE_BYTES: usize = 256 * 1024;

pub type Job = Box<dyn FnOnce(&mut Transaction<'_>) -> Result<(), StoreError> + Send>;

pub enum Write {
    Record {
        call: String,
        body: String,
    },
    /// If it fails, its changes are undone and the rest of the batch goes on.
    Job(Job),
}

pub struct Writer {
    db: Connection,
    /// The furthest the chain is known to have reached. If records are cut off, writing goes on
    /// from here, and the gap stays for verification to find.
    reached: Link,
    /// The database and its log, with their inodes.
    files: Vec<(PathBuf, u64)>,
}

impl Writer {
    pub fn new(db: Connection, reached: Link, files: [PathBuf; 2]) -> Result<Self, StoreError> {
        let inode = |path: PathBuf| {
            Ok((path.clone(), path.metadata().map_err(StoreError::at(&path))?.ino()))
        };
        Ok(Self {
            db,
            reached,
            files: files.into_iter().map(inode).collect::<Result<_, StoreError>>()?,
        })
    }

    pub fn commit(&mut self, writes: Vec<Write>) -> Result<(), StoreError> {
        let db = self.db.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have appended since the last batch.
        let mut transaction =
            Transaction { db: &db, head: self.reached.or_later(Link::last(&db)?) };
        for write in writes {
            match write {
                Write::Record { call, body } => transaction.append(&call, &body)?,
                Write::Job(job) => transaction.attempt(job)?,
            }
        }
        let head = transaction.head;
        db.commit()?;
        self.reached = head;
        // Writing to a deleted file succeeds, and keeps nothing.
        let moved =
            |(path, inode): &&(PathBuf, u64)| !path.metadata().is_ok_and(|now| now.ino() == *inode);
        self.files
            .iter()
            .find(moved)
            .map_or(Ok(()), |(path, _)| Err(StoreError::Replaced(path.clone())))
    }

    /// Finds out whether writing works again.
    pub fn probe(&mut self) -> Result<(), StoreError> {
        // After a failed sync the log on disk may have a hole, which would hide all later commits
        // from recovery. Starting it afresh also gives its space back.
        self.db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE); DELETE FROM probe")?;
        self.db.execute("INSERT INTO probe (filler) VALUES (?1)", [" ".repeat(PROBE_BYTES)])?;
        Ok(())
    }
}

/// What a job works with. Its queries and its records commit together or not at all.
pub struct Transaction<'a> {
    pub db: &'a Connection,
    head: Link,
}

impl Transaction<'_> {
    pub fn head(&self) -> Link {
        self.head
    }

    pub fn append(&mut self, call: &str, body: &str) -> Result<(), StoreError> {
        let link = self.head.next(chain::content(call, body));
        self.execute(
            "INSERT INTO records (seq, call, body, hash) VALUES (?1, ?2, ?3, ?4)",
            (link.seq, call, body, link.hash.hex().as_ref()),
        )?;
        self.head = link;
        if link.seq % SPAN == 0 {
            self.execute("DELETE FROM spans WHERE last_seq >= ?1", [link.seq])?;
            self.execute(
                "INSERT INTO spans (last_seq, first_seq, min_call, max_call)
                 SELECT ?1, min(seq), min(call), max(call) FROM records
                 WHERE seq > (SELECT coalesce(max(last_seq), 0) FROM spans)",
                [link.seq],
            )?;
        }
        Ok(())
    }

    pub fn execute(&self, sql: &str, values: impl rusqlite::Params) -> Result<usize, StoreError> {
        Ok(self.db.prepare_cached(sql)?.execute(values)?)
    }

    fn attempt(&mut self, job: Job) -> Result<(), StoreError> {
        let head = self.head;
        self.execute("SAVEPOINT job", [])?;
        if let Err(error) = job(self) {
            // On a full or failing disk SQLite abandons the whole transaction.
            self.execute("ROLLBACK TO job", []).map_err(|_| error)?;
            self.head = head;
        }
        self.execute("RELEASE job", []).map(drop)
    }
}
