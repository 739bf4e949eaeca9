//! The keys that servers check minted tokens with.

use std::convert::Infallible;
use std::future::{pending, ready};

use config::Config;
use http::{Request, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use store::Key;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{origin, response, tls_acceptor};
use crate::Response;
use crate::reply::Reply;

pub(super) const PATH: &str = "/.well-known/jwks.json";

/// Does `work`, publishing the keys meanwhile if a server needs them and no gateway is listening.
/// `serve` may refuse to start until the server is pinned, so `review` cannot rely on it.
pub async fn publishing_keys<T>(config: &Config, work: impl Future<Output = T>) -> T {
    let listener = match config.servers.values().any(config::Server::is_minted) {
        true => TcpListener::bind(config.listen).await.ok(),
        false => None,
    };
    let publishing = async {
        stand_in(config, listener).await;
        pending().await
    };
    tokio::select! {
        done = work => done,
        never = publishing => never,
    }
}

pub(super) fn published(key: &Key) -> Response {
    match upstream::published_keys(key, crate::now()) {
        Ok(keys) => origin::public(response::of(Reply::ok(keys))),
        Err(error) => response::text(StatusCode::INTERNAL_SERVER_ERROR, &error.to_string()),
    }
}

/// If it cannot, the servers refuse their tokens, and that is what gets reported.
async fn stand_in(config: &Config, listener: Option<TcpListener>) -> Option<()> {
    let (listener, key) = (listener?, Key::load(&config.store).ok()?);
    let tls = config.tls.as_ref().map(tls_acceptor).transpose().ok()?;
    let mut connections = JoinSet::new();
    loop {
        let (stream, _) = listener.accept().await.ok()?;
        let (key, tls) = (key.clone(), tls.clone());
        connections.spawn(async move {
            match tls {
                Some(tls) => answer(tls.accept(stream).await.ok()?, &key).await,
                None => answer(stream, &key).await,
            }
        });
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite + Unpin, key: &Key) -> Option<()> {
    let service = service_fn(|request: Request<_>| {
        ready(Ok::<_, Infallible>(match request.uri().path() {
            PATH => published(key),
            _ => response::text(StatusCode::SERVICE_UNAVAILABLE, "the gateway is not running\n"),
        }))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).keep_alive(false);
    builder.serve_connection(TokioIo::new(stream), service).await.ok()
}
