//! One subscription to a resource or a task, kept up while its server comes and goes.

use std::time::Duration;

use policy::Action;
use tokio::sync::mpsc;
use upstream::{Event, Exchange};
use wire::{Message, Method, Reason, Refusal};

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

impl Target {
    pub fn action(&self, client: &Client) -> Result<Action, Refusal> {
        match self {
            Self::Resource(uri) => call::resolve_resource(client, uri, Action::Subscribe),
            Self::Task(id) => call::resolve_task(client, id, Method::Listen),
        }
    }

    /// Subscribes, through the call path. A refusal has been recorded.
    pub async fn open(&self, client: &Client) -> Result<Exchange, Refusal> {
        let declined =
            |_| Refusal::new(Reason::InvalidParams, "The server declined the subscription.");
        match self.action(client) {
            Ok(action) => call::watch(client, action).await?.map_err(declined),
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
        mut exchange: Option<Exchange>,
        updates: mpsc::Sender<Update>,
    ) {
        let mut pause = FIRST_PAUSE;
        loop {
            let opened = match exchange.take() {
                Some(exchange) => Ok(exchange),
                None => async { self.open(&client.again().await?).await }.await,
            };
            match opened {
                Ok(mut exchange) => {
                    while let Ok(
                        event @ (Event::Notice(_) | Event::Watching | Event::Question(_)),
                    ) = exchange.next().await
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
