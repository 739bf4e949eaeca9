//! Facts: what a trusted server says about the object of a call. The model never sees them.

use std::sync::Arc;

use config::{Effect, Tier, Trust};
use wire::{Json, Method, Node, Object, Refusal, Section};

use crate::expression::{Expression, Scope};
use crate::{Allowed, Checked, Item, Occasion, Policy, Subject, arguments, rules};

/// Facts are stored with holds and shown to people.
const MAX_FACT_BYTES: usize = 256 * 1024;

pub(crate) struct Fact {
    pub name: String,
    pub tool: String,
    pub arguments: Vec<(String, Arc<Expression>)>,
}

impl Policy {
    /// The look-up of the next fact that `checked` lacks. It needs no grant of its own.
    /// A call that is refused anyway looks nothing up.
    pub fn next_lookup(
        &self,
        subject: &Subject,
        checked: &Checked,
        occasion: Occasion,
    ) -> Option<Result<Allowed, String>> {
        let fact = checked.next_fact()?;
        if checked.refusal_whatever_the_facts(subject, occasion).is_some() {
            return None;
        }
        let lookup = || {
            let tool = self.fact_tool(&checked.item, &fact.tool)?;
            let scope = Scope::of_call(subject, checked, occasion);
            let mut given = Object::new();
            for (name, value) in &fact.arguments {
                given = given.raw(name, &value.json(&scope)?);
            }
            let given = Json::parse(given.finish()).map_err(|error| error.to_string())?;
            let checks = || {
                subject.revoked.check_item(tool)?;
                let all = arguments::complete(tool, subject, Some(given.root()))?;
                arguments::check(tool, all.as_ref().map(Json::root)).map(|()| all)
            };
            let arguments = checks().map_err(|refusal| refusal.message)?;
            let raw = arguments.as_ref().map(|all| all.root().raw());
            Ok(Allowed::unconditionally(Checked {
                params: Object::new().str("name", &tool.name).maybe_raw("arguments", raw).finish(),
                item: tool.clone(),
                method: Method::CallTool,
                name: tool.name.clone(),
                arguments,
                unknown: None,
                facts: vec![],
                acts: true,
            }))
        };
        Some(lookup())
    }

    /// `name` is a tool of the same server, or `server.tool`.
    pub(crate) fn fact_tool(&self, of: &Item, name: &str) -> Result<&Arc<Item>, String> {
        let elsewhere = || {
            let mut splits = name.match_indices('.').map(|(dot, _)| name.split_at(dot));
            splits.find_map(|(server, tool)| self.pinned(Section::Tools, server, tool.get(1..)?))
        };
        let tool = self.pinned(Section::Tools, &of.server.name, name).or_else(elsewhere);
        let tool = tool.ok_or_else(|| format!("`{name}` is not a pinned tool"))?;
        if tool.tier != Tier::Read || tool.trust != Trust::Trusted {
            return Err(format!(
                "facts must come from a trusted `read` tool, which `{name}` is not"
            ));
        }
        Ok(tool)
    }
}

impl Checked {
    /// Takes in the result of [`Policy::next_lookup`].
    pub fn learn(&mut self, result: Node) -> Result<(), String> {
        let complete = result.get("resultType").is_none_or(|kind| kind.is_str("complete"));
        if !complete || result.get("isError").and_then(Node::as_bool) == Some(true) {
            return Err("the tool gave no value".into());
        }
        let blocks: Vec<_> =
            result.get("content").into_iter().flat_map(Node::items).take(2).collect();
        let value = match (
            result.get("structuredContent").filter(|v| !v.is_null()),
            blocks.as_slice(),
        ) {
            (Some(structured), _) => structured.to_json(),
            (None, [only]) => Json::parse(only.get_str("text").unwrap_or_default().as_bytes())
                .map_err(|error| error.to_string())?,
            _ => return Err("the tool gave neither structured content nor one text block".into()),
        };
        if value.root().raw().len() > MAX_FACT_BYTES {
            return Err(format!("it is larger than the limit of {} KiB", MAX_FACT_BYTES / 1024));
        }
        let name = self.next_fact().ok_or("no fact was asked for")?.name.clone();
        self.facts.push((name, value));
        Ok(())
    }

    /// The facts so far, as one object.
    pub fn facts(&self) -> Option<String> {
        let add = |all: Object, (name, value): &(String, Json)| all.raw(name, value.root().raw());
        self.facts.iter().fold(Object::new(), add).unless_empty()
    }

    /// The refusal for a failed look-up. It is what a rule on the facts would have said, so that
    /// an object that does not exist cannot be told from one that is forbidden.
    pub fn without_facts(&self, subject: &Subject, why: &str) -> Refusal {
        let on_facts = self.item.rules.iter().find(|rule| {
            rule.source.then == Effect::Deny
                && may_read_facts(rule)
                && subject.is_meant_by(rule) == Ok(true)
        });
        let fact = self.next_fact().map_or("", |fact| &fact.name);
        let refusal = on_facts.map_or_else(rules::not_allowed, |rule| rules::denied_by(rule));
        refusal.detail(format!("the look-up of facts.{fact} failed: {why}"))
    }

    /// What the rules that need no facts say. It comes before any look-up, or which rule refuses
    /// a call would tell whether its object exists.
    pub(crate) fn refusal_whatever_the_facts(
        &self,
        subject: &Subject,
        occasion: Occasion,
    ) -> Option<Refusal> {
        let scope = Scope::of_call(subject, self, occasion);
        self.item.rules.iter().find_map(|rule| {
            let applies = subject.is_meant_by(rule).and_then(|meant| match &rule.when {
                Some(when) if meant && !may_read_facts(rule) => when.holds(&scope),
                when => Ok(meant && when.is_none()),
            });
            match applies {
                Ok(applies) => {
                    (applies && rule.source.then == Effect::Deny).then(|| rules::denied_by(rule))
                }
                Err(error) => Some(rules::rule_error(rule.name(), error)),
            }
        })
    }

    pub(crate) fn next_fact(&self) -> Option<&Fact> {
        self.item.restrictions.facts.get(self.facts.len()).filter(|_| self.acts)
    }
}

/// By its text, since `facts[name]` names no fact in particular.
fn may_read_facts(rule: &rules::Rule) -> bool {
    rule.source.when.as_ref().is_some_and(|when| when.contains("facts"))
}
