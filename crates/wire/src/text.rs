//! Other people's text: showing it, and comparing it as lenient parsers do.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::LazyLock;

use regex::{Captures, Regex};

/// `text` with every control, invisible or reordering character, except the line feed, written
/// as its JSON escape. Applied to JSON text, the value stays the same.
pub fn visible(text: &str) -> Cow<'_, str> {
    #[expect(clippy::expect_used, reason = "a constant pattern")]
    static HIDDEN: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"[\p{Cc}\p{Cf}\p{Zl}\p{Zp}\p{Default_Ignorable_Code_Point}--\n]+")
            .expect("valid")
    });
    HIDDEN.replace_all(text, |found: &Captures| {
        found.get_match().as_str().encode_utf16().fold(String::new(), |mut out, unit| {
            let _ = write!(out, "\\u{unit:04x}");
            out
        })
    })
}

/// At most `limit` characters of `text`, on one line and [`visible`], for a message or a log.
pub fn excerpt(text: &str, limit: usize) -> String {
    let kept: String = text.chars().take(limit).collect();
    let cut = if kept.len() < text.len() { "…" } else { "" };
    visible(&kept).replace('\n', "\\n") + cut
}

/// One form for names that a case-insensitive parser takes as equal. Go's also folds `ſ` and the
/// Kelvin sign, hence both directions.
pub fn fold_case(name: &str) -> Cow<'_, str> {
    if name.bytes().all(|byte| byte.is_ascii() && !byte.is_ascii_uppercase()) {
        return name.into();
    }
    name.to_uppercase().to_lowercase().into()
}
