//! One parcel's trip to the gateway and back.

use anyhow::{anyhow, bail};
use http::{HeaderMap, StatusCode};
use net::NetError;
use wire::message::error_object;
use wire::{Kind, Message, Method, Node, Patch, code, quote};

use super::endpoint::Reply;
use super::parcel::{Owed, Parcel};
use super::relay::Relay;
use super::session::Session;
use super::{TOKEN_VARIABLE, say};

impl Relay {
    /// Sends `parcel`, passes on what comes meanwhile, and returns its answer.
    pub async fn exchange(&self, parcel: &Parcel) -> Option<String> {
        let answer = async { self.follow(parcel, self.deliver(parcel).await?).await };
        answer.await.unwrap_or_else(|error| failed(parcel, &error))
    }

    /// Tries again only after a reply that proves that nothing ran.
    async fn deliver(&self, parcel: &Parcel) -> anyhow::Result<Reply> {
        if let Some(message) = parcel.modern() {
            let reply = self.post(self.mirrors.headers(message), parcel).await?;
            if parcel.is(Method::CallTool)
                && reply.rejection() == Some(code::HEADER_MISMATCH)
                && self.mirrors.refresh(&self.endpoint, message).await.is_some()
            {
                return self.post(self.mirrors.headers(message), parcel).await;
            }
            return Ok(reply);
        }
        let session = self.sessions.current().filter(|_| !parcel.is(Method::Initialize));
        let Some(session) = session else { return self.post(HeaderMap::new(), parcel).await };
        let reply = self.post(session.headers.clone(), parcel).await?;
        if reply.status == StatusCode::NOT_FOUND
            && session.has_id()
            && let Some(renewed) = self.sessions.renew(&self.endpoint, &session).await
        {
            return self.post(renewed.headers.clone(), parcel).await;
        }
        Ok(reply)
    }

    async fn post(&self, headers: HeaderMap, parcel: &Parcel) -> anyhow::Result<Reply> {
        let post = || self.endpoint.post(headers.clone(), parcel.bytes.clone());
        let sent = match (post().await, &self.launcher) {
            (Err(NetError::Connect(_)), Some(launcher)) if parcel.id().is_some() => {
                launcher.ensure().await?;
                post().await
            }
            (sent, _) => sent,
        };
        sent.map_err(explain)
    }

    async fn follow(&self, parcel: &Parcel, mut reply: Reply) -> anyhow::Result<Option<String>> {
        while let Some(json) = reply.next().await.map_err(explain)? {
            if json.root().kind() == Kind::Array && matches!(parcel.owed, Owed::Batch(_)) {
                return Ok(Some(json.root().raw().to_owned()));
            }
            let Ok(message) = Message::new(json) else { break };
            if message.method().is_some() {
                self.pass_on(&message).await;
                continue;
            }
            let is_ours = message.id().is_some_and(|id| Some(id.raw()) == parcel.id());
            match message.error() {
                Some(error) if reply.status == StatusCode::UNAUTHORIZED => {
                    return Ok(parcel.refusal(&self.with_token_hint(error)));
                }
                // What is refused before its body is read has no id.
                Some(error) if !is_ours => return Ok(parcel.refusal(error.raw())),
                None if !is_ours => break,
                _ => {}
            }
            if parcel.is(Method::ListTools) {
                message.result().into_iter().for_each(|page| self.mirrors.learn(page));
            } else if parcel.is(Method::Initialize)
                && let Some(session) = Session::new(parcel.bytes.clone(), reply.session, &message)
            {
                self.sessions.begin(session);
            }
            return Ok(Some(message.root().raw().to_owned()));
        }
        match (reply.status, &parcel.owed) {
            (StatusCode::UNAUTHORIZED, _) => bail!("The token was refused. {}", self.token_hint()),
            (status, _) if !status.is_success() => {
                bail!("The gateway's address answered HTTP {status}.")
            }
            (_, Owed::Nothing) => Ok(None),
            (_, Owed::Batch(ids)) if ids.is_empty() => Ok(None),
            _ => bail!("The gateway's reply ended without an answer; the request may have run."),
        }
    }

    fn with_token_hint(&self, error: Node) -> String {
        let said = error.get_str("message").unwrap_or_default();
        let sentence = format!("{said} {}", self.token_hint());
        say(&sentence);
        let mut patch = Patch::new();
        patch.set(error, "message", quote(&sentence));
        patch.render(error)
    }

    fn token_hint(&self) -> String {
        let fix = if self.endpoint.has_token() { "Replace" } else { "Set" };
        format!(
            "{fix} {TOKEN_VARIABLE} in this client's settings; `countersign token create` makes a token."
        )
    }
}

/// The answer to a parcel whose trip went wrong.
pub(super) fn failed(parcel: &Parcel, error: &anyhow::Error) -> Option<String> {
    let sentence = format!("{error:#}");
    say(&sentence);
    parcel.refusal(&error_object(code::INTERNAL, &sentence).finish())
}

fn explain(error: NetError) -> anyhow::Error {
    match error {
        NetError::Connect(why) => anyhow!(
            "The gateway cannot be reached ({why}), so nothing was sent; see that `countersign serve` is running."
        ),
        error => anyhow!("The gateway's answer was lost ({error}); the request may have run."),
    }
}
