//! A hold in words, for a chat: without credentials or hidden characters, and not yet escaped.

use gateway::Handle;
use policy::Need;
use store::{Hold, HoldState};
use wire::Json;
use wire::text::excerpt;

/// Fits the shortest limit of a vendor even if escaping makes every character five.
const LINE_CHARS: usize = 500;

pub const LINK_LABEL: &str = "Open in Countersign";

/// The call's arguments as JSON.
pub struct Arguments {
    pub masked: Json,
    /// Whether masking hid nothing.
    pub is_whole: bool,
}

/// What is called and for whom, as labelled lines.
pub fn call(gateway: &Handle, hold: &Hold) -> Vec<(&'static str, String)> {
    let (call, caller) = (&hold.call, &hold.call.caller);
    let lines = [
        ("Tool", Some(format!("{}.{}", call.server, call.name))),
        ("Summary", call.summary.clone()),
        ("Asked by", Some(caller.subject.clone())),
        ("Tenant", caller.tenant.clone()),
        ("Client", caller.client.clone()),
    ];
    lines.into_iter().filter_map(|(label, text)| Some((label, line(gateway, &text?)))).collect()
}

/// Why it is held, and who has answered or has to.
pub fn reasons(hold: &Hold) -> String {
    let reason = |need: &Need| match (hold.answer_to(need), &need.by) {
        (Some(answer), _) => format!("{} Approved by {}.", need.why(), answer.person.name),
        (None, Some(role)) => format!("{} It needs somebody with the role “{role}”.", need.why()),
        (None, None) => format!("{} It needs the caller or an approver.", need.why()),
    };
    hold.needs.iter().map(reason).collect::<Vec<_>>().join(" ")
}

/// Holds nobody else's text.
pub fn headline(state: HoldState) -> &'static str {
    match state {
        HoldState::Pending => "A call waits for a person",
        HoldState::Approved | HoldState::Running => "Approved",
        HoldState::Done => "Approved, and the call ran",
        HoldState::Unknown => "Approved and sent, but the outcome is unknown",
        HoldState::Settled => "Settled",
        HoldState::Rejected => "Rejected",
        HoldState::Cancelled => "Cancelled",
        HoldState::Expired => "Expired",
        HoldState::Refused => "Refused: the call did not run",
    }
}

pub fn arguments(gateway: &Handle, hold: &Hold) -> Option<Arguments> {
    let params = Json::parse(hold.call.params.as_str()).ok()?;
    let params = params.root();
    // Anything besides a tool's name and arguments, such as a resource's URI, is shown too.
    let is_usual = params.members().all(|(key, _)| key == "name" || key == "arguments");
    let none = Json::parse("{}").ok()?;
    let exact = if is_usual { params.get("arguments").unwrap_or(none.root()) } else { params };
    let masked = Json::parse(gateway.mask(&gateway.mask_json(exact))).ok()?;
    Some(Arguments { is_whole: masked.root().digest() == exact.digest(), masked })
}

/// The second cut counts the characters that the first wrote out.
pub fn line(gateway: &Handle, text: &str) -> String {
    excerpt(&excerpt(&gateway.mask(text), LINE_CHARS), LINE_CHARS)
}
