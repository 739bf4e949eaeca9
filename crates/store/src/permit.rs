//! The proof that a call was allowed and that its record is safe.

use std::ops::Deref;

use policy::Allowed;

use crate::{Durability, Store, StoreError};

/// Owns the final bytes of one request. Only [`Store::permit`] makes one, and sending takes it.
pub struct Permit(Allowed);

impl Store {
    /// A call with effects has `decision` synced to disk first. A read is recorded once, with its
    /// outcome, so it only needs a store that works.
    pub async fn permit(
        &self,
        allowed: Allowed,
        call: &str,
        decision: impl FnOnce() -> String,
    ) -> Result<Permit, StoreError> {
        if allowed.has_effects() || !self.is_writable() {
            self.append(call, decision(), Durability::Synced).await?;
        }
        Ok(Permit(allowed))
    }
}

impl Deref for Permit {
    type Target = Allowed;

    fn deref(&self) -> &Allowed {
        &self.0
    }
}
