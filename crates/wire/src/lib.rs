//! MCP messages over raw JSON, their headers, and the two eras. No I/O.
//!
//! *Modern* is revision 2026-07-28, which is stateless. *Legacy* is every earlier one.

mod capabilities;
mod digest;
pub mod headers;
pub mod json;
pub mod message;
mod protocol;
mod refusal;
pub mod schema;
pub mod text;

pub use capabilities::{Capabilities, Feature};
pub use digest::Digest;
pub use json::{Array, Json, JsonError, Kind, Node, Object, Patch, quote};
pub use message::{MAX_MESSAGE_BYTES, Message};
pub use protocol::{LogLevel, Method, Revision, Section, code, implementation, meta, notice};
pub use refusal::{Reason, Refusal};
