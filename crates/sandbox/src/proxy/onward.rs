//! The operator's own proxy, where the gateway cannot dial out by itself.

use std::sync::Arc;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::client::proxy::matcher::Matcher;
use tokio::net::TcpStream;
use tower_service::Service;
use url::Host;

use crate::Error;

/// It resolves the names, so the address guard does not apply behind it.
#[derive(Clone)]
pub struct Onward(Arc<Matcher>);

impl Onward {
    /// `exceptions` is written like `NO_PROXY`.
    pub fn new(proxy: &str, exceptions: &str) -> Result<Self, Error> {
        let is_http = proxy.starts_with("http://") || !proxy.contains("://");
        let matcher = Matcher::builder().all(proxy).no(exceptions).build_strict().ok();
        // Its address may hold a password.
        let unusable = || Error("the configured proxy must be an http:// URL".into());
        Ok(Self(matcher.filter(|_| is_http).ok_or_else(unusable)?.into()))
    }

    /// `None` for a destination that is to be dialled directly.
    pub(super) async fn dial(&self, host: &Host, port: u16) -> Option<Result<TcpStream, String>> {
        let destination: Uri = format!("https://{host}:{port}").parse().ok()?;
        let proxy = self.0.intercept(&destination)?;
        let mut tunnel = Tunnel::new(proxy.uri().clone(), HttpConnector::new());
        if let Some(credentials) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(credentials.clone());
        }
        let stream = tunnel.call(destination).await;
        Some(stream.map(|io| io.into_inner()).map_err(|why| format!("the configured proxy: {why}")))
    }
}
