//! What makes a URL acceptable. Messages never repeat it, since it may hold a credential.

pub use net::guard::is_loopback;
use url::Url;

pub fn http_url(text: &str) -> Result<Url, String> {
    let url = parse(text)?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err("must start with https:// or http://".into()),
    }
}

/// A URL that tokens and keys can safely travel to.
pub fn secure_url(text: &str) -> Result<Url, String> {
    let url = http_url(text)?;
    if url.scheme() == "http" && !is_loopback(&url) {
        return Err("must be HTTPS, unless its host is loopback".into());
    }
    Ok(url)
}

/// `scheme://host[:port]`, of a URL that has nothing more.
pub fn origin(url: &Url) -> Result<String, String> {
    if !matches!(url.path(), "" | "/") || url.query().is_some() || url.fragment().is_some() {
        return Err("must end after the host and port, with no path or query".into());
    }
    if url.authority().contains('*') {
        return Err("must name one host, with no wildcard".into());
    }
    Ok(format!("{}://{}", url.scheme(), url.authority()))
}

pub fn parse(text: &str) -> Result<Url, String> {
    let url = Url::parse(text).map_err(|error| format!("is not a URL ({error})"))?;
    if !url.has_host() {
        return Err("must start with a scheme and a host, as in https://example.com".into());
    }
    if !url.username().is_empty() || url.password().is_some() {
        return Err("must not hold a user name or password".into());
    }
    if url.port() == Some(0) {
        return Err("must not have port 0".into());
    }
    Ok(url)
}
