//! Server-sent events, each within the message limit.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use http_body_util::BodyDataStream;
use net::{Incoming, NetError};
use sse_stream::{Sse, SseByteStream};
use wire::MAX_MESSAGE_BYTES;

use crate::Failure;
use crate::failure::too_large;

/// The read that completes an event may bring the start of the next ones.
const READ_AHEAD_BYTES: usize = 1024 * 1024;

pub(super) type Events = BoxStream<'static, Result<Sse, Failure>>;

pub(super) fn of(body: Incoming) -> Events {
    let unfinished = Arc::new(AtomicUsize::new(0));
    let counter = unfinished.clone();
    let chunks = BodyDataStream::new(body).map(move |chunk| {
        let chunk = chunk.map_err(|error| NetError::Broken(error.to_string()))?;
        match counter.fetch_add(chunk.len(), Ordering::Relaxed) {
            ..=MAX_MESSAGE_BYTES => Ok(chunk),
            pending if pending < MAX_MESSAGE_BYTES + READ_AHEAD_BYTES => Ok(chunk),
            _ => Err(too_large()),
        }
    });
    let events = SseByteStream::new(chunks).map(move |event| {
        unfinished.store(0, Ordering::Relaxed);
        match event {
            Ok(event) if event.data.as_ref().is_some_and(|d| d.len() > MAX_MESSAGE_BYTES) => {
                Err(too_large())
            }
            Ok(event) => Ok(event),
            Err(sse_stream::Error::Body(error)) => Err(match error.downcast::<Failure>() {
                Ok(failure) => *failure,
                Err(other) => Failure::Broken(other.to_string()),
            }),
            Err(error) => Err(Failure::BadReply(error.to_string())),
        }
    });
    events.boxed()
}

/// The JSON-RPC text of an event, unless it is a keep-alive or of another kind.
pub(super) fn payload(event: Sse) -> Option<String> {
    let is_message = event.event.as_deref().is_none_or(|kind| kind == "message" || kind.is_empty());
    event.data.filter(|data| is_message && !data.trim_ascii().is_empty())
}
