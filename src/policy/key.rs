//! Writing an operation's key into its request: as the provider's idempotency key, or as a mark
//! that a lookup can find.

use std::time::{Duration, SystemTime};

use http::header::InvalidHeaderValue;
use http::{HeaderName, HeaderValue};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::template::Json;
use super::{Expr, Extra, Op, Scope};
use crate::message::{Outgoing, Unplaceable};

#[derive(Debug)]
pub struct Idempotency {
    pub place: Place,
    pub ttl: Duration,
    pub format: KeyFormat,
    /// Values that go with the key, by pointer.
    pub set: Vec<(String, Value)>,
    pub trust_caller_keys: bool,
    pub(super) when: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    Header(HeaderName),
    /// A JSON pointer into [`Scope::body`].
    Body(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyFormat {
    /// Like a version 4 UUID.
    #[default]
    Uuid,
    /// 32 characters from `0-9a-f`.
    Hex,
    /// 25 characters from `0-9a-z`.
    Base36,
}

impl KeyFormat {
    pub fn render(self, bytes: [u8; 16]) -> String {
        match self {
            Self::Uuid => uuid::Builder::from_random_bytes(bytes)
                .into_uuid()
                .to_string(),
            Self::Hex => hex::encode(bytes),
            Self::Base36 => {
                let number = u128::from_be_bytes(bytes);
                let digits = (0..25).rev().map(|place| number / 36u128.pow(place) % 36);
                digits
                    .filter_map(|digit| char::from_digit(digit as u32, 36))
                    .collect()
            }
        }
    }
}

impl Idempotency {
    /// For placing a key as an operation's record says, whatever the policy has said since.
    pub fn committed(place: Place, set: Vec<(String, Value)>) -> Self {
        Self {
            place,
            ttl: Duration::ZERO,
            format: KeyFormat::default(),
            set,
            trust_caller_keys: false,
            when: None,
        }
    }

    /// Whether the provider would honour a key on this call.
    pub fn applies(&self, scope: &Scope) -> bool {
        permitted(self.when.as_ref(), scope).is_ok()
    }

    /// The key that the caller sent. Where keys do not apply, a value in that place is not one.
    pub fn sent(&self, scope: &Scope) -> Option<String> {
        let key = match &self.place {
            Place::Header(name) => key_in(scope.request().head.headers.get(name)?),
            Place::Body(pointer) => match scope.body()?.pointer(pointer)? {
                Value::Null => return None,
                Value::String(key) => key.clone(),
                other => other.to_string(),
            },
        };
        (!key.is_empty() && self.applies(scope)).then_some(key)
    }

    /// Writes the key and `set`. After an error, `outgoing` is as it was.
    pub fn place(
        &self,
        scope: &Scope,
        key: &str,
        outgoing: &mut Outgoing,
    ) -> Result<(), Unplaceable> {
        permitted(self.when.as_ref(), scope)?;
        let mut edits = Vec::new();
        for (pointer, value) in &self.set {
            match occupant(scope, pointer) {
                None => edits.push((pointer, value.clone())),
                // A form holds `true` as text.
                Some(theirs) if theirs == value || theirs.as_str() == Some(&value.to_string()) => {}
                Some(_) => return Err(taken(pointer)),
            }
        }
        let header = match &self.place {
            Place::Header(name) => {
                let invalid = |_| Unplaceable("the key is not a valid header value".into());
                Some((name, header_of(key).map_err(invalid)?))
            }
            Place::Body(pointer) => {
                if self.sent(scope).as_deref() != Some(key) {
                    edits.push((pointer, key.into()));
                }
                None
            }
        };
        if !edits.is_empty() {
            let mut edited = outgoing.clone();
            for (pointer, value) in edits {
                edited.set(&scope.wire_pointer(pointer)?, &value)?;
            }
            *outgoing = edited;
        }
        if let Some((name, value)) = header {
            outgoing.set_header(name, value);
        }
        Ok(())
    }
}

#[derive(Debug)]
pub struct Mark {
    pub(super) pointer: String,
    pub(super) value: Json,
    pub(super) appends: bool,
    pub(super) when: Option<Expr>,
    pub(super) signature: String,
}

impl Mark {
    /// Never overwrites a value of the caller's.
    pub fn place(
        &self,
        scope: &Scope,
        key: &str,
        outgoing: &mut Outgoing,
    ) -> Result<(), Unplaceable> {
        permitted(self.when.as_ref(), scope)?;
        let op = Some(Op {
            key,
            first_sent: NO_TIME,
            resent: false,
        });
        let mark = self.value.render(
            scope,
            &Extra {
                op,
                ..Extra::at(NO_TIME)
            },
        );
        let mark = mark.map_err(|error| Unplaceable(error.to_string()))?;
        let value = match (occupant(scope, &self.pointer), mark) {
            (None, Value::String(mark)) if self.appends => mark.trim_start().into(),
            (None, mark) => mark,
            (Some(Value::String(text)), Value::String(mark)) if self.appends => {
                format!("{text}{mark}").into()
            }
            (Some(_), _) => return Err(taken(&self.pointer)),
        };
        outgoing.set(&scope.wire_pointer(&self.pointer)?, &value)
    }

    /// Changes when the mark's definition does.
    pub fn signature(&self) -> &str {
        &self.signature
    }
}

/// Python and Node write headers in Latin-1. Such a key is kept escaped, so that it stays apart from
/// others and any later attempt can send the same bytes.
fn key_in(header: &HeaderValue) -> String {
    match str::from_utf8(header.as_bytes()) {
        Ok(key) if !key.starts_with(ESCAPED) => key.to_owned(),
        _ => format!(
            "{ESCAPED}{}",
            percent_encode(header.as_bytes(), NON_ALPHANUMERIC)
        ),
    }
}

fn header_of(key: &str) -> Result<HeaderValue, InvalidHeaderValue> {
    match key.strip_prefix(ESCAPED) {
        Some(escaped) => HeaderValue::from_bytes(&Vec::from_iter(percent_decode_str(escaped))),
        None => HeaderValue::from_bytes(key.as_bytes()),
    }
}

fn permitted(when: Option<&Expr>, scope: &Scope) -> Result<(), Unplaceable> {
    if scope.has_several_fields() {
        return Err(Unplaceable(
            "the GraphQL request runs several fields".into(),
        ));
    }
    let Some(when) = when else { return Ok(()) };
    match when.test(scope, &Extra::at(NO_TIME)) {
        Ok(true) => Ok(()),
        Ok(false) => Err(Unplaceable(format!("`{}` does not hold", when.source()))),
        Err(error) => Err(Unplaceable(error.to_string())),
    }
}

/// What the caller sent for a body field. Providers that take it in the query may prefer that one.
fn occupant<'a>(scope: &'a Scope, pointer: &str) -> Option<&'a Value> {
    let in_query = || {
        scope
            .request()
            .query()
            .iter()
            .any(|(name, _)| Some(&**name) == pointer.get(1..))
    };
    match scope.body().and_then(|body| body.pointer(pointer)) {
        _ if in_query() => Some(&Value::Null),
        value => value.filter(|value| !value.is_null()),
    }
}

fn taken(pointer: &str) -> Unplaceable {
    Unplaceable(format!("the caller has set {pointer}"))
}

const ESCAPED: char = char::REPLACEMENT_CHARACTER;
/// Every attempt must send the same bytes, so these expressions are not allowed to read the time.
const NO_TIME: SystemTime = SystemTime::UNIX_EPOCH;
