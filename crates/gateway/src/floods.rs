//! Anyone can cause an unauthenticated refusal, so they must not be able to fill the disk.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;
use store::{Durability, Store};
use wire::Reason;

const WINDOW: Duration = Duration::from_secs(10);
const STORED_SINGLY: u64 = 20;

#[derive(Default)]
pub(crate) struct Floods(Mutex<BTreeMap<Reason, u64>>);

impl Floods {
    /// Counts a refusal, and says whether it also gets a record of its own.
    pub fn admits(&self, reason: Reason) -> bool {
        let mut counts = self.0.lock();
        let count = counts.entry(reason).or_default();
        *count += 1;
        *count <= STORED_SINGLY
    }

    pub async fn keep_counting(&self, store: &Store) {
        loop {
            tokio::time::sleep(WINDOW).await;
            self.flush(store);
        }
    }

    pub fn flush(&self, store: &Store) {
        let counts = std::mem::take(&mut *self.0.lock());
        for (reason, count) in counts.into_iter().filter(|(_, count)| *count > STORED_SINGLY) {
            let call = store::new_id();
            let record = store::new_record(&call, "flood")
                .str("verdict", "denied")
                .str("reason", reason.as_str())
                .literal("count", count - STORED_SINGLY);
            drop(store.append(&call, record.finish(), Durability::Written));
        }
    }
}
