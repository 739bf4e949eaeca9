//! Making a step's call, and reading what the gateway did with it.

use anyhow::Context;
use wire::{Message, Method, Node, Object, Revision, message, meta};

use super::script::Call;
use crate::stdio::endpoint::Endpoint;
use crate::stdio::mirrors::Mirrors;

pub(super) struct Verdict {
    pub outcome: Outcome,
    /// The gateway's sentence, or the shop's answer.
    pub words: String,
}

pub(super) enum Outcome {
    Allowed,
    Held { hold: String, reason: String },
    Refused { reason: String },
    Failed { reason: String },
}

impl Verdict {
    pub async fn on(step: &Call, endpoint: &Endpoint) -> anyhow::Result<Self> {
        let meta = Object::new()
            .str(meta::PROTOCOL_VERSION, Revision::MODERN.as_str())
            .raw(meta::CLIENT_CAPABILITIES, "{}");
        let params = Object::new().str("name", step.tool).raw("arguments", step.arguments);
        let params = params.raw("_meta", &meta.finish()).finish();
        let call = message::request("1", Method::CallTool.as_str(), &params);
        let headers = Mirrors::default().headers(&Message::from_server(call.as_str())?);
        let answer = endpoint.post(headers, call.into()).await?.answer().await;
        answer.as_ref().and_then(Self::read).context("the gateway's answer cannot be read")
    }

    fn read(answer: &Message) -> Option<Self> {
        let (notes, words) = match answer.result() {
            Some(result) => {
                (result.get("_meta"), result.get("content")?.items().next()?.get("text"))
            }
            None => (answer.error()?.get("data"), answer.error()?.get("message")),
        };
        let outcome = match notes.and_then(|notes| notes.get(meta::DECISION)) {
            None => answer.result().map(|_| Outcome::Allowed)?,
            Some(decision) => {
                let reason = decision.get_str("reason")?.into_owned();
                let text = |key| decision.get_str(key).map(String::from);
                match &*decision.get_str("outcome")? {
                    "failed" => Outcome::Failed { reason },
                    "pending" => Outcome::Held {
                        hold: text("hold")?,
                        reason: text("rule").unwrap_or(reason),
                    },
                    _ => Outcome::Refused { reason },
                }
            }
        };
        Some(Self { outcome, words: words.and_then(Node::as_str)?.into_owned() })
    }
}
