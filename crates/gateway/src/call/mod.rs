//! The call path. Everything that a caller makes a server do goes through [`Call::send`].
//!
//! ```text
//! resolve → validate → decide → record → send → inspect → record → answer
//! ```

mod content;
mod extras;
mod failures;
mod handles;
mod once;
mod parking;
mod questions;
mod relay;
mod resolve;
mod results;
mod rounds;

use std::sync::Arc;

use policy::{Action, Allowed, Item};
use tokio::time::{Instant, timeout, timeout_at};
use upstream::{Event, Exchange, Extras, Lease};
use wire::{Message, Node, Reason, Refusal};

pub(crate) use self::extras::traceparent;
pub(crate) use self::once::Turns;
use self::once::{Claim, Once};
pub(crate) use self::parking::Parking;
use self::relay::{Cancellation, Ending};
pub(crate) use self::relay::{log_message, without_forged_meta};
pub(crate) use self::resolve::{resolve_resource, resolve_task};
pub(crate) use self::results::task_notice;
use self::rounds::Round;
use crate::client::{Client, Request};
use crate::record::{Outcome, Record, store_unavailable};
use crate::reply::{Outlet, Reply};

/// A request for a tool, prompt, resource, completion or task. However it ends, it is recorded
/// before the client hears of it.
pub(crate) async fn answer(request: &Request, outlet: &Outlet) -> Reply {
    let store = &request.client.shared.store;
    let mut record = Record::of(request);
    let refusal = match run(request, outlet, &mut record).await {
        Ok(reply) => match record.write(store, None).await {
            Ok(()) => return reply,
            Err(refusal) => refusal,
        },
        Err(refusal) => refusal,
    };
    record.asked_for(&request.message);
    let reply = record.refuse(store, &refusal, request.asked()).await;
    match refusal.reason {
        // A cancelled request gets no response.
        Reason::Cancelled => Reply::empty(http::StatusCode::ACCEPTED),
        _ => reply,
    }
}

async fn run(request: &Request, outlet: &Outlet, record: &mut Record) -> Result<Reply, Refusal> {
    let action = resolve::resolve(request)?;
    let mut call = Call::new(&request.client, action, record);
    let mut cancellation = Cancellation::of(request, outlet);
    let mut round = Round::of(request, &mut call)?;
    let allowed = call.decide(request.message.params())?;
    resolve::check_param_headers(request, &allowed)?;
    let claim = match Once::claim(request, &allowed, &round).await? {
        Claim::Replay(response) => {
            call.record.answered(&response);
            call.record.outcome = Outcome::Replayed;
            return results::shape(request, &call, &response);
        }
        Claim::Run(claim) => claim,
    };
    let mut allowed = Some(allowed);
    let ending = loop {
        let attempt = call.round(request, allowed.take(), round, outlet, &mut cancellation).await;
        // A legacy client knows no rounds, so the gateway goes through them on its behalf.
        let Ok(Ending::Response(response)) = &attempt else { break attempt };
        if request.client.is_modern() || call.record.outcome != Outcome::InputRequired {
            break attempt;
        }
        match Box::pin(rounds::drive(&mut call, response, outlet, &mut cancellation)).await {
            Ok(next) => round = next,
            Err(refusal) => break Err(refusal),
        }
    };
    if let Some(claim) = claim {
        Box::pin(claim.settle(ending.as_ref().map(Ending::response), call.record.outcome)).await;
    }
    match ending? {
        Ending::Response(response) => {
            handles::bind(call.client, &call.item, response.result()).await?;
            call.check_still_granted(request)?;
            for id in &call.opened_pages {
                outlet.send(questions::completion(id)).await;
            }
            results::shape(request, &call, &response)
        }
        Ending::Questions(parked) => parking::park(request, &mut call, parked),
    }
}

/// A request that the gateway makes for a caller, such as for a page of resources.
pub(crate) async fn fetch(
    client: &Client,
    action: Action,
    deadline: Instant,
) -> Result<Message, Refusal> {
    let (event, _) = first_event(client, action, deadline).await?;
    match event {
        Event::Done(response) => Ok(response),
        _ => Err(Refusal::new(Reason::BadReply, "The server did not answer the request.")),
    }
}

/// Subscribes to a resource or a task. A server that declines gives its error instead.
pub(crate) async fn watch(
    client: &Client,
    action: Action,
) -> Result<Result<Exchange, Message>, Refusal> {
    let deadline = Instant::now() + action.item().timeout;
    Ok(match first_event(client, action, deadline).await? {
        (Event::Done(response), _) => Err(response),
        (_, exchange) => Ok(exchange),
    })
}

/// Sends `action`, and records its response or its acknowledgement.
async fn first_event(
    client: &Client,
    action: Action,
    deadline: Instant,
) -> Result<(Event, Exchange), Refusal> {
    let mut record = Record::of_client(client, Some(action.method()));
    let mut call = Call::new(client, action, &mut record);
    let item = call.item.clone();
    let attempt = timeout_at(deadline, async {
        let allowed = call.decide(None)?;
        let mut exchange = call.send(allowed, |_| Extras::default()).await?;
        loop {
            match exchange.next().await.map_err(|failure| call.failed(failure))? {
                Event::Notice(_) | Event::Question(_) => {}
                event => return Ok((event, exchange)),
            }
        }
    });
    let outcome = attempt.await.unwrap_or_else(|_| Err(failures::timed_out(&item)));
    match &outcome {
        Ok((Event::Done(response), _)) => record.answered(response),
        Ok(_) => record.outcome = Outcome::Ok,
        Err(_) => {}
    }
    record.write(&client.shared.store, outcome.as_ref().err()).await?;
    outcome
}

/// One action of one caller, through all of its rounds.
struct Call<'a> {
    client: &'a Client,
    action: Action,
    item: Arc<Item>,
    record: &'a mut Record,
    server_is_modern: bool,
    /// URL elicitations that a legacy client is to be told are complete.
    opened_pages: Vec<String>,
}

impl<'a> Call<'a> {
    fn new(client: &'a Client, action: Action, record: &'a mut Record) -> Self {
        let item = action.item();
        record.resolved(item.clone());
        Self { client, action, item, record, server_is_modern: false, opened_pages: vec![] }
    }

    fn decide(&mut self, params: Option<Node>) -> Result<Allowed, Refusal> {
        let allowed = self.client.decide(&self.action, params);
        let allowed = allowed.map_err(|refusal| resolve::naming_uri(refusal, params))?;
        self.record.allowed(&allowed);
        Ok(allowed)
    }

    /// One request to the server, or the rest of a parked one. Every round is decided anew.
    async fn round(
        &mut self,
        request: &Request,
        allowed: Option<Allowed>,
        round: Round,
        outlet: &Outlet,
        cancellation: &mut Cancellation<'_>,
    ) -> Result<Ending, Refusal> {
        let allowed = match allowed {
            Some(allowed) => allowed,
            None => {
                self.check_still_granted(request)?;
                self.decide(request.message.params())?
            }
        };
        let exchange = match round {
            Round::Send(members) => {
                let item = self.item.clone();
                self.send(allowed, |lease| extras::of(request, &item, members, lease)).await?
            }
            Round::Resume(id) => {
                match Box::pin(parking::resume(request, self, allowed, &id)).await? {
                    Ok(exchange) => exchange,
                    Err(unanswered) => return Ok(Ending::Questions(unanswered)),
                }
            }
        };
        relay::relay(request, self, exchange, outlet, cancellation).await
    }

    async fn send(
        &mut self,
        allowed: Allowed,
        extras: impl FnOnce(&Lease) -> Extras,
    ) -> Result<Exchange, Refusal> {
        let (client, item) = (self.client, self.item.clone());
        handles::check(client, &allowed).await?;
        let server = client.upstream(&item)?;
        let patience = item.timeout.max(item.server.settings.timeout);
        let lease = timeout(patience, server.connect(client.owner(server), &item)).await;
        let lease = lease.unwrap_or_else(|_| Err(failures::still_starting()));
        let lease = lease.map_err(|failure| self.failed(failure))?;
        resolve::check_templates(client, &self.action, &lease.offered())?;
        let permit = self.permit(allowed).await?;
        self.record.outcome = Outcome::Unknown;
        self.server_is_modern = lease.is_modern();
        let extras = extras(&lease);
        let exchange = lease.send(permit, extras).await.map_err(|failure| self.failed(failure))?;
        self.record.upstream_id = Some(exchange.upstream_id());
        Ok(exchange)
    }

    async fn permit(&mut self, allowed: Allowed) -> Result<store::Permit, Refusal> {
        let (record, mut decided) = (&*self.record, false);
        let decision = || {
            decided = true;
            record.decision()
        };
        let permit = self.client.shared.store.permit(allowed, &record.call, decision).await;
        let permit = permit.map_err(|error| store_unavailable(&error, false))?;
        self.record.decided = decided;
        Ok(permit)
    }

    /// A reload during a call can withdraw the access that it began with.
    fn check_still_granted(&self, request: &Request) -> Result<(), Refusal> {
        if self.client.is_current() {
            return Ok(());
        }
        let state = self.client.shared.state.load_full();
        let principal = state.principal(self.client.principal.caller.clone());
        let client = Client { state, principal, ..self.client.clone() };
        let now = Request { client, method: request.method, message: request.message.clone() };
        let decided = resolve::resolve(&now)
            .and_then(|action| now.client.decide(&action, now.message.params()));
        decided.map(drop).map_err(|refusal| failures::withdrawn(&refusal))
    }
}
