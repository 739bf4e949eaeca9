//! What each notification channel has yet to hear about holds.
//!
//! Triggers queue a notice for every channel in the commit that changes a hold, whichever process
//! makes it. So no crash loses one, and without channels nothing is written.

use std::collections::BTreeSet;

use rusqlite::{Connection, OptionalExtension};

use crate::{Durability, HoldState, Store, StoreError};

pub(crate) const MIGRATION: &str = "
    CREATE TABLE channels (name TEXT PRIMARY KEY, quiet_until_ms INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE notices (
        seq INTEGER PRIMARY KEY AUTOINCREMENT, channel TEXT NOT NULL, hold TEXT NOT NULL,
        was TEXT, state TEXT NOT NULL, time INTEGER NOT NULL,
        failures INTEGER NOT NULL DEFAULT 0, due_ms INTEGER NOT NULL DEFAULT 0
    );
    CREATE INDEX notices_by_hold ON notices (channel, hold, seq);
    CREATE INDEX notices_by_turn ON notices (channel, due_ms, seq);
    CREATE TABLE receipts (channel TEXT NOT NULL, hold TEXT NOT NULL, receipt TEXT NOT NULL, PRIMARY KEY (channel, hold));
    CREATE TRIGGER notice_new_hold AFTER INSERT ON holds BEGIN
        INSERT INTO notices (channel, hold, state, time) SELECT name, new.id, new.state, new.created FROM channels;
    END;
    CREATE TRIGGER notice_changed_hold AFTER UPDATE OF state ON holds BEGIN
        INSERT INTO notices (channel, hold, was, state, time) SELECT name, new.id, old.state, new.state, unixepoch() FROM channels;
    END;
";

/// One change of one hold, for one channel.
#[derive(Debug, Clone)]
pub struct Notice {
    /// Never used twice.
    pub seq: i64,
    pub channel: String,
    pub hold: String,
    /// `None` when the hold is new to the channel.
    pub was: Option<HoldState>,
    pub state: HoldState,
    pub time: i64,
    pub failures: u32,
    /// Not to be sent before this many milliseconds since the epoch.
    pub due_ms: i64,
    /// What the channel kept of the hold's earlier notices, if it was sent any.
    pub receipt: Option<String>,
}

impl Store {
    /// A new channel hears of the holds that are pending; one that is gone loses its queue.
    pub async fn set_channels(&self, names: BTreeSet<String>) -> Result<(), StoreError> {
        if self.read(channels).await? == names {
            return Ok(());
        }
        self.write(Durability::Written, 0, move |transaction| {
            let known = channels(transaction.db)?;
            for name in known.difference(&names) {
                transaction.execute("DELETE FROM channels WHERE name = ?1", [name])?;
                transaction.execute("DELETE FROM notices WHERE channel = ?1", [name])?;
                transaction.execute("DELETE FROM receipts WHERE channel = ?1", [name])?;
            }
            for name in names.difference(&known) {
                transaction.execute("INSERT INTO channels (name) VALUES (?1)", [name])?;
                transaction.execute(
                    "INSERT INTO notices (channel, hold, state, time)
                     SELECT ?1, id, state, created FROM holds WHERE state = 'pending' ORDER BY created",
                    [name],
                )?;
            }
            Ok(())
        })
        .await
    }

    /// The notice that is due first. Those of one hold keep their order, and hold up no other's.
    pub async fn next_notice(&self, channel: &str) -> Result<Option<Notice>, StoreError> {
        let channel = channel.to_owned();
        self.read(move |db| {
            let mut query = db.prepare_cached(
                "SELECT seq, hold, was, state, time, failures, due_ms,
                    (SELECT quiet_until_ms FROM channels WHERE name = ?1),
                    (SELECT receipt FROM receipts WHERE channel = ?1 AND hold = own.hold)
                 FROM notices AS own WHERE channel = ?1 AND NOT EXISTS
                    (SELECT 1 FROM notices WHERE channel = ?1 AND hold = own.hold AND seq < own.seq)
                 ORDER BY due_ms, seq LIMIT 1",
            )?;
            type Columns =
                (i64, String, Option<String>, String, i64, u32, i64, i64, Option<String>);
            let row = query.query_row([&channel], |row| Columns::try_from(row)).optional()?;
            let Some((seq, hold, was, state, time, failures, due_ms, quiet_until_ms, receipt)) =
                row
            else {
                return Ok(None);
            };
            let parse = |state: String| {
                HoldState::parse(&state).ok_or(StoreError::Damaged("a notice has an unknown state"))
            };
            let (was, state) = (was.map(parse).transpose()?, parse(state)?);
            let due_ms = due_ms.max(quiet_until_ms);
            Ok(Some(Notice { seq, channel, hold, was, state, time, failures, due_ms, receipt }))
        })
        .await
    }

    /// Takes a notice off its queue, and keeps `receipt` for the hold's next.
    pub async fn finish_notice(
        &self,
        notice: Notice,
        receipt: Option<String>,
    ) -> Result<(), StoreError> {
        self.write(Durability::Written, 0, move |transaction| {
            let Notice { seq, channel, hold, .. } = &notice;
            transaction.execute("DELETE FROM notices WHERE seq = ?1", [seq])?;
            transaction.execute(
                "DELETE FROM receipts WHERE channel = ?1 AND hold = ?2",
                (channel, hold),
            )?;
            if let Some(receipt) = receipt {
                let insert = "INSERT INTO receipts (channel, hold, receipt) VALUES (?1, ?2, ?3)";
                transaction.execute(insert, (channel, hold, receipt))?;
            }
            Ok(())
        })
        .await
    }

    /// Counts a failure, and says when the notice, and anything at all, may be sent again.
    pub async fn postpone_notice(
        &self,
        notice: Notice,
        due_ms: i64,
        quiet_until_ms: i64,
    ) -> Result<(), StoreError> {
        self.write(Durability::Written, 0, move |transaction| {
            let postpone = "UPDATE notices SET failures = failures + 1, due_ms = ?2 WHERE seq = ?1";
            transaction.execute(postpone, (notice.seq, due_ms))?;
            let quieten = "UPDATE channels SET quiet_until_ms = ?2 WHERE name = ?1";
            transaction.execute(quieten, (notice.channel, quiet_until_ms)).map(drop)
        })
        .await
    }
}

fn channels(db: &Connection) -> Result<BTreeSet<String>, StoreError> {
    let mut query = db.prepare_cached("SELECT name FROM channels")?;
    Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
}
