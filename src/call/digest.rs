//! Keyed hashes. They stand for credentials and parameters wherever those may not be stored.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use smallvec::SmallVec;

use crate::state::Secret;

/// Makes digests under the installation secret. Stored records are found by them, so what goes
/// into one is part of the journal's format.
#[derive(Clone)]
pub struct Keyring([u8; 32]);

/// Input for a digest. Every part is framed, so that no two lists of parts give the same bytes.
pub(super) struct Input<'k> {
    key: &'k [u8; 32],
    bytes: Vec<u8>,
    /// What came before `bytes`, once there is too much to copy.
    hashed: Option<Box<blake3::Hasher>>,
}

impl Keyring {
    pub fn new(secret: &Secret) -> Self {
        Self(secret.derive("onceward 1 identities"))
    }

    /// `purpose` keeps digests of different kinds apart.
    pub(super) fn input(&self, purpose: u8) -> Input<'_> {
        let mut bytes = Vec::with_capacity(256);
        bytes.push(purpose);
        Input {
            key: &self.0,
            bytes,
            hashed: None,
        }
    }

    /// A short stand-in for a value that may be long or secret.
    pub fn blind(&self, value: &Value) -> Digest {
        self.input(b'v').value(value).digest()
    }
}

impl Input<'_> {
    pub fn digest(&mut self) -> Digest {
        match &mut self.hashed {
            None => blake3::keyed_hash(self.key, &self.bytes),
            Some(hashed) => hashed.update(&self.bytes).finalize(),
        }
        .into()
    }

    pub fn part(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.count(bytes.len());
        match self.bytes.len() + bytes.len() > BLOCK {
            true => self.hash_blocks(bytes),
            false => self.bytes.extend_from_slice(bytes),
        }
        self
    }

    /// BLAKE3 is several times quicker on whole, aligned blocks.
    fn hash_blocks(&mut self, bytes: &[u8]) {
        let start = || Box::new(blake3::Hasher::new_keyed(self.key));
        let hashed = self.hashed.get_or_insert_with(start);
        let wanted = self.bytes.len().next_multiple_of(BLOCK) - self.bytes.len();
        let (first, rest) = bytes.split_at(wanted.min(bytes.len()));
        let (whole, rest) = rest.split_at(rest.len() - rest.len() % BLOCK);
        self.bytes.extend_from_slice(first);
        hashed.update(&self.bytes).update(whole);
        self.bytes.clear();
        self.bytes.extend_from_slice(rest);
    }

    pub fn optional(&mut self, text: Option<&str>) -> &mut Self {
        self.count(text.is_some().into())
            .part(text.unwrap_or_default())
    }

    pub fn count(&mut self, count: usize) -> &mut Self {
        match u8::try_from(count) {
            Ok(small) if small < u8::MAX => self.bytes.push(small),
            _ => {
                self.bytes.push(u8::MAX);
                self.bytes.extend_from_slice(&(count as u64).to_be_bytes());
            }
        }
        self
    }

    /// The same for any order of an object's keys.
    pub fn value(&mut self, value: &Value) -> &mut Self {
        match value {
            Value::Null => self.count(0),
            Value::Bool(value) => self.count(1 + usize::from(*value)),
            Value::Number(number) => match number.as_i64() {
                Some(whole) => self.count(3).part(whole.to_be_bytes()),
                None => self.count(4).part(number.to_string()),
            },
            Value::String(text) => self.count(5).part(text),
            Value::Array(items) => items
                .iter()
                .fold(self.count(6).count(items.len()), Self::value),
            Value::Object(map) => {
                let mut members: SmallVec<[_; 8]> = map.iter().collect();
                members.sort_unstable_by_key(|(name, _)| *name);
                let member = |input, (name, value)| Self::part(input, name).value(value);
                members
                    .into_iter()
                    .fold(self.count(7).count(map.len()), member)
            }
        }
    }
}

const BLOCK: usize = 64 << 10;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(pub [u8; 16]);

impl Digest {
    /// The first half, for filters. It is as evenly spread as the whole.
    pub fn short(self) -> u64 {
        (u128::from_be_bytes(self.0) >> 64) as u64
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match to.is_human_readable() {
            true => to.serialize_str(&hex::encode(self.0)),
            false => to.serialize_bytes(&self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match from.is_human_readable() {
            true => hex::FromHex::from_hex(String::deserialize(from)?).map_err(D::Error::custom),
            false => <&[u8]>::deserialize(from)?
                .try_into()
                .map_err(D::Error::custom),
        }
        .map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_input_has_the_digest_of_its_bytes_end_to_end() {
        let keyring = Keyring([7; 32]);
        let lengths = [0, 300, BLOCK - 20, BLOCK - 10, BLOCK, 3 * BLOCK + 1];
        for (first, second) in lengths.into_iter().flat_map(|a| lengths.map(|b| (a, b))) {
            let (mut input, mut whole) = (keyring.input(b't'), keyring.input(b't'));
            for length in [first, second, 5] {
                let part = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
                input.part(&part);
                whole.count(length).bytes.extend(part);
            }
            let expected = blake3::keyed_hash(&keyring.0, &whole.bytes);
            assert_eq!(input.digest(), expected.into());
        }
    }
}
