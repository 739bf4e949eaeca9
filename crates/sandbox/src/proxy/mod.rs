//! A sandbox's only way out: an HTTP proxy in the gateway, listening on the sandbox's loopback.

mod destination;
mod onward;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{HOST, PROXY_AUTHORIZATION};
use http::{Method, Request, Response, StatusCode, Uri};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use net::guard::GuardError;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use url::Host;

pub use destination::Destination;
pub use onward::Onward;

pub(crate) const ADDRESS: &str = "127.0.0.1:3128";
pub(crate) const NODE_PRELOAD: &str = "/.countersign/proxy.cjs";
const MAX_CONNECTIONS: usize = 64;
const MAX_NAME_BYTES: usize = 254;
const MAX_HEAD_BYTES: usize = 64 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// A destination that a confined program asked for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Egress {
    /// `host:port`.
    pub destination: String,
    /// Why not, with the grant that would allow it.
    pub refusal: Option<String>,
}

type Observer = Arc<dyn Fn(Egress) + Send + Sync>;
type Answer = Response<Either<Incoming, Full<Bytes>>>;
type Refusal = (StatusCode, String);

struct Connection {
    grants: Arc<[Destination]>,
    onward: Option<Onward>,
    observe: Observer,
    ended: CancellationToken,
    _slot: OwnedSemaphorePermit,
}

pub(crate) fn add_variables(env: &mut Vec<(String, String)>) {
    let names = ["HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"];
    env.splice(..0, names.map(|name| (name.to_owned(), format!("http://{ADDRESS}"))));
    let own = env.iter().rfind(|(name, _)| name == "NODE_OPTIONS").map(|(_, value)| value.as_str());
    let options = format!("--require={NODE_PRELOAD} {}", own.unwrap_or_default());
    env.push(("NODE_OPTIONS".into(), options));
}

pub(crate) fn serve(
    listener: std::net::TcpListener,
    grants: Vec<Destination>,
    onward: Option<Onward>,
    observe: Observer,
    ended: CancellationToken,
) -> io::Result<()> {
    listener.set_nonblocking(true)?;
    let listener = TcpListener::from_std(listener)?;
    let (grants, slots) = (Arc::from(grants), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
    tokio::spawn(ended.clone().run_until_cancelled_owned(async move {
        while let Ok(_slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((stream, _)) => {
                    let (grants, observe, ended) =
                        (Arc::clone(&grants), observe.clone(), ended.clone());
                    let onward = onward.clone();
                    Arc::new(Connection { grants, onward, observe, ended, _slot }).serve(stream);
                }
                Err(_) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }));
    Ok(())
}

impl Connection {
    fn serve(self: Arc<Self>, stream: TcpStream) {
        drop(stream.set_nodelay(true));
        let this = self.clone();
        let service = service_fn(move |request| {
            let this = this.clone();
            async move { Ok::<_, Infallible>(this.relay(request).await.unwrap_or_else(plain)) }
        });
        let mut server = hyper::server::conn::http1::Builder::new();
        server.timer(TokioTimer::new()).max_buf_size(MAX_HEAD_BYTES).preserve_header_case(true);
        self.spawn(server.serve_connection(TokioIo::new(stream), service).with_upgrades());
    }

    async fn relay(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Answer, Refusal> {
        let is_tunnel = request.method() == Method::CONNECT;
        let (host, port) = target(request.uri(), is_tunnel).ok_or_else(|| {
            (
                StatusCode::BAD_REQUEST,
                "ask with CONNECT host:port, or for a whole http:// URL".into(),
            )
        })?;
        let dialled = timeout(CONNECT_TIMEOUT, async {
            if let Some(onward) = &self.onward
                && destination::granted(&self.grants, &host, port).is_some()
                && let Some(tunnel) = onward.dial(&host, port).await
            {
                (self.observe)(Egress { destination: format!("{host}:{port}"), refusal: None });
                return tunnel.map_err(unreachable);
            }
            // A look-up cannot be cancelled, so it keeps the slot even if its client hangs up.
            let (this, host) = (self.clone(), host.clone());
            let admitted = tokio::spawn(async move { this.admit(&host, port).await });
            let addresses = admitted.await.map_err(unreachable)??;
            TcpStream::connect(addresses.as_slice()).await.map_err(unreachable)
        });
        let mut outside = dialled.await.map_err(unreachable)??;
        drop(outside.set_nodelay(true));
        if is_tunnel {
            self.spawn(async move {
                let mut inside = TokioIo::new(hyper::upgrade::on(request).await.ok()?);
                tokio::io::copy_bidirectional(&mut inside, &mut outside).await.ok()
            });
            return Ok(plain((StatusCode::OK, String::new())));
        }
        // A Host that differs from the URL would reach another site at the same address.
        let site = if port == 80 { host.to_string() } else { format!("{host}:{port}") };
        let headers = request.headers_mut();
        headers.insert(HOST, site.try_into().map_err(unreachable)?);
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        *request.uri_mut() =
            request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        let mut client = hyper::client::conn::http1::Builder::new();
        let handshake = client.preserve_header_case(true).handshake(TokioIo::new(outside));
        let (mut sender, connection) = handshake.await.map_err(unreachable)?;
        self.spawn(connection);
        Ok(sender.send_request(request).await.map_err(unreachable)?.map(Either::Left))
    }

    /// The addresses to dial. A name that is not granted is not even looked up.
    async fn admit(&self, host: &Host, port: u16) -> Result<Vec<SocketAddr>, Refusal> {
        let destination = format!("{host}:{port}");
        let refused = |why| (StatusCode::FORBIDDEN, why);
        let admitted = match destination::granted(&self.grants, host, port) {
            None => Err(refused(format!(
                "it is not granted; add \"{destination}\" to `sandbox.network`"
            ))),
            Some(granted) => {
                granted.resolve(&host.to_string(), port).await.map_err(|error| match error {
                    GuardError::Refused { address, .. } => {
                        let grant = SocketAddr::new(address, port);
                        refused(format!("{error}; add \"{grant}\" to `sandbox.network`"))
                    }
                    GuardError::Unresolved(_) => unreachable(error),
                })
            }
        };
        let refusal = admitted.as_ref().err().map(|(_, why)| why.clone());
        (self.observe)(Egress { destination, refusal });
        admitted
    }

    /// The task keeps this connection's slot, and ends with the sandbox.
    fn spawn(self: &Arc<Self>, task: impl Future + Send + 'static) {
        let this = self.clone();
        tokio::spawn(async move { drop(this.ended.run_until_cancelled(task).await) });
    }
}

fn target(uri: &Uri, is_tunnel: bool) -> Option<(Host, u16)> {
    let port = match uri.scheme_str() {
        None if is_tunnel => uri.port_u16()?,
        Some("http") if !is_tunnel => uri.port_u16().unwrap_or(80),
        _ => return None,
    };
    Some((Host::parse(uri.host().filter(|host| host.len() <= MAX_NAME_BYTES)?).ok()?, port))
}

fn unreachable(error: impl ToString) -> Refusal {
    (StatusCode::BAD_GATEWAY, error.to_string())
}

fn plain((status, text): Refusal) -> Answer {
    let mut answer = Response::new(Either::Right(text.into()));
    *answer.status_mut() = status;
    answer
}
