//! Reads that Onceward makes for itself, with the caller's credentials: lookups and preconditions.

use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::attempt::{LONGEST_REPLY, Operation};
use super::gather::Gathered;
use super::job::Job;
use crate::call::{redacted_readings, redacted_text};
use crate::message::{Reply, mcp, sse};
use crate::operation::{Finding, Refusal, Stop};
use crate::policy::{Extra, Page, Precondition, Reconcile};
use crate::telemetry::{self, Span};
use crate::upstream::Delivery;

impl Job {
    pub async fn lookup(
        &self,
        operation: Operation,
        until: Instant,
        span: Option<Span>,
    ) -> Finding {
        let finding = match &self.scope.tool().reconcile {
            Some(reconcile) => self.search(reconcile, &operation, until).await,
            None => Err("the tool has no lookup".into()),
        };
        let finding =
            finding.unwrap_or_else(|why| Finding::Inconclusive(redacted_text(&self.scope, &why)));
        let result = match finding {
            Finding::Found(_) => "found",
            Finding::Missing => "absent",
            Finding::Inconclusive(_) => "inconclusive",
        };
        telemetry::lookup(&self.scope.tool().name, result);
        if let Some(span) = span {
            span.end(result, &operation.id);
        }
        finding
    }

    async fn search(
        &self,
        reconcile: &Reconcile,
        operation: &Operation,
        until: Instant,
    ) -> Result<Finding, String> {
        let first = reconcile
            .probe
            .request(&self.scope, &operation.extra(self.now(), None));
        let mut request = first.map_err(|error| error.to_string())?;
        for _ in 0..MOST_PAGES {
            let reply = self
                .fetch(request.clone(), reconcile.probe.is_mcp(), until)
                .await?;
            match reconcile.read(
                &self.scope,
                &operation.extra(self.now(), Some(&reply)),
                &request,
            ) {
                Page::Found(answer) => {
                    let seal = |answer| {
                        self.engine
                            .vault
                            .seal(&answer, operation.id, operation.credential)
                    };
                    return Ok(Finding::Found(answer.and_then(seal)));
                }
                Page::Next(next) => request = next,
                Page::End => return Ok(Finding::Missing),
                Page::Inconclusive(why) => return Err(why),
            }
        }
        Err(format!("there are more than {MOST_PAGES} pages"))
    }

    pub async fn preconditions(&self, until: Instant) -> Result<(), Refusal> {
        let unanswered = |why| {
            let reason = format!("a precondition could not be checked: {why}");
            Err(Refusal::new(Stop::Undelivered, reason))
        };
        for precondition in &self.scope.tool().preconditions {
            let checked = self.precondition(precondition, until).await;
            checked
                .unwrap_or_else(unanswered)
                .map_err(|refusal| Refusal {
                    reason: redacted_text(&self.scope, &refusal.reason),
                    ..refusal
                })?;
        }
        Ok(())
    }

    /// The outer error means that there was no answer.
    async fn precondition(
        &self,
        precondition: &Precondition,
        until: Instant,
    ) -> Result<Result<(), Refusal>, String> {
        let extra = |response| Extra {
            now: self.now().into(),
            op: None,
            response,
        };
        let blocked = |error| {
            Refusal::new(
                Stop::Blocked,
                format!("a precondition cannot be evaluated: {error}"),
            )
        };
        let mut reply = None;
        if let Some(probe) = &precondition.probe {
            let request = match probe.request(&self.scope, &extra(None)) {
                Ok(request) => request,
                Err(error) => return Ok(Err(blocked(error))),
            };
            let answer = self.fetch(request, probe.is_mcp(), until).await?;
            if answer.status.is_server_error() || matches!(answer.status.as_u16(), 408 | 429) {
                return Err(format!(
                    "the provider answered HTTP {}",
                    answer.status.as_u16()
                ));
            }
            reply = Some(answer);
        }
        let failed = reply
            .as_ref()
            .map(|reply| reply.status)
            .filter(|status| !status.is_success());
        match (
            precondition.check(&self.scope, &extra(reply.as_ref())),
            failed,
        ) {
            (Ok(None), _) => Ok(Ok(())),
            (Ok(Some(mut unmet)), _) => {
                unmet.found = redacted_readings(&self.scope, unmet.found);
                let reason = format!(
                    "{}. Expected: {}. Found: {}",
                    unmet.message, unmet.expected, unmet.found
                );
                let details = json!({"expected": unmet.expected, "found": unmet.found});
                Ok(Err(Refusal::new(Stop::Replan, reason).with(details)))
            }
            (Err(_), Some(status)) => {
                Err(format!("the provider answered HTTP {}", status.as_u16()))
            }
            (Err(error), None) => Ok(Err(blocked(error))),
        }
    }

    async fn fetch(
        &self,
        request: http::Request<Bytes>,
        is_mcp: bool,
        until: Instant,
    ) -> Result<Reply, String> {
        // One slow read must leave time for another.
        let until =
            until.min(Instant::now() + self.scope.tool().timeout.unwrap_or_default().max(ONE_READ));
        let sent = is_mcp
            .then(|| serde_json::from_slice::<serde_json::Value>(request.body()).ok())
            .flatten();
        let reading = async {
            let delivery = self
                .engine
                .upstream
                .read(&self.scope.request().target, request, until)
                .await;
            let (head, mut body) = match delivery {
                Delivery::Answered(response) => response.into_parts(),
                Delivery::NotSent(why) | Delivery::Unknown(why) => return Err(why),
            };
            let id = sent
                .as_ref()
                .map(|sent| &sent["id"])
                .filter(|_| sse::is_event_stream(&head.headers));
            let (mut read, mut events, mut share) = (
                Gathered::default(),
                sse::Splitter::default(),
                self.engine.buffers.share(),
            );
            while let Some(frame) = body.frame().await {
                let chunk = frame
                    .map_err(|error| error.to_string())?
                    .into_data()
                    .unwrap_or_default();
                if read.len() + chunk.len() > LONGEST_REPLY || !share.grow(chunk.len()) {
                    return Err("the reply is too large to read".into());
                }
                // A server need not close the stream after its result.
                if let Some(id) = id.filter(|_| events.push(chunk.clone()).is_ok())
                    && let Some(last) =
                        events.find(|event| mcp::Verdict::of_text(&event.data, id).is_final())
                {
                    return Ok(Reply::new(
                        head.status,
                        Default::default(),
                        last.data.into(),
                    ));
                }
                read.push(chunk);
            }
            let reply = Reply::new(head.status, head.headers, read.finish());
            match id {
                Some(_) => mcp::final_message(&reply)
                    .ok_or_else(|| "the stream ended without a result".into()),
                None => Ok(reply),
            }
        };
        timeout_at(until, reading)
            .await
            .unwrap_or_else(|_| Err("no answer came in time".into()))
    }
}

const MOST_PAGES: usize = 20;
const ONE_READ: Duration = Duration::from_secs(10);
