//! Tells an open page when to look again. The events carry nothing but that.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::State;
use axum::response::IntoResponse;
use axum::response::sse::{Event, KeepAlive, Sse};
use futures_util::{StreamExt, stream};
use tokio::sync::watch;
use wire::Digest;

use super::inbox::Inbox;
use crate::{Console, Visitor, session};

/// Within the second that ending a session may take.
const PAUSE: Duration = Duration::from_millis(400);

pub async fn events(State(console): State<Console>, visitor: Visitor) -> impl IntoResponse {
    let stopping = console.gateway.stopping().cancelled_owned();
    let mut changes = console.gateway.hold_changes();
    changes.mark_changed();
    let watcher = Watcher { console, session: visitor.session, changes, version: None };
    let events = stream::unfold(watcher, async |mut watcher| {
        watcher.next_change().await?;
        Some((Ok::<_, Infallible>(Event::default().data("changed")), watcher))
    });
    Sse::new(events.take_until(stopping)).keep_alive(KeepAlive::default())
}

struct Watcher {
    console: Console,
    session: Digest,
    changes: watch::Receiver<()>,
    version: Option<Digest>,
}

impl Watcher {
    /// `None` once the session has ended. Holds that the person cannot see cause no event.
    async fn next_change(&mut self) -> Option<()> {
        loop {
            tokio::time::sleep(PAUSE).await;
            let person = session::current(&self.console, self.session).await.ok()??.person;
            if self.changes.has_changed().ok()? {
                self.changes.mark_unchanged();
                let version = Inbox::of(&self.console, &person).await.ok()?.version();
                if self.version.replace(version) != Some(version) {
                    return Some(());
                }
            }
        }
    }
}
