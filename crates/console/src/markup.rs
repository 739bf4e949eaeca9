//! Other people's text and JSON as HTML, in which nothing is hidden and nothing is obeyed.

use std::borrow::Cow;
use std::fmt::{self, Write};

use askama::filters::{Escaper, Html};
use wire::text::visible;
use wire::{Kind, Node};

/// Text past either of these scrolls in a box of its own, which states its length.
const SHORT_CHARS: usize = 160;
const SHORT_LINES: usize = 4;

/// Isolated, with each run of invisible characters as marked escapes.
pub fn text(out: &mut String, text: &str) -> fmt::Result {
    out.push_str("<bdi>");
    let mut marking = false;
    for character in text.chars() {
        let mut bytes = [0; 4];
        let own = &*character.encode_utf8(&mut bytes);
        let shown = if matches!(character, ' '..='~') { Cow::from(own) } else { visible(own) };
        let hidden = shown != own;
        match (std::mem::replace(&mut marking, hidden), hidden) {
            (false, true) => out.push_str("<mark>"),
            (true, false) => out.push_str("</mark>"),
            _ => {}
        }
        Html.write_escaped_str(&mut *out, &shown)?;
    }
    out.write_str(if marking { "</mark></bdi>" } else { "</bdi>" })
}

/// As [`text`], taking up only a few lines however long it is.
pub fn bounded(out: &mut String, value: &str) -> fmt::Result {
    let length = value.chars().count();
    if visible(value).chars().count() <= SHORT_CHARS && value.lines().count() <= SHORT_LINES {
        return text(out, value);
    }
    out.push_str(r#"<span class="long" tabindex="0">"#);
    text(out, value)?;
    write!(out, r#"</span><small class="length">{length} characters; scroll to read all</small>"#)
}

/// Every member on a row of its own. Numbers keep their digits.
pub fn json(out: &mut String, name: &str, value: Node) -> fmt::Result {
    match value.kind() {
        Kind::Object if value.members().next().is_some() => rows(out, value.members()),
        Kind::Array if value.items().next().is_some() => {
            rows(out, value.items().zip(0..).map(|(item, index)| (index.to_string().into(), item)))
        }
        Kind::String => {
            out.push_str(r#"<span class="string">"#);
            bounded(out, &value.as_str().unwrap_or_default())?;
            out.write_str("</span>")
        }
        _ => {
            out.push_str(r#"<span class="literal">"#);
            bounded(out, value.raw())?;
            out.push_str("</span>");
            match value.as_i64().filter(|_| name.ends_with("_cents")) {
                Some(cents) => write!(out, r#" <b class="amount">{}</b>"#, amount(cents)),
                None => Ok(()),
            }
        }
    }
}

/// Hundredths, as in 1,184.00. The currency is not ours to guess.
pub fn amount(cents: i64) -> String {
    let (sign, size) = (if cents < 0 { "-" } else { "" }, cents.unsigned_abs());
    let digits = (size / 100).to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{sign}{}.{:02}", groups.join(","), size % 100)
}

fn rows<'a>(out: &mut String, all: impl Iterator<Item = (Cow<'a, str>, Node<'a>)>) -> fmt::Result {
    out.push_str(r#"<dl class="json">"#);
    for (name, value) in all {
        out.push_str("<div><dt>");
        bounded(out, &name)?;
        out.push_str("</dt><dd>");
        json(out, &name, value)?;
        out.push_str("</dd></div>");
    }
    out.write_str("</dl>")
}

#[cfg(test)]
mod tests {
    #[test]
    fn amounts_keep_their_sign_and_every_digit() {
        assert_eq!(super::amount(-5), "-0.05");
        assert_eq!(super::amount(118_400), "1,184.00");
        assert_eq!(super::amount(i64::MIN), "-92,233,720,368,547,758.08");
    }
}
