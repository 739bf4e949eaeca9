//! Signed statements of how far the chain had got, which a rewritten chain cannot match.

pub mod file;
mod notary;

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{SecondsFormat, Utc};
use wire::{Json, Object};

use crate::chain::Link;
use crate::database::{self, Identity};
use crate::{Key, StoreError};

pub use notary::{Checkpoints, Notary};

pub struct Checkpoint {
    pub store: String,
    pub link: Link,
    pub time: String,
    pub public_key: String,
    pub signature: String,
}

impl Checkpoint {
    /// From a row of `seq, hash, time, signature`.
    pub fn read(row: &rusqlite::Row<'_>, identity: &Identity) -> rusqlite::Result<Self> {
        Ok(Self {
            store: identity.id.clone(),
            link: Link::read(row)?,
            time: database::text(row, 2)?,
            public_key: identity.public_key.clone(),
            signature: database::text(row, 3)?,
        })
    }

    pub fn parse(line: &str) -> Option<Self> {
        let json = Json::parse(line).ok()?;
        let text = |name| json.root().get_str(name).map(String::from);
        Some(Self {
            store: text("store")?,
            link: Link {
                seq: json.root().get("seq")?.as_i64()?,
                hash: text("hash")?.parse().ok()?,
            },
            time: text("time")?,
            public_key: text("public_key")?,
            signature: text("signature")?,
        })
    }

    pub fn to_json(&self) -> String {
        Object::new()
            .str("store", &self.store)
            .literal("seq", self.link.seq)
            .str("hash", self.link.hash.hex().as_ref())
            .str("time", &self.time)
            .str("public_key", &self.public_key)
            .str("signature", &self.signature)
            .finish()
    }

    /// Whether the key that it names signed it.
    pub fn is_signed(&self) -> bool {
        let (Ok(key), Ok(signature)) =
            (STANDARD.decode(&self.public_key), STANDARD.decode(&self.signature))
        else {
            return false;
        };
        UnparsedPublicKey::new(&ED25519, key)
            .verify(self.statement().as_bytes(), &signature)
            .is_ok()
    }

    pub fn belongs_to(&self, identity: &Identity) -> bool {
        self.store == identity.id && self.public_key == identity.public_key
    }

    fn statement(&self) -> String {
        format!(
            "countersign checkpoint\n{}\n{}\n{}\n{}",
            self.store, self.link.seq, self.link.hash, self.time
        )
    }
}

pub struct Signer {
    pair: Ed25519KeyPair,
    pub public_key: String,
}

impl Signer {
    pub fn new(key: &Key) -> Result<Self, StoreError> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&key.derive("audit checkpoints"))
            .map_err(|_| StoreError::Crypto)?;
        Ok(Self { public_key: STANDARD.encode(pair.public_key()), pair })
    }

    pub fn sign(&self, store: &str, link: Link) -> Checkpoint {
        let mut checkpoint = Checkpoint {
            store: store.to_owned(),
            link,
            time: Utc::now().to_rfc3339_opts(SecondsFormat::Millis, true),
            public_key: self.public_key.clone(),
            signature: String::new(),
        };
        checkpoint.signature = STANDARD.encode(self.pair.sign(checkpoint.statement().as_bytes()));
        checkpoint
    }
}
