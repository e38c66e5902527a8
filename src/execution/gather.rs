//! Bodies that are read into memory, within limits.

use std::time::Duration;

use bytes::Bytes;
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::timeout;

use super::limits::Share;
use crate::message::Body;
use crate::operation::{Refusal, Stop};

/// Gathers chunks, without a copy if there is only one.
#[derive(Default)]
pub(super) struct Gathered {
    first: Bytes,
    more: Vec<u8>,
}

impl Gathered {
    pub fn push(&mut self, chunk: Bytes) {
        if self.len() == 0 {
            self.first = chunk;
        } else {
            self.more
                .extend_from_slice(&std::mem::take(&mut self.first));
            self.more.extend_from_slice(&chunk);
        }
    }

    /// Makes room for what is said to follow, so that a large body is not copied as it grows. It
    /// believes that only in proportion to what has come.
    fn expect(&mut self, to_come: usize) {
        if to_come > 0 && self.len() * 2 > self.more.capacity() {
            let believed = to_come.min(self.len() * 15);
            self.more.reserve_exact(self.first.len() + believed);
        }
    }

    pub fn len(&self) -> usize {
        self.first.len() + self.more.len()
    }

    pub fn finish(self) -> Bytes {
        if self.more.is_empty() {
            self.first
        } else {
            self.more.into()
        }
    }
}

/// The body of a request that a tool may match.
pub(super) struct Upload {
    read: Gathered,
    pub rest: Body,
    pub share: Share,
    /// Why it was not read to its end.
    pub refused: Option<Refusal>,
}

impl Upload {
    pub fn new(body: Body, share: Share, refused: Option<Refusal>) -> Self {
        Self {
            read: Gathered::default(),
            rest: body,
            share,
            refused,
        }
    }

    /// Reads until it ends or is refused.
    pub async fn gather(&mut self, limit: usize) {
        while self.refused.is_none() && !self.rest.is_end_stream() {
            let to_come = usize::try_from(self.rest.size_hint().lower()).unwrap_or(usize::MAX);
            if to_come > limit {
                return self.refused = Some(too_large(limit));
            }
            self.read.expect(to_come);
            self.refused = match timeout(PAUSE, self.rest.frame()).await {
                Ok(None) => return,
                Ok(Some(Ok(frame))) => self.take(frame.into_data().unwrap_or_default(), limit),
                Ok(Some(Err(error))) => Some(incomplete(error)),
                Err(_) => Some(incomplete("it stalled")),
            };
        }
    }

    fn take(&mut self, chunk: Bytes, limit: usize) -> Option<Refusal> {
        let has_room = self.share.grow(chunk.len());
        self.read.push(chunk);
        match self.read.len() > limit {
            true => Some(too_large(limit)),
            false => (!has_room).then(no_room),
        }
    }

    pub fn take_bytes(&mut self) -> Bytes {
        std::mem::take(&mut self.read).finish()
    }

    /// A client that is cut off while it uploads sees a reset, and never our answer.
    pub fn discard(self) -> impl Future<Output: Send> {
        let mut rest = self.rest;
        timeout(DISCARDING, async move {
            while let Some(Ok(_)) = rest.frame().await {}
        })
    }
}

fn too_large(limit: usize) -> Refusal {
    let reason =
        format!("its body is over the limit of {limit} bytes for a matched request (--max-body)");
    Refusal::new(Stop::TooLarge, reason)
}

fn incomplete(why: impl std::fmt::Display) -> Refusal {
    let reason = format!("its body did not arrive whole: {why}");
    Refusal::new(Stop::Blocked, reason)
}

pub(super) fn no_room() -> Refusal {
    let reason = "too many large requests are held at once (--max-buffered)";
    Refusal::new(Stop::Unavailable, reason)
}

const PAUSE: Duration = Duration::from_secs(60);
const DISCARDING: Duration = Duration::from_secs(10);
