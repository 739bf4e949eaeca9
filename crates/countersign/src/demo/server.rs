//! The shop as an MCP server on loopback, for whoever holds its credential.

use std::convert::Infallible;
use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use net::Incoming;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use wire::message::{self, error_object};
use wire::{Array, Digest, MAX_MESSAGE_BYTES, Message, Method, Object, Revision, code, headers};

use super::shop::{Shop, TOOLS};

pub(super) struct Server {
    pub url: String,
    pub credential: String,
    pub shop: Mutex<Shop>,
}

impl Server {
    pub async fn start() -> io::Result<Arc<Self>> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let server = Arc::new(Self {
            url: format!("http://{}/mcp", listener.local_addr()?),
            credential: format!("{:032x}", rand::random::<u128>()),
            shop: Mutex::new(Shop::new()),
        });
        let serving = server.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let server = serving.clone();
                let service = service_fn(move |request| server.clone().respond(request));
                tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Ok(server)
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Infallible> {
        // Comparing digests takes no longer for a nearly right guess.
        let expected = Digest::of(format!("Bearer {}", self.credential));
        let (status, body) = if request.headers().get(AUTHORIZATION).map(Digest::of)
            == Some(expected)
        {
            let body = net::read(request.into_body(), MAX_MESSAGE_BYTES).await.unwrap_or_default();
            let message = Message::from_server(body);
            message
                .map_or((StatusCode::BAD_REQUEST, String::new()), |message| self.answer(&message))
        } else {
            (StatusCode::UNAUTHORIZED, String::new())
        };
        let mut response = Response::new(body.into());
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, headers::JSON);
        Ok(response)
    }

    fn answer(&self, request: &Message) -> (StatusCode, String) {
        let Some(id) = request.id() else { return (StatusCode::ACCEPTED, String::new()) };
        let cacheable = Object::new().literal("ttlMs", 0).str("cacheScope", "public");
        let result =
            match (request.method().and_then(|name| Method::parse(&name)), request.params()) {
                (Some(Method::Discover), _) => cacheable
                    .raw("supportedVersions", &Array::of_strings([Revision::MODERN.as_str()]))
                    .raw("capabilities", r#"{"tools":{}}"#),
                (Some(Method::ListTools), _) => cacheable.raw("tools", TOOLS),
                (Some(Method::CallTool), Some(params)) => self.shop.lock().call(params),
                _ => {
                    let error = error_object(code::METHOD_NOT_FOUND, "Method not found").finish();
                    return (StatusCode::NOT_FOUND, message::error(Some(id.raw()), &error));
                }
            };
        (StatusCode::OK, message::result(id.raw(), &result.str("resultType", "complete").finish()))
    }
}
