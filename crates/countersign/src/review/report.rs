//! What a review prints.

use anyhow::Result;
use config::Tier;
use review::{Change, Finding, Grading};
use wire::Object;
use wire::text::excerpt;

use crate::output::{note, print};

#[derive(Clone, Copy, PartialEq)]
pub enum Report {
    Text,
    /// Sentences go to stderr.
    Json,
    Quiet,
}

impl Report {
    pub fn progress(self, text: String) {
        if self != Self::Quiet {
            note(text);
        }
    }

    pub fn say(self, text: String) -> Result<()> {
        if self == Self::Text {
            return print(text);
        }
        self.progress(text);
        Ok(())
    }

    pub fn change(self, server: &str, change: &Change, accepted: bool) -> Result<()> {
        if self == Self::Quiet {
            return Ok(());
        }
        let diff = change.diff();
        let mut text = format!("{server}: {change}\n{diff}");
        let mut json = about(server, change.kind(), change.name(), change.status());
        if let Some((grading, pin)) = change.grading.as_ref().zip(change.pin()) {
            text += &(grades(grading, pin.tier, pin.outbound) + "\n");
            let Grading { proposed, configured: (tier, outbound) } = grading;
            json = json
                .maybe_str("tier", tier.or(pin.tier).map(Tier::as_str))
                .maybe_raw("outbound", outbound.or(pin.outbound).map(|is| is.to_string()))
                .str("proposed_tier", proposed.tier.as_str())
                .literal("proposed_outbound", proposed.outbound);
        }
        self.either(text, json.literal("accepted", accepted).str("diff", &diff))
    }

    pub fn finding(self, server: &str, Finding { kind, name, why }: &Finding) -> Result<()> {
        let named = name.as_ref().map(|name| format!(" {name}")).unwrap_or_default();
        let json = about(server, kind, name.as_deref(), "left_out").str("reason", why);
        self.either(format!("{server}: {kind}{named} left out: {why}\n"), json)
    }

    pub fn gone(self, server: &str, accepted: bool) -> Result<()> {
        let fate = if accepted { "so its pins are dropped" } else { "but is still pinned" };
        let text = format!("{}: no longer in the configuration, {fate}\n", excerpt(server, 200));
        self.either(text, about(server, "server", None, "removed").literal("accepted", accepted))
    }

    pub fn failure(self, server: &str, why: &str, has_pins: bool) -> Result<()> {
        let fate = if has_pins { "keeps its old pins" } else { "is not pinned" };
        let json = about(server, "server", None, "failed").str("reason", why);
        self.either(format!("Server {server} failed and {fate}: {why}"), json)
    }

    fn either(self, text: String, json: Object) -> Result<()> {
        match self {
            Self::Text => print(text),
            Self::Json => print(json.finish()),
            Self::Quiet => Ok(()),
        }
    }
}

/// The tier and `outbound` that a tool will have, and where they come from.
pub fn grades(grading: &Grading, tier: Option<Tier>, outbound: Option<bool>) -> String {
    let Grading { proposed, configured } = grading;
    let tier = grade(configured.0, tier, proposed.tier);
    let outbound = grade(configured.1, outbound, proposed.outbound);
    format!("tier: {tier}, outbound: {outbound}")
}

fn grade<T>(configured: Option<T>, pinned: Option<T>, proposed: T) -> String
where
    T: std::fmt::Display + PartialEq,
{
    match (configured, pinned) {
        (Some(value), _) if value == proposed => format!("{value} (configured)"),
        (Some(value), _) => format!("{value} (configured; proposed {proposed})"),
        (None, Some(value)) if value == proposed => format!("{value} (proposed)"),
        (None, Some(value)) => format!("{value} (as before; proposed {proposed})"),
        (None, None) => format!("unset (proposed {proposed})"),
    }
}

fn about(server: &str, kind: &str, name: Option<&str>, status: &str) -> Object {
    Object::new()
        .str("server", server)
        .str("kind", kind)
        .maybe_str("name", name)
        .str("status", status)
}
