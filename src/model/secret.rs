//! Secret text that is part of a JSON document.

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// `Debug` hides it, it has no `Display`, and its memory is zeroed on drop. Unlike a bare
/// `SecretString` it can be serialised, for the records that are stored encrypted and the responses
/// that show a new secret once.
#[derive(Clone, Debug, Default)]
pub struct SecretText(SecretString);

impl SecretText {
    pub fn expose_secret(&self) -> &str {
        self.0.expose_secret()
    }

    /// A pasted secret often ends in a line break, which would fail every signature.
    #[must_use]
    pub fn trim_whitespace(&self) -> Self {
        self.expose_secret().trim().into()
    }
}

impl From<&str> for SecretText {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<String> for SecretText {
    fn from(text: String) -> Self {
        Self(text.into())
    }
}

/// Not constant-time: it detects changed settings, and authenticates nothing.
impl PartialEq for SecretText {
    fn eq(&self, other: &Self) -> bool {
        self.expose_secret() == other.expose_secret()
    }
}

impl Eq for SecretText {}

impl Serialize for SecretText {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.expose_secret())
    }
}

impl<'de> Deserialize<'de> for SecretText {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::from)
    }
}
