//! Masking credentials in what is recorded or logged.

use std::borrow::Cow;
use std::sync::LazyLock;

use aho_corasick::{AhoCorasick, MatchKind};
use regex::Regex;
use wire::{Kind, Node, Patch, quote};

const MASK: &str = "[masked]";

/// Formats that are credentials wherever they stand.
const FORMATS: &[&str] = &[
    r"eyJ[\w-]{8,}\.[\w-]{2,}\.[\w-]*",
    r"\b[Bb]earer [\w.~+/-]{16,}=*",
    r"\b(?:gh[pousr]_[A-Za-z0-9]{30,}|github_pat_\w{40,}|glpat-[\w-]{20,})",
    r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
    r"\bAIza[\w-]{35}",
    r"\bxox[abeprs]-[A-Za-z0-9-]{10,}",
    r"\b[sr]k_(?:live|test)_[A-Za-z0-9]{16,}",
    r"\bsk-[\w-]{32,}",
    r"\bnpm_[A-Za-z0-9]{36}",
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\s*[\w-]+: [\w,-]+)*(?:(?:\s|\\n)*[A-Za-z0-9+/=]{16,})+(?:(?:\s|\\n)*[A-Za-z0-9+/=]*(?:\s|\\n)*-----END [A-Z ]*-----)?",
    r"://(?u:[^\s/:@]*:[^\s/@]+)@",
];

/// How the names of members that hold a credential end, in lower case without separators.
const SECRET_NAMES: &[&str] = &[
    "accesskey",
    "apikey",
    "authorization",
    "cookie",
    "cookies",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];

#[expect(clippy::expect_used, reason = "constant patterns")]
static FORMAT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(&format!("(?-u:{})", FORMATS.join("|"))).expect("valid"));

/// Knows the credentials that the gateway holds, and the common formats of others.
pub struct Secrets {
    held: Option<AhoCorasick>,
}

impl Secrets {
    pub fn new<'a>(held: impl IntoIterator<Item = &'a String>) -> Self {
        let held: Vec<_> = held.into_iter().collect();
        let mut builder = AhoCorasick::builder();
        let built = builder.match_kind(MatchKind::LeftmostLongest).build(&held);
        Self { held: built.ok().filter(|_| !held.is_empty()) }
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.held.as_ref().filter(|held| held.is_match(text)) {
            Some(held) => {
                let text = held.replace_all(text, &vec![MASK; held.patterns_len()]);
                FORMAT.replace_all(&text, MASK).into_owned().into()
            }
            None => FORMAT.replace_all(text, MASK),
        }
    }

    /// `value` on one line, without credentials or members that are named like one, and whether
    /// it had any.
    pub fn mask_json(&self, value: Node) -> (String, bool) {
        let mut patch = Patch::new();
        for (position, node) in value.descendants().enumerate() {
            for (_, member) in node.members().filter(|(name, _)| names_a_secret(name)) {
                if !matches!(member.kind(), Kind::Null | Kind::Bool) {
                    patch.replace(member, quote(MASK));
                }
            }
            if let Some(text) = node.as_str()
                && let Cow::Owned(masked) = self.mask(&text)
                && !patch.touches(node)
            {
                // Keys must stay distinct.
                let masked = if node.is_key() { format!("{masked} {position}") } else { masked };
                patch.replace(node, quote(&masked));
            }
        }
        (wire::json::on_one_line(patch.render(value)), patch.touches(value))
    }
}

fn names_a_secret(name: &str) -> bool {
    let letters = || name.bytes().rev().filter(u8::is_ascii_alphabetic).map(|b| b | 0x20);
    let last = letters().next();
    SECRET_NAMES.iter().any(|secret| {
        secret.bytes().last() == last && letters().take(secret.len()).eq(secret.bytes().rev())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_the_rest_stays() {
        let secrets = Secrets::new(&["held-by-us".to_owned()]);
        let given = r#"{"X-Api-Key":"k","max_tokens":9007199254740993,
"note":"use held\u002dby-us or postgres://me:pw@db/x","password":{"old":"a"}}"#;
        let (masked, _) = secrets.mask_json(wire::Json::parse(given).unwrap().root());
        assert_eq!(
            masked,
            r#"{"X-Api-Key":"[masked]","max_tokens":9007199254740993,"note":"use [masked] or postgres[masked]db/x","password":"[masked]"}"#
        );
    }
}
