use std::collections::HashMap;
use std::time::Duration;

use http::{Request, Response};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::*;

/// A provider on loopback whose issuer has the path `/t`.
#[derive(Default)]
struct Mock {
    origin: String,
    pages: Mutex<HashMap<&'static str, Value>>,
    requests: Mutex<Vec<String>>,
}

const METADATA: &str = "/t/.well-known/openid-configuration";

impl Mock {
    async fn start() -> (Arc<Self>, Verifier) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let mock = Arc::new(Self { origin, ..Self::default() });
        let keys = format!("{}/keys", mock.origin);
        mock.pages.lock().insert(METADATA, json!({"issuer": mock.issuer(), "jwks_uri": keys}));
        let served = Arc::clone(&mock);
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let mock = Arc::clone(&served);
                let service = hyper::service::service_fn(move |request: Request<_>| {
                    std::future::ready(mock.answer(request.uri().path()))
                });
                let server = hyper::server::conn::http1::Builder::new();
                tokio::spawn(server.serve_connection(TokioIo::new(stream), service));
            }
        });
        let verifier =
            Verifier::new(&trusting(&mock.issuer()), &Default::default(), local(), None).unwrap();
        (mock, verifier)
    }

    fn answer(&self, path: &str) -> http::Result<Response<String>> {
        self.requests.lock().push(path.into());
        let page = self.pages.lock().get(path).map(Value::to_string);
        let status = if page.is_some() { 200 } else { 404 };
        Response::builder()
            .status(status)
            .header("connection", "close")
            .body(page.unwrap_or_default())
    }

    fn issuer(&self) -> String {
        format!("{}/t", self.origin)
    }

    /// Replaces the published key, and returns a token signed by the new one.
    fn rotate(&self, id: Value) -> String {
        let signer = Signer::new("EdDSA");
        self.pages.lock().insert("/keys", json!({"keys": [signer.jwk(id.clone())]}));
        signer.sign(id, claims(json!({"iss": self.issuer()})))
    }

    fn fetches(&self) -> usize {
        self.requests.lock().iter().filter(|path| *path == "/keys").count()
    }
}

#[tokio::test]
async fn discovery_tries_each_form_once_for_concurrent_requests() {
    let (mock, verifier) = Mock::start().await;
    let (token, verifier) = (mock.rotate(json!({"kid": "a"})), Arc::new(verifier));
    let mut calls = tokio::task::JoinSet::new();
    for (verifier, token) in vec![(verifier, token); 8] {
        calls.spawn(async move { verdict(&verifier, &token, NOW).await });
    }
    assert_eq!(calls.join_all().await, ["ok"; 8]);
    let inserted =
        ["/.well-known/oauth-authorization-server/t", "/.well-known/openid-configuration/t"];
    assert_eq!(*mock.requests.lock(), [inserted, [METADATA, "/keys"]].concat());
}

#[tokio::test]
async fn metadata_of_another_issuer_is_refused_showing_both() {
    let (mock, verifier) = Mock::start().await;
    let token = mock.rotate(json!({}));
    let name =
        |issuer: &str| mock.pages.lock().get_mut(METADATA).unwrap()["issuer"] = issuer.into();
    name(ISSUER);
    let refusal = identify(&verifier, &token, "/mcp", NOW).await.unwrap_err();
    assert_eq!((refusal.reason(), mock.fetches()), ("issuer_unavailable", 0));
    let both = format!("{ISSUER:?} as its issuer, but {:?}", mock.issuer());
    assert!(refusal.detail().unwrap().contains(&both));
    name(&mock.issuer());
    assert_eq!(verdict(&verifier, &token, NOW + 1).await, "issuer_unavailable");
    assert_eq!(verdict(&verifier, &token, NOW + 3).await, "ok");
}

#[test]
fn keys_are_sought_only_over_https_or_beside_a_loopback_issuer() {
    for (issuer, keys, allowed) in [
        (ISSUER, "https://keys.test/", true),
        (ISSUER, "http://keys.test/", false),
        (ISSUER, "http://127.0.0.1/", false),
        ("http://localhost:1", "http://127.0.0.1:2/", true),
        ("http://localhost:1", "http://keys.test/", false),
        ("http://localhost:1", "ftp://localhost/", false),
    ] {
        let metadata = wire::Json::parse(json!({"issuer": issuer, "jwks_uri": keys}).to_string());
        assert_eq!(
            crate::discovery::jwks_uri(&metadata.unwrap(), issuer).is_ok(),
            allowed,
            "{keys}"
        );
    }
}

#[tokio::test]
async fn a_first_rotation_is_seen_at_once_and_further_ones_after_a_pause() {
    for ids in [["a", "b", "c"].map(|id| json!({"kid": id})), [(); 3].map(|()| json!({}))] {
        let (mock, verifier) = Mock::start().await;
        let [first, second, third] = ids;
        let old = mock.rotate(first);
        assert_eq!(verdict(&verifier, &old, NOW).await, "ok");
        assert_eq!(verdict(&verifier, &mock.rotate(second), NOW).await, "ok");
        assert_eq!(verdict(&verifier, &old, NOW).await, "bad_token");
        let new = mock.rotate(third);
        assert_eq!((verdict(&verifier, &new, NOW + 2).await, mock.fetches()), ("bad_token", 2));
        assert_eq!((verdict(&verifier, &new, NOW + 3).await, mock.fetches()), ("ok", 3));
    }
}

#[tokio::test]
async fn a_withdrawn_key_stops_cached_tokens() {
    let (mock, verifier) = Mock::start().await;
    let token = mock.rotate(json!({"kid": "a"}));
    assert_eq!(verdict(&verifier, &token, NOW).await, "ok");
    let next = mock.rotate(json!({"kid": "b"}));
    assert_eq!((verdict(&verifier, &token, NOW + 299).await, mock.fetches()), ("ok", 1));
    assert_eq!(verdict(&verifier, &token, NOW + 300).await, "ok", "does not wait");
    let refused = async {
        while verdict(&verifier, &token, NOW + 300).await != "bad_token" {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(10), refused).await.unwrap();

    assert_eq!(verdict(&verifier, &next, NOW + 300).await, "ok");
    mock.pages.lock().insert("/keys", json!({"keys": []}));
    assert_eq!(verdict(&verifier, &next, NOW + 1000).await, "bad_token", "waits after idling");
}

#[tokio::test]
async fn stale_keys_serve_for_an_hour_while_the_provider_fails() {
    let (mock, verifier) = Mock::start().await;
    let token = mock.rotate(json!({"kid": "a"}));
    assert_eq!(verdict(&verifier, &token, NOW).await, "ok");
    let keys = mock.pages.lock()["/keys"].clone();
    mock.pages.lock().insert("/keys", merged(keys.clone(), json!({"pad": "x".repeat(600_000)})));
    assert_eq!(verdict(&verifier, &token, NOW + 3599).await, "ok");
    assert_eq!(verdict(&verifier, &token, NOW + 3600).await, "issuer_unavailable");
    mock.pages.lock().insert("/keys", keys);
    assert_eq!(verdict(&verifier, &token, NOW + 3610).await, "ok");
}

#[tokio::test]
async fn a_reload_keeps_keys_but_not_tokens() {
    let (mock, verifier) = Mock::start().await;
    let token = mock.rotate(json!({"kid": "a"}));
    assert_eq!(verdict(&verifier, &token, NOW).await, "ok");
    let after = async |change: &dyn Fn(&mut config::Issuer)| {
        let mut identity = trusting(&mock.issuer());
        change(&mut identity.issuers[0]);
        let reloaded =
            Verifier::new(&identity, &Default::default(), local(), Some(&verifier)).unwrap();
        (verdict(&reloaded, &token, NOW).await, mock.fetches())
    };
    assert_eq!(after(&|_| {}).await, ("ok", 1));
    assert_eq!(after(&|issuer| issuer.tenants = Some(vec!["acme".into()])).await, ("bad_token", 1));
    let url = format!("{}/keys", mock.origin);
    assert_eq!(after(&|issuer| issuer.jwks_url = Some(url.clone())).await, ("ok", 2));
}
