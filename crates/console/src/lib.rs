//! Server-rendered pages and the admin API.

use std::sync::Arc;

use axum::Router;
use axum::extract::ConnectInfo;
use futures_util::{FutureExt, StreamExt, stream};
use gateway::{Handle, Pages};
use http_body_util::{BodyExt, BodyStream, StreamBody};
use tower_service::Service;

pub fn pages(gateway: Handle) -> Pages {
    let router = Router::new().with_state(gateway);
    Arc::new(move |mut request, peer| {
        request.extensions_mut().insert(ConnectInfo(peer));
        let response = Service::call(&mut Router::clone(&router), request);
        response.map(|Ok(response)| response.map(|body| until_error(body).boxed_unsync())).boxed()
    })
}

fn until_error(
    body: axum::body::Body,
) -> impl axum::body::HttpBody<Data = axum::body::Bytes, Error = std::convert::Infallible> {
    let frames = stream::unfold(BodyStream::new(body), async |mut frames| {
        Some((Ok(frames.next().await?.ok()?), frames))
    });
    StreamBody::new(frames)
}
