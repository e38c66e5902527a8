//! Splits a `text/event-stream` into events as its bytes arrive. Every byte pushed comes out again,
//! in an event's `raw` or in what is left at the end.

use bytes::{Bytes, BytesMut};
use http::HeaderMap;

use super::content::{media_type, without_bom};

pub fn is_event_stream(headers: &HeaderMap) -> bool {
    media_type(headers).eq_ignore_ascii_case("text/event-stream")
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// As it came, with the blank line that ends it.
    pub raw: Bytes,
    /// Its `data` lines, joined. Empty for a comment.
    pub data: String,
}

#[derive(Debug, Default)]
pub struct Splitter {
    buffer: BytesMut,
    /// How far `buffer` has been searched, so that a long event costs linear time.
    scanned: usize,
    in_line: bool,
    after_cr: bool,
    /// Only the first event can have a byte-order mark.
    is_past_first: bool,
}

/// An event outgrew the limit. The bytes are still held: see [`Splitter::into_rest`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an event in the stream is over {} MiB", MAX_EVENT >> 20)]
pub struct Overflow;

impl Splitter {
    /// Take the events out after each push, since all that is held counts against the limit.
    pub fn push(&mut self, bytes: Bytes) -> Result<(), Overflow> {
        self.buffer.extend_from_slice(&bytes);
        match self.buffer.len() > MAX_EVENT {
            true => Err(Overflow),
            false => Ok(()),
        }
    }

    /// The bytes that are not yet part of an event.
    pub fn into_rest(self) -> Bytes {
        self.buffer.freeze()
    }
}

/// `None` means that more bytes are needed.
impl Iterator for Splitter {
    type Item = Event;

    fn next(&mut self) -> Option<Event> {
        loop {
            let byte = *self.buffer.get(self.scanned)?;
            self.scanned += 1;
            let after_cr = std::mem::replace(&mut self.after_cr, byte == b'\r');
            match byte {
                b'\n' if after_cr => {}
                b'\n' | b'\r' if self.in_line => self.in_line = false,
                b'\n' | b'\r' => break,
                _ => self.in_line = true,
            }
        }
        if self.after_cr && self.buffer.get(self.scanned) == Some(&b'\n') {
            self.scanned += 1;
            self.after_cr = false;
        }
        let raw = self.buffer.split_to(std::mem::take(&mut self.scanned));
        let text =
            String::from_utf8_lossy(match std::mem::replace(&mut self.is_past_first, true) {
                true => &raw,
                false => without_bom(&raw),
            });
        let lines = text.split(['\r', '\n']).filter_map(|line| {
            let (field, value) = line.split_once(':').unwrap_or((line, ""));
            (field == "data").then(|| value.strip_prefix(' ').unwrap_or(value))
        });
        let data = lines.collect::<Vec<_>>().join("\n");
        let raw = raw.freeze();
        Some(Event { raw, data })
    }
}

const MAX_EVENT: usize = 16 << 20;
