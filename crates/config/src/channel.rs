//! A notification channel, with its secrets filled in.

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{HeaderValue, Uri};
use indexmap::IndexMap;

use crate::endpoint::{MIN_SECRET_BYTES, header_value};
use crate::yaml::{Outline, Report};
use crate::{Config, Detail, Notification, Problems, Secret, address};

const SLACK_API: &str = "https://slack.com/api";

pub struct Channel {
    pub settings: Notification,
    pub destination: Destination,
    /// Its credentials, for masking.
    pub secrets: Vec<String>,
}

pub enum Destination {
    Slack(Slack),
    Teams(Uri),
    Webhook(Webhook),
}

pub struct Slack {
    /// Without a final slash.
    pub api_url: String,
    pub authorization: HeaderValue,
    pub signing_secret: String,
    pub team: String,
    pub channel: String,
    pub users: IndexMap<String, String>,
}

pub struct Webhook {
    pub url: Uri,
    pub key: Vec<u8>,
    pub include: Vec<Detail>,
}

impl Config {
    /// Reads the secrets of every notification channel.
    pub fn channels(&self) -> Result<Vec<Channel>, Problems> {
        let mut report = Report::default();
        let channels = self.notifications.iter().enumerate().filter_map(|(index, settings)| {
            let at = self.source.outline.at("notifications").item(index);
            let mut reader = Reader { config: self, report: &mut report, secrets: Vec::new() };
            let destination = reader.destination(settings, at)?;
            reader.secrets.retain(|secret| secret.len() >= MIN_SECRET_BYTES);
            Some(Channel { settings: settings.clone(), destination, secrets: reader.secrets })
        });
        let channels = channels.collect();
        report.finish(&self.source).map(|()| channels)
    }
}

/// Goes on past a missing secret, so that all are reported together.
struct Reader<'a> {
    config: &'a Config,
    report: &'a mut Report,
    secrets: Vec<String>,
}

impl Reader<'_> {
    fn destination(&mut self, settings: &Notification, at: &Outline) -> Option<Destination> {
        if let Some(teams) = &settings.teams {
            return self.read(at.at("teams"), "url", &teams.url, uri).map(Destination::Teams);
        }
        if let Some(webhook) = &settings.webhook {
            let url = self.read(at.at("webhook"), "url", &webhook.url, uri);
            let key = self.read(at.at("webhook"), "secret", &webhook.secret, webhook_key);
            let include = webhook.include.clone();
            return Some(Destination::Webhook(Webhook { url: url?, key: key?, include }));
        }
        let (slack, at) = (settings.slack.as_ref()?, at.at("slack"));
        let bearer = |token: &str| header_value(&format!("Bearer {token}"));
        let authorization = self.read(at, "token", &slack.token, bearer);
        let signing_secret =
            self.read(at, "signing_secret", &slack.signing_secret, |text| Ok(text.to_owned()));
        let api_url = match &slack.api_url {
            Some(url) => self.read(at, "api_url", url, uri)?.to_string(),
            None => SLACK_API.into(),
        };
        Some(Destination::Slack(Slack {
            api_url: api_url.trim_end_matches('/').into(),
            authorization: authorization?,
            signing_secret: signing_secret?,
            team: slack.team.clone(),
            channel: slack.channel.clone(),
            users: slack.users.clone(),
        }))
    }

    fn read<T>(
        &mut self,
        at: &Outline,
        key: &str,
        secret: &Secret,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Option<T> {
        let value = secret.reveal(&self.config.folder, &mut self.secrets).and_then(|text| {
            let text = Some(text.trim()).filter(|text| !text.is_empty()).ok_or("is empty")?;
            // A webhook's URL is often its only credential; that of Slack's API is public.
            self.secrets.extend((key != "api_url").then(|| text.to_owned()));
            parse(text)
        });
        self.report.take(at.at(key).place, &format!("`{key}`"), value)
    }
}

fn uri(text: &str) -> Result<Uri, String> {
    let url = address::secure_url(text)?;
    url.as_str().parse().map_err(|error| format!("is not a URL ({error})"))
}

fn webhook_key(text: &str) -> Result<Vec<u8>, String> {
    const FORM: &str = "must be whsec_ and the base64 of 24 to 64 random bytes, \
                        as from `echo whsec_$(openssl rand -base64 32)`";
    let key = BASE64_STANDARD.decode(text.strip_prefix("whsec_").unwrap_or(text)).ok();
    key.filter(|key| (24..=64).contains(&key.len())).ok_or_else(|| FORM.into())
}
