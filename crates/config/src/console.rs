//! The `console` section.

use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::identity::check_scope;
use crate::yaml::fields::{Timeout, one_or_many, timeout};
use crate::yaml::{Outline, Report};
use crate::{Config, Identity, Issuer, Problems, Secret};

/// How people log in.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(extend("nullable" = true))]
pub struct Console {
    /// Log in with OpenID Connect, besides the logins of `countersign user add`.
    pub login: Option<OpenId>,
    /// How long a session lasts without use. Default: 1h.
    #[serde(deserialize_with = "timeout")]
    #[schemars(with = "Timeout")]
    pub idle: Duration,
    /// How long a session lasts at most. Default: 12h.
    #[serde(deserialize_with = "timeout")]
    #[schemars(with = "Timeout")]
    pub session: Duration,
}

/// The console as a client of a provider. Its redirect URI is `<public_url>/login/callback`.
#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct OpenId {
    /// One of `identity.issuers`, whose `claims`, `tenants` and `roles` apply to the ID token.
    pub issuer: String,
    /// The console's own client at the provider.
    pub client_id: String,
    /// Default: none, for a public client.
    pub client_secret: Option<Secret>,
    /// The scopes to request besides `openid`.
    #[serde(default)]
    pub scopes: Vec<String>,
    /// The roles whose holders act for every tenant. Default: none.
    #[serde(default, deserialize_with = "one_or_many")]
    #[schemars(extend("type" = ["string", "array"]))]
    pub staff: Vec<String>,
}

impl Default for Console {
    fn default() -> Self {
        Self { login: None, idle: Duration::from_hours(1), session: Duration::from_hours(12) }
    }
}

impl Config {
    pub fn openid(&self) -> Option<(&OpenId, &Issuer)> {
        let login = self.console.login.as_ref()?;
        Some((login, self.identity.issuers.iter().find(|known| known.issuer == login.issuer)?))
    }

    pub fn openid_secret(&self) -> Result<Option<String>, Problems> {
        let secret = self.console.secret().map(|it| it.reveal(&self.folder, &mut Vec::new()));
        secret.transpose().map_err(|why| {
            let place = self.source.outline.at("console").at("login").key("client_secret");
            self.problem(place, format!("`client_secret` {why}"), None).into()
        })
    }
}

impl Console {
    pub(crate) fn secret(&self) -> Option<&Secret> {
        self.login.as_ref()?.client_secret.as_ref()
    }

    pub(crate) fn check(&self, at: &Outline, identity: &Identity, report: &mut Report) {
        let (Some(login), at) = (&self.login, at.at("login")) else { return };
        if !identity.issuers.iter().any(|known| known.issuer == login.issuer) {
            let help = "list it there too, spelled the same, with its `claims`";
            report.add(at.at("issuer").place, "`issuer` is not among `identity.issuers`", help);
        }
        for (index, scope) in login.scopes.iter().enumerate() {
            check_scope(scope, at.at("scopes").item(index).place, report);
        }
    }
}
