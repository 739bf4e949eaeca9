//! Reading what [`Store::roll_up`] has added up. Only a filter's members about callers apply.

use std::collections::{BTreeMap, HashMap, HashSet};

use rusqlite::{Connection, Row};
use wire::{Json, Node};

use super::{Filter, Party};
use crate::{Store, StoreError};

pub const HOUR: i64 = 3600;

#[derive(Debug, Clone, Copy, Default)]
pub struct Traffic {
    pub calls: i64,
    pub refused: i64,
    pub held: i64,
    /// Allowed calls, whose latencies make up the two members below.
    pub timed: i64,
    pub total_us: i64,
    pub slowest_us: i64,
}

/// Somebody who has called, with the claims of their latest call.
#[derive(Debug, Clone)]
pub struct Known {
    pub key: String,
    pub party: Party,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    pub token_id: Option<String>,
    pub time: i64,
    pub call: String,
}

/// When rules and tools were last used, by name.
#[derive(Debug, Default)]
pub struct Uses {
    /// When the first record was written.
    pub began: Option<i64>,
    pub rules: HashMap<String, i64>,
    pub tools: HashMap<String, i64>,
}

impl Traffic {
    pub fn add(&mut self, more: &Self) {
        self.calls = self.calls.saturating_add(more.calls);
        self.refused = self.refused.saturating_add(more.refused);
        self.held = self.held.saturating_add(more.held);
        self.timed = self.timed.saturating_add(more.timed);
        self.total_us = self.total_us.saturating_add(more.total_us);
        self.slowest_us = self.slowest_us.max(more.slowest_us);
    }

    pub fn mean_us(&self) -> i64 {
        self.total_us.checked_div(self.timed).unwrap_or_default()
    }
}

impl Store {
    /// By the start of each hour, from `since` on.
    pub async fn traffic(
        &self,
        filter: Filter,
        since: i64,
    ) -> Result<BTreeMap<i64, Traffic>, StoreError> {
        self.look_back(move |audit| {
            let (admitted, mut hours) = (admitted(&audit.0, &filter)?, BTreeMap::new());
            let mut query = audit.0.prepare_cached(
                "SELECT caller, hour, calls, refused, held, timed, total_us, slowest_us FROM traffic WHERE hour >= ?1",
            )?;
            for row in query.query_map([since], |row| row.try_into())? {
                let (caller, hour, calls, refused, held, timed, total_us, slowest_us): (String, _, _, _, _, _, _, _) = row?;
                if admitted.contains(&caller) {
                    let more = Traffic { calls, refused, held, timed, total_us, slowest_us };
                    Traffic::add(hours.entry(hour).or_default(), &more);
                }
            }
            Ok(hours)
        })
        .await
    }

    /// The latest first.
    pub async fn callers(&self, filter: Filter) -> Result<Vec<Known>, StoreError> {
        self.look_back(move |audit| {
            let mut query = audit.0.prepare_cached(
                "SELECT key, issuer, subject, tenant, client, claims, time, call FROM callers
                 WHERE claims IS NOT NULL ORDER BY time DESC, subject",
            )?;
            let wanted = |known: &Result<Known, _>| {
                known.as_ref().map_or(true, |known| filter.admits(Some(&known.party)))
            };
            query.query_and_then([], known)?.filter(wanted).collect()
        })
        .await
    }

    pub async fn uses(&self, filter: Filter) -> Result<Uses, StoreError> {
        self.look_back(move |audit| {
            let admitted = admitted(&audit.0, &filter)?;
            let began = audit.0.query_row("SELECT began FROM rolled_up", [], |row| row.get(0))?;
            let mut uses = Uses { began, ..Uses::default() };
            let mut query =
                audit.0.prepare_cached("SELECT kind, name, time FROM uses WHERE caller = ?1")?;
            for caller in admitted {
                for row in
                    query.query_map([caller], |row| <(String, String, i64)>::try_from(row))?
                {
                    let (kind, name, time) = row?;
                    let times = if kind == "rule" { &mut uses.rules } else { &mut uses.tools };
                    let last = times.entry(name).or_default();
                    *last = time.max(*last);
                }
            }
            Ok(uses)
        })
        .await
    }
}

/// The keys of the callers that pass. Records without a caller have the empty key.
fn admitted(db: &Connection, filter: &Filter) -> Result<HashSet<String>, StoreError> {
    let mut keys = HashSet::from_iter(filter.admits(None).then(String::new));
    let mut query =
        db.prepare_cached("SELECT key, issuer, subject, tenant, client FROM callers")?;
    for row in query.query_map([], |row| Ok((row.get(0)?, party(row)?)))? {
        let (key, party) = row?;
        keys.extend(filter.admits(Some(&party)).then_some(key));
    }
    Ok(keys)
}

fn party(row: &Row) -> rusqlite::Result<Party> {
    Ok(Party {
        issuer: row.get(1)?,
        subject: row.get(2)?,
        tenant: row.get(3)?,
        client: row.get(4)?,
    })
}

fn known(row: &Row) -> Result<Known, StoreError> {
    let claims = Json::parse(row.get::<_, String>(5)?)
        .map_err(|_| StoreError::Damaged("a caller's claims cannot be read"))?;
    let list = |key| {
        let items = claims.root().get(key).into_iter().flat_map(Node::items);
        items.filter_map(|item| item.as_str().map(String::from)).collect()
    };
    Ok(Known {
        key: row.get(0)?,
        party: party(row)?,
        roles: list("roles"),
        scopes: list("scopes"),
        token_id: claims.root().get_str("token_id").map(String::from),
        time: row.get(6)?,
        call: row.get(7)?,
    })
}
