//! The claims that access is worked out from: recorded ones, or typed ones.

use config::Config;
use policy::{Caller, Person};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use store::{Known, Party};
use wire::{Digest, Json};

use crate::{Error, Result};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Wanted {
    /// Part of a user's name, to narrow the list.
    pub find: String,
    /// The key of somebody who has called.
    pub caller: Option<String>,
    /// With this, the members below are typed claims.
    pub user: Option<String>,
    pub issuer: String,
    pub tenant: String,
    pub client: String,
    /// Separated by commas.
    pub roles: String,
    /// Separated by spaces or commas.
    pub scopes: String,
    /// A JSON object.
    pub claims: String,
}

#[derive(Serialize)]
pub struct Claims {
    pub issuer: String,
    pub user: String,
    pub tenant: Option<String>,
    pub client: Option<String>,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    #[serde(skip)]
    others: Map<String, Value>,
    /// Absent for typed claims.
    pub recorded: Option<Recorded>,
}

#[derive(Serialize)]
pub struct Recorded {
    pub key: String,
    pub call: String,
    pub time: i64,
    pub token_id: Option<String>,
}

impl Wanted {
    pub fn typed(&self, person: &Person, config: &Config) -> Result<Claims> {
        if !(person.staff && person.oversees()) {
            return Err(Error::forbidden("Only staff who are admins or auditors may try claims."));
        }
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let others = match given(&self.claims)
            .map(|text| Json::parse(text).map(|json| json.root().to_value()))
        {
            None => Map::new(),
            Some(Ok(Value::Object(others))) => others,
            Some(_) => {
                return Err(Error::bad_request(
                    r#"`claims` must be a JSON object, such as {"team": "billing"}."#,
                ));
            }
        };
        let usual =
            config.identity.issuers.first().map_or(&config.public_url, |first| &first.issuer);
        Ok(Claims {
            issuer: given(&self.issuer).unwrap_or_else(|| usual.clone()),
            user: (self.user.as_deref().and_then(given))
                .ok_or_else(|| Error::bad_request("Name the `user` whose claims these are."))?,
            tenant: given(&self.tenant),
            client: given(&self.client),
            roles: self.roles.split(',').filter_map(given).collect(),
            scopes: self.scopes.split([',', ' ']).filter_map(given).collect(),
            others,
            recorded: None,
        })
    }
}

impl Claims {
    pub fn caller(&self) -> Caller {
        Caller {
            issuer: self.issuer.clone(),
            subject: self.user.clone(),
            tenant: self.tenant.clone(),
            client: self.client.clone(),
            roles: self.roles.clone(),
            scopes: self.scopes.clone(),
            claims: self.others.clone(),
            audience: String::new(),
            expires: None,
            // No token: the question is what the person can do with a good one.
            token: Digest([0; 32]),
        }
    }
}

impl From<&Known> for Claims {
    fn from(known: &Known) -> Self {
        let Known { key, party, roles, scopes, token_id, time, call } = known.clone();
        let Party { issuer, subject: user, tenant, client } = party;
        let recorded = Some(Recorded { key, call, time, token_id });
        Self { issuer, user, tenant, client, roles, scopes, others: Map::new(), recorded }
    }
}
