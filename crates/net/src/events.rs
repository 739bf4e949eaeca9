//! Server-sent events, each within a size limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::BodyDataStream;
use sse_stream::{Sse, SseByteStream};

use crate::{Incoming, NetError};

/// The read that completes an event may bring the start of the next ones.
const READ_AHEAD_BYTES: usize = 1024 * 1024;

pub type Events = BoxStream<'static, Result<Sse, NetError>>;

/// The events of a body. One with more than `limit` bytes of data is an error.
pub fn of(body: Incoming, limit: usize) -> Events {
    let unfinished = Arc::new(AtomicUsize::new(0));
    let counter = unfinished.clone();
    let chunks = BodyDataStream::new(body).map(move |chunk| {
        let chunk = chunk.map_err(|error| NetError::Broken(error.to_string()))?;
        let pending = counter.fetch_add(chunk.len(), Ordering::Relaxed);
        if pending < limit + READ_AHEAD_BYTES { Ok(chunk) } else { Err(NetError::TooLarge(limit)) }
    });
    let events = SseByteStream::new(chunks).map(move |event| {
        unfinished.store(0, Ordering::Relaxed);
        match event {
            Ok(event) if event.data.as_ref().is_some_and(|data| data.len() > limit) => {
                Err(NetError::TooLarge(limit))
            }
            Ok(event) => Ok(event),
            Err(sse_stream::Error::Body(error)) => Err(match error.downcast::<NetError>() {
                Ok(error) => *error,
                Err(other) => NetError::Broken(other.to_string()),
            }),
            Err(error) => Err(NetError::Malformed(error.to_string())),
        }
    });
    events.boxed()
}

/// The JSON-RPC text of an event, unless it is a keep-alive or of another kind.
pub fn payload(event: Sse) -> Option<String> {
    let is_message = event.event.as_deref().is_none_or(|kind| kind == "message" || kind.is_empty());
    event.data.filter(|data| is_message && !data.trim_ascii().is_empty())
}
