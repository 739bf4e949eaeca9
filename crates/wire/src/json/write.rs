//! Writing JSON from pieces that are already JSON.

use std::fmt::{Display, Write};

/// `text` as a JSON string.
pub fn quote(text: &str) -> String {
    let mut out = String::with_capacity(text.len() + 2);
    push_quoted(&mut out, text);
    out
}

/// JSON text has line breaks only between tokens, where a space serves as well.
pub fn on_one_line(json: String) -> String {
    let has_break = memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_some();
    if has_break { json.replace(['\n', '\r'], " ") } else { json }
}

/// An object under construction. The caller keeps its keys distinct.
#[derive(Debug, Clone)]
#[must_use]
pub struct Object(String);

impl Object {
    pub fn new() -> Self {
        Self::with_capacity(128)
    }

    pub fn with_capacity(bytes: usize) -> Self {
        let mut text = String::with_capacity(bytes);
        text.push('{');
        Self(text)
    }

    /// Goes on with the members of `object`, the text of a JSON object.
    pub fn extending(object: &str) -> Self {
        Self::with_capacity(object.len() + 256).merge(object)
    }

    /// Adds the members of `object`, the text of a JSON object.
    pub fn merge(mut self, object: &str) -> Self {
        let members = object.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        if let Some(members) = members.map(str::trim_ascii).filter(|text| !text.is_empty()) {
            separate(&mut self.0);
            self.0.push_str(members);
        }
        self
    }

    /// Adds a member whose value is already JSON.
    pub fn raw(mut self, key: &str, json: &str) -> Self {
        self.key(key);
        self.0.push_str(json);
        self
    }

    pub fn str(mut self, key: &str, text: &str) -> Self {
        self.key(key);
        push_quoted(&mut self.0, text);
        self
    }

    /// Adds a number or a boolean.
    pub fn literal(mut self, key: &str, value: impl Display) -> Self {
        self.key(key);
        let _ = write!(self.0, "{value}");
        self
    }

    pub fn maybe_raw(self, key: &str, json: Option<impl AsRef<str>>) -> Self {
        match json {
            Some(json) => self.raw(key, json.as_ref()),
            None => self,
        }
    }

    pub fn maybe_str(self, key: &str, text: Option<impl AsRef<str>>) -> Self {
        match text {
            Some(text) => self.str(key, text.as_ref()),
            None => self,
        }
    }

    pub fn unless_empty(self) -> Option<String> {
        (self.0.len() > 1).then(|| self.finish())
    }

    pub fn finish(mut self) -> String {
        self.0.push('}');
        self.0
    }

    fn key(&mut self, key: &str) {
        separate(&mut self.0);
        push_quoted(&mut self.0, key);
        self.0.push(':');
    }
}

impl Default for Object {
    fn default() -> Self {
        Self::new()
    }
}

pub struct Array;

impl Array {
    /// An array of items that are already JSON.
    pub fn of(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        let mut out = String::from('[');
        for item in items {
            separate(&mut out);
            out.push_str(item.as_ref());
        }
        out.push(']');
        out
    }

    pub fn of_strings(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
        Self::of(items.into_iter().map(|item| quote(item.as_ref())))
    }
}

fn separate(container: &mut String) {
    if container.len() > 1 {
        container.push(',');
    }
}

pub(super) fn push_quoted(out: &mut String, text: &str) {
    // No early exit, so that the test vectorizes.
    let special = |byte: u8| (byte < 0x20) | (byte == b'"') | (byte == b'\\');
    if text.bytes().fold(false, |any, byte| any | special(byte)) {
        out.push_str(&serde_json::to_string(text).unwrap_or_default());
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}
