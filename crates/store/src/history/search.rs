//! Scanning the record backwards for what a filter selects.

use std::collections::HashMap;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::{Entry, Filter};
use crate::{Audit, Order, StoreError};

/// Seconds by which records may be out of order in time.
const DISORDER: i64 = 60;
/// Records between looks at the clock, so that every search gets somewhere.
const STRIDE: u64 = 512;

pub struct Found {
    /// Newest first.
    pub entries: Vec<Entry>,
    /// The `before` with which to go on, unless nothing older can match.
    pub further: Option<u64>,
}

impl Audit {
    /// At most `limit` entries that precede the record `before`, as many as `patience` finds.
    /// An outcome stands for its decision too.
    pub fn search(
        &self,
        filter: &Filter,
        before: Option<u64>,
        limit: usize,
        patience: Duration,
    ) -> Result<Found, StoreError> {
        let newest = self.newest()?;
        let place = |time: i64, slack| self.first_from(time.saturating_add(slack), newest);
        let oldest = filter.since.map_or(Ok(1), |since| place(since, -DISORDER))?;
        let end = filter.until.map_or(Ok(newest + 1), |until| place(until, DISORDER))?;
        let end = before.map_or(end, |before| before.min(end));
        let (started, mut reached, mut scanned) = (Instant::now(), oldest, 0_u64);

        let needles = filter.needles();
        let mut entries = Vec::<Entry>::new();
        // Outcomes whose decision is still to come, with their place in `entries` if they have one.
        let mut open = HashMap::<String, Option<usize>>::new();
        let mut failure = Ok(());
        self.each_in(oldest..end, Order::NewestFirst, |record| {
            scanned += 1;
            if scanned.is_multiple_of(STRIDE) && started.elapsed() > patience {
                reached = record.seq + 1;
                return ControlFlow::Break(());
            }
            if !needles.iter().all(|needle| record.body.contains(needle)) {
                return ControlFlow::Continue(());
            }
            let entry = Entry::read(&record);
            let is_decision = entry.is(&["kind"], "decision");
            if is_decision && let Some(place) = open.remove(&entry.call) {
                if let Some(outcome) = place.and_then(|place| entries.get_mut(place)) {
                    outcome.complete(&entry);
                }
                return ControlFlow::Continue(());
            }
            let mut shown = filter.selects(&entry);
            // Its outcome may be on an earlier page.
            if shown && is_decision && end <= newest {
                match self.others_of(&entry, "outcome") {
                    Ok(outcomes) => shown = outcomes.iter().all(|other| other.seq < entry.seq),
                    Err(error) => failure = Err(error),
                }
            }
            if entry.is(&["kind"], "outcome") {
                open.insert(entry.call.clone(), shown.then_some(entries.len()));
            }
            entries.extend(shown.then(|| filter.shown(entry)));
            if entries.len() < limit {
                return ControlFlow::Continue(());
            }
            reached = record.seq;
            ControlFlow::Break(())
        })?;
        failure?;
        for place in open.into_values().flatten() {
            let Some(outcome) = entries.get_mut(place) else { continue };
            let decisions = self.others_of(outcome, "decision")?;
            if let Some(decision) = decisions.iter().rfind(|other| other.seq < outcome.seq) {
                outcome.complete(decision);
            }
        }
        Ok(Found { entries, further: (reached > oldest).then_some(reached) })
    }

    fn others_of(&self, entry: &Entry, kind: &str) -> Result<Vec<Entry>, StoreError> {
        let records = self.call(&entry.call)?;
        Ok(records.iter().map(Entry::read).filter(|other| other.is(&["kind"], kind)).collect())
    }

    /// The first record that was written at `time` or later, by bisection.
    fn first_from(&self, time: i64, newest: u64) -> Result<u64, StoreError> {
        let (mut low, mut high) = (1, newest + 1);
        while low < high {
            let middle = low.midpoint(high);
            let mut written = None;
            self.each_in(middle..high, Order::OldestFirst, |record| {
                written = Entry::read(&record).time();
                if written.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
            })?;
            match written {
                Some(written) if written < time => low = middle + 1,
                _ => high = middle,
            }
        }
        Ok(low)
    }
}
