//! The headers that a modern message needs over HTTP.

use std::collections::HashMap;

use http::HeaderMap;
use parking_lot::Mutex;
use wire::headers::{METHOD, NAME, PROTOCOL_VERSION, ParamHeader, encode};
use wire::{Message, Method, Node, Object, message, meta};

use super::endpoint::Endpoint;

const MAX_PAGES: usize = 1000;

/// The mirrored arguments of each tool that a list has shown.
#[derive(Default)]
pub struct Mirrors(Mutex<HashMap<String, Vec<ParamHeader>>>);

impl Mirrors {
    pub fn headers(&self, message: &Message) -> HeaderMap {
        let method = message.method().and_then(|method| Method::parse(&method));
        let name = method.and_then(Method::name_parameter).and_then(|key| message.param(key));
        let mirrored = [
            (PROTOCOL_VERSION, message.meta(meta::PROTOCOL_VERSION)),
            (METHOD, message.root().get("method")),
            (NAME, name),
        ];
        let mut headers: HeaderMap = (mirrored.into_iter())
            .filter_map(|(header, value)| Some((header, encode(&value?.as_str()?))))
            .collect();
        if method == Some(Method::CallTool)
            && let Some(name) = name.and_then(Node::as_str)
            && let Some(parameters) = self.0.lock().get(&*name)
        {
            let arguments = message.param("arguments");
            let values =
                parameters.iter().map(|one| Some((one.name.clone(), one.value(arguments)?)));
            headers.extend(values.flatten());
        }
        headers
    }

    /// Takes note of a page of tools.
    pub(super) fn learn(&self, page: Node) {
        let tools = page.get("tools").into_iter().flat_map(Node::items).filter_map(|tool| {
            let parameters = ParamHeader::all_of(tool.get("inputSchema")?).unwrap_or_default();
            Some((tool.get_str("name")?.into_owned(), parameters))
        });
        self.0.lock().extend(tools);
    }

    /// Lists the tools as the sender of `call` would see them. `None` if that fails.
    pub(super) async fn refresh(&self, endpoint: &Endpoint, call: &Message) -> Option<()> {
        let meta = [meta::PROTOCOL_VERSION, meta::CLIENT_CAPABILITIES]
            .into_iter()
            .fold(Object::new(), |meta, key| meta.maybe_raw(key, call.meta(key).map(Node::raw)))
            .finish();
        let mut cursor = None;
        for _ in 0..MAX_PAGES {
            let params = Object::new().raw("_meta", &meta).maybe_str("cursor", cursor).finish();
            let text = message::request(r#""relay""#, Method::ListTools.as_str(), &params);
            let headers = self.headers(&Message::from_server(text.as_str()).ok()?);
            let answer = endpoint.post(headers, text.into()).await.ok()?.answer().await?;
            let page = answer.result()?;
            self.learn(page);
            cursor = page.get_str("nextCursor").map(String::from);
            if cursor.is_none() {
                break;
            }
        }
        Some(())
    }
}
