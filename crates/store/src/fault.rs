//! What verification can find, in words.

use std::fmt;

/// One way in which the record differs from what was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub(crate) seq: i64,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Edited { through: i64 },
    Removed { through: i64 },
    Reordered { found_at: i64 },
    Truncated { through: i64 },
    Recomputed { since: i64 },
    Forged { line: Option<u64>, others: u64 },
    Foreign { line: Option<u64>, others: u64 },
    Unlisted { count: u64 },
    Hidden,
}

impl Fault {
    /// The first record concerned, or for a checkpoint the one it names; 0 if there is none.
    pub fn seq(&self) -> u64 {
        self.seq.try_into().unwrap_or(0)
    }

    pub fn kind(&self) -> &'static str {
        match self.cause {
            Cause::Edited { .. } => "edited",
            Cause::Removed { .. } => "removed",
            Cause::Reordered { .. } => "reordered",
            Cause::Truncated { .. } => "truncated",
            Cause::Recomputed { .. } => "recomputed",
            Cause::Forged { .. } => "forged",
            Cause::Foreign { .. } => "foreign",
            Cause::Unlisted { .. } => "unlisted",
            Cause::Hidden => "hidden",
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seq = self.seq;
        let records = |first: i64, last: i64| {
            if first == last {
                format!("record {first} was")
            } else {
                format!("records {first} to {last} were")
            }
        };
        let checkpoint = |line: Option<u64>| match line {
            None => format!("the store's checkpoint for record {seq}"),
            Some(line) if seq == 0 => format!("line {line} of the checkpoint file"),
            Some(line) => format!("the checkpoint for record {seq}, on line {line} of the file,"),
        };
        let more = |others: u64| {
            if others == 0 { String::new() } else { format!(" (and {others} more like it)") }
        };
        match self.cause {
            Cause::Edited { through } => write!(
                f,
                "{} edited: the content and the chain of hashes disagree",
                records(seq, through)
            ),
            Cause::Removed { through } => write!(f, "{} removed", records(seq, through)),
            Cause::Reordered { found_at } => {
                write!(f, "record {seq} was reordered: it is now in the place of record {found_at}")
            }
            Cause::Truncated { through } => {
                write!(
                    f,
                    "the tail was cut off: {} removed, as the checkpoint for record {through} shows",
                    records(seq, through)
                )
            }
            Cause::Recomputed { since } => write!(
                f,
                "the chain was recomputed after an edit between record {since} and record {seq}: it does not match the checkpoint for record {seq}"
            ),
            Cause::Forged { line, others } => {
                write!(
                    f,
                    "{} is forged or damaged: it has no valid signature{}",
                    checkpoint(line),
                    more(others)
                )
            }
            Cause::Foreign { line, others } => {
                write!(
                    f,
                    "{} is foreign: it belongs to another store or key{}",
                    checkpoint(line),
                    more(others)
                )
            }
            Cause::Hidden => {
                write!(f, "record {seq} is hidden from look-ups: the table `spans` was edited")
            }
            Cause::Unlisted { count } => {
                write!(f, "the chain is broken in {count} more places, from record {seq} on")
            }
        }
    }
}
