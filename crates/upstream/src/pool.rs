//! A server's running links, and whether another may start.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use config::Share;
use tokio::time::Instant;
use wire::Digest;

use crate::handshake::Opening;
use crate::link::Link;
use crate::{Failure, Fingerprints, Health, Owner};

const LINKS_PER_USER: usize = 4;
const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const MAX_BACKOFF: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Pool {
    pub share: Share,
    /// By [`Owner::group`]; a stateless link is under `None`.
    pub links: HashMap<Option<Digest>, Vec<Arc<Link>>>,
    /// How the last start succeeded.
    pub opening: Option<Opening>,
    /// The latest listing on any link.
    pub latest: Option<Arc<Fingerprints>>,
    pub outage: Option<Outage>,
    pub last_start: Health,
    pub starting_since: Option<Instant>,
}

/// An open circuit: starts fail at once until `retry_at`.
pub(crate) struct Outage {
    pub cause: Failure,
    /// Whose starts have failed, while they are all one group's. That must not stop the others'.
    only_for: Option<Digest>,
    backoff: Duration,
    retry_at: Instant,
}

impl Pool {
    pub fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.links.values().flatten().filter(|link| !link.is_closed())
    }

    pub fn find(&self, owner: &Owner) -> Option<&Arc<Link>> {
        let fits = |link: &&Arc<Link>| !link.is_closed() && link.suits(owner);
        [None, Some(owner.group(self.share))]
            .iter()
            .filter_map(|key| self.links.get(key))
            .flatten()
            .find(fits)
    }

    /// Admits a start, closing the longest-idle link if the pool is full.
    pub fn make_room(&self, group: Digest, max_connections: usize) -> Result<(), Failure> {
        let applies = |outage: &&Outage| outage.only_for.is_none_or(|only| only == group);
        if let Some(outage) =
            self.outage.as_ref().filter(applies).filter(|o| o.retry_at > Instant::now())
        {
            return Err(outage.cause.clone());
        }
        // A client chooses its capabilities, and must not fill the pool by varying them.
        let own =
            self.links.get(&Some(group)).into_iter().flatten().filter(|link| !link.is_closed());
        if own.clone().count() >= (max_connections / 2).clamp(1, LINKS_PER_USER) {
            close_oldest_idle(own)
        } else if self.links().count() >= max_connections {
            close_oldest_idle(self.links())
        } else {
            Ok(())
        }
    }

    pub fn trip(&mut self, group: Digest, cause: Failure) {
        let doubled = |outage: &Outage| (outage.backoff * 2).min(MAX_BACKOFF);
        let backoff = self.outage.as_ref().map_or(FIRST_BACKOFF, doubled);
        let alone = self.outage.as_ref().is_none_or(|outage| outage.only_for == Some(group));
        let only_for = alone.then_some(group);
        self.outage = Some(Outage { cause, only_for, backoff, retry_at: Instant::now() + backoff });
    }
}

fn close_oldest_idle<'a>(links: impl Iterator<Item = &'a Arc<Link>>) -> Result<(), Failure> {
    let oldest =
        links.filter_map(|link| Some((link.idle_since()?, link))).min_by_key(|(since, _)| *since);
    oldest.map(|(_, link)| link.close("the pool was full")).ok_or(Failure::Busy("max_connections"))
}
