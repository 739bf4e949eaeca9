//! Announcing holds in Slack, in Microsoft Teams and by webhook.
//!
//! The store queues a notice for each channel whenever a hold changes, and `queue` works them off,
//! each at least once. Nothing that happens here affects a hold, except a verified Slack button.

mod audience;
mod describe;
mod post;
mod queue;
mod slack;
mod teams;
mod webhook;

pub use queue::deliver;
pub use slack::routes;
