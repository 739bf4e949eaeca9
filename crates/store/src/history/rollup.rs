//! Folding new records into the small tables that charts and Access read.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use wire::{Digest, Node};

use super::{Entry, HOUR, Party, Traffic};
use crate::writer::Transaction;
use crate::{Audit, Durability, Order, Store, StoreError};

/// Records in one step, which is written in turn with calls' records and so must be brief.
const STEP: u64 = 2048;
const PATIENCE: Duration = Duration::from_secs(2);

/// What the records after `from`, up to `to`, add.
#[derive(Default)]
struct Step {
    from: u64,
    to: u64,
    newest: u64,
    began: Option<i64>,
    callers: HashMap<Option<Party>, Tally>,
}

#[derive(Default)]
struct Tally {
    /// The last record that has its claims.
    latest: Option<Entry>,
    hours: HashMap<i64, Traffic>,
    /// When each rule and tool was last used.
    uses: HashMap<(&'static str, String), i64>,
}

impl Store {
    /// Brings the totals up to date, for a short while. Returns how many records are left.
    pub async fn roll_up(&self) -> Result<u64, StoreError> {
        let started = Instant::now();
        loop {
            let step = self.look_back(Step::read).await?;
            let left = step.newest.saturating_sub(step.to);
            if step.to > step.from {
                self.write(Durability::Written, 0, move |to| step.write(to)).await?;
            }
            if left == 0 || started.elapsed() > PATIENCE {
                return Ok(left);
            }
        }
    }
}

impl Step {
    fn read(audit: &Audit) -> Result<Self, StoreError> {
        let from: i64 = audit.0.query_row("SELECT seq FROM rolled_up", [], |row| row.get(0))?;
        let (from, newest) = (from.cast_unsigned(), audit.newest()?);
        let mut step = Self { from, to: newest.min(from + STEP), newest, ..Self::default() };
        audit.each_in(from + 1..step.to + 1, Order::OldestFirst, |record| {
            let entry = Entry::read(&record);
            if let Some(time) = entry.time() {
                step.began.get_or_insert(time);
                step.callers.entry(entry.party()).or_default().add(entry, time);
            }
            ControlFlow::Continue(())
        })?;
        Ok(step)
    }

    fn write(self, to: &mut Transaction) -> Result<(), StoreError> {
        let advanced = to.execute(
            "UPDATE rolled_up SET seq = ?2, began = coalesce(began, ?3) WHERE seq = ?1",
            (self.from.cast_signed(), self.to.cast_signed(), self.began),
        )?;
        if advanced == 0 {
            // Another request has taken this step.
            return Ok(());
        }
        for (party, tally) in self.callers {
            tally.write(party, to)?;
        }
        Ok(())
    }
}

impl Tally {
    fn add(&mut self, entry: Entry, time: i64) {
        let has = |key| entry.node(&[key]).is_some();
        let number = |key| entry.node(&[key]).and_then(Node::as_i64);
        let traffic = self.hours.entry(time - time.rem_euclid(HOUR)).or_default();
        match entry.text(&["kind"]).as_deref() {
            Some("hold") if entry.is(&["event"], "opened") => {
                traffic.add(&Traffic { calls: 1, held: 1, ..Traffic::default() });
            }
            Some("flood") => {
                let count = number("count").unwrap_or_default();
                traffic.add(&Traffic { calls: count, refused: count, ..Traffic::default() });
            }
            Some("call" | "outcome") if !has("fact_for") => {
                let latency = number("latency_us").filter(|_| entry.is(&["verdict"], "allowed"));
                let refused = entry.is(&["verdict"], "denied");
                traffic.add(&Traffic {
                    // A held call was counted when its hold was opened.
                    calls: (!has("hold") && !has("round")).into(),
                    refused: refused.into(),
                    held: 0,
                    timed: latency.is_some().into(),
                    total_us: latency.unwrap_or_default(),
                    slowest_us: latency.unwrap_or_default(),
                });
                if !refused {
                    let rules = entry.list(&["rules"]).into_iter().map(|name| ("rule", name));
                    let tool = entry.target().filter(|_| entry.is(&["method"], "tools/call"));
                    let used = rules.chain(tool.map(|name| ("tool", name)));
                    self.uses.extend(used.map(|what| (what, time)));
                }
                // The execution of a hold repeats claims that may since have changed.
                if !has("hold") || entry.is(&["verdict"], "held") {
                    self.latest = Some(entry);
                }
            }
            _ => {}
        }
    }

    fn write(self, party: Option<Party>, to: &Transaction) -> Result<(), StoreError> {
        let key = party.as_ref().map(key_of).unwrap_or_default();
        if let Some(Party { issuer, subject, tenant, client }) = party {
            let latest = self.latest.as_ref();
            let claims = latest.and_then(|entry| entry.node(&["caller"])).map(Node::raw);
            to.execute(
                "INSERT INTO callers (key, issuer, subject, tenant, client, claims, time, call)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                 ON CONFLICT (key) DO UPDATE SET claims = ?6, time = ?7, call = ?8 WHERE ?6 IS NOT NULL",
                (&key, issuer, subject, tenant, client, claims, latest.and_then(Entry::time), latest.map(|entry| &entry.call)),
            )?;
        }
        for (hour, Traffic { calls, refused, held, timed, total_us, slowest_us }) in self.hours {
            to.execute(
                "INSERT INTO traffic (hour, caller, calls, refused, held, timed, total_us, slowest_us)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
                 ON CONFLICT (hour, caller) DO UPDATE SET calls = calls + ?3, refused = refused + ?4,
                     held = held + ?5, timed = timed + ?6, total_us = total_us + ?7, slowest_us = max(slowest_us, ?8)",
                (hour, &key, calls, refused, held, timed, total_us, slowest_us),
            )?;
        }
        for ((kind, name), time) in self.uses {
            to.execute(
                "INSERT INTO uses (caller, kind, name, time) VALUES (?1, ?2, ?3, ?4)
                 ON CONFLICT (caller, kind, name) DO UPDATE SET time = ?4",
                (&key, kind, name, time),
            )?;
        }
        Ok(())
    }
}

fn key_of(Party { issuer, subject, tenant, client }: &Party) -> String {
    let [tenant, client] = [tenant, client].map(|part| part.as_deref().unwrap_or_default());
    Digest::of_parts([issuer, subject, tenant, client]).to_string()
}
