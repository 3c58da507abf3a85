//! Encrypts secrets before they are stored.

use crate::{
    config::{Config, DatabaseLocation},
    error::{Error, Result},
    model::json::to_text,
    platform::files,
};
use anyhow::{Context, bail, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305, aead::Aead};
use serde::{Serialize, de::DeserializeOwned};
use std::path::Path;

pub const SECRET_KEY_FILE: &str = "secret.key";
pub const WRONG_SECRET_KEY: &str = "the secret key is not the one that this database was made \
    with: set POSTERN_SECRET_KEY to that one";
const NONCE_BYTES: usize = 24;
const PRIMARY_KEY_INDEX: usize = 0;

/// The primary key encrypts, and any key decrypts.
pub struct Keyring(Vec<XChaCha20Poly1305>);

struct Decrypted {
    key_index: usize,
    plaintext: Vec<u8>,
}

/// `setting` names the key in the error.
fn parse_key(setting: &str, key: &str) -> anyhow::Result<XChaCha20Poly1305> {
    let cipher = STANDARD
        .decode(key.trim())
        .ok()
        .and_then(|key| XChaCha20Poly1305::new_from_slice(&key).ok());
    cipher.with_context(|| {
        format!("{setting} must be 32 bytes in base64; `openssl rand -base64 32` makes one")
    })
}

/// A key is generated only for a database that does not exist yet.
fn load_key_file(key_path: &Path, database_path: &Path) -> anyhow::Result<XChaCha20Poly1305> {
    if !key_path.exists() {
        ensure!(
            !database_path.exists(),
            "{} is missing: restore it, or set POSTERN_SECRET_KEY to this database's key",
            key_path.display()
        );
        let key = STANDARD.encode(rand::random::<[u8; 32]>()) + "\n";
        files::write_private(key_path, key.as_bytes())
            .with_context(|| format!("cannot write {}", key_path.display()))?;
    }
    parse_key(
        &key_path.display().to_string(),
        &files::read_text(key_path)?,
    )
}

impl Keyring {
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut keys = vec![match (&config.secret_key, &config.database) {
            (Some(key), _) => parse_key("POSTERN_SECRET_KEY", key.expose_secret())?,
            (None, DatabaseLocation::Sqlite(path)) => {
                load_key_file(&config.data_dir.join(SECRET_KEY_FILE), path)?
            }
            (None, DatabaseLocation::Postgres(_)) => bail!(
                "PostgreSQL needs POSTERN_SECRET_KEY, the same on every node; `openssl rand \
                 -base64 32` makes one"
            ),
        }];
        if let Some(key) = &config.other_secret_key {
            keys.push(parse_key("POSTERN_OTHER_SECRET_KEY", key.expose_secret())?);
        }
        Ok(Self(keys))
    }

    pub fn encrypt_json(&self, value: &impl Serialize) -> Vec<u8> {
        self.encrypt_bytes(to_text(value).as_bytes())
    }

    pub fn decrypt_json<T: DeserializeOwned>(&self, ciphertext: &[u8]) -> Result<T> {
        // Not serde's message, which can quote a secret.
        serde_json::from_slice(&self.decrypt_bytes(ciphertext)?).map_err(|_| {
            Error::new_internal(format!(
                "a decrypted record is not a valid {}",
                std::any::type_name::<T>()
            ))
        })
    }

    pub fn encrypt_bytes(&self, plaintext: &[u8]) -> Vec<u8> {
        self.encrypt_with_key(PRIMARY_KEY_INDEX, plaintext)
    }

    pub fn decrypt_bytes(&self, ciphertext: &[u8]) -> Result<Vec<u8>> {
        match self.try_decrypt(ciphertext) {
            Some(decrypted) => Ok(decrypted.plaintext),
            None => Err(Error::new_internal(
                "a stored secret does not decrypt with this secret key",
            )),
        }
    }

    /// Encrypts `value` with the key of the ciphertext that it replaces. The identity must keep the
    /// old key until a rotation has finished, since its key is the one that start-up accepts.
    pub fn encrypt_replacement(&self, replaced: &[u8], value: &impl Serialize) -> Vec<u8> {
        let key_index = self
            .try_decrypt(replaced)
            .map_or(PRIMARY_KEY_INDEX, |decrypted| decrypted.key_index);
        self.encrypt_with_key(key_index, to_text(value).as_bytes())
    }

    /// The same plaintext under the primary key, or `None` if it is under that key already.
    pub fn reencrypt_bytes(&self, ciphertext: &[u8]) -> anyhow::Result<Option<Vec<u8>>> {
        let Decrypted {
            key_index,
            plaintext,
        } = self.try_decrypt(ciphertext).context(
            "neither key decrypts a stored secret: set POSTERN_SECRET_KEY to the new key and \
             POSTERN_OTHER_SECRET_KEY to the old one",
        )?;
        Ok((key_index != PRIMARY_KEY_INDEX).then(|| self.encrypt_bytes(&plaintext)))
    }

    fn encrypt_with_key(&self, key_index: usize, plaintext: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let encrypted = self.0[key_index]
            .encrypt(&nonce.into(), plaintext)
            .expect("it fails only past 256 GiB");
        [&nonce[..], &encrypted].concat()
    }

    fn try_decrypt(&self, ciphertext: &[u8]) -> Option<Decrypted> {
        let (nonce, encrypted) = ciphertext.split_first_chunk::<NONCE_BYTES>()?;
        self.0.iter().enumerate().find_map(|(key_index, key)| {
            let plaintext = key.decrypt(&(*nonce).into(), encrypted).ok()?;
            Some(Decrypted {
                key_index,
                plaintext,
            })
        })
    }
}
