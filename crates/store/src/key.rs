//! The one secret of a store, and what is derived from it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{env, fmt};

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};

use crate::{StoreError, folder};

const VARIABLE: &str = "COUNTERSIGN_KEY";
const SALT_BYTES: usize = 24;

#[derive(Clone)]
pub struct Key([u8; 32]);

impl Key {
    /// `COUNTERSIGN_KEY`, or else the folder's key file, which is created on first use.
    pub fn load(folder: &Path) -> Result<Self, StoreError> {
        if let Some(key) = Self::existing(folder)? {
            return Ok(key);
        }
        let _lock = folder::lock(folder)?;
        match Self::existing(folder)? {
            Some(key) => Ok(key),
            None if folder.join(folder::DATABASE).exists() => {
                Err(StoreError::LostKey(folder.to_owned()))
            }
            None => Self::create(&folder.join(folder::KEY)),
        }
    }

    /// Like [`Key::load`], but creates nothing.
    pub fn existing(folder: &Path) -> Result<Option<Self>, StoreError> {
        if let Some(text) = env::var_os(VARIABLE) {
            return Self::decode(text.as_encoded_bytes(), VARIABLE).map(Some);
        }
        let path = folder.join(folder::KEY);
        let mut file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            opened => opened.map_err(StoreError::at(&path))?,
        };
        if file.metadata().map_err(StoreError::at(&path))?.permissions().mode() & 0o077 != 0 {
            return Err(StoreError::ExposedKey(path));
        }
        let mut text = Vec::new();
        file.read_to_end(&mut text).map_err(StoreError::at(&path))?;
        Self::decode(&text, path.display()).map(Some)
    }

    /// A secret that reveals nothing about the key or about those for other purposes.
    pub fn derive(&self, purpose: &str) -> [u8; 32] {
        blake3::derive_key(&format!("countersign {purpose}"), &self.0)
    }

    pub fn sealer(&self, purpose: &str) -> Sealer {
        Sealer(Self(self.derive(purpose)))
    }

    fn decode(text: &[u8], source: impl fmt::Display) -> Result<Self, StoreError> {
        let bytes = STANDARD.decode(text.trim_ascii()).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| StoreError::MalformedKey(source.to_string()))
    }

    fn create(path: &Path) -> Result<Self, StoreError> {
        let key = random()?;
        let draft = path.with_extension("new");
        let save = || {
            let mut file = folder::private().truncate(true).open(&draft)?;
            writeln!(file, "{}", STANDARD.encode(key))?;
            file.sync_all()?;
            fs::rename(&draft, path)?;
            folder::sync_parent(path)
        };
        save().map_err(StoreError::at(path))?;
        Ok(Self(key))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// Encrypts and authenticates. What is sealed opens only under the same purpose and context.
#[derive(Clone, Debug)]
pub struct Sealer(Key);

impl Sealer {
    /// Returns base64url text.
    pub fn seal(&self, context: &[u8], plain: &[u8]) -> Result<String, StoreError> {
        let salt = random()?;
        let (cipher, nonce) = self.cipher(&salt)?;
        let mut sealed = plain.to_vec();
        cipher.seal_in_place_append_tag(nonce, Aad::from(context), &mut sealed)?;
        sealed.extend(salt);
        Ok(URL_SAFE_NO_PAD.encode(sealed))
    }

    pub fn open(&self, context: &[u8], sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = URL_SAFE_NO_PAD.decode(sealed).ok()?;
        let (encrypted, salt) = bytes.split_last_chunk_mut()?;
        let (cipher, nonce) = self.cipher(salt).ok()?;
        let length = cipher.open_in_place(nonce, Aad::from(context), encrypted).ok()?.len();
        bytes.truncate(length);
        Some(bytes)
    }

    /// Each message has a key of its own, so GCM's limit on random nonces does not apply.
    fn cipher(&self, salt: &[u8; SALT_BYTES]) -> Result<(LessSafeKey, Nonce), StoreError> {
        let key = UnboundKey::new(&AES_256_GCM, blake3::keyed_hash(&self.0.0, salt).as_bytes())?;
        Ok((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; NONCE_LEN])))
    }
}

pub(crate) fn random<const N: usize>() -> Result<[u8; N], StoreError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_loads_agree_and_an_exposed_file_is_refused() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("state");
        assert!(Key::existing(&folder).unwrap().is_none() && !folder.exists());
        let keys = std::thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(|| Key::load(&folder).unwrap().0))
                .map(|load| load.join().unwrap())
        });
        assert_eq!(keys, [Key::load(&folder).unwrap().0; 8]);
        fs::set_permissions(folder.join("key"), fs::Permissions::from_mode(0o640)).unwrap();
        assert!(Key::load(&folder).unwrap_err().to_string().contains("chmod 600"));
    }

    #[test]
    fn sealed_text_opens_only_for_its_purpose_and_context() {
        let key = Key([7; 32]);
        let sealer = key.sealer("a");
        let sealed = sealer.seal(b"context", b"plain").unwrap();
        assert_eq!(sealer.open(b"context", &sealed).unwrap(), b"plain");
        assert_ne!(sealer.seal(b"context", b"plain").unwrap(), sealed);
        assert_eq!(sealer.open(b"other", &sealed), None);
        assert_eq!(key.sealer("b").open(b"context", &sealed), None);
        assert_eq!(sealer.open(b"context", "AAAA"), None);
    }
}
