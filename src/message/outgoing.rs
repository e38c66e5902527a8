//! An editable copy of a request. An edit changes the bytes that it must and no others.

use std::borrow::Cow;

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_LENGTH, EXPECT, Entry, TRANSFER_ENCODING};
use http::request::Parts;
use http::{HeaderName, HeaderValue, Uri};
use serde_json::Value;

use super::content::Syntax;
use super::{Request, encoding, form, json, multipart};

#[derive(Clone)]
pub struct Outgoing {
    head: Parts,
    bytes: Bytes,
    syntax: Syntax,
}

/// Why a key or mark cannot be written into a request.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unplaceable(pub String);

impl From<&Request> for Outgoing {
    fn from(request: &Request) -> Self {
        let origin_form = request.head.uri.path_and_query().cloned();
        let mut head = request.head.clone();
        head.uri = origin_form.map(Uri::from).unwrap_or_default();
        Self {
            head,
            bytes: request.bytes.clone(),
            syntax: request.syntax(),
        }
    }
}

impl Outgoing {
    /// Writes `value` at a JSON pointer, replacing what is there and making missing parents. A last
    /// token of `-` adds to a list. In a form, `/a/b` is `a[b]`, and what is not a string is
    /// written as JSON text.
    pub fn set(&mut self, pointer: &str, value: &Value) -> Result<(), Unplaceable> {
        let fail = |why: &str| Unplaceable(format!("cannot write {pointer}: {why}"));
        let tokens = pointer_tokens(pointer).ok_or_else(|| fail("it is not a JSON pointer"))?;
        if encoding::codings(&self.head.headers).next().is_some() {
            return Err(fail("the body is compressed"));
        }
        if DIGESTS
            .iter()
            .any(|name| self.head.headers.contains_key(*name))
        {
            return Err(fail("a header holds a digest of the body"));
        }
        let text = || match value {
            Value::String(text) => Cow::from(text),
            other => other.to_string().into(),
        };
        let mut body = &self.bytes[..];
        let edit = match &self.syntax {
            Syntax::Json => {
                if body.is_empty() {
                    body = b"{}";
                }
                json::edit(body, &tokens, value)
            }
            Syntax::Form => form::edit(body, &tokens, &text()),
            Syntax::Multipart { boundary } => {
                multipart::edit(&self.bytes, boundary, &tokens, &text())
            }
            Syntax::Other => return Err(fail("the body is not JSON, a form or multipart")),
        };
        let (span, new) = edit.ok_or_else(|| fail("the body has another shape there"))?;
        let edited = [&body[..span.start], new.as_bytes(), &body[span.end..]].concat();
        self.bytes = edited.into();
        Ok(())
    }

    /// Also takes it out of `Connection`, or it would be removed on the way out.
    pub fn set_header(&mut self, name: &HeaderName, value: HeaderValue) {
        let headers = &mut self.head.headers;
        if let Entry::Occupied(mut lists) = headers.entry(CONNECTION) {
            for list in lists.iter_mut() {
                let tokens = list.as_bytes().split(|byte| *byte == b',');
                let is_other =
                    |token: &&[u8]| !token.trim_ascii().eq_ignore_ascii_case(name.as_ref());
                if !tokens.clone().all(|token| is_other(&token)) {
                    let others = Vec::from_iter(tokens.filter(is_other)).join(&b',');
                    *list = HeaderValue::try_from(others).unwrap_or(HeaderValue::from_static(""));
                }
            }
        }
        headers.insert(name, value);
    }

    /// The request in origin form, framed by its length.
    pub fn finish(mut self) -> http::Request<Bytes> {
        let was_chunked = self.head.headers.remove(TRANSFER_ENCODING).is_some();
        self.head.headers.remove(EXPECT);
        let stated = self.head.headers.get(CONTENT_LENGTH);
        let is_right = match stated.and_then(|length| length.to_str().ok()) {
            Some(length) => length.parse() == Ok(self.bytes.len()),
            None => self.bytes.is_empty() && !was_chunked,
        };
        if !is_right {
            self.head
                .headers
                .insert(CONTENT_LENGTH, self.bytes.len().into());
        }
        http::Request::from_parts(self.head, self.bytes)
    }
}

/// The steps of a JSON pointer. `None` unless it starts with a slash.
pub fn pointer_tokens(pointer: &str) -> Option<Vec<String>> {
    let tokens = pointer.strip_prefix('/')?.split('/');
    Some(
        tokens
            .map(|token| token.replace("~1", "/").replace("~0", "~"))
            .collect(),
    )
}

/// An edit would make the provider refuse a request that carries one of these.
const DIGESTS: [&str; 6] = [
    "content-digest",
    "content-md5",
    "digest",
    "repr-digest",
    "x-amz-content-sha256",
    "x-amz-date",
];
