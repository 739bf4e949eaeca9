//! A record as the pages show it.

use std::borrow::Cow;

use store::Entry;
use wire::Node;
use wire::text::excerpt;

use super::chart::duration;

/// What people open a record for. These come first.
const TELLING: [&str; 9] =
    ["arguments", "verdict", "rules", "reason", "detail", "outcome", "approvers", "by", "note"];

/// Members that are missing from the record are empty.
pub struct Row {
    pub call: String,
    pub seq: u64,
    pub time: String,
    pub kind: String,
    pub user: String,
    pub tenant: String,
    pub client: String,
    pub what: String,
    /// The verdict, or the kind of a record that has none.
    pub verdict: String,
    pub result: String,
    pub latency: String,
    pub arguments: String,
    pub hold: String,
}

/// One member of a record.
pub struct Member {
    pub name: String,
    pub value: String,
    /// Whether `value` is JSON that is best shown as rows.
    pub is_tree: bool,
}

impl Row {
    pub fn of(entry: &Entry) -> Self {
        let text = |path: &[&str]| entry.text(path).map(String::from);
        let short = |path: &[&str]| excerpt(&text(path).unwrap_or_default(), 200);
        let what = match (text(&["what"]), entry.target()) {
            (Some(what), Some(name)) => Some(format!("{what} {name}")),
            (_, target) => target.or_else(|| text(&["method"])),
        };
        let otherwise = || match entry.is(&["kind"], "login") {
            true => "console".into(),
            false => "unread request".into(),
        };
        let result = [
            entry.result().map(|result| result.replace('_', " ")),
            text(&["by"]).map(|by| format!("by {by}")),
            text(&["fact_for"]).map(|_| "(fact look-up)".into()),
        ];
        Self {
            call: entry.call.clone(),
            seq: entry.seq,
            time: short(&["time"]).chars().take(19).collect::<String>().replace('T', " "),
            kind: short(&["kind"]),
            user: short(&["caller", "subject"]),
            tenant: short(&["caller", "tenant"]),
            client: short(&["caller", "client"]),
            what: excerpt(&what.unwrap_or_else(otherwise), 100),
            verdict: text(&["verdict"]).unwrap_or_else(|| short(&["kind"])),
            result: result.into_iter().flatten().collect::<Vec<_>>().join(" "),
            latency: entry
                .node(&["latency_us"])
                .and_then(Node::as_i64)
                .map(duration)
                .unwrap_or_default(),
            arguments: short(&["arguments"]),
            hold: short(&["hold"]),
        }
    }
}

pub fn members(entry: &Entry) -> Vec<Member> {
    let member = |(name, value): (Cow<str>, Node)| Member {
        is_tree: value.is_object() || name == "changes",
        value: value.as_str().map_or_else(|| value.compact(), String::from),
        name: name.into(),
    };
    let mut all: Vec<_> = entry.node(&[]).into_iter().flat_map(Node::members).map(member).collect();
    all.sort_by_key(|member| !TELLING.contains(&member.name.as_str()));
    all
}
