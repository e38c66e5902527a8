//! One attempt: send the request, read as much of the reply as its meaning needs, and report.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_LENGTH};
use http::{Extensions, HeaderValue, Request, Response, StatusCode};
use http_body::{Body as _, Frame};
use http_body_util::BodyExt;
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::gather::Gathered;
use super::job::Job;
use super::line;
use crate::answer;
use crate::call::{self, Contract, Digest, Resend};
use crate::journal::Committed;
use crate::message::{Body, Reply, Unplaceable, mcp, sse};
use crate::operation::{Ended, Ending, Failure, Id, LISTEN, Outcome, Record, Sealed, Time};
use crate::policy::{Extra, Op};
use crate::telemetry::Span;
use crate::upstream::Delivery;

/// What an attempt or a lookup needs of the record, which goes on changing while it runs.
pub(super) struct Operation {
    pub id: Id,
    pub credential: Digest,
    contract: Contract,
    key: Option<String>,
    first_sent: Time,
    /// An earlier attempt may have landed.
    resent: bool,
    deadline: Option<Instant>,
}

#[expect(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(super) enum Arrival {
    /// With the reply, if there was one, and how long it took.
    Ended(Ended, Option<Delivered>, Duration),
    Streamed(Option<Sealed>),
}

pub(super) struct Delivered {
    /// Under `mcp_tool` its body is the final message. With `rest`, it has no body.
    pub reply: Reply,
    /// The reason phrase and the like, if it comes straight from the provider.
    pub extensions: Option<Extensions>,
    /// The whole body, where it is relayed as it arrives.
    pub rest: Option<Body>,
    /// The event that carried an MCP call's final message, as it came.
    pub event: Option<Bytes>,
}

impl From<Reply> for Delivered {
    fn from(reply: Reply) -> Self {
        Self {
            reply,
            extensions: None,
            rest: None,
            event: None,
        }
    }
}

impl Operation {
    pub fn of(record: &Record, credential: Digest, deadline: Option<Instant>) -> Self {
        Self {
            id: record.id,
            credential,
            contract: record.contract.clone(),
            key: record.key.as_ref().map(|key| key.value.clone()),
            first_sent: record
                .attempts
                .first()
                .map_or(record.updated, |first| first.started),
            resent: record.doubt.is_some() || record.open_attempts().nth(1).is_some(),
            deadline,
        }
    }

    pub fn extra<'a>(&'a self, now: Time, response: Option<&'a Reply>) -> Extra<'a> {
        let key = self.key.as_deref().unwrap_or_default();
        let op = Op {
            key,
            first_sent: self.first_sent.into(),
            resent: self.resent,
        };
        Extra {
            now: now.into(),
            op: Some(op),
            response,
        }
    }
}

impl Job {
    pub async fn attempt(
        &self,
        operation: Operation,
        number: u32,
        committed: Option<Committed>,
        connect_by: Instant,
        span: Option<Span>,
    ) -> Arrival {
        let began = Instant::now();
        let _running = committed.as_ref().map(|_| self.engine.attempts.load_full());
        let exchange = self.exchange(&operation, number, committed, connect_by);
        let (ended, reply) = timeout_at(began + LISTEN, exchange)
            .await
            .unwrap_or_else(|_| {
                let ended = Ended::new(number, Ending::Unknown, Some(Failure::Timeout));
                (ended.because("no answer came in 10 minutes"), None)
            });
        if let Some(span) = span {
            span.end(ended.ending.as_str(), &operation.id);
        }
        Arrival::Ended(ended, reply, began.elapsed())
    }

    async fn exchange(
        &self,
        operation: &Operation,
        number: u32,
        committed: Option<Committed>,
        connect_by: Instant,
    ) -> (Ended, Option<Delivered>) {
        let (upstream, target) = (&self.engine.upstream, &self.scope.request().target);
        let request = match self.outgoing(operation) {
            Ok(request) => request,
            Err(Unplaceable(why)) => {
                return (Ended::new(number, Ending::NotSent, None).because(why), None);
            }
        };
        let delivery = match committed {
            Some(committed) => {
                let repeatable =
                    operation.contract.resend != Resend::Never && self.scope.tool().retry.is_some();
                upstream
                    .write(committed, target, request, connect_by, repeatable)
                    .await
            }
            None => Box::pin(upstream.read(target, request, connect_by)).await,
        };
        let failed = |ending, why| {
            (
                Ended::new(number, ending, Some(Failure::Transport)).because(why),
                None,
            )
        };
        match delivery {
            Delivery::NotSent(why) => failed(Ending::NotSent, why),
            Delivery::Unknown(why) => failed(Ending::Unknown, why),
            Delivery::Answered(response) => match self.receive(operation, number, response).await {
                Ok((ended, delivered)) => (ended, Some(delivered)),
                Err(why) => failed(Ending::Unknown, why),
            },
        }
    }

    fn outgoing(&self, operation: &Operation) -> Result<Request<Bytes>, Unplaceable> {
        let key = operation.key.as_deref();
        let mut request = call::prepare(&self.scope, &operation.contract, key)?;
        if self.mcp_id().is_some() {
            // The last message of a compressed stream could not be held back.
            let identity = HeaderValue::from_static("identity");
            request.headers_mut().insert(ACCEPT_ENCODING, identity);
        }
        Ok(request)
    }

    /// Reads a reply whole, or decides from its head and leaves the rest to be relayed.
    async fn receive(
        &self,
        operation: &Operation,
        number: u32,
        response: Response<Body>,
    ) -> Result<(Ended, Delivered), String> {
        let (head, mut body) = response.into_parts();
        let reply = Reply::new(head.status, head.headers, Bytes::new());
        let mut delivered = Delivered {
            reply,
            extensions: Some(head.extensions),
            rest: None,
            event: None,
        };
        let reply = &mut delivered.reply;
        let cut = |error| {
            format!(
                "the reply (HTTP {}) was cut short: {error}",
                head.status.as_u16()
            )
        };
        let events = sse::is_event_stream(&reply.headers);
        if let Some(id) = self
            .mcp_id()
            .filter(|_| events && !reply.headers.contains_key(CONTENT_ENCODING))
        {
            reply.headers.remove(CONTENT_LENGTH);
            let last = Box::pin(self.last_message(operation.id, id, reply, body))
                .await
                .map_err(cut)?;
            (reply.bytes, delivered.event) = (last.data.into(), Some(last.raw));
            return Ok((self.judge(operation, number, reply), delivered));
        }
        let tool = self.scope.tool();
        let needs_body = tool.is_mcp || tool.reads_response_body() && !events;
        let (mut read, mut trailers) = (Gathered::default(), None);
        // A success that is slow or large is a response that has begun, and goes on to the caller.
        let mut patience = (!needs_body && (!self.inline_proof || events)).then(|| {
            let soon = Instant::now() + if events { Duration::ZERO } else { PATIENCE };
            operation
                .deadline
                .map_or(soon, |deadline| soon.min(deadline - DEADLINE_MARGIN))
        });
        let mut share = self.engine.buffers.share();
        while !body.is_end_stream() {
            let large =
                read.len() as u64 + body.size_hint().lower() > self.engine.vault.limit as u64;
            let frame = match patience {
                Some(_) if large => None,
                Some(until) => timeout_at(until, body.frame()).await.ok(),
                None => Some(body.frame().await),
            };
            let full = match frame {
                Some(None) => break,
                Some(Some(frame)) => {
                    match frame.map_err(|error| cut(error.to_string()))?.into_data() {
                        Ok(chunk) => {
                            let has_room = share.grow(chunk.len());
                            read.push(chunk);
                            if has_room && read.len() <= LONGEST_REPLY {
                                continue;
                            }
                            true
                        }
                        Err(frame) => {
                            trailers = Some(frame);
                            break;
                        }
                    }
                }
                None => false,
            };
            let ended = self.judge(
                operation,
                number,
                &Reply::new(reply.status, reply.headers.clone(), Bytes::new()),
            );
            let stands = ended.ending == Ending::Applied && !needs_body;
            if stands || operation.contract.resend == Resend::Read && full {
                delivered.rest = Some(line::resume([Frame::data(read.finish())], body));
                let streaming = operation.contract.resend != Resend::Read;
                return Ok((
                    Ended {
                        answer: None,
                        streaming,
                        ..ended
                    },
                    delivered,
                ));
            } else if full {
                return Err(format!(
                    "the reply (HTTP {}) is too large to read",
                    head.status.as_u16()
                ));
            }
            patience = None;
        }
        *reply = Reply::new(
            reply.status,
            std::mem::take(&mut reply.headers),
            read.finish(),
        );
        if tool.is_mcp && events {
            *reply = mcp::final_message(reply).ok_or_else(|| cut("it has no result".into()))?;
        }
        let mut ended = self.judge(operation, number, reply);
        if let Some(trailers) = trailers.filter(|_| !self.inline_proof) {
            // A replay without them would not be the same answer.
            ended.answer = None;
            delivered.rest = Some(line::resume(
                [Frame::data(reply.bytes.clone()), trailers],
                Body::default(),
            ));
        }
        Ok((ended, delivered))
    }

    /// Relays an MCP stream up to the message that answers the call, and returns that message.
    async fn last_message(
        &self,
        record: Id,
        id: &Value,
        head: &Reply,
        mut body: Body,
    ) -> Result<sse::Event, String> {
        let mut events = sse::Splitter::default();
        while let Some(frame) = body.frame().await {
            let chunk = frame
                .map_err(|error| error.to_string())?
                .into_data()
                .unwrap_or_default();
            events.push(chunk).map_err(|error| error.to_string())?;
            for event in events.by_ref() {
                if mcp::Verdict::of_text(&event.data, id).is_final() {
                    return Ok(event);
                }
                // An event that only offers to resume the stream is not worth beginning an answer
                // whose head cannot yet say the outcome.
                if self.line.has_begun() || !event.data.is_empty() || event.raw.starts_with(b":") {
                    let head = || {
                        let mut headers = head.headers.clone();
                        answer::stamp(&mut headers, Outcome::Unknown, record);
                        headers
                    };
                    self.line.relay(event.raw, head).await;
                }
            }
        }
        Err("the stream ended without a result".into())
    }

    pub fn judge(&self, operation: &Operation, number: u32, reply: &Reply) -> Ended {
        let keyed = matches!(operation.contract.resend, Resend::Keyed { .. });
        let judgement = self.scope.tool().judge(
            &self.scope,
            &operation.extra(self.now(), Some(reply)),
            keyed,
        );
        let mut ended = Ended::judged(number, &judgement, reply.status, keyed);
        match ended.ending {
            Ending::Applied
                if operation.contract.resend == Resend::Read || self.scope.tool().observe => {}
            Ending::Applied => {
                ended.answer = self
                    .engine
                    .vault
                    .seal(reply, operation.id, operation.credential)
            }
            Ending::Interim => {}
            _ => ended.detail = call::redacted_excerpt(&self.scope, reply),
        }
        ended
    }

    /// Takes over a body that is still arriving. The future feeds it to the caller, if it `relays`,
    /// and reads on whether or not the caller stays, so that the answer can be stored.
    pub fn pump(
        &self,
        operation: Operation,
        delivered: &mut Delivered,
        relays: bool,
    ) -> impl Future<Output = Arrival> + Send + use<'_> {
        let (feed, fed) = line::feed();
        let mut body =
            std::mem::replace(&mut delivered.rest, relays.then_some(fed)).unwrap_or_default();
        let (status, headers): (StatusCode, _) =
            (delivered.reply.status, delivered.reply.headers.clone());
        let vault = &self.engine.vault;
        async move {
            let until = Instant::now() + LISTEN;
            let mut kept = Some(Gathered::default());
            loop {
                let abandoned = async {
                    feed.closed().await;
                    tokio::time::sleep_until(until).await;
                };
                let frame = tokio::select! {
                    frame = body.frame() => frame,
                    () = abandoned => return Arrival::Streamed(None),
                };
                let Some(frame) = frame else { break };
                let failed = frame.is_err();
                match (frame.as_ref().ok().and_then(Frame::data_ref), &mut kept) {
                    (Some(chunk), Some(kept)) if kept.len() + chunk.len() <= vault.limit => {
                        kept.push(chunk.clone())
                    }
                    _ => kept = None,
                }
                let unheard = feed.send(frame).await.is_err();
                if failed || unheard && Instant::now() > until {
                    return Arrival::Streamed(None);
                }
            }
            let reply = kept.map(|kept| Reply::new(status, headers, kept.finish()));
            Arrival::Streamed(
                reply.and_then(|reply| vault.seal(&reply, operation.id, operation.credential)),
            )
        }
    }
}

/// How long a successful reply's body may take before it is relayed as it arrives.
const PATIENCE: Duration = Duration::from_millis(250);
const DEADLINE_MARGIN: Duration = Duration::from_millis(20);
/// Of a reply whose meaning depends on its body.
pub(super) const LONGEST_REPLY: usize = 16 << 20;
