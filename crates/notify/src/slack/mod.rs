//! One Slack message for each hold, kept up to date.

mod buttons;
mod clicks;
mod message;

use config::Slack;
use gateway::Handle;
use http::Request;
use http::header::AUTHORIZATION;
use serde_json::{Value, json};
use store::{Hold, HoldState, Notice};
use wire::{Json, Node};

pub use self::clicks::routes;
use crate::describe;
use crate::post::{self, Failure};

/// Posts or updates the hold's message. The receipt is the message's channel and timestamp.
pub(crate) async fn show(
    gateway: &Handle,
    slack: &Slack,
    notice: &Notice,
    hold: &Hold,
) -> Result<Option<String>, Failure> {
    // A later notice will show the state that the hold has reached.
    if notice.state != hold.state {
        return Ok(None);
    }
    let text = describe::headline(hold.state);
    let blocks = || message::blocks(gateway, &notice.channel, hold);
    match notice.receipt.as_ref().and_then(|receipt| receipt.split_once(' ')) {
        Some((channel, ts)) => {
            let update = json!({ "channel": channel, "ts": ts, "text": text, "blocks": blocks()? });
            match call(slack, "chat.update", update).await {
                Err(failure) if !failure.cause.ends_with("message_not_found") => Err(failure),
                _ => Ok(None),
            }
        }
        None if hold.state == HoldState::Pending => {
            let message = json!({
                "channel": slack.channel,
                "text": text,
                "blocks": blocks()?,
                "unfurl_links": false,
                "unfurl_media": false,
            });
            let reply = call(slack, "chat.postMessage", message).await?;
            let place = reply.root().get_str("channel").zip(reply.root().get_str("ts"));
            Ok(place.map(|(channel, ts)| format!("{channel} {ts}")))
        }
        None => Ok(None),
    }
}

/// Calls the Web API, which reports most errors with the status 200.
async fn call(slack: &Slack, method: &str, arguments: Value) -> Result<Json, Failure> {
    let request = Request::builder()
        .uri(format!("{}/{method}", slack.api_url))
        .header(AUTHORIZATION, &slack.authorization);
    let reply = Json::parse_reply(post::json(request, arguments.to_string()).await?)
        .map_err(|_| format!("the answer to {method} is not JSON"))?;
    if reply.root().get("ok").and_then(Node::as_bool) == Some(true) {
        return Ok(reply);
    }
    let error = reply.root().get_str("error").unwrap_or_default();
    Err(format!("Slack refused {method} with {error}").into())
}
