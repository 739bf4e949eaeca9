//! Outbound HTTP, for everything that the gateway fetches or calls. Redirects are never followed.

pub mod events;
pub mod guard;
mod guarded;

use std::borrow::BorrowMut;
use std::error::Error;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::uri::Scheme;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
pub use hyper::body::Incoming;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::client::legacy::connect::{Connect, HttpConnector};
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls::crypto::aws_lc_rs::default_provider;

pub use crate::guarded::send_guarded;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Node and uvicorn close a connection that idles for five seconds. A request sent into that
/// close would have an unknown outcome, so we give the connection up first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Messages never hold the URL, which may carry a secret.
#[derive(Debug, Clone, thiserror::Error)]
pub enum NetError {
    /// Nothing was sent.
    #[error("cannot connect: {0}")]
    Connect(String),
    #[error("the connection failed: {0}")]
    Broken(String),
    #[error("the message is larger than the limit of {} KiB", .0 / 1024)]
    TooLarge(usize),
    #[error("{0}")]
    Malformed(String),
}

/// To a URL that the operator wrote. Any other takes [`send_guarded`].
pub async fn send(request: Request<Bytes>) -> Result<Response<Incoming>, NetError> {
    type Pool<C> = Client<C, Full<Bytes>>;
    static PLAIN: LazyLock<Pool<HttpConnector>> = LazyLock::new(|| pool(tcp(HttpConnector::new())));
    static TLS: LazyLock<Result<Pool<HttpsConnector<HttpConnector>>, NetError>> =
        LazyLock::new(|| {
            let mut connector = HttpsConnector::from((tcp(HttpConnector::new()), tls()?));
            connector.enforce_https();
            Ok(pool(connector))
        });

    let request = request.map(Full::new);
    let pending = if request.uri().scheme() == Some(&Scheme::HTTP) {
        PLAIN.request(request)
    } else {
        TLS.as_ref().map_err(Clone::clone)?.request(request)
    };
    pending.await.map_err(failure)
}

/// The whole of a body, refused as soon as it is known to pass `limit` bytes.
pub async fn read(mut body: impl BorrowMut<Incoming>, limit: usize) -> Result<Vec<u8>, NetError> {
    let body = body.borrow_mut();
    let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
    if announced > limit {
        return Err(NetError::TooLarge(limit));
    }
    // An announced length is only a claim, so it earns a bounded allocation.
    let mut bytes = Vec::with_capacity(announced.min(256 * 1024));
    while let Some(frame) = body.frame().await {
        let frame = frame.map_err(|error| NetError::Broken(root_cause(&error)))?;
        let data = frame.data_ref().map_or(&[][..], Bytes::as_ref);
        if bytes.len() + data.len() > limit {
            return Err(NetError::TooLarge(limit));
        }
        bytes.extend_from_slice(data);
    }
    Ok(bytes)
}

/// Made on first use: reading the system's certificates is slow, and many gateways never need them.
fn tls() -> Result<Arc<ClientConfig>, NetError> {
    static SETTINGS: LazyLock<Result<Arc<ClientConfig>, String>> = LazyLock::new(|| {
        let builder = ClientConfig::builder_with_provider(default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().map_err(|e| e.to_string())?;
        Ok(builder.with_native_roots().map_err(|e| e.to_string())?.with_no_client_auth().into())
    });
    SETTINGS.clone().map_err(NetError::Connect)
}

fn tcp<R>(mut connector: HttpConnector<R>) -> HttpConnector<R> {
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
    connector
}

fn pool<C: Connect + Clone>(connector: C) -> Client<C, Full<Bytes>> {
    Client::builder(TokioExecutor::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_timer(TokioTimer::new())
        .build(connector)
}

fn failure(error: legacy::Error) -> NetError {
    match error.is_connect() {
        true => NetError::Connect(root_cause(&error)),
        false => NetError::Broken(root_cause(&error)),
    }
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
