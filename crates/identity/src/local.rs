//! The gateway's own tokens, for people with no identity provider.

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::{Algorithm, EncodingKey};
use wire::{Array, Json, Object};

use crate::error::IdentityError;
use crate::jwt::{ACCESS_TOKEN_TYPE, MAX_TOKEN_BYTES};
use crate::keys::KeySet;

/// What a token is to say.
#[derive(Debug, Clone)]
pub struct Grant {
    pub user: String,
    pub tenant: Option<String>,
    pub roles: Vec<String>,
    pub scopes: Vec<String>,
    pub client: String,
    pub audience: String,
    pub lifetime: Duration,
}

#[derive(Clone)]
pub struct LocalIssuer {
    pub(crate) issuer: String,
    pub(crate) key_id: String,
    pub(crate) keys: Arc<KeySet>,
    secret: Arc<EncodingKey>,
}

impl LocalIssuer {
    pub fn new(public_url: &str, seed: [u8; 32]) -> Result<Self, IdentityError> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(signing)?;
        let secret = EncodingKey::from_ed_der(pair.to_pkcs8v1().map_err(signing)?.as_ref());
        let public = URL_SAFE_NO_PAD.encode(pair.public_key());
        let key_id: String = public.chars().take(12).collect();
        let jwk = Object::new()
            .str("kty", "OKP")
            .str("crv", "Ed25519")
            .str("x", &public)
            .str("kid", &key_id);
        let set = Object::new().raw("keys", &Array::of([jwk.finish()])).finish();
        let keys = KeySet::parse(Json::parse(set).map_err(signing)?.root()).map_err(signing)?;
        Ok(Self { issuer: public_url.into(), key_id, keys: keys.into(), secret: secret.into() })
    }

    /// An RFC 9068 access token.
    pub fn mint(&self, grant: &Grant, now: i64) -> Result<String, IdentityError> {
        grant.check().map_err(IdentityError::Grant)?;
        let header = Object::new()
            .str("alg", "EdDSA")
            .str("typ", ACCESS_TOKEN_TYPE)
            .str("kid", &self.key_id);
        let claims = Object::new()
            .str("iss", &self.issuer)
            .str("sub", &grant.user)
            .str("aud", &grant.audience)
            .str("client_id", &grant.client)
            .literal("iat", now)
            .literal("exp", now.saturating_add_unsigned(grant.lifetime.as_secs()))
            .str("jti", &URL_SAFE_NO_PAD.encode(rand::random::<[u8; 16]>()))
            .maybe_str("tenant", grant.tenant.as_ref())
            .raw("roles", &Array::of_strings(&grant.roles))
            .maybe_str("scope", (!grant.scopes.is_empty()).then(|| grant.scopes.join(" ")));

        let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.finish())).join(".");
        let signature =
            jsonwebtoken::crypto::sign(signed.as_bytes(), &self.secret, Algorithm::EdDSA);
        let token = format!("{signed}.{}", signature.map_err(signing)?);
        if token.len() > MAX_TOKEN_BYTES {
            let cause = "it would be larger than 16 KiB; give it fewer roles or scopes";
            return Err(IdentityError::Grant(cause.into()));
        }
        Ok(token)
    }

    /// How to read what [`LocalIssuer::mint`] writes.
    pub(crate) fn settings(&self) -> config::Issuer {
        config::Issuer {
            issuer: self.issuer.clone(),
            jwks_file: None,
            jwks_url: None,
            audience: Vec::new(),
            claims: config::Claims {
                user: "sub".into(),
                tenant: "tenant".into(),
                roles: "roles".into(),
            },
            tenants: None,
            roles: None,
        }
    }
}

impl Grant {
    /// Refuses what would make a token that never works, or that says something else.
    fn check(&self) -> Result<(), String> {
        let mut names =
            [("user", &self.user), ("client", &self.client), ("audience", &self.audience)]
                .into_iter()
                .chain(self.tenant.iter().map(|tenant| ("tenant", tenant)))
                .chain(self.roles.iter().map(|role| ("role", role)))
                .chain(self.scopes.iter().map(|scope| ("scope", scope)));
        if let Some((what, _)) = names.find(|(_, name)| name.is_empty()) {
            return Err(format!("the {what} is empty; give it a name"));
        }
        if let Some(scope) = self.scopes.iter().find(|scope| scope.contains(char::is_whitespace)) {
            return Err(format!("the scope {scope:?} holds a space; give each scope on its own"));
        }
        match self.lifetime.as_secs() {
            0 => Err("its lifetime must be at least one second".into()),
            _ => Ok(()),
        }
    }
}

fn signing(cause: impl Display) -> IdentityError {
    IdentityError::Signing(cause.to_string())
}
