//! Idempotency keys: a call that carries one runs at most once.

use wire::Digest;

use crate::{Durability, Store, StoreError};

const LIFETIME_SECONDS: i64 = 24 * 60 * 60;

/// What is known of an idempotency key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Once {
    /// It was unused, and now belongs to this call.
    First,
    /// The call is running, or its outcome was lost.
    Unfinished,
    /// The call ran, with this outcome.
    Done(String),
    /// It was used for another call.
    Different,
}

impl Store {
    /// Takes `key` for `call` for 24 hours, if it is free. `now` is in Unix seconds.
    pub async fn begin_once(
        &self,
        key: Digest,
        call: Digest,
        now: i64,
    ) -> Result<Once, StoreError> {
        let earlier = self.write(Durability::Synced, 0, move |transaction| {
            let (key, call) = (key.to_string(), call.to_string());
            transaction.execute(
                "DELETE FROM once WHERE created <= ?1",
                [now.saturating_sub(LIFETIME_SECONDS)],
            )?;
            let insert =
                "INSERT INTO once (key, call, created) VALUES (?1, ?2, ?3) ON CONFLICT DO NOTHING";
            if transaction.execute(insert, (&key, &call, now))? == 1 {
                return Ok(None);
            }
            let mut query = transaction
                .db
                .prepare_cached("SELECT call = ?2, outcome FROM once WHERE key = ?1")?;
            Ok(Some(query.query_row((key, call), |row| <(bool, Option<String>)>::try_from(row))?))
        });
        Ok(match earlier.await? {
            None => Once::First,
            Some((false, _)) => Once::Different,
            Some((true, None)) => Once::Unfinished,
            Some((true, Some(sealed))) => {
                let outcome = self
                    .0
                    .outcomes
                    .open(&key.0, &sealed)
                    .and_then(|plain| String::from_utf8(plain).ok());
                Once::Done(outcome.ok_or(StoreError::Damaged("a stored outcome does not decrypt"))?)
            }
        })
    }

    /// Keeps the outcome, encrypted. `None` frees the key: the call certainly did not run.
    pub async fn finish_once(
        &self,
        key: Digest,
        outcome: Option<String>,
    ) -> Result<(), StoreError> {
        let sealed =
            outcome.map(|outcome| self.0.outcomes.seal(&key.0, outcome.as_bytes())).transpose()?;
        // If power loss undoes this, the key stays unfinished, and nothing runs twice.
        self.write(
            Durability::Written,
            sealed.as_ref().map_or(0, String::len),
            move |transaction| {
                let key = key.to_string();
                match sealed {
                    Some(sealed) => transaction.execute(
                        "UPDATE once SET outcome = ?2 WHERE key = ?1 AND outcome IS NULL",
                        (key, sealed),
                    ),
                    None => transaction
                        .execute("DELETE FROM once WHERE key = ?1 AND outcome IS NULL", [key]),
                }
                .map(drop)
            },
        )
        .await
    }
}
