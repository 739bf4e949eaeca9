//! Working off each channel's notices, one at a time, on a task of its own.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use chrono::Utc;
use config::{Channel, Destination};
use gateway::Handle;
use store::{Hold, HoldState, Notice, StoreError};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use crate::post::Failure;
use crate::{audience, describe, slack, teams, webhook};

/// The first wait of a failed notice, and the least that its whole channel rests.
const PAUSE: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_mins(1);
const MAX_RETRY_AFTER: Duration = Duration::from_hours(1);
/// No hold stays open longer.
const GIVE_UP_SECONDS: i64 = 24 * 60 * 60;
const STORE_RETRY: Duration = Duration::from_secs(5);

/// Delivers until the gateway begins to stop. What is left is sent after the next start.
pub async fn deliver(gateway: Handle) {
    gateway.stopping().run_until_cancelled(follow_channels(&gateway)).await;
}

async fn follow_channels(gateway: &Handle) {
    let mut reloads = gateway.reloads();
    let (mut tasks, mut workers) = (JoinSet::new(), HashMap::<String, AbortHandle>::new());
    loop {
        let policy = gateway.policy();
        let names: BTreeSet<_> =
            policy.config.notifications.iter().map(|channel| channel.name.clone()).collect();
        workers.extract_if(|name, _| !names.contains(name)).for_each(|(_, gone)| gone.abort());
        while tasks.try_join_next().is_some() {}
        if let Err(error) = gateway.store().set_channels(names.clone()).await {
            tracing::error!("cannot set up notifications: {error}");
            sleep(STORE_RETRY).await;
            continue;
        }
        for name in names {
            let start = |name: &String| tasks.spawn(work(gateway.clone(), name.clone()));
            workers.entry(name).or_insert_with_key(start);
        }
        if reloads.changed().await.is_err() {
            return;
        }
    }
}

async fn work(gateway: Handle, name: String) {
    let mut changes = gateway.hold_changes();
    loop {
        match step(&gateway, &name).await {
            Ok(Some(Duration::ZERO)) => {}
            Ok(Some(wait)) => drop(timeout(wait, changes.changed()).await),
            Ok(None) => drop(changes.changed().await),
            Err(error) => {
                tracing::error!("cannot follow the notifications of {name}: {error}");
                sleep(STORE_RETRY).await;
            }
        }
    }
}

/// Tries the next notice if it is due. Returns how long to wait, or `None` if there is none.
async fn step(gateway: &Handle, name: &str) -> Result<Option<Duration>, StoreError> {
    let store = gateway.store();
    let Some(notice) = store.next_notice(name).await? else { return Ok(None) };
    if let Ok(wait @ 1..) = u64::try_from(notice.due_ms - in_ms(Duration::ZERO)) {
        return Ok(Some(Duration::from_millis(wait)));
    }
    let Some(channel) = gateway.channel(name) else { return Ok(Some(PAUSE)) };
    let sent = match store.hold(&notice.hold).await {
        _ if gateway::now() - notice.time > GIVE_UP_SECONDS => {
            tracing::warn!("gave up notifying {name} of hold {} after a day", notice.hold);
            Ok(None)
        }
        Ok(Some(hold)) => send(gateway, &channel, &notice, &hold).await,
        Ok(None) | Err(StoreError::Damaged(_)) => Ok(None),
        Err(error) => Err(error.into()),
    };
    match sent {
        Ok(receipt) => {
            let goes_on = is_under_way(notice.state) || notice.state == HoldState::Unknown;
            let receipt = receipt.or(notice.receipt.clone()).filter(|_| goes_on);
            store.finish_notice(notice, receipt).await?;
        }
        Err(Failure { cause, retry_after }) => {
            let rest = retry_after.unwrap_or_default().clamp(PAUSE, MAX_RETRY_AFTER);
            let wait = backoff(notice.failures).max(rest);
            let (hold, cause) = (&notice.hold, describe::line(gateway, &cause));
            tracing::warn!("cannot notify {name} of hold {hold}: {cause}; next try in {wait:.0?}");
            store.postpone_notice(notice, in_ms(wait), in_ms(rest)).await?;
        }
    }
    Ok(Some(Duration::ZERO))
}

/// Returns a receipt if something was sent.
async fn send(
    gateway: &Handle,
    channel: &Channel,
    notice: &Notice,
    hold: &Hold,
) -> Result<Option<String>, Failure> {
    // A channel that has heard of a hold hears of its end, whichever roles it has come to need.
    let follows = notice.receipt.is_some() || audience::is_needed(channel, hold);
    if !(follows && audience::admits_tenant(channel, hold)) {
        return Ok(None);
    }
    match (&channel.destination, Event::of(notice)) {
        (Destination::Slack(to), _) => slack::show(gateway, to, notice, hold).await,
        (Destination::Teams(url), Some(Event::Opened | Event::Reopened))
            if hold.state == HoldState::Pending =>
        {
            teams::send(gateway, url, hold).await.map(|()| Some(String::new()))
        }
        (Destination::Webhook(to), Some(event)) => {
            webhook::send(gateway, to, event, notice, hold).await.map(|()| Some(String::new()))
        }
        _ => Ok(None),
    }
}

/// The changes that are news by themselves.
#[derive(Clone, Copy)]
pub enum Event {
    Opened,
    Reopened,
    Ended,
    Settled,
}

impl Event {
    fn of(notice: &Notice) -> Option<Self> {
        match (notice.was, notice.state) {
            (None, _) => Some(Self::Opened),
            (Some(HoldState::Approved), HoldState::Pending) => Some(Self::Reopened),
            (_, HoldState::Settled) => Some(Self::Settled),
            (Some(was), state) => {
                (is_under_way(was) && !is_under_way(state)).then_some(Self::Ended)
            }
        }
    }
}

fn is_under_way(state: HoldState) -> bool {
    matches!(state, HoldState::Pending | HoldState::Approved | HoldState::Running)
}

fn backoff(failures: u32) -> Duration {
    let doubled = PAUSE.saturating_mul(2u32.saturating_pow(failures));
    doubled.min(MAX_BACKOFF).mul_f64(rand::random_range(0.75..1.0))
}

/// The time after `wait`, in milliseconds since the epoch.
fn in_ms(wait: Duration) -> i64 {
    (Utc::now() + wait).timestamp_millis()
}
