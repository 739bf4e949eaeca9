//! The `limits` and `holds` sections.

use std::collections::HashMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::fields::{Period, Timeout, period, timeout};
use crate::yaml::{Outline, Report};
use crate::{Effect, Located};

/// A cap on what calls add up to.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    /// A unique name. What has been counted belongs to it, so a new name starts from zero.
    pub name: Located<String>,
    /// Globs on `server.tool`.
    pub tools: Vec<Located<String>>,
    /// CEL expressions; each combination of their values is counted apart. Default: one count.
    #[serde(default)]
    pub per: Vec<Located<String>>,
    /// A CEL expression for the whole number that a call adds. Default: 1.
    pub sum: Option<Located<String>>,
    /// The most that the total may reach: a whole number, or a CEL expression.
    #[schemars(extend("type" = ["string", "integer"]))]
    pub max: Located<String>,
    /// How long a call counts. Default: forever.
    #[serde(default, deserialize_with = "period")]
    #[schemars(with = "Period")]
    pub window: Option<Duration>,
    /// What happens to a call that would pass `max`: deny, confirm or approve. Default: deny.
    #[serde(default = "deny")]
    pub then: Effect,
    /// With `approve`: the role of those who may approve. Default: approver.
    pub by: Option<String>,
}

/// Calls that wait for a person.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("nullable" = true))]
pub struct Holds {
    /// How long a hold waits, and how long a repeat of a risky call is held. Default: 30m.
    #[serde(deserialize_with = "timeout")]
    #[schemars(with = "Timeout")]
    pub expire: Duration,
    /// How long a repeated call waits for its hold's outcome. Default: 20s.
    #[serde(deserialize_with = "timeout")]
    #[schemars(with = "Timeout")]
    pub wait: Duration,
}

impl Default for Holds {
    fn default() -> Self {
        Self { expire: Duration::from_mins(30), wait: Duration::from_secs(20) }
    }
}

pub(crate) fn check_all(limits: &[Limit], at: &Outline, report: &mut Report) {
    let mut lines = HashMap::new();
    for (index, limit) in limits.iter().enumerate() {
        let (at, name) = (at.item(index), &limit.name.value);
        if let Some(line) = lines.insert(name, limit.name.place.line) {
            let message = format!("the limit on line {line} is also named `{name}`");
            report.add(limit.name.place, message, "give each limit its own name");
        }
        if matches!(limit.then, Effect::Allow | Effect::Waive) {
            let message = format!("a limit cannot {}", limit.then);
            report.add(at.key("then"), message, "use deny, confirm or approve");
        }
        if at.has("by") && limit.then != Effect::Approve {
            let help = "remove it, or change `then`";
            report.add(at.key("by"), "`by` works only with `then: approve`", help);
        }
    }
}

fn deny() -> Effect {
    Effect::Deny
}
