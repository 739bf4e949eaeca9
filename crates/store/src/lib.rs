//! The audit record and other durable state.
