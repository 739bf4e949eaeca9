//! Who is calling.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use wire::Digest;

/// What a verified token says, and nothing from anywhere else.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Caller {
    pub issuer: String,
    pub subject: String,
    pub tenant: Option<String>,
    pub client: Option<String>,
    pub roles: Vec<String>,
    /// As the token lists them, before the hierarchy is applied.
    pub scopes: Vec<String>,
    pub claims: Map<String, Value>,
    /// The audience that made the token acceptable.
    pub audience: String,
    /// Seconds since the epoch; `None` for the anonymous caller.
    pub expires: Option<i64>,
    /// Names the token without revealing it.
    pub token: Digest,
}

impl Caller {
    /// What `revoke token` takes: the `jti`, or else [`Caller::token`].
    pub fn token_id(&self) -> Option<String> {
        let named = self.claims.get("jti").and_then(Value::as_str).map(str::to_owned);
        named.or_else(|| self.claims.contains_key("exp").then(|| self.token.to_string()))
    }

    /// The same for every client of one person in one tenant.
    pub fn user_key(&self) -> Digest {
        Digest::of_parts([&self.issuer, &self.subject, self.tenant.as_deref().unwrap_or_default()])
    }

    /// The same for every token of one user and client. Sessions and handles are bound to it.
    pub fn key(&self) -> Digest {
        let client = self.client.as_deref().unwrap_or_default();
        Digest::of_parts([self.user_key().as_ref(), client.as_bytes()])
    }
}
