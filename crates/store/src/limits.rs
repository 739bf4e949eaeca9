//! Adding up charges. A running total and the time that it starts from keep each check cheap,
//! however many calls a window holds.

use policy::Charge;
use rusqlite::{Connection, OptionalExtension};

use crate::writer::Transaction;
use crate::{Store, StoreError};

impl Store {
    /// How much of a limit is used, without this charge.
    pub async fn spent(&self, charge: &Charge, now: i64) -> Result<i64, StoreError> {
        let charge = charge.clone();
        self.read(move |db| {
            // One snapshot, so that the total and the charges agree.
            let snapshot = db.unchecked_transaction()?;
            total(&snapshot, &charge, now)
        })
        .await
    }
}

/// As [`Store::spent`], and moves the running total up to now.
pub(crate) fn spent(
    transaction: &Transaction,
    charge: &Charge,
    now: i64,
) -> Result<i64, StoreError> {
    let total = total(transaction.db, charge, now)?;
    transaction.execute(
        "UPDATE totals SET since = ?2, total = ?3 WHERE bucket = ?1",
        (charge.bucket.to_string(), start(charge, now), total),
    )?;
    Ok(total)
}

/// Call after [`spent`], in the same transaction.
pub(crate) fn reserve(
    transaction: &Transaction,
    charge: &Charge,
    call: &str,
    now: i64,
) -> Result<(), StoreError> {
    let bucket = charge.bucket.to_string();
    transaction.execute(
        "INSERT INTO charges (call, bucket, time, amount) VALUES (?1, ?2, ?3, ?4)",
        (call, &bucket, now, charge.amount),
    )?;
    transaction.execute(
        "INSERT INTO totals (bucket, since, total) VALUES (?1, ?2, ?3)
         ON CONFLICT (bucket) DO UPDATE SET total = totals.total + excluded.total",
        (&bucket, start(charge, now), charge.amount),
    )?;
    Ok(())
}

pub(crate) fn give_back(transaction: &Transaction, call: &str) -> Result<(), StoreError> {
    transaction.execute(
        "UPDATE totals SET total = totals.total - charges.amount FROM charges
         WHERE charges.call = ?1 AND charges.bucket = totals.bucket AND charges.time >= totals.since",
        [call],
    )?;
    transaction.execute("DELETE FROM charges WHERE call = ?1", [call]).map(drop)
}

fn total(db: &Connection, charge: &Charge, now: i64) -> Result<i64, StoreError> {
    let bucket = charge.bucket.to_string();
    let mut known = db.prepare_cached("SELECT since, total FROM totals WHERE bucket = ?1")?;
    let known = known.query_row([&bucket], |row| <(i64, i64)>::try_from(row)).optional()?;
    let Some((since, total)) = known else { return Ok(0) };
    // The start moves back when a window is lengthened or a clock is corrected.
    let start = start(charge, now);
    let between: i64 = db
        .prepare_cached("SELECT coalesce(sum(amount), 0) FROM charges WHERE bucket = ?1 AND time >= ?2 AND time < ?3")?
        .query_row((bucket, since.min(start), since.max(start)), |row| row.get(0))?;
    Ok(if start > since { total - between } else { total.saturating_add(between) })
}

/// The first second that counts. Whole seconds round a window up, never down.
fn start(charge: &Charge, now: i64) -> i64 {
    charge.window.map_or(0, |window| now.saturating_sub_unsigned(window).max(0))
}
