//! The gateway's endpoint, as a client sees it.

use anyhow::Context;
use bytes::Bytes;
use futures_util::TryStreamExt;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use net::NetError;
use net::events::{self, Events};
use wire::headers::{EVENTS, JSON, JSON_OR_EVENTS, SESSION_ID, is_media_type};
use wire::{Json, MAX_MESSAGE_BYTES, Message};

use super::TOKEN_VARIABLE;

/// The gateway adds a little to a server's largest message.
const REPLY_BYTES: usize = MAX_MESSAGE_BYTES + 1024 * 1024;

pub struct Endpoint {
    uri: Uri,
    authorization: Option<HeaderValue>,
}

pub struct Reply {
    pub status: StatusCode,
    pub session: Option<HeaderValue>,
    body: Body,
}

enum Body {
    /// `None` once taken, or if it is not JSON.
    Single(Option<Json>),
    Stream(Events),
}

impl Endpoint {
    pub fn new(url: &str, token: Option<&str>) -> anyhow::Result<Self> {
        let header = token.map(|token| HeaderValue::try_from(format!("Bearer {token}")));
        let unfit = || format!("{TOKEN_VARIABLE} must hold a token alone, on one line");
        let mut authorization = header.transpose().with_context(unfit)?;
        authorization.iter_mut().for_each(|value| value.set_sensitive(true));
        Ok(Self { uri: url.parse()?, authorization })
    }

    pub fn has_token(&self) -> bool {
        self.authorization.is_some()
    }

    pub async fn post(&self, mut headers: HeaderMap, body: Bytes) -> Result<Reply, NetError> {
        headers.insert(CONTENT_TYPE, JSON);
        self.send(Method::POST, headers, body).await
    }

    pub async fn send(
        &self,
        method: Method,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Reply, NetError> {
        headers.insert(ACCEPT, JSON_OR_EVENTS);
        headers.extend(self.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let mut request = Request::new(body);
        *request.method_mut() = method;
        *request.uri_mut() = self.uri.clone();
        *request.headers_mut() = headers;
        let (mut head, body) = net::send(request).await?.into_parts();
        let body = match is_media_type(&head.headers, &EVENTS) {
            true => Body::Stream(events::of(body, REPLY_BYTES)),
            false => Body::Single(Json::parse_reply(net::read(body, REPLY_BYTES).await?).ok()),
        };
        Ok(Reply { status: head.status, session: head.headers.remove(SESSION_ID), body })
    }
}

impl Reply {
    /// The next JSON value of the body.
    pub async fn next(&mut self) -> Result<Option<Json>, NetError> {
        let events = match &mut self.body {
            Body::Single(json) => return Ok(json.take()),
            Body::Stream(events) => events,
        };
        while let Some(event) = events.try_next().await? {
            if let Some(text) = events::payload(event) {
                let unreadable = |error: wire::JsonError| NetError::Malformed(error.to_string());
                return Json::parse_reply(text).map(Some).map_err(unreadable);
            }
        }
        Ok(None)
    }

    /// The response, without whatever comes before it.
    pub async fn answer(&mut self) -> Option<Message> {
        loop {
            let message = Message::new(self.next().await.ok()??).ok()?;
            if message.method().is_none() {
                return Some(message);
            }
        }
    }

    /// The code of the error with which the request was turned away before it could run.
    pub fn rejection(&self) -> Option<i64> {
        match &self.body {
            Body::Single(Some(json)) if self.status == StatusCode::BAD_REQUEST => {
                json.root().path(["error", "code"])?.as_i64()
            }
            _ => None,
        }
    }
}
