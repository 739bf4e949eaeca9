//! Counting where a confined server connects, so that a flood cannot fill the record.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use policy::Caller;
use sandbox::Egress;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

const INTERVAL: Duration = Duration::from_secs(1);
/// Entries that a process may have at once, and how many it regains after each report. Allowed
/// and refused destinations each have their own, so that neither drowns the other.
const BURST: usize = 100;
const REGAINED: usize = 5;
const OTHERS: &str = "*";

/// What one process asked the proxy for since its last report.
pub struct Connections {
    /// Whom the process serves, if that is one user.
    pub who: Option<Arc<Caller>>,
    pub counts: HashMap<Egress, u64>,
}

#[derive(Default)]
pub(crate) struct Tally {
    counts: Mutex<Counts>,
    added: Notify,
}

#[derive(Default)]
struct Counts {
    pending: HashMap<Egress, u64>,
    allowed: usize,
    refused: usize,
}

impl Tally {
    pub fn add(&self, mut egress: Egress) {
        let Counts { pending, allowed, refused } = &mut *self.counts.lock();
        if !pending.contains_key(&egress) {
            let spent = if egress.refusal.is_some() { refused } else { allowed };
            if *spent < BURST {
                *spent += 1;
            } else {
                let refusal = egress.refusal.map(|_| "too many destinations to list".into());
                egress = Egress { destination: OTHERS.into(), refusal };
            }
        }
        *pending.entry(egress).or_default() += 1;
        self.added.notify_one();
    }

    /// Reports at once after a quiet time, then every second, and a last time when `ended`.
    pub async fn report(
        &self,
        ended: CancellationToken,
        mut send: impl FnMut(HashMap<Egress, u64>),
    ) {
        let mut flush = || {
            let Counts { pending, allowed, refused } = &mut *self.counts.lock();
            (*allowed, *refused) =
                (allowed.saturating_sub(REGAINED), refused.saturating_sub(REGAINED));
            if !pending.is_empty() {
                send(std::mem::take(pending));
            }
        };
        let reporting = async {
            loop {
                self.added.notified().await;
                flush();
                tokio::time::sleep(INTERVAL).await;
            }
        };
        ended.run_until_cancelled(reporting).await;
        flush();
    }
}
