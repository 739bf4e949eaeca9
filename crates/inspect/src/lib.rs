//! Secrets in what passes through. No I/O.

mod secrets;

pub use secrets::Secrets;
