//! Anyone can cause an unauthenticated refusal, so they must not be able to fill the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use store::{Durability, Store};
use wire::Reason;

const WINDOW: Duration = Duration::from_secs(10);
/// Records of its own that each reason may have at once, and how many it regains in a window.
const BURST: u64 = 20;
const REGAINED: u64 = 2;

#[derive(Default)]
pub(crate) struct Floods(Mutex<BTreeMap<Reason, Tally>>);

#[derive(Default)]
struct Tally {
    stored: u64,
    counted: u64,
}

impl Floods {
    /// Counts a refusal, and says whether it also gets a record of its own.
    pub fn admits(&self, reason: Reason) -> bool {
        let mut counts = self.0.lock();
        let tally = counts.entry(reason).or_default();
        let admitted = tally.stored < BURST;
        *(if admitted { &mut tally.stored } else { &mut tally.counted }) += 1;
        admitted
    }

    pub async fn keep_counting(&self, store: &Store) {
        loop {
            tokio::time::sleep(WINDOW).await;
            self.flush(store);
        }
    }

    pub fn flush(&self, store: &Store) {
        for (reason, tally) in self.0.lock().iter_mut() {
            tally.stored = tally.stored.saturating_sub(REGAINED);
            let count = std::mem::take(&mut tally.counted);
            if count == 0 {
                continue;
            }
            let call = store::new_id();
            let record = store::new_record(&call, "flood")
                .str("verdict", "denied")
                .str("reason", reason.as_str())
                .literal("count", count);
            drop(store.append(&call, record.finish(), Durability::Written));
        }
    }
}
