//! A hold in Block Kit. All text is `plain_text`, in which Slack formats and links nothing.

use gateway::Handle;
use serde_json::{Value, json};
use store::{Hold, HoldState, StoreError};
use wire::text::visible;

use super::buttons::{APPROVE, Button, REJECT};
use crate::describe;

const MAX_SECTION_CHARS: usize = 3000;

pub fn blocks(gateway: &Handle, channel: &str, hold: &Hold) -> Result<Vec<Value>, StoreError> {
    let labelled = |label: &str, text: &str| section(&format!("{label}: {text}"));
    let mut blocks =
        vec![json!({ "type": "header", "text": plain(describe::headline(hold.state)) })];
    if let Some(ending) = &hold.ending {
        let by = ending.by.as_ref().map(|name| ("By", name));
        let lines = by.into_iter().chain([("Told to the agent", &ending.message)]);
        blocks.extend(
            lines.flat_map(|(label, text)| labelled(label, &describe::line(gateway, text))),
        );
    }
    let call = describe::call(gateway, hold);
    blocks.extend(call.iter().flat_map(|(label, text)| labelled(label, text)));

    let arguments = describe::arguments(gateway, hold);
    let shown = arguments.as_ref().and_then(|arguments| {
        let compact = arguments.masked.root().compact();
        let show = |json: &str| section(&format!("Arguments:\n{}", visible(json)));
        // Indenting can multiply the size, so only what fits without it is tried with it.
        show(&compact).map(|tight| show(&arguments.masked.root().pretty()).unwrap_or(tight))
    });
    let reasons = labelled("Why", &visible(&describe::reasons(hold)));
    let unseen = match (&shown, &reasons) {
        (None, _) => Some("The arguments are too long to show here."),
        (_, None) => Some("The reasons are too long to show here."),
        _ if arguments.is_some_and(|arguments| arguments.is_whole) => None,
        _ => Some("Part of the arguments is masked."),
    };
    blocks.extend(shown.into_iter().chain(reasons));

    let mut buttons = Vec::new();
    if hold.state == HoldState::Pending {
        let button = |action: &str, label: &str, style: &str| {
            Button::seal(gateway, channel, action, hold).map(|value| {
                json!({ "type": "button", "action_id": action, "text": plain(label), "style": style, "value": value })
            })
        };
        match unseen {
            Some(why) => blocks.extend(section(&format!("{why} Open the hold to approve it."))),
            None => buttons.push(button(APPROVE, "Approve", "primary")?),
        }
        buttons.push(button(REJECT, "Reject", "danger")?);
    }
    let (label, url) =
        (describe::LINK_LABEL, gateway::hold_url(&gateway.policy().config, &hold.id));
    buttons
        .push(json!({ "type": "button", "action_id": "open", "text": plain(label), "url": url }));
    blocks.push(json!({ "type": "actions", "elements": buttons }));
    Ok(blocks)
}

/// `None` if it does not fit. It is never folded, since a person approves what they see.
fn section(text: &str) -> Option<Value> {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let fits = text.encode_utf16().count() <= MAX_SECTION_CHARS;
    fits.then(|| json!({ "type": "section", "text": plain(&text), "expand": true }))
}

fn plain(text: &str) -> Value {
    json!({ "type": "plain_text", "text": text, "emoji": false })
}
