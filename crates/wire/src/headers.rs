//! The HTTP headers that mirror a message's body.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::text::excerpt;
use crate::{Kind, Node, schema};

pub const PROTOCOL_VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");
pub const SESSION_ID: HeaderName = HeaderName::from_static("mcp-session-id");
pub const PARAM_PREFIX: &str = "mcp-param-";

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub const EVENTS: HeaderValue = HeaderValue::from_static("text/event-stream");
pub const JSON_OR_EVENTS: HeaderValue =
    HeaderValue::from_static("application/json, text/event-stream");

const WRAP_START: &str = "=?base64?";
const WRAP_END: &str = "?=";
const ANNOTATION: &str = "x-mcp-header";

/// Whether the `Content-Type` in `headers` is `media_type`, whatever its parameters.
pub fn is_media_type(headers: &HeaderMap, media_type: &HeaderValue) -> bool {
    let given = headers.get(http::header::CONTENT_TYPE).map(HeaderValue::as_bytes);
    let essence = given.and_then(|given| given.split(|byte| *byte == b';').next());
    essence.is_some_and(|essence| essence.trim_ascii().eq_ignore_ascii_case(media_type.as_bytes()))
}

/// `text` as a header value, in base64 where it could not travel as it is.
pub fn encode(text: &str) -> HeaderValue {
    let plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim_ascii() == text
        && wrapped(text).is_none();
    let value = match plain {
        true => HeaderValue::from_str(text),
        false => HeaderValue::try_from(format!("{WRAP_START}{}{WRAP_END}", STANDARD.encode(text))),
    };
    // Both forms are printable ASCII.
    value.unwrap_or(HeaderValue::from_static(""))
}

/// The decoded value of a header that may appear once.
pub fn read<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Result<Option<Cow<'a, str>>, String> {
    let mut values = headers.get_all(name).iter();
    let Some(value) = values.next() else { return Ok(None) };
    if values.next().is_some() {
        return Err(format!("the header {name} appears twice"));
    }
    let text = value.to_str().map_err(|_| format!("the header {name} is not plain ASCII"))?;
    let Some(encoded) = wrapped(text) else { return Ok(Some(text.into())) };
    let decoded = STANDARD.decode(encoded).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    let decoded = decoded.ok_or_else(|| format!("the header {name} is not base64 of UTF-8"))?;
    Ok(Some(decoded.into()))
}

/// Checks that the header `name` mirrors `value`, and is absent where that is.
pub fn check(headers: &HeaderMap, name: &HeaderName, value: Option<Node>) -> Result<(), String> {
    let same = match (read(headers, name)?, value.and_then(mirrored)) {
        (None, None) => true,
        (None, Some(_)) => return Err(format!("the header {name} is missing")),
        (Some(_), None) => false,
        (Some(header), Some(body)) if value.is_some_and(|value| value.kind() == Kind::Number) => {
            plain_integer(&header) == body
        }
        (Some(header), Some(body)) => header == body,
    };
    if same { Ok(()) } else { Err(format!("the header {name} differs from the body")) }
}

/// An argument that its tool's schema wants mirrored in a header.
#[derive(Debug, Clone)]
pub struct ParamHeader {
    pub name: HeaderName,
    path: Vec<String>,
}

impl ParamHeader {
    /// The annotations of an input schema, or why its tool must be withheld.
    pub fn all_of(input_schema: Node) -> Result<Vec<Self>, String> {
        let mut found = Vec::new();
        collect(input_schema, &mut Vec::new(), &mut found)?;
        let annotated = schema::all(input_schema).filter(|node| node.get(ANNOTATION).is_some());
        if annotated.count() > found.len() {
            return Err(format!("{ANNOTATION} is used outside a chain of plain properties"));
        }
        Ok(found)
    }

    pub fn argument<'a>(&self, arguments: Option<Node<'a>>) -> Option<Node<'a>> {
        arguments?.path(&self.path)
    }

    pub fn value(&self, arguments: Option<Node>) -> Option<HeaderValue> {
        mirrored(self.argument(arguments)?).map(|text| encode(&text))
    }
}

fn collect(node: Node, path: &mut Vec<String>, found: &mut Vec<ParamHeader>) -> Result<(), String> {
    for (key, property) in schema::properties(node) {
        path.push(key.into_owned());
        if let Some(annotation) = property.get(ANNOTATION) {
            let invalid = |why| format!("{ANNOTATION} {} {why}", excerpt(annotation.raw(), 60));
            let name = (annotation.as_str().filter(|name| !name.is_empty()))
                .and_then(|name| HeaderName::try_from(format!("{PARAM_PREFIX}{name}")).ok())
                .ok_or_else(|| invalid("is not a header name"))?;
            if !property.get("type").is_some_and(can_be_mirrored) {
                return Err(invalid("is not on a string, boolean or integer"));
            }
            if found.iter().any(|other| other.name == name) {
                return Err(invalid("is used twice"));
            }
            found.push(ParamHeader { name, path: path.clone() });
        }
        collect(property, path, found)?;
        path.pop();
    }
    Ok(())
}

fn can_be_mirrored(declared: Node) -> bool {
    let primitive = |name: Node| ["string", "boolean", "integer"].iter().any(|t| name.is_str(t));
    primitive(declared)
        || (declared.items().any(primitive)
            && declared.items().all(|name| primitive(name) || name.is_str("null")))
}

fn mirrored(value: Node<'_>) -> Option<Cow<'_, str>> {
    match value.kind() {
        Kind::String => value.as_str(),
        Kind::Bool => Some(value.raw().into()),
        Kind::Number => Some(plain_integer(value.raw())),
        Kind::Null | Kind::Array | Kind::Object => None,
    }
}

/// `42` for `42.0` or `4.2e1`; anything that is not a safe integer stays as written.
fn plain_integer(number: &str) -> Cow<'_, str> {
    const MAX_SAFE: f64 = 9_007_199_254_740_991.0;
    match number.parse::<f64>() {
        Ok(n) if n.fract() == 0.0 && n.abs() <= MAX_SAFE => (n as i64).to_string().into(),
        _ => number.into(),
    }
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix(WRAP_START)?.strip_suffix(WRAP_END)
}
