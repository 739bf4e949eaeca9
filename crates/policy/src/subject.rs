//! A caller as one policy sees it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use wire::Digest;

use crate::expression::{self, Owned, Scope, from_value, map_of, text};
use crate::rules::Rule;
use crate::scopes::Scopes;
use crate::{Caller, Policy, Revocations};

const UNTRIED: u8 = 0;
const ACCEPTED: u8 = 1;
const PASSED_OVER: u8 = 2;

/// Worth keeping while the token and the policy last: it remembers each rule's `who`.
pub struct Subject {
    pub caller: Arc<Caller>,
    /// [`Caller::key`].
    pub key: Digest,
    /// [`Caller::user_key`].
    pub user_key: Digest,
    pub(crate) revoked: Arc<Revocations>,
    pub(crate) scopes: Scopes,
    pub(crate) user: Owned,
    policy: Digest,
    verdicts: Vec<AtomicU8>,
}

impl Subject {
    pub fn new(policy: &Policy, caller: Arc<Caller>, revoked: Arc<Revocations>) -> Self {
        let scopes = Scopes::held(&caller.scopes, &policy.config.identity, &revoked);
        let texts = |all: Vec<String>| expression::list(all.into_iter().map(text));
        let fields = [
            ("id", Some(text(caller.subject.clone()))),
            ("issuer", Some(text(caller.issuer.clone()))),
            // Absent rather than null, so that it never equals a missing argument.
            ("tenant", caller.tenant.clone().map(text)),
            ("roles", Some(texts(caller.roles.clone()))),
            ("scopes", Some(texts(scopes.exact.iter().cloned().collect()))),
            ("claims", Some(from_value(&caller.claims.clone().into()))),
        ];
        Self {
            key: caller.key(),
            user_key: caller.user_key(),
            user: map_of(fields.into_iter().filter_map(|(key, value)| Some((key.into(), value?)))),
            policy: policy.digest,
            verdicts: policy.rules.iter().map(|_| AtomicU8::new(UNTRIED)).collect(),
            scopes,
            revoked,
            caller,
        }
    }

    /// Whether the rule's `who` accepts this caller.
    pub(crate) fn is_meant_by(&self, rule: &Rule) -> Result<bool, String> {
        let Some(who) = &rule.who else { return Ok(true) };
        let memory = self.verdicts.get(rule.position).filter(|_| rule.policy == self.policy);
        match memory.map_or(UNTRIED, |memory| memory.load(Ordering::Relaxed)) {
            UNTRIED => who.holds(&Scope::of_caller(self)).inspect(|accepted| {
                if let Some(memory) = memory {
                    memory.store(if *accepted { ACCEPTED } else { PASSED_OVER }, Ordering::Relaxed);
                }
            }),
            verdict => Ok(verdict == ACCEPTED),
        }
    }
}
