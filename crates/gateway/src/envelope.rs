//! The read step: which era a message belongs to, and whether its headers tell the truth.

use wire::message::MessageError;
use wire::text::excerpt;
use wire::{Array, Capabilities, JsonError, LogLevel, Message, Method, Node, Object};
use wire::{Reason, Refusal, Revision, headers, meta};

use crate::client::Client;

/// Settles `client`'s revision, capabilities and session from `message` and its headers.
pub(crate) fn negotiate(client: &mut Client, message: Option<&Message>) -> Result<(), Refusal> {
    let header = headers::read(&client.headers, &headers::PROTOCOL_VERSION).map_err(mismatch)?;
    let header = header.map(|version| version.into_owned());
    let known = header.as_deref().and_then(Revision::parse);
    let declared = message.and_then(|message| message.meta(meta::PROTOCOL_VERSION));
    let is_request = message.is_some_and(Message::is_request);
    if let Some(message) = message
        && (declared.is_some() || known.is_some_and(Revision::is_modern))
    {
        client.revision = Revision::MODERN;
        return if is_request { modern(client, message, header) } else { Ok(()) };
    }
    if message.is_some_and(|message| message.is(Method::Initialize.as_str())) {
        return Ok(());
    }
    if let Some(version) = header {
        client.revision = known.ok_or_else(|| unsupported(&version))?;
    }
    let shared = client.shared.clone();
    shared.sessions.resume(client)?;
    // Legacy requests need no mirroring headers, but must not carry false ones.
    message.filter(|_| is_request).map_or(Ok(()), |message| check_mirrors(client, message))
}

/// The method, if it exists in the client's revision.
pub(crate) fn method_of(client: &Client, message: &Message) -> Result<Method, Refusal> {
    let name = message.method().unwrap_or_default();
    let method = Method::parse(&name).filter(|method| method.exists_in(client.revision));
    method.ok_or_else(|| {
        let message = format!("Method not found: `{}`.", excerpt(&name, 80));
        Refusal::new(Reason::UnknownMethod, message)
    })
}

pub(crate) fn unreadable(error: MessageError) -> Refusal {
    let reason = match &error {
        MessageError::Json(JsonError::NotUtf8 | JsonError::Syntax(_)) => Reason::BadJson,
        MessageError::Json(JsonError::DuplicateKey(_)) => Reason::DuplicateKey,
        MessageError::Json(JsonError::TooDeep) => Reason::TooDeep,
        MessageError::Json(JsonError::TooManyNodes) => Reason::TooManyNodes,
        MessageError::Envelope(_) => Reason::BadRequest,
    };
    Refusal::new(reason, format!("The request cannot be read: {error}."))
}

pub(crate) fn mismatch(why: String) -> Refusal {
    Refusal::new(Reason::HeaderMismatch, format!("Header mismatch: {why}."))
}

/// Newest first.
pub(crate) fn supported_versions() -> String {
    Array::of_strings(Revision::ALL.iter().rev().map(|revision| revision.as_str()))
}

fn modern(client: &mut Client, message: &Message, header: Option<String>) -> Result<(), Refusal> {
    let bad_meta = |key: &str| {
        Refusal::new(Reason::BadMeta, format!("`_meta` needs a valid `{key}` in every request."))
    };
    let version = message.meta(meta::PROTOCOL_VERSION).and_then(Node::as_str);
    let version = version.ok_or_else(|| bad_meta(meta::PROTOCOL_VERSION))?;
    if header.as_deref() != Some(&version) {
        return Err(mismatch(
            "the header mcp-protocol-version must equal the one in `_meta`".into(),
        ));
    }
    if !Revision::parse(&version).is_some_and(Revision::is_modern) {
        return Err(unsupported(&version));
    }
    let capabilities = message.meta(meta::CLIENT_CAPABILITIES).filter(|node| node.is_object());
    let capabilities = capabilities.ok_or_else(|| bad_meta(meta::CLIENT_CAPABILITIES))?;
    client.capabilities = Capabilities::read(capabilities);
    if let Some(level) = message.meta(meta::LOG_LEVEL).filter(|level| !level.is_null()) {
        let level = level.as_str().and_then(|level| LogLevel::parse(&level));
        client.log_level = Some(level.ok_or_else(|| bad_meta(meta::LOG_LEVEL))?);
    }
    check_mirrors(client, message)
}

fn check_mirrors(client: &Client, message: &Message) -> Result<(), Refusal> {
    let method = message.method().and_then(|method| Method::parse(&method));
    let name = method.and_then(Method::name_parameter).map(|key| message.param(key));
    check_mirror(client, &headers::METHOD, message.root().get("method"))?;
    name.map_or(Ok(()), |name| check_mirror(client, &headers::NAME, name))
}

pub(crate) fn check_mirror(
    client: &Client,
    header: &http::HeaderName,
    value: Option<Node>,
) -> Result<(), Refusal> {
    if client.is_modern() || client.headers.contains_key(header) {
        headers::check(&client.headers, header, value).map_err(mismatch)?;
    }
    Ok(())
}

fn unsupported(version: &str) -> Refusal {
    let version = excerpt(version, 64);
    let data = Object::new().raw("supported", &supported_versions()).str("requested", &version);
    let message = format!("Unsupported protocol version `{version}`; use one of `supported`.");
    Refusal::new(Reason::UnsupportedVersion, message).remedy(data.finish())
}
