//! Reading the record, whether or not a gateway is writing it.

use std::ops::{ControlFlow, Range};
use std::path::Path;

use rusqlite::Connection;

use crate::database::{self, text};
use crate::{Key, StoreError, Verification, verify};

const PAGE: i64 = 128;

pub struct Audit(pub(crate) Connection);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub seq: u64,
    pub hash: String,
    pub call: String,
    pub body: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

impl Audit {
    /// Creates nothing.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        database::open_reader(folder).map(Self)
    }

    /// Visits the records that exist now. No transaction is open during a visit, so a slow
    /// reader does not make the gateway's log grow.
    pub fn each(
        &self,
        order: Order,
        visit: impl FnMut(Record) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        self.each_in(1..self.newest()? + 1, order, visit)
    }

    pub(crate) fn newest(&self) -> Result<u64, StoreError> {
        let sql = "SELECT coalesce(max(seq), 0) FROM records WHERE seq > 0";
        Ok(self.0.query_row(sql, [], |row| row.get::<_, i64>(0))?.cast_unsigned())
    }

    pub(crate) fn each_in(
        &self,
        range: Range<u64>,
        order: Order,
        mut visit: impl FnMut(Record) -> ControlFlow<()>,
    ) -> Result<(), StoreError> {
        let direction = if order == Order::OldestFirst { "ASC" } else { "DESC" };
        let sql = format!(
            "SELECT seq, hash, call, body FROM records WHERE seq BETWEEN ?1 AND ?2 ORDER BY seq {direction} LIMIT {PAGE}"
        );
        let (mut first, mut last) =
            (range.start.cast_signed(), range.end.saturating_sub(1).cast_signed());
        loop {
            let page = self.records(&sql, (first, last))?;
            let Some(reached) = page.last().map(|record| record.seq.cast_signed()) else {
                return Ok(());
            };
            if page.into_iter().try_for_each(&mut visit).is_break() {
                return Ok(());
            }
            match order {
                Order::OldestFirst if reached == last => return Ok(()),
                Order::OldestFirst => first = reached + 1,
                Order::NewestFirst => last = reached - 1,
            }
        }
    }

    /// The records of one call, oldest first.
    pub fn call(&self, id: &str) -> Result<Vec<Record>, StoreError> {
        let mut spans = self.0.prepare(
            "SELECT first_seq, last_seq FROM spans WHERE ?1 BETWEEN min_call AND max_call
             UNION ALL SELECT coalesce(max(last_seq), 0) + 1, ?2 FROM spans ORDER BY 1",
        )?;
        let within = "SELECT seq, hash, call, body FROM records WHERE seq BETWEEN ?1 AND ?2 AND call = ?3 ORDER BY seq";
        let mut found = Vec::new();
        for span in spans.query_map((id, i64::MAX), |row| <(i64, i64)>::try_from(row))? {
            let (first, last) = span?;
            found.extend(self.records(within, (first, last, id))?);
        }
        Ok(found)
    }

    /// Checks the chain and the checkpoints, including those in the file `elsewhere`.
    ///
    /// Without `key`, the store's own word on its public key is taken, and only `elsewhere` can
    /// expose a store that was signed afresh with another.
    pub fn verify(
        &self,
        key: Option<&Key>,
        elsewhere: Option<&Path>,
    ) -> Result<Verification, StoreError> {
        verify::verify(&self.0, key, elsewhere)
    }

    fn records(&self, sql: &str, values: impl rusqlite::Params) -> Result<Vec<Record>, StoreError> {
        let mut query = self.0.prepare_cached(sql)?;
        let rows = query.query_map(values, |row| {
            let seq = row.get::<_, i64>(0)?.cast_unsigned();
            Ok(Record { seq, hash: text(row, 1)?, call: text(row, 2)?, body: text(row, 3)? })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    }
}
