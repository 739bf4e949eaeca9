//! From what a server offers now to the lock, for the command and the console alike.
//!
//! [`Offered`] keeps what can be pinned, [`between`] compares that with the lock, and [`apply`]
//! pins the changes that somebody accepted.

mod change;
mod offered;
mod program;
mod proposal;

pub use change::{Change, Edit, Grading, apply, between};
pub use offered::{Finding, Offered};
pub use program::Program;
pub use proposal::Proposal;
pub use similar::ChangeTag;
