//! The little of a client's own request that travels on to the server.

use std::borrow::Cow;

use policy::Item;
use upstream::{Extras, Lease};
use wire::headers::PARAM_PREFIX;
use wire::{LogLevel, Node, Object, meta};

use crate::client::Request;

const TRACEPARENT: &str = "traceparent";
/// The rest of W3C trace context.
const TRACE_KEYS: [&str; 2] = ["tracestate", "baggage"];

pub(super) fn of(request: &Request, item: &Item, round: Option<String>, lease: &Lease) -> Extras {
    let (client, listed) = (&request.client, &item.server.settings.meta);
    let given = request.message.param("_meta").into_iter().flat_map(Node::members);
    let passes = |key: &str| TRACE_KEYS.contains(&key) || listed.iter().any(|listed| listed == key);
    let meta = given
        .filter(|(key, _)| passes(key) && key != TRACEPARENT && key != meta::PROGRESS_TOKEN)
        .fold(Object::new(), |meta, (key, value)| meta.raw(&key, value.raw()))
        .maybe_str(TRACEPARENT, traceparent(request));
    let unknown = client.headers.iter().filter(|(name, _)| {
        name.as_str().starts_with(PARAM_PREFIX)
            && item.param_headers().iter().all(|h| h.name != **name)
    });
    // A legacy client gets logs without asking, which a modern server must be told.
    let unasked =
        (!client.is_modern() && lease.is_modern() && lease.has_logs()).then_some(LogLevel::Info);
    Extras {
        meta: meta.unless_empty(),
        wants_progress: request
            .message
            .meta(meta::PROGRESS_TOKEN)
            .is_some_and(wire::message::is_id),
        log_level: client.log_level.or(unasked),
        round,
        unknown_headers: unknown.map(|(name, value)| (name.clone(), value.clone())).collect(),
    }
}

/// From `_meta`, else from the HTTP header, if it is well formed.
pub(crate) fn traceparent(request: &Request) -> Option<Cow<'_, str>> {
    let header = || request.client.headers.get(TRACEPARENT)?.to_str().ok().map(Into::into);
    let parent = request.message.meta(TRACEPARENT).and_then(Node::as_str).or_else(header)?;
    let hex = |part: &str| part.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(part.len());
    parent.split('-').map(hex).eq([2, 32, 16, 2].map(Some)).then_some(parent)
}
