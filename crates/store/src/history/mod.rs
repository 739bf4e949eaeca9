//! Questions about what happened. They have a connection of their own, and writing a record
//! costs nothing more for them: scans are bounded, and totals are rolled up when asked for.

mod entry;
mod filter;
mod rollup;
mod search;
mod sheet;
mod totals;

pub use entry::{Entry, Party};
pub use filter::Filter;
pub use search::Found;
pub use sheet::Sheet;
pub use totals::{HOUR, Known, Traffic, Uses};

use std::time::Duration;

use crate::{Audit, Store, StoreError};

/// How long one search goes on.
const SCAN: Duration = Duration::from_millis(100);

impl Store {
    /// The newest entries that precede the record `before`. A decision and its outcome are one.
    pub async fn records(
        &self,
        filter: Filter,
        before: Option<u64>,
        limit: usize,
    ) -> Result<Found, StoreError> {
        self.look_back(move |audit| audit.search(&filter, before, limit, SCAN)).await
    }

    /// The records of one call that `filter` selects, oldest first.
    pub async fn records_of(&self, call: &str, filter: &Filter) -> Result<Vec<Entry>, StoreError> {
        let call = call.to_owned();
        let records = self.look_back(move |audit| audit.call(&call)).await?;
        let selected = records.iter().map(Entry::read).filter(|entry| filter.selects(entry));
        Ok(selected.map(|entry| filter.shown(entry)).collect())
    }

    async fn look_back<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Audit) -> Result<T, StoreError> + Send + 'static,
    ) -> Result<T, StoreError> {
        let audit = self.0.history.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || query(&audit)).await?
    }
}
