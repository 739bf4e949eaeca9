//! The `notifications` section.

use std::collections::HashMap;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::yaml::fields::section;
use crate::yaml::{Outline, Report};
use crate::{Detail, Secret};

const MAX_NAME: usize = 64;

/// A place where holds are announced: one of `slack`, `teams` and `webhook`.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Notification {
    /// A unique name. Slack's request URL is <public_url>/notifications/<name>.
    pub name: String,
    /// Only the holds of callers in these tenants. Default: every hold.
    pub tenants: Option<Vec<String>>,
    /// Only the holds that need one of these roles; a confirmation counts as approver.
    pub roles: Option<Vec<String>>,
    pub(crate) slack: Option<SlackSettings>,
    pub(crate) teams: Option<TeamsSettings>,
    pub(crate) webhook: Option<WebhookSettings>,
}

/// A Slack message with buttons.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct SlackSettings {
    /// The app's bot token, with the scope chat:write. May hold ${NAME} and ${file:PATH}.
    pub token: Secret,
    /// The app's signing secret. May hold ${NAME} and ${file:PATH}.
    pub signing_secret: Secret,
    /// The id of the workspace, as in T0123ABCD.
    pub team: String,
    /// The id of the channel to post in, as in C0123ABCD.
    pub channel: String,
    /// The local login of each Slack user id that may press the buttons.
    #[serde(default, deserialize_with = "section")]
    #[schemars(extend("nullable" = true))]
    pub users: IndexMap<String, String>,
    /// Where the Web API is: HTTPS or loopback. Default: https://slack.com/api.
    pub api_url: Option<Secret>,
}

/// A Microsoft Teams card that opens the hold.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct TeamsSettings {
    /// The URL of a Workflows webhook: HTTPS or loopback. May hold ${NAME} and ${file:PATH}.
    pub url: Secret,
}

/// A request signed as in the Standard Webhooks specification.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct WebhookSettings {
    /// HTTPS or loopback. May hold ${NAME} and ${file:PATH}.
    pub url: Secret,
    /// whsec_ and the base64 of 24 to 64 random bytes. May hold ${NAME} and ${file:PATH}.
    pub secret: Secret,
    /// What to send of the call's content. Default: nothing.
    #[serde(default)]
    pub include: Vec<Detail>,
}

impl Notification {
    pub(crate) fn secrets(&self) -> impl Iterator<Item = &Secret> {
        let slack = self.slack.iter().flat_map(|slack| {
            [&slack.token, &slack.signing_secret].into_iter().chain(&slack.api_url)
        });
        slack
            .chain(self.teams.iter().map(|teams| &teams.url))
            .chain(self.webhook.iter().flat_map(|webhook| [&webhook.url, &webhook.secret]))
    }
}

pub(crate) fn check_all(channels: &[Notification], at: &Outline, report: &mut Report) {
    let mut lines = HashMap::new();
    for (index, channel) in channels.iter().enumerate() {
        let (at, name) = (at.item(index), &channel.name);
        let place = at.at("name").place;
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if name.len() > MAX_NAME || !name.bytes().all(is_plain) {
            let help = format!("use up to {MAX_NAME} of A-Z a-z 0-9 _ and -");
            report.add(place, format!("`{name}` is not a valid channel name"), help);
        }
        if let Some(line) = lines.insert(name, place.line) {
            let message = format!("the channel on line {line} is also named `{name}`");
            report.add(place, message, "give each channel its own name");
        }
        if ["slack", "teams", "webhook"].into_iter().filter(|kind| at.has(kind)).count() != 1 {
            let message = "a channel needs exactly one of `slack`, `teams` and `webhook`";
            report.add(place, message, "list each destination as a channel of its own");
        }
        for (key, filter) in [("tenants", &channel.tenants), ("roles", &channel.roles)] {
            if filter.as_ref().is_some_and(Vec::is_empty) {
                let message = format!("`{key}` is empty, so the channel would hear nothing");
                report.add(at.key(key), message, "name some, or remove it to hear of every hold");
            }
        }
    }
}
