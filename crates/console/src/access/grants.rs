//! What one caller may do, and which grants nobody uses.

use std::collections::HashMap;
use std::sync::Arc;

use config::{Effect, Tier};
use gateway::Handle;
use policy::{Caller, Policy, Subject};
use serde::Serialize;
use store::{HOUR, Uses};
use wire::Section;

use crate::servers::drift;

const UNUSED_AFTER: i64 = 30 * 24 * HOUR;

#[derive(Serialize)]
pub struct Grant {
    pub tool: String,
    pub tier: Option<Tier>,
    pub prospect: &'static str,
    pub rules: Vec<String>,
    pub notes: Vec<String>,
    pub last_used: Option<i64>,
}

#[derive(Serialize)]
pub struct Unused {
    /// When the record begins, if that was less than 30 days ago.
    pub record_began: Option<i64>,
    /// `allow` rules.
    pub rules: Vec<Idle>,
    /// Tools that an `allow` rule covers.
    pub tools: Vec<Idle>,
}

#[derive(Serialize)]
pub struct Idle {
    pub name: String,
    pub last_used: Option<i64>,
}

pub fn of(gateway: &Handle, caller: Caller, uses: &Uses) -> Vec<Grant> {
    let policy = gateway.policy();
    let subject = Subject::new(&policy, Arc::new(caller), gateway.revoked());
    let grant = |item: &Arc<policy::Item>| {
        let mut outlook = item.outlook(&subject)?;
        let latest = gateway.server(&item.server.name).and_then(|server| server.latest());
        if drift(item, latest.as_deref()).is_some() {
            outlook.prospect = policy::Prospect::Refused;
            outlook.notes = vec!["It has changed or gone since it was reviewed.".into()];
        }
        Some(Grant {
            tier: item.has_tier().then_some(item.tier),
            prospect: outlook.prospect.as_str(),
            rules: outlook.rules,
            notes: outlook.notes,
            last_used: uses.tools.get(&item.qualified()).copied(),
            tool: item.qualified(),
        })
    };
    policy.items().iter().filter(|item| item.section == Section::Tools).filter_map(grant).collect()
}

impl Unused {
    pub fn lists(&self) -> [(&'static str, &[Idle]); 2] {
        [("Allow rules", &self.rules), ("Granted tools", &self.tools)]
    }

    pub fn of(policy: &Policy, uses: &Uses, now: i64) -> Self {
        let cutoff = now - UNUSED_AFTER;
        let idle = |name: String, times: &HashMap<String, i64>| {
            let last_used = times.get(&name).copied();
            last_used.is_none_or(|time| time < cutoff).then_some(Idle { name, last_used })
        };
        let rules = policy.config.rules.iter().filter(|rule| rule.then == Effect::Allow);
        let tools = policy
            .items()
            .iter()
            .filter(|item| item.section == Section::Tools && item.may_be_granted());
        Self {
            record_began: Some(uses.began.unwrap_or(now)).filter(|began| *began > cutoff),
            rules: rules.filter_map(|rule| idle(rule.name.value.clone(), &uses.rules)).collect(),
            tools: tools.filter_map(|item| idle(item.qualified(), &uses.tools)).collect(),
        }
    }
}
