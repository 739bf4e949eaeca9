//! An Adaptive Card, posted to a Workflows webhook of Microsoft Teams.

use gateway::Handle;
use http::{Request, Uri};
use serde_json::{Value, json};
use store::Hold;

use crate::describe;
use crate::post::{self, Failure};

pub async fn send(gateway: &Handle, url: &Uri, hold: &Hold) -> Result<(), Failure> {
    let headline = describe::headline(hold.state);
    let mut body = vec![
        json!({ "type": "TextBlock", "text": headline, "weight": "Bolder", "size": "Medium" }),
    ];
    body.extend(describe::call(gateway, hold).iter().map(|(label, text)| row(label, text)));
    body.push(row("Why", &describe::line(gateway, &describe::reasons(hold))));
    let link = gateway::hold_url(&gateway.policy().config, &hold.id);
    let message = json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": null,
            "content": {
                "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                "type": "AdaptiveCard",
                "version": "1.2",
                "body": body,
                "actions": [{ "type": "Action.OpenUrl", "title": describe::LINK_LABEL, "url": link }],
            },
        }],
    });
    post::json(Request::builder().uri(url), message.to_string()).await.map(drop)
}

/// A text run, unlike a text block or a fact, is not Markdown. Date functions, templates and
/// mentions have no escape, so their brackets become the full-width ones.
fn row(label: &str, text: &str) -> Value {
    let text = text.replace('{', "｛").replace('}', "｝").replace('<', "＜").replace('>', "＞");
    json!({
        "type": "RichTextBlock",
        "spacing": "Small",
        "inlines": [
            { "type": "TextRun", "text": format!("{label}: "), "weight": "Bolder" },
            { "type": "TextRun", "text": text },
        ],
    })
}
