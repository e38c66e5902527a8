//! What a body holds. Two bodies that mean different things never give equal values: one that
//! cannot be read without loss is left opaque.

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_TYPE;
use serde_json::Value;

use super::{encoding, form, json, multipart};

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Empty,
    /// JSON, a form or multipart. A file is `{filename, content_type, size, digest}`.
    Data(Value),
    /// Anything else, decompressed if its coding is known.
    Opaque(Bytes),
}

impl Content {
    pub fn data(&self) -> Option<&Value> {
        match self {
            Self::Data(value) => Some(value),
            Self::Empty | Self::Opaque(_) => None,
        }
    }
}

/// A body that two readers could take differently, or that is past a limit.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the body has the JSON key {0:?} twice")]
    DuplicateKey(String),
    #[error("the body uses the reserved JSON key {:?}", json::EXACT_NUMBER)]
    ReservedKey,
    #[error("the body is nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("the body is over {} MiB when decompressed", encoding::MAX_DECODED >> 20)]
    TooLarge,
    #[error("the body is not what its Content-Encoding says")]
    Corrupt,
    #[error("the body has an unsupported Content-Encoding")]
    UnknownEncoding,
    #[error("there are several Content-Type headers that differ")]
    TwoTypes,
}

impl Malformed {
    pub fn is_too_large(&self) -> bool {
        *self == Self::TooLarge
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Parsed {
    pub(super) content: Content,
    /// How the body is really written, which its `Content-Type` may not say.
    pub(super) syntax: Syntax,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Syntax {
    Json,
    Form,
    Multipart { boundary: String },
    Other,
}

impl Syntax {
    pub(super) fn declared(headers: &HeaderMap) -> Self {
        let essence = media_type(headers);
        let ends = |suffix: &str| {
            let start = essence.len().saturating_sub(suffix.len());
            essence.as_bytes()[start..].eq_ignore_ascii_case(suffix.as_bytes())
        };
        if ends("/json") || ends("+json") {
            return Self::Json;
        }
        if essence.eq_ignore_ascii_case("application/x-www-form-urlencoded") {
            return Self::Form;
        }
        let boundary = || {
            let full: mime::Mime = headers.get(CONTENT_TYPE)?.to_str().ok()?.parse().ok()?;
            let boundary = full.get_param(mime::BOUNDARY)?.to_string();
            (full.type_() == mime::MULTIPART).then_some(Self::Multipart { boundary })
        };
        boundary().unwrap_or(Self::Other)
    }
}

/// `Content-Type` without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> &str {
    let full = headers.get(CONTENT_TYPE).and_then(|v| v.to_str().ok());
    let essence = full.and_then(|full| full.split(';').next());
    essence.unwrap_or_default().trim()
}

/// `Ok(None)`: not in this syntax, or not readable without loss.
pub(super) type Reading = Result<Option<Value>, Malformed>;

pub(super) fn parse(headers: &HeaderMap, bytes: &Bytes) -> Result<Parsed, Malformed> {
    let opaque = |bytes| Parsed {
        content: Content::Opaque(bytes),
        syntax: Syntax::Other,
    };
    let mut types = headers.get_all(CONTENT_TYPE).into_iter();
    let first = types.next();
    if types.any(|other| Some(other) != first) {
        // Even an empty one has no syntax in which a key could be written.
        let (content, syntax) = (Content::Empty, Syntax::Other);
        let empty = bytes.is_empty().then_some(Parsed { content, syntax });
        return empty.ok_or(Malformed::TwoTypes);
    }
    let bytes = match encoding::decode(headers, bytes) {
        Err(Malformed::UnknownEncoding) => return Ok(opaque(bytes.clone())),
        decoded => decoded?,
    };
    let mut syntax = Syntax::declared(headers);
    if bytes.is_empty() {
        let content = Content::Empty;
        return Ok(Parsed { content, syntax });
    }
    // Many servers read JSON whatever the label says, and `curl -d` labels it as a form.
    let text = without_bom(&bytes);
    if starts_like_json(&bytes) {
        syntax = Syntax::Json;
    }
    let value = match &syntax {
        Syntax::Json => json::parse(text)?,
        Syntax::Form => form::parse(text)?,
        Syntax::Multipart { boundary } => multipart::parse(&bytes, boundary)?,
        Syntax::Other => None,
    };
    Ok(match value.map(Content::Data) {
        Some(content) => Parsed { content, syntax },
        None => opaque(bytes),
    })
}

pub(super) fn starts_like_json(bytes: &[u8]) -> bool {
    matches!(
        without_bom(bytes).trim_ascii_start().first(),
        Some(b'{' | b'[')
    )
}

pub(super) fn size(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => items.iter().map(size).sum(),
            Value::Object(map) => map
                .iter()
                .map(|(name, value)| name.len() + size(value))
                .sum(),
            _ => 0,
        }
}

pub(super) fn without_bom(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes)
}

pub(super) const MAX_DEPTH: usize = 100;
/// A parsed value takes about 100 bytes, however short its text. Past this a body stays opaque.
pub(super) const MAX_VALUES: usize = 250_000;
