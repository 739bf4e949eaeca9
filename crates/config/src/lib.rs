//! The configuration and the lock, parsed and checked.
