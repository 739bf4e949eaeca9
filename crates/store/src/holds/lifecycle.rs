//! What the gateway does to a hold.

use policy::Need;
use wire::{Reason, Refusal};

use super::{Event, HeldCall, Hold, HoldState, Outcome, load, queries, save, select};
use crate::{Durability, Store, StoreError, changes, permit};

/// A hijacked agent must not be able to bury the call that matters under others.
const OPEN_PER_CALLER: i64 = 100;

impl Store {
    /// Stores a hold, unless an identical call already has one. `None` if the caller has too many.
    pub async fn open_hold(
        &self,
        call: HeldCall,
        needs: Vec<Need>,
        now: i64,
        lifetime: i64,
    ) -> Result<Option<Hold>, StoreError> {
        let store = self.clone();
        self.write(Durability::Synced, call.params.len() + call.request.len(), move |transaction| {
            let seal = &store.0.holds;
            if let Some(hold) = queries::joinable(transaction.db, seal, call.identity, now)? {
                return Ok(Some(hold));
            }
            let count = "SELECT count(*) FROM holds WHERE state = 'pending' AND caller = ?1";
            let caller = [call.caller.key().to_string()];
            if transaction
                .db
                .prepare_cached(count)?
                .query_row(caller, |row| row.get::<_, i64>(0))?
                >= OPEN_PER_CALLER
            {
                return Ok(None);
            }
            let hold = Hold {
                id: format!("{:024x}", rand::random::<u128>() >> 32),
                state: HoldState::Pending,
                created: now,
                expires: now.saturating_add(lifetime),
                call,
                needs,
                answers: vec![],
                ending: None,
                collected: false,
            };
            save(transaction, seal, &hold, Some(Event::new("opened")))?;
            Ok(Some(hold))
        })
        .await
    }

    /// Ends a running hold. Without an `outcome`, a live client has taken the call over.
    pub async fn finish_hold(
        &self,
        id: &str,
        outcome: Option<Outcome>,
        now: i64,
    ) -> Result<(), StoreError> {
        let plain = outcome.as_ref().map(serde_json::to_vec).transpose()?;
        let sealed = plain.map(|plain| self.0.outcomes.seal(id.as_bytes(), &plain)).transpose()?;
        let (store, id) = (self.clone(), id.to_owned());
        self.write(
            Durability::Written,
            sealed.as_ref().map_or(0, String::len),
            move |transaction| {
                let hold = load(transaction.db, &store.0.holds, &id)?;
                let Some(mut hold) = hold.filter(|hold| hold.state == HoldState::Running) else {
                    return Ok(());
                };
                hold.end(HoldState::Done, None, None, now);
                hold.collected = sealed.is_none();
                save(transaction, &store.0.holds, &hold, None)?;
                transaction
                    .execute("UPDATE holds SET outcome = ?2 WHERE id = ?1", (id, sealed))
                    .map(drop)
            },
        )
        .await
    }

    /// Ends a hold that got no response. If it `may_have_run`, a person has to settle it.
    pub async fn fail_hold(
        &self,
        id: &str,
        refusal: Refusal,
        may_have_run: bool,
        now: i64,
    ) -> Result<(), StoreError> {
        let (store, id) = (self.clone(), id.to_owned());
        self.write(Durability::Written, 0, move |transaction| {
            let Some(mut hold) = load(transaction.db, &store.0.holds, &id)? else { return Ok(()) };
            let state = match hold.state {
                HoldState::Running if may_have_run => HoldState::Unknown,
                HoldState::Pending | HoldState::Approved if hold.expires <= now => return Ok(()),
                HoldState::Running | HoldState::Pending | HoldState::Approved => HoldState::Refused,
                _ => return Ok(()),
            };
            if state == HoldState::Refused {
                permit::release(transaction, &hold.call.id)?;
            }
            let note = Some(refusal.reason.as_str().to_owned());
            hold.end(state, Some(refusal), None, now);
            save(
                transaction,
                &store.0.holds,
                &hold,
                Some(Event { note, ..Event::new(state.as_str()) }),
            )
        })
        .await
    }

    /// Ends a running hold whose gateway has stopped. It is never sent again.
    pub async fn orphan_hold(&self, id: &str, now: i64) -> Result<(), StoreError> {
        let message = "The call was approved and sent, but its outcome is unknown; a person must \
                       check whether it ran, so tell the user and do not repeat it.";
        self.fail_hold(id, Refusal::new(Reason::OutcomeUnknown, message), true, now).await
    }

    pub async fn expire_holds(&self, now: i64) -> Result<(), StoreError> {
        let store = self.clone();
        self.write(Durability::Written, 0, move |transaction| {
            let due = "state IN ('pending', 'approved') AND expires <= ?1";
            for mut hold in
                select(transaction.db, &store.0.holds, due, [now], |_| true, usize::MAX)?
            {
                let message =
                    "Nobody answered in time, so the call did not run; repeat it to ask again.";
                hold.end(
                    HoldState::Expired,
                    Some(Refusal::new(Reason::HoldExpired, message)),
                    None,
                    now,
                );
                save(transaction, &store.0.holds, &hold, Some(Event::new("expired")))?;
            }
            // Only damaged ones are left, which would otherwise be due for ever.
            transaction
                .execute(&format!("UPDATE holds SET state = 'expired' WHERE {due}"), [now])?;
            changes::note(transaction, "holds")
        })
        .await
    }

    /// Notes that the agent has heard the outcome, so that an identical call is a new call.
    pub async fn collect_hold(&self, id: &str) -> Result<(), StoreError> {
        let id = id.to_owned();
        self.write(Durability::Written, 0, move |transaction| {
            transaction.execute("UPDATE holds SET collected = 1 WHERE id = ?1", [id]).map(drop)
        })
        .await
    }
}
