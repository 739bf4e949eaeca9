//! The scopes that a caller holds, once the hierarchy is applied.

use std::collections::BTreeSet;

use config::{Identity, glob_matches};

use crate::Revocations;

/// Ends a hierarchy whose patterns feed each other.
const MAX_IMPLIED: usize = 1024;

pub(crate) struct Scopes {
    pub exact: BTreeSet<String>,
    /// Only the operator's hierarchy makes these: a `*` in a token is an ordinary character.
    patterns: Vec<String>,
}

impl Scopes {
    /// `admin: [read, "issue.create:*"]` grants every object. `"admin:*": ["issue.create:*"]`
    /// carries the object over.
    pub fn held(granted: &[String], identity: &Identity, revoked: &Revocations) -> Self {
        let mut held = Self { exact: BTreeSet::new(), patterns: vec![] };
        let mut pending = granted.to_vec();
        while let Some(scope) = pending.pop() {
            if held.exact.contains(&scope) || revoked.covers_scope(&scope) {
                continue;
            }
            let room = held.exact.len() < granted.len() + MAX_IMPLIED;
            for (broad, implied) in identity.scopes.iter().filter(|_| room) {
                if let Some(prefix) = broad.strip_suffix('*') {
                    if let Some(object) = scope.strip_prefix(prefix) {
                        pending.extend(implied.iter().map(|one| one.replacen('*', object, 1)));
                    }
                } else if *broad == scope {
                    let (patterns, plain): (Vec<_>, _) =
                        implied.iter().cloned().partition(|one| one.contains('*'));
                    held.patterns.extend(patterns);
                    pending.extend(plain);
                }
            }
            held.exact.insert(scope);
        }
        held
    }

    pub fn cover(&self, needed: &str) -> bool {
        self.exact.contains(needed) || self.patterns.iter().any(|glob| glob_matches(glob, needed))
    }
}
