//! MCP messages over raw JSON, their headers, and the two eras. No I/O.

mod digest;
pub mod json;
pub mod text;

pub use digest::Digest;
pub use json::{Array, Json, JsonError, Kind, Node, Object, Patch, quote};
