//! Decides what a caller may do. No I/O; time is a value.
//!
//! [`Policy::compile`] resolves the configuration against the lock once. [`Policy::decide`] then
//! returns a refusal or an [`Allowed`], which nothing else can build.

mod arguments;
mod caller;
mod catalog;
mod decide;
mod definition;
mod expression;
mod lint;
pub mod names;
mod rules;
mod schema;
mod scopes;
mod subject;
mod uri;

pub use caller::Caller;
pub use catalog::{Item, Policy, Server};
pub use decide::{Action, Allowed, Occasion};
pub use definition::{View, vet};
pub use subject::Subject;
pub use uri::{Uri, expand_template, fits_template};
