//! One subscription to a resource or a task, kept up while its server comes and goes.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use policy::Action;
use tokio::sync::mpsc;
use upstream::{Event, Exchange};
use wire::{Digest, Message, Method, Reason, Refusal};

use super::{MAX_SUBSCRIPTIONS, too_many};
use crate::call;
use crate::client::Client;
use crate::record::Record;
use crate::reply::is_failure;

const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) type Update = (Target, Message);

/// By the name that the client uses.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Resource(String),
    Task(String),
}

pub(crate) struct Subscription {
    exchange: Exchange,
    _place: Arc<()>,
}

/// Each subscription can hold a connection to its server, so a user has only so many in all.
/// A place is a reference to the user's entry.
#[derive(Default)]
pub(crate) struct Quotas(Mutex<HashMap<Digest, Weak<()>>>);

impl Quotas {
    fn take(&self, client: &Client) -> Result<Arc<()>, Refusal> {
        let (mut users, user) = (self.0.lock(), client.principal.user_key);
        let place = users.get(&user).and_then(Weak::upgrade).unwrap_or_else(|| {
            users.retain(|_, places| places.strong_count() > 0);
            Arc::default()
        });
        users.insert(user, Arc::downgrade(&place));
        (Arc::strong_count(&place) <= MAX_SUBSCRIPTIONS).then_some(place).ok_or_else(too_many)
    }
}

impl Target {
    pub fn action(&self, client: &Client) -> Result<Action, Refusal> {
        match self {
            Self::Resource(uri) => call::resolve_resource(client, uri, Action::Subscribe),
            Self::Task(id) => call::resolve_task(client, id, Method::Listen),
        }
    }

    /// Subscribes, through the call path. A refusal has been recorded.
    pub async fn open(&self, client: &Client) -> Result<Subscription, Refusal> {
        let declined =
            |_| Refusal::new(Reason::InvalidParams, "The server declined the subscription.");
        match self
            .action(client)
            .and_then(|action| Ok((action, client.shared.quotas.take(client)?)))
        {
            Ok((action, _place)) => {
                let exchange = call::watch(client, action).await?.map_err(declined)?;
                Ok(Subscription { exchange, _place })
            }
            Err(refusal) => {
                let record = Record::of_client(client, Some(Method::Subscribe));
                record.write(&client.shared.store, Some(&refusal)).await.and(Err(refusal))
            }
        }
    }

    /// Passes updates on, and subscribes again after a failure, until it is refused.
    pub async fn keep(
        self,
        client: Client,
        mut first: Option<Subscription>,
        updates: mpsc::Sender<Update>,
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let opened = match first.take() {
                Some(subscription) => Ok(subscription),
                None => async { self.open(&client.again().await?).await }.await,
            };
            match opened {
                Ok(mut subscription) => {
                    while let Ok(
                        event @ (Event::Notice(_) | Event::Watching | Event::Question(_)),
                    ) = subscription.exchange.next().await
                    {
                        if let Event::Notice(update) = event {
                            pause = FIRST_PAUSE;
                            drop(updates.send((self.clone(), update)).await);
                        }
                    }
                }
                Err(refusal) if is_failure(refusal.reason) => {}
                Err(_) => return,
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }
}
