//! Holds each checkpoint against the record it names.

use rusqlite::{Connection, OptionalExtension};

use super::breaks::Breaks;
use crate::StoreError;
use crate::chain::Link;
use crate::checkpoint::Checkpoint;
use crate::database::Identity;
use crate::fault::{Cause, Fault};

pub struct Seals<'a> {
    pub genuine: u64,
    /// The last record that a genuine checkpoint names.
    pub furthest: i64,
    db: &'a Connection,
    identity: &'a Identity,
    breaks: &'a mut Breaks,
    last_match: i64,
    /// Only the earliest: every checkpoint after a recomputation fails too.
    recomputed: Option<Fault>,
    forged: Option<Fault>,
    foreign: Option<Fault>,
}

impl<'a> Seals<'a> {
    pub fn new(db: &'a Connection, identity: &'a Identity, breaks: &'a mut Breaks) -> Self {
        let (recomputed, forged, foreign) = (None, None, None);
        Self {
            genuine: 0,
            furthest: 0,
            db,
            identity,
            breaks,
            last_match: 0,
            recomputed,
            forged,
            foreign,
        }
    }

    /// `line` is its place in the checkpoint file, if that is where it comes from.
    pub fn check(
        &mut self,
        checkpoint: Option<Checkpoint>,
        line: Option<u64>,
    ) -> Result<(), StoreError> {
        let seq = checkpoint.as_ref().map_or(0, |checkpoint| checkpoint.link.seq);
        let Some(checkpoint) = checkpoint.filter(Checkpoint::is_signed) else {
            tally(&mut self.forged, Fault { seq, cause: Cause::Forged { line, others: 0 } });
            return Ok(());
        };
        if !checkpoint.belongs_to(self.identity) {
            tally(&mut self.foreign, Fault { seq, cause: Cause::Foreign { line, others: 0 } });
            return Ok(());
        }
        let sealed = checkpoint.link;
        if line.is_none()
            || self.link("SELECT seq, hash FROM checkpoints WHERE seq = ?1", seq)? != Some(sealed)
        {
            self.genuine += 1;
        }
        self.furthest = self.furthest.max(seq);
        match self.link("SELECT seq, hash FROM records WHERE seq = ?1", seq)? {
            Some(stored) if stored == sealed => self.last_match = seq,
            Some(_) if !self.breaks.includes(seq) => {
                self.breaks.vouch(sealed);
                if self.recomputed.as_ref().is_none_or(|earliest| seq < earliest.seq) {
                    let since = if self.last_match < seq { self.last_match + 1 } else { 1 };
                    self.recomputed = Some(Fault { seq, cause: Cause::Recomputed { since } });
                }
            }
            // Reported as a break in the chain, or as a cut tail.
            _ => {}
        }
        Ok(())
    }

    pub fn faults(self) -> Vec<Fault> {
        let last = self.breaks.last_seq;
        let cut = (self.furthest > last)
            .then(|| Fault { seq: last + 1, cause: Cause::Truncated { through: self.furthest } });
        [cut, self.recomputed, self.forged, self.foreign].into_iter().flatten().collect()
    }

    fn link(&self, sql: &str, seq: i64) -> Result<Option<Link>, StoreError> {
        Ok(self.db.prepare_cached(sql)?.query_row([seq], Link::read).optional()?)
    }
}

/// Keeps the first fault of a kind and counts the rest.
fn tally(first: &mut Option<Fault>, fault: Fault) {
    match first {
        Some(Fault {
            cause: Cause::Forged { others, .. } | Cause::Foreign { others, .. }, ..
        }) => *others += 1,
        _ => *first = Some(fault),
    }
}
