//! Public keys (RFC 7517), and which tokens each may vouch for.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jsonwebtoken::Algorithm::{
    self, ES256, ES384, EdDSA, PS256, PS384, PS512, RS256, RS384, RS512,
};
use jsonwebtoken::DecodingKey;
use wire::{Digest, Json, Kind, Node};

use crate::error::{IdentityError, Rejection, found};
use crate::jwt::{self, Jwt};

pub struct KeySet {
    keys: Vec<Key>,
    /// Each key that was left out, and why.
    unusable: Vec<String>,
}

/// Why no key of a set vouches for a token.
#[derive(Debug, Clone, Copy)]
pub enum Mismatch {
    UnknownKey,
    BadSignature,
}

impl KeySet {
    pub fn read(path: &Path) -> Result<Self, IdentityError> {
        let failed = |cause| IdentityError::KeyFile { path: path.into(), cause };
        let text = config::read_text(path, 1).map_err(|error| failed(error.to_string()))?;
        let set = Json::parse(text)
            .map_err(|error| format!("{error}; it must be a JSON Web Key Set"))
            .and_then(|json| Self::parse(json.root()))
            .map_err(failed)?;
        match set.keys.is_empty() {
            true => Err(failed(format!("it has no usable signing key{}", set.left_out()))),
            false => Ok(set),
        }
    }

    pub fn parse(document: Node) -> Result<Self, String> {
        let listed = (document.get("keys").filter(|keys| keys.kind() == Kind::Array))
            .ok_or(r#"it is not a JSON Web Key Set, which has the form {"keys": [...]}"#)?;
        let mut set = Self { keys: Vec::new(), unusable: Vec::new() };
        for (number, jwk) in (1..).zip(listed.items()) {
            match Key::parse(jwk) {
                Ok(key) => set.keys.push(key),
                Err(cause) => set.unusable.push(format!("; key {number} is left out: {cause}")),
            }
        }
        Ok(set)
    }

    /// The fingerprint of the key that signed `token`.
    pub fn signer(&self, token: &Jwt) -> Result<Digest, Mismatch> {
        let id = token.key_id();
        let named = |key: &&Key| id.is_none() || key.id.as_deref() == id.as_deref();
        (self.keys.iter().filter(|key| named(key) || key.id.is_none()))
            .filter(|key| key.algorithms.contains(&token.algorithm))
            .find(|key| token.is_signed_by(&key.material))
            .map(|key| key.fingerprint)
            .ok_or_else(|| match self.keys.iter().find(named) {
                Some(_) => Mismatch::BadSignature,
                None => Mismatch::UnknownKey,
            })
    }

    pub fn holds(&self, fingerprint: &Digest) -> bool {
        self.keys.iter().any(|key| key.fingerprint == *fingerprint)
    }

    pub fn rejection(&self, token: &Jwt, mismatch: Mismatch) -> Rejection {
        let id = token.key_id().map_or("absent".into(), |id| wire::text::excerpt(&id, 100));
        let cause = match mismatch {
            Mismatch::UnknownKey => "the issuer has no such key",
            Mismatch::BadSignature => "the signature or its algorithm does not fit the key",
        };
        Rejection::bad_token(
            "The token is not signed by a current key of its issuer; get a new one.",
        )
        .because(format!(
            "alg {:?}, kid {id}: {cause}{}",
            token.algorithm,
            self.left_out()
        ))
    }

    fn left_out(&self) -> String {
        self.unusable.iter().take(5).map(String::as_str).collect()
    }
}

struct Key {
    id: Option<String>,
    algorithms: Vec<Algorithm>,
    material: DecodingKey,
    /// Of the whole entry, so that narrowing a key also withdraws what it vouched for.
    fingerprint: Digest,
}

impl Key {
    fn parse(jwk: Node) -> Result<Self, String> {
        let stated = |name| jwk.get(name).filter(|value| !value.is_null());
        if stated("use").is_some_and(|purpose| !purpose.is_str("sig"))
            || stated("key_ops").is_some_and(|all| !all.items().any(|one| one.is_str("verify")))
        {
            return Err("it is not for checking signatures".into());
        }
        let (material, fitting) = material(jwk)?;
        let mut algorithms = fitting.to_vec();
        if let Some(only) = stated("alg") {
            let named = only.as_str().and_then(|name| jwt::algorithm(&name));
            algorithms.retain(|algorithm| Some(*algorithm) == named);
            if algorithms.is_empty() {
                return Err(format!("alg {} is not accepted for its type", found(Some(only))));
            }
        }
        let id = jwk.get_str("kid").map(Into::into);
        Ok(Self { id, algorithms, material, fingerprint: Digest::of(jwk.raw()) })
    }
}

/// A key, and the algorithms that fit its type.
fn material(jwk: Node) -> Result<(DecodingKey, &'static [Algorithm]), String> {
    let bytes = |name: &str| {
        (jwk.get_str(name).and_then(|text| URL_SAFE_NO_PAD.decode(text.trim_end_matches('=')).ok()))
            .ok_or_else(|| format!("its {name} is missing or not base64url"))
    };
    let coordinate = |name: &str, length: usize| match bytes(name)? {
        bytes if bytes.len() == length => Ok(bytes),
        _ => Err(format!("its {name} is not {length} bytes long")),
    };
    let point = |length| {
        let uncompressed = [vec![4], coordinate("x", length)?, coordinate("y", length)?].concat();
        Ok::<_, String>(DecodingKey::from_ec_der(&uncompressed))
    };
    // Java's encoders put a zero before the number, which aws-lc refuses.
    let integer = |name| bytes(name).map(|n| n.into_iter().skip_while(|byte| *byte == 0).collect());

    match (jwk.get_str("kty").as_deref(), jwk.get_str("crv").as_deref()) {
        (Some("RSA"), _) => {
            let (modulus, exponent): (Vec<u8>, Vec<u8>) = (integer("n")?, integer("e")?);
            let bits =
                modulus.len() * 8 - modulus.first().map_or(0, |b| b.leading_zeros() as usize);
            if !(2048..=8192).contains(&bits) {
                return Err(format!("it has {bits} bits, and RSA keys need 2048 to 8192"));
            }
            let key = DecodingKey::from_rsa_raw_components(&modulus, &exponent);
            Ok((key, &[RS256, RS384, RS512, PS256, PS384, PS512]))
        }
        (Some("EC"), Some("P-256")) => Ok((point(32)?, &[ES256])),
        (Some("EC"), Some("P-384")) => Ok((point(48)?, &[ES384])),
        (Some("OKP"), Some("Ed25519")) => {
            Ok((DecodingKey::from_ed_der(&coordinate("x", 32)?), &[EdDSA]))
        }
        _ => Err("it is not an RSA, P-256, P-384 or Ed25519 key".into()),
    }
}
