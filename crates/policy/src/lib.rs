//! Decides what a caller may do. No I/O; time is a value.

mod caller;

pub use caller::Caller;
