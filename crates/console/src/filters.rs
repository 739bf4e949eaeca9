//! Filters for templates. Askama finds them wherever `filters` is in scope.

use std::borrow::Borrow;
use std::fmt::{self, Display};

use askama::filters::Safe;
use askama::{Result, Values, filter_fn};
use chrono::DateTime;
use wire::Json;

use crate::markup;

/// Untrusted text, between tags.
#[filter_fn]
pub fn text(value: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    html(|out| markup::text(out, &value.to_string()))
}

/// Untrusted text that may be long.
#[filter_fn]
pub fn bounded(value: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    html(|out| markup::bounded(out, &value.to_string()))
}

/// Untrusted text where tags cannot go: a title, an option, an attribute.
#[filter_fn]
pub fn plain(value: impl Display, _: &dyn Values) -> Result<String> {
    Ok(wire::text::excerpt(&value.to_string(), 200))
}

/// JSON text, as rows.
#[filter_fn]
pub fn tree(value: impl Display, _: &dyn Values) -> Result<Safe<String>> {
    let value = value.to_string();
    html(|out| match Json::parse(value.as_str()) {
        Ok(json) => markup::json(out, "", json.root()),
        Err(_) => markup::bounded(out, &value),
    })
}

/// Seconds since the epoch, as "5 min ago" or "in 2 h", with the exact time as its title.
#[filter_fn]
pub fn when(seconds: impl Borrow<i64>, _: &dyn Values) -> Result<Safe<String>> {
    let seconds: i64 = *seconds.borrow();
    let time = DateTime::from_timestamp(seconds, 0).unwrap_or_default();
    let (exact, title) = (time.format("%FT%TZ"), time.format("%F %T UTC"));
    let now = gateway::now();
    let words = match (seconds.abs_diff(now), seconds > now) {
        (..60, false) => "just now".into(),
        (distance, false) => format!("{} ago", span(distance)),
        (distance, true) => format!("in {}", span(distance)),
    };
    Ok(Safe(format!(r#"<time datetime="{exact}" title="{title}">{words}</time>"#)))
}

fn span(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

fn html(write: impl FnOnce(&mut String) -> fmt::Result) -> Result<Safe<String>> {
    let mut out = String::new();
    write(&mut out)?;
    Ok(Safe(out))
}
