//! Finds where the chain is broken, and works out how.

use std::collections::{BTreeMap, BTreeSet};

use rusqlite::Connection;
use wire::Digest;

use crate::StoreError;
use crate::chain::{self, Link};
use crate::fault::{Cause, Fault};

/// Breaks beyond this many are only counted, since each is compared with every other.
const MAX_EXPLAINED: usize = 256;

#[derive(Default)]
pub struct Breaks {
    pub records: u64,
    pub last_seq: i64,
    misfits: BTreeMap<i64, Misfit>,
    faults: Vec<Fault>,
    unlisted: u64,
    first_unlisted: Option<i64>,
}

/// A record whose hash does not follow from the one before it.
struct Misfit {
    before: Link,
    content: Digest,
    hash: Digest,
}

impl Breaks {
    pub fn find(db: &Connection, origin: Link) -> Result<Self, StoreError> {
        let mut breaks = Self::default();
        let mut query = db.prepare("SELECT seq, hash, call, body FROM records ORDER BY seq")?;
        let mut rows = query.query([])?;
        // The previous record as stored and as computed: if only its hash was edited, the next
        // record follows the computed one.
        let (mut stored, mut computed) = (origin, origin);
        while let Some(row) = rows.next()? {
            breaks.records += 1;
            let link = Link::read(row)?;
            let content = match (row.get_ref(2)?.as_str(), row.get_ref(3)?.as_str()) {
                (Ok(call), Ok(body)) => chain::content(call, body),
                _ => Digest([0; 32]),
            };
            if link.seq <= origin.seq {
                breaks.note(link.seq, Cause::Edited { through: link.seq });
                continue;
            }
            let expected = stored.next(content);
            if link.seq != expected.seq {
                breaks.note(expected.seq, Cause::Removed { through: link.seq - 1 });
            } else if link != expected
                && link != computed.next(content)
                && breaks.has_room(link.seq)
            {
                breaks
                    .misfits
                    .insert(link.seq, Misfit { before: stored, content, hash: link.hash });
            }
            (stored, computed) = (link, expected);
        }
        breaks.last_seq = stored.seq;
        Ok(breaks)
    }

    /// Whether this record is already known not to fit.
    pub fn includes(&self, seq: i64) -> bool {
        self.misfits.contains_key(&seq)
    }

    /// Clears the record after `sealed` if it follows the checkpoint and not the stored chain.
    pub fn vouch(&mut self, sealed: Link) {
        let seq = sealed.seq.saturating_add(1);
        if self
            .misfits
            .get(&seq)
            .is_some_and(|misfit| sealed.next(misfit.content).hash == misfit.hash)
        {
            self.misfits.remove(&seq);
        }
    }

    /// Rebuilds the true chain through the misfits where it can, trying each in the others' places.
    pub fn faults(mut self) -> Vec<Fault> {
        let mut restored: Option<Link> = None;
        let mut moves = BTreeSet::new();
        for (&seq, misfit) in &self.misfits {
            let before =
                restored.take().filter(|link| link.seq == seq - 1).unwrap_or(misfit.before);
            let rightful = self.misfits.iter().find_map(|(&found_at, other)| {
                let link = before.next(other.content);
                (link.hash == misfit.hash || link.hash == other.hash).then_some((found_at, link))
            });
            if let Some((found_at, link)) = rightful {
                restored = Some(link);
                if found_at != seq && moves.insert((seq.min(found_at), seq.max(found_at))) {
                    self.faults.push(Fault { seq, cause: Cause::Reordered { found_at } });
                }
                continue;
            }
            match self.faults.last_mut() {
                Some(Fault { cause: Cause::Edited { through }, .. }) if *through == seq - 1 => {
                    *through = seq
                }
                _ => self.faults.push(Fault { seq, cause: Cause::Edited { through: seq } }),
            }
        }
        let cause = Cause::Unlisted { count: self.unlisted };
        self.faults.extend(self.first_unlisted.map(|seq| Fault { seq, cause }));
        self.faults
    }

    fn note(&mut self, seq: i64, cause: Cause) {
        if self.has_room(seq) {
            self.faults.push(Fault { seq, cause });
        }
    }

    /// Counts the break at `seq` if there is no room to explain it.
    fn has_room(&mut self, seq: i64) -> bool {
        let room = self.misfits.len() + self.faults.len() < MAX_EXPLAINED;
        if !room {
            self.unlisted += 1;
            self.first_unlisted.get_or_insert(seq);
        }
        room
    }
}
