//! The audit record and other durable state, in one SQLite file.
//!
//! [`Store`] writes, from inside a tokio runtime. [`Audit`] reads and verifies, from anywhere.

mod audit;
mod chain;
mod checkpoint;
mod database;
mod error;
mod fault;
mod folder;
mod handles;
mod key;
mod once;
mod permit;
mod queue;
mod store;
#[cfg(test)]
mod tests;
mod verify;
mod writer;

pub use audit::{Audit, Order, Record};
pub use checkpoint::Checkpoints;
pub use error::StoreError;
pub use fault::Fault;
pub use key::{Key, Sealer};
pub use once::Once;
pub use permit::Permit;
pub use queue::Durability;
pub use store::Store;
pub use verify::Verification;
