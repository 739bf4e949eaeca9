//! Confined processes and their egress.
//!
//! [`Program::find`] says what a command needs, a [`Plan`] says what it may have, and [`spawn`]
//! starts it. A binary that spawns must call [`enter`] first thing in `main`.

mod advice;
mod confined;
mod plan;
mod program;
mod proxy;

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
use linux as system;
#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(not(target_os = "linux"))]
use elsewhere as system;

pub use confined::{Confined, enter, spawn};
pub use plan::{Moved, Plan, Quotas};
pub use program::{Program, is_out_of_reach};
pub use proxy::{Destination, Egress, Onward};

/// Why a program cannot run confined, and what to do about it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);
