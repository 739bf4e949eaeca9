//! Keeping other sites' pages away from the gateway, and letting the operator's own in.

use config::Config;
use http::header::{self, HOST, ORIGIN};
use http::{HeaderMap, HeaderValue, StatusCode};
use wire::text::excerpt;
use wire::{Reason, Refusal};

use super::response;
use crate::Response;
use crate::reply::Reply;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];

/// A foreign Host is how DNS rebinding looks from here.
pub(super) fn check_host(config: &Config, headers: &HeaderMap) -> Result<(), Refusal> {
    let hosts = || headers.get_all(HOST).iter();
    if hosts().count() != 1
        || !hosts().all(|host| host.to_str().is_ok_and(|h| is_our_host(config, h)))
    {
        let message =
            "This Host is not the gateway's; use its public URL, or add the name to `hosts`.";
        let refusal = Refusal::new(Reason::ForeignHost, message);
        return Err(refusal.detail(hosts().next().map(text).unwrap_or_default()));
    }
    Ok(())
}

pub(super) fn check(config: &Config, headers: &HeaderMap) -> Result<(), Refusal> {
    check_host(config, headers)?;
    let ours = |origin: &&HeaderValue| origin.to_str().is_ok_and(|o| is_our_origin(config, o));
    match headers.get_all(ORIGIN).iter().find(|origin| !ours(origin)) {
        Some(origin) => {
            let message =
                "Pages of this Origin may not call the gateway unless it is in `origins`.";
            Err(Refusal::new(Reason::ForeignOrigin, message).detail(text(origin)))
        }
        None => Ok(()),
    }
}

pub(super) fn preflight(headers: &HeaderMap) -> Response {
    let mut response = response::of(Reply::empty(StatusCode::NO_CONTENT));
    let allowed = response.headers_mut();
    allowed.insert(
        header::ACCESS_CONTROL_ALLOW_METHODS,
        HeaderValue::from_static("GET, POST, DELETE"),
    );
    if let Some(wanted) = headers.get(header::ACCESS_CONTROL_REQUEST_HEADERS) {
        allowed.insert(header::ACCESS_CONTROL_ALLOW_HEADERS, wanted.clone());
    }
    response
}

/// Lets pages of `origin`, which has been checked, read the response.
pub(super) fn share(mut response: Response, origin: HeaderValue) -> Response {
    let headers = response.headers_mut();
    let exposed = HeaderValue::from_static("mcp-session-id, www-authenticate");
    headers.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    headers.insert(header::ACCESS_CONTROL_EXPOSE_HEADERS, exposed);
    headers.insert(header::VARY, HeaderValue::from_static("origin"));
    response
}

pub(super) fn public(response: Response) -> Response {
    share(response, HeaderValue::from_static("*"))
}

fn text(value: &HeaderValue) -> String {
    excerpt(&String::from_utf8_lossy(value.as_bytes()), 100)
}

fn is_our_host(config: &Config, host: &str) -> bool {
    let name = split_port(host).0;
    let is = |ours: &str| ours.eq_ignore_ascii_case(name) || ours.eq_ignore_ascii_case(host);
    is(split_port(authority(&config.public_url)).0)
        || LOOPBACK.into_iter().any(is)
        || config.hosts.iter().any(|ours| is(ours))
}

/// Another port of this machine is another site.
fn is_our_origin(config: &Config, origin: &str) -> bool {
    let (name, port) = split_port(authority(origin));
    origin == config.public_url
        || config.origins.iter().any(|ours| ours == origin)
        || (LOOPBACK.contains(&name) && port == Some(config.listen.port()))
}

fn authority(url: &str) -> &str {
    url.split_once("://").map_or("", |(_, authority)| authority)
}

fn split_port(authority: &str) -> (&str, Option<u16>) {
    let split =
        authority.rsplit_once(':').and_then(|(name, port)| Some((name, port.parse().ok()?)));
    split.map_or((authority, None), |(name, port)| (name, Some(port)))
}
