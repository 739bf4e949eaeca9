//! Secrets and hidden text in what passes through.
