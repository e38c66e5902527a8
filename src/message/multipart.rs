//! Multipart bodies, read as forms so that the boundary, which clients choose at random, is no part
//! of their meaning.

use std::convert::Infallible;
use std::ops::Range;

use bytes::Bytes;
use futures_util::{FutureExt, stream};
use memchr::memmem;
use serde_json::{Value, json};

use super::content::Reading;
use super::form::{self, Fields, Slot};

pub(super) fn parse(body: &Bytes, boundary: &str) -> Reading {
    let Some(parts) = parts(body, boundary) else {
        return Ok(None);
    };
    let mut fields = Fields::default();
    for (name, value) in parts {
        if !fields.add(&name, value)? {
            return Ok(None);
        }
    }
    Ok(Some(fields.finish()))
}

/// The bytes to replace, and what to put there, so that `tokens` leads to `text`.
pub(super) fn edit(
    body: &Bytes,
    boundary: &str,
    tokens: &[String],
    text: &str,
) -> Option<(Range<usize>, String)> {
    let (names, values): (Vec<_>, Vec<_>) = parts(body, boundary)?.into_iter().unzip();
    let delimiter = format!("--{boundary}");
    let starts: Vec<usize> = memmem::find_iter(body, &delimiter).collect();
    let is_form = !names.iter().any(|name| name == UNNAMED);
    if !is_form || starts.len() != names.len() + 1 || text.contains(&delimiter) {
        return None;
    }
    match form::slot(&names, tokens)? {
        Slot::Field(at) => {
            let end = starts[at + 1].checked_sub(2)?;
            let start = end.checked_sub(values[at].as_str()?.len())?;
            Some((start..end, text.to_owned()))
        }
        Slot::New(name) if name.contains(['"', '\\']) || name.contains(char::is_control) => None,
        Slot::New(name) => {
            let end = *starts.last()?;
            let head = format!("Content-Disposition: form-data; name=\"{name}\"");
            Some((end..end, format!("{delimiter}\r\n{head}\r\n\r\n{text}\r\n")))
        }
    }
}

fn parts(body: &Bytes, boundary: &str) -> Option<Vec<(String, Value)>> {
    let whole = stream::iter([Ok::<_, Infallible>(body.clone())]);
    let mut reader = multer::Multipart::new(whole, boundary);
    let mut parts = Vec::new();
    // The whole body is at hand, so a future that is not ready means that it was cut short.
    while let Some(part) = reader.next_field().now_or_never()?.ok()? {
        let name = part.name().unwrap_or(UNNAMED).to_owned();
        let filename = part.file_name().map(str::to_owned);
        let content_type = part.content_type().map(ToString::to_string);
        let coding = part.headers().get("content-transfer-encoding");
        let is_plain = coding.is_none_or(|c| c == "7bit" || c == "8bit" || c == "binary");
        let bytes = part.bytes().now_or_never()?.ok()?;
        let value = match str::from_utf8(&bytes) {
            Ok(text) if is_plain && filename.is_none() => text.into(),
            _ => json!({
                "filename": filename,
                "content_type": content_type,
                "size": bytes.len(),
                "digest": blake3::hash(&bytes).to_hex().as_str(),
            }),
        };
        parts.push((name, value));
        if parts.len() > MAX_PARTS {
            return None;
        }
    }
    Some(parts)
}

/// Parts of `multipart/related` and `multipart/mixed` have no names, and make up this list.
const UNNAMED: &str = "parts[]";
const MAX_PARTS: usize = 10_000;
