//! One request to a vendor.

use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use http::header::{CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, Method, request};

/// The least that Standard Webhooks recommends.
const TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLY_BYTES: usize = 256 * 1024;

pub struct Failure {
    /// Never holds the URL, which may be a credential.
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl<T: ToString> From<T> for Failure {
    fn from(cause: T) -> Self {
        Self { cause: cause.to_string(), retry_after: None }
    }
}

/// Succeeds on a 2xx status, with the reply's body if that can be read.
pub async fn json(request: request::Builder, body: String) -> Result<Vec<u8>, Failure> {
    let request = request
        .method(Method::POST)
        .header(CONTENT_TYPE, "application/json; charset=utf-8")
        .header(USER_AGENT, concat!("countersign/", env!("CARGO_PKG_VERSION")))
        .body(Bytes::from(body))?;
    let deadline = tokio::time::Instant::now() + TIMEOUT;
    let response = tokio::time::timeout_at(deadline, net::send(request)).await;
    let response = response.map_err(|_| format!("no answer within {TIMEOUT:?}"))??;
    if !response.status().is_success() {
        let cause = format!("the answer was HTTP {}", response.status());
        return Err(Failure { cause, retry_after: retry_after(response.headers()) });
    }
    let reply = tokio::time::timeout_at(deadline, net::read(response.into_body(), MAX_REPLY_BYTES));
    Ok(reply.await.ok().and_then(Result::ok).unwrap_or_default())
}

fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    let until = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - Utc::now()).to_std().ok();
    text.parse().map(Duration::from_secs).ok().or_else(until)
}
