//! Requests to a URL that a peer supplied.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::task::{Context, Poll};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::dns::Name;
use url::Url;

use crate::guard::{Granted, GuardError, is_loopback};
use crate::{Incoming, NetError, failure, pool, send, tcp, tls};

/// As [`send`], to a URL that the peer at `source` named. The operator wrote `source`, so its
/// origin is trusted, and so is loopback if it is there. Anything else must be public or granted.
pub async fn send_guarded(
    request: Request<Bytes>,
    source: &Url,
    granted: &Granted,
) -> Result<Response<Incoming>, NetError> {
    let uri = request.uri();
    let plain = match uri.scheme_str() {
        Some("http") => true,
        Some("https") => false,
        _ => return Err(NetError::Connect("the URL is neither HTTP nor HTTPS".into())),
    };
    // The parts that the connector reads, so that two parsers cannot disagree about the host.
    let host = uri.host().unwrap_or_default();
    let port = uri.port_u16().unwrap_or(if plain { 80 } else { 443 });
    if (uri.scheme_str(), Some(host), Some(port))
        == (Some(source.scheme()), source.host_str(), source.port_or_known_default())
    {
        return send(request).await;
    }
    let granted = if is_loopback(source) { &granted.with_loopback() } else { granted };
    let checked = granted.resolve(host, port).await.map_err(|error| {
        NetError::Connect(match error {
            GuardError::Refused { .. } => {
                format!("{error}; to let peers name it, add it to `private_addresses`")
            }
            GuardError::Unresolved(_) => error.to_string(),
        })
    })?;
    // A pool of its own, so that no connection is used that other checks admitted.
    let connector = tcp(HttpConnector::new_with_resolver(Checked(checked)));
    let request = request.map(Full::new);
    let pending = match plain {
        true => pool(connector).request(request),
        false => pool(HttpsConnector::from((connector, tls()?))).request(request),
    };
    pending.await.map_err(failure)
}

/// A resolver that knows only the addresses that were checked.
#[derive(Clone)]
struct Checked(Vec<SocketAddr>);

impl tower_service::Service<Name> for Checked {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = Infallible;
    type Future = Ready<Result<Self::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Name) -> Self::Future {
        ready(Ok(self.0.clone().into_iter()))
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    #[tokio::test]
    async fn loopback_is_reached_only_by_grant_or_from_loopback() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (connected, connections) = std::sync::mpsc::channel();
        tokio::spawn(async move {
            while let Ok((mut peer, _)) = listener.accept().await {
                connected.send(()).unwrap();
                assert!(peer.read(&mut [0; 1024]).await.unwrap() > 0);
                peer.write_all(b"HTTP/1.1 204 OK\r\nconnection: close\r\n\r\n").await.unwrap();
            }
        });
        let get = async |host: &str, source: &str, ranges: &[&str]| {
            let request = Request::get(format!("http://{host}:{port}/")).body(Bytes::new());
            let granted = ranges.iter().map(|range| range.parse().unwrap()).collect();
            let sent = send_guarded(request.unwrap(), &source.parse().unwrap(), &granted).await;
            (sent.err().map(|error| error.to_string()), connections.try_iter().count())
        };
        for host in ["127.0.0.1", "localhost", "0x7f.1", "2130706433", "[::ffff:7f00:1]"] {
            let (refusal, seen) = get(host, "https://peer.test", &["127.0.0.2"]).await;
            assert!(refusal.unwrap().contains("`private_addresses`") && seen == 0, "{host}");
            if !host.starts_with('[') {
                assert_eq!(get(host, "https://peer.test", &["127.0.0.1"]).await, (None, 1));
            }
        }
        assert_eq!(get("127.0.0.1", "http://localhost:1", &[]).await, (None, 1));
    }
}
