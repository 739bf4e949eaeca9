//! From a validated request to one that is on its way.

use policy::{Allowed, Checked, Need};
use store::{Attempt, Clearance, Permit};
use tokio::time::timeout;
use upstream::{Exchange, Extras, Lease};
use wire::Refusal;

use super::{Call, failures, handles, internal, resolve};
use crate::record::{Outcome, store_unavailable};

pub(super) enum Sending<T = Exchange> {
    Sent(T),
    /// It must wait for these answers.
    Held(Box<Allowed>, Vec<Need>),
}

impl Call<'_> {
    /// The decide step, with the look-ups that it needs.
    pub(super) async fn decide(&mut self, mut checked: Checked) -> Result<Allowed, Refusal> {
        let client = self.client;
        while let Some(lookup) = client.next_lookup(&checked) {
            let learnt = match lookup {
                Ok(lookup) => {
                    Box::pin(internal::look_up(client, lookup, &self.record.call, &mut checked))
                        .await
                }
                Err(why) => Err(why),
            };
            learnt.map_err(|why| checked.without_facts(&client.principal, &why))?;
        }
        let allowed = client.decide(checked)?;
        self.record.allowed(&allowed);
        Ok(allowed)
    }

    pub(super) async fn send(
        &mut self,
        allowed: Allowed,
        extras: impl FnOnce(&Lease) -> Extras,
        cancelled: impl Future<Output = Refusal>,
    ) -> Result<Sending, Refusal> {
        let (client, item) = (self.client, self.item.clone());
        handles::check(client, &allowed).await?;
        let server = client.upstream(&item)?;
        let patience = item.timeout.max(item.server.settings.timeout);
        let lease = tokio::select! {
            biased;
            lease = timeout(patience, server.connect(client.owner(server), &item)) => lease,
            refusal = cancelled => return Err(refusal),
        };
        let lease = lease.unwrap_or_else(|_| Err(failures::still_starting()));
        let lease = lease.map_err(|failure| self.failed(failure))?;
        resolve::check_templates(client, &self.action, &lease.offered())?;
        let permit = match self.clear(allowed).await? {
            Sending::Sent(permit) => permit,
            Sending::Held(allowed, needs) => return Ok(Sending::Held(allowed, needs)),
        };
        self.record.outcome = Outcome::Unknown;
        self.server_is_modern = lease.is_modern();
        let extras = extras(&lease);
        let exchange = lease.send(permit, extras).await.map_err(|failure| self.failed(failure))?;
        self.record.upstream_id = Some(exchange.upstream_id());
        Ok(Sending::Sent(exchange))
    }

    /// The record step, which also reserves the call's charges and spends its hold.
    pub(super) async fn clear(&mut self, allowed: Allowed) -> Result<Sending<Permit>, Refusal> {
        let (client, record) = (self.client, &*self.record);
        // Look-ups and a server's start take time.
        self.recheck()?;
        let attempt = Attempt {
            call: record.call.clone(),
            round: record.round,
            identity: self.identity,
            hold: self.executes.clone(),
            now: crate::now(),
            repeat_window: client.hold_seconds(),
        };
        let cleared = client.shared.store.clear(allowed, attempt, || record.decision()).await;
        match cleared.map_err(|error| store_unavailable(&error, false))? {
            Clearance::Granted(permit, recorded) => {
                self.record.decided = recorded;
                Ok(Sending::Sent(permit))
            }
            Clearance::Held(allowed, needs) => Ok(Sending::Held(allowed, needs)),
            Clearance::Refused(refusal) => Err(refusal),
        }
    }
}
