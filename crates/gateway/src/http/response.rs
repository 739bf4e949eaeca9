//! Replies as HTTP: JSON where one message will do, else an event stream.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, StatusCode};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{Full, StreamBody};
use sse_stream::Sse;
use tokio::sync::mpsc;
use wire::headers::{EVENTS, JSON};

use crate::Response;
use crate::reply::{Frame, Reply};

const KEEP_ALIVE: Duration = Duration::from_secs(15);
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

pub(super) fn of(reply: Reply) -> Response {
    let has_body = !reply.body.is_empty();
    let mut response = Response::new(UnsyncBoxBody::new(Full::from(reply.body)));
    *response.status_mut() = reply.status;
    response
        .headers_mut()
        .extend(has_body.then_some((CONTENT_TYPE, JSON)).into_iter().chain(reply.header));
    response
}

pub(super) fn text(status: StatusCode, text: &str) -> Response {
    let mut response = of(Reply { status, ..Reply::ok(text.to_owned()) });
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response
}

/// The status is decided by the first frame, so a refusal is never hidden inside a stream.
pub(super) async fn of_frames(mut frames: mpsc::Receiver<Frame>) -> Response {
    match frames.recv().await {
        Some(Frame::Final(reply)) => of(reply),
        Some(Frame::Interim(first)) => events(first, frames),
        None => of(Reply::empty(StatusCode::INTERNAL_SERVER_ERROR)),
    }
}

fn events(first: String, frames: mpsc::Receiver<Frame>) -> Response {
    let rest = stream::unfold(frames, |mut frames| async {
        let chunk = match tokio::time::timeout(KEEP_ALIVE, frames.recv()).await {
            Ok(frame) => match frame? {
                Frame::Interim(message) | Frame::Final(Reply { body: message, .. }) => {
                    event(message)
                }
            },
            Err(_) => COMMENT,
        };
        Some((chunk, frames))
    });
    let chunks =
        stream::iter([event(first)]).chain(rest).map(|chunk| Ok(hyper::body::Frame::data(chunk)));
    let mut response = Response::new(UnsyncBoxBody::new(StreamBody::new(chunks)));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, EVENTS);
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// An empty message only opens the stream.
fn event(message: String) -> Bytes {
    if message.is_empty() {
        return COMMENT;
    }
    Sse::default()
        .event("message")
        .data(wire::json::on_one_line(message))
        .encode()
        .unwrap_or(COMMENT)
}
