//! Restrictions that would silently restrict nothing. A typo must not open anything.

use std::sync::Arc;

use config::{Config, Located, Place, Problem, ToolSettings, glob_matches};
use wire::text::excerpt;
use wire::{Node, Section};

use crate::arguments::Compiled;
use crate::rules::Rule;
use crate::{Item, Policy, Server};

const REVIEW: &str = "correct the name, or run `countersign review` if it is new";

/// Adds what must fail the load to `problems`, and returns what is only worth a mention.
pub(crate) fn run(
    policy: &Policy,
    compiled: &Compiled,
    problems: &mut Vec<Problem>,
) -> Vec<String> {
    let mut lint = Lint { config: &policy.config, problems, warnings: vec![] };
    let mut covered = vec![Vec::new(); policy.rules.len()];
    for item in policy.items() {
        for rule in &item.rules {
            covered.get_mut(rule.position).into_iter().for_each(|items| items.push(item));
        }
    }
    for (rule, items) in policy.rules.iter().zip(&covered) {
        lint.rule(policy, rule, items);
    }
    for server in policy.servers_at(None) {
        if let Some(why) = server.unreviewed {
            lint.warnings.push(format!("server {} is not served: {why}", server.name));
            continue;
        }
        let own =
            |item: &&Arc<Item>| item.section == Section::Tools && item.server.name == server.name;
        let tools: Vec<_> = policy.items().iter().filter(own).collect();
        for (glob, settings) in &server.settings.tools {
            lint.tool_entry(server, glob, settings, &tools, compiled);
        }
    }
    lint.warnings
}

struct Lint<'a> {
    config: &'a Config,
    problems: &'a mut Vec<Problem>,
    warnings: Vec<String>,
}

impl Lint<'_> {
    fn rule(&mut self, policy: &Policy, rule: &Rule, items: &[&Arc<Item>]) {
        let (name, source) = (rule.name(), &rule.source);
        let on_resources =
            |server: &Arc<Server>| rule.may_cover_under(&format!("{}.", server.name));
        let has_resources = policy.servers_at(None).any(on_resources);
        if items.is_empty() && !has_resources {
            let what = format!("rule `{name}` matches no pinned tool, prompt or resource");
            return match rule.restricts() {
                true => self.fail(source.name.place, what, REVIEW),
                false => self.warnings.push(what),
            };
        }
        if let (Some(when), Some(place)) = (&rule.when, source.when.as_ref().map(|w| w.place)) {
            let known = |fields: &[String]| {
                (has_resources && fields == ["uri"]) || any_has(items.iter().copied(), fields)
            };
            if let Some(fields) = when.arguments.iter().find(|fields| !known(fields)) {
                let what = format!("nothing that rule `{name}` matches has `{}`", path(fields));
                match rule.restricts() {
                    true => self.fail(place, what, REVIEW),
                    false => self.warnings.push(what),
                }
            }
        }
        if !rule.restricts() {
            return;
        }
        let servers = || policy.servers_at(None).map(|server| format!("{}.", server.name));
        let takes_all = |glob: &str| glob == "*" || servers().any(|prefix| glob == prefix + "*");
        for (section, globs) in
            [(Section::Tools, &source.tools), (Section::Prompts, &source.prompts)]
        {
            for glob in globs.iter().filter(|glob| !takes_all(glob)) {
                let hit = |item: &&Arc<Item>| {
                    item.section == section && glob_matches(glob, &item.qualified())
                };
                if !items.iter().any(hit) {
                    let what =
                        format!("`{}` in rule `{name}` matches no pinned {section}", glob.value);
                    self.fail(glob.place, what, REVIEW);
                }
            }
        }
        for glob in &source.resources {
            let start = glob.split('*').next().unwrap_or_default();
            if !servers().any(|prefix| start.starts_with(&prefix) || prefix.starts_with(start)) {
                let what = format!("`{}` in rule `{name}` names no server", glob.value);
                self.fail(glob.place, what, "write it as server.uri, as in files.file:///etc/*");
            }
        }
    }

    fn tool_entry(
        &mut self,
        server: &Server,
        glob: &Located<String>,
        entry: &ToolSettings,
        tools: &[&Arc<Item>],
        compiled: &Compiled,
    ) {
        let matched: Vec<_> = tools.iter().filter(|tool| glob_matches(glob, &tool.name)).collect();
        if matched.is_empty() {
            let what = format!("`{}` matches no pinned tool of {}", glob.value, server.name);
            return match glob.value != "*" && could_restrict(server, entry, tools) {
                true => self.fail(glob.place, what, REVIEW),
                false => self.warnings.push(what),
            };
        }
        let mut named: Vec<(Place, Vec<String>)> = Vec::new();
        named.extend(entry.bind.iter().map(|(name, value)| (value.place, vec![name.clone()])));
        let handle = entry.handle.as_ref().and_then(|handle| handle.argument.clone());
        named.extend(handle.map(|name| (glob.place, vec![name])));
        for scope in &entry.scopes {
            let expressions =
                compiled.scopes.get(&scope.value).into_iter().flat_map(|t| t.expressions());
            named.extend(expressions.flat_map(|e| &e.arguments).map(|f| (scope.place, f.clone())));
        }
        for schema in &entry.schema {
            let names =
                schema.get("properties").and_then(|all| all.as_object()).into_iter().flatten();
            named.extend(names.map(|(name, _)| (schema.place, vec![name.clone()])));
        }
        for (place, fields) in named {
            if !any_has(matched.iter().map(|tool| **tool), &fields) {
                let what = format!("no tool that `{}` matches has `{}`", glob.value, path(&fields));
                self.fail(place, what, REVIEW);
            }
        }
    }

    fn fail(&mut self, place: Place, what: String, fix: &str) {
        self.problems.push(self.config.problem(place, what, Some(fix.to_owned())));
    }
}

/// Whether an entry that matches nothing might have been meant for a tool that now gets off lighter.
fn could_restrict(server: &Server, entry: &ToolSettings, tools: &[&Arc<Item>]) -> bool {
    let lighter = |tool: &&Arc<Item>| {
        let has_own_entry = server.settings.tools.iter().any(|(glob, _)| glob.value == tool.name);
        !has_own_entry
            && (entry.tier.is_some_and(|tier| tier > tool.tier)
                || entry.data.is_some_and(|data| data > tool.data)
                || (entry.trust == Some(config::Trust::Untrusted)
                    && entry.trust != Some(tool.trust))
                || (entry.outbound == Some(true) && !tool.outbound))
    };
    !(entry.scopes.is_empty() && entry.bind.is_empty() && entry.schema.is_empty())
        || entry.handle.is_some()
        || tools.iter().any(lighter)
}

/// Tools that take anything count only if no tool beside them declares its arguments.
fn any_has<'a>(mut items: impl Iterator<Item = &'a Arc<Item>> + Clone, fields: &[String]) -> bool {
    let takes_anything = |item: &Arc<Item>| {
        item.section == Section::Tools && !item.shape().closed && item.shape().properties.is_empty()
    };
    (items.clone().next().is_some() && items.clone().all(takes_anything))
        || items.any(|item| has(item, fields))
}

fn has(item: &Item, fields: &[String]) -> bool {
    let Some(first) = fields.first() else { return true };
    match item.section {
        Section::Tools => {
            item.shape().properties.contains_key(first) && item.shape().admits(fields)
        }
        Section::Prompts => (item.member(&["arguments"]).into_iter().flat_map(Node::items))
            .any(|declared| declared.get("name").is_some_and(|name| name.is_str(first))),
        Section::Templates => false,
    }
}

fn path(fields: &[String]) -> String {
    excerpt(&format!("args.{}", fields.join(".")), 100)
}
