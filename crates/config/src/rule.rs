//! The `rules` section.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::{Outline, Report};
use crate::{Effect, Lift, Located};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A unique name, shown in decisions and the record.
    pub name: Located<String>,
    /// Globs on `server.tool`.
    #[serde(default)]
    pub tools: Vec<Located<String>>,
    /// Globs on `server.uri`.
    #[serde(default)]
    pub resources: Vec<Located<String>>,
    /// Globs on `server.prompt`.
    #[serde(default)]
    pub prompts: Vec<Located<String>>,
    /// A CEL condition on `user` and `client`. Default: everyone.
    pub who: Option<Located<String>>,
    /// A CEL condition on the call, such as its `args`. Default: always.
    pub when: Option<Located<String>>,
    /// What the rule does: allow, deny, confirm, approve or waive.
    pub then: Effect,
    /// With `approve`: the role of those who may approve. Default: approver.
    pub by: Option<String>,
    /// With `waive`: the kinds of hold that it lifts. Default: tier.
    #[serde(default = "tier_only")]
    pub lifts: Vec<Lift>,
}

pub(crate) fn check_all(rules: &[Rule], at: &Outline, report: &mut Report) {
    let mut lines = HashMap::new();
    for (index, rule) in rules.iter().enumerate() {
        let (at, name) = (at.item(index), &rule.name.value);
        if let Some(line) = lines.insert(name, rule.name.place.line) {
            let message = format!("the rule on line {line} is also named `{name}`");
            report.add(rule.name.place, message, "give each rule its own name");
        }
        if [&rule.tools, &rule.resources, &rule.prompts].iter().all(|globs| globs.is_empty()) {
            let help = "list its `tools`, `resources` or `prompts`; \"*\" matches all";
            report.add(at.place, format!("the rule `{name}` matches nothing"), help);
        }
        for (key, effect) in [("by", Effect::Approve), ("lifts", Effect::Waive)] {
            if at.has(key) && rule.then != effect {
                let message = format!("`{key}` works only with `then: {effect}`");
                report.add(at.key(key), message, "remove it, or change `then`");
            }
        }
        if rule.lifts.is_empty() {
            report.add(at.key("lifts"), "`lifts` is empty", "list tier, flow or both");
        }
    }
}

fn tier_only() -> Vec<Lift> {
    vec![Lift::Tier]
}
