//! `mode: observe`: the request and its answer pass as they would without a policy, and the journal
//! is told what would have happened. If the journal fails, only that record is lost.

use std::time::Duration;

use bytes::Bytes;
use http::Response;
use http_body::Frame;
use http_body_util::BodyExt;

use super::attempt::Operation;
use super::gather::Gathered;
use super::job::{Job, report};
use super::line::resume;
use crate::answer;
use crate::call::Resend;
use crate::message::{Body, Reply, sse};
use crate::operation::{Ended, Ending, Event, Outcome, Verdict, Visit};
use crate::upstream::Delivery;

impl Job {
    pub async fn observe(self: Box<Self>, mut visit: Box<Visit>) {
        let (journal, request) = (&self.engine.journal, self.scope.request());
        let began = self.now();
        let keys: Vec<_> = visit.call().keys.all().collect();
        visit.observe(
            Event::Found(journal.find(&keys).await.unwrap_or_default()),
            began,
        );
        let dead = journal
            .dead(visit.senders().collect())
            .await
            .unwrap_or_default();
        let claims = visit
            .rehearse(&self.moment(&dead, false))
            .save
            .unwrap_or_default()
            .claims;
        let stored = visit.call().contract.resend != Resend::Read;
        let Some(record) = visit.record_mut() else {
            return;
        };
        let stored = stored && journal.swap(record, claims).await.is_ok();
        let (id, operation) = (
            record.id,
            Operation::of(record, record.identity.credential, None),
        );

        let original =
            http::Request::from_parts(request.head.clone(), Body::Full(request.bytes.clone()));
        let (ended, mut response) = match self
            .engine
            .upstream
            .forward(&request.target, original.into())
            .await
        {
            Delivery::Answered(response) => self.peek(&operation, response).await,
            Delivery::NotSent(why) => unanswered(Ending::NotSent, "NOT executed", why),
            Delivery::Unknown(why) => unanswered(Ending::Unknown, "MAY HAVE executed", why),
        };
        visit.observe(Event::Ended(ended), self.now());
        visit.next(&self.moment(&[], false));
        let Some(mut record) = visit.into_record() else {
            return;
        };
        let took = (self.now().since(began), self.now().since(began));
        report(
            &record,
            &record.subject,
            &Verdict::Pending,
            response.status(),
            1,
            took,
        );
        if !stored || journal.swap(&mut record, Vec::new()).await.is_err() {
            journal.remember(record);
        }
        answer::stamp(response.headers_mut(), Outcome::Observed, id);
        self.line.answer(response);
    }

    /// Judges a reply by as much of it as comes at once, and hands it on whole.
    async fn peek(
        &self,
        operation: &Operation,
        response: Response<Body>,
    ) -> (Ended, Response<Body>) {
        let (head, mut body) = response.into_parts();
        let (mut frames, mut read) = (Vec::<Frame<Bytes>>::new(), Gathered::default());
        let mut cut = None;
        let reading = async {
            while read.len() < PEEK && !sse::is_event_stream(&head.headers) {
                match body.frame().await {
                    Some(Ok(frame)) => {
                        read.push(frame.data_ref().cloned().unwrap_or_default());
                        frames.push(frame);
                    }
                    Some(Err(error)) => return cut = Some(error),
                    None => return,
                }
            }
        };
        let _ = tokio::time::timeout(PEEKING, reading).await;
        let mut ended = self.judge(
            operation,
            1,
            &Reply::new(head.status, head.headers.clone(), read.finish()),
        );
        if let Some(error) = cut {
            ended = Ended::new(1, Ending::Unknown, None)
                .because(format!("the reply was cut short: {error}"));
            let failing =
                futures_util::stream::once(std::future::ready(Err::<Frame<Bytes>, _>(error)));
            body = Body::boxed(http_body_util::StreamBody::new(failing));
        }
        (ended, Response::from_parts(head, resume(frames, body)))
    }
}

fn unanswered(ending: Ending, truth: &str, why: String) -> (Ended, Response<Body>) {
    let mut response = Response::new(Body::Full(format!("{truth}: {why}\n").into()));
    *response.status_mut() = http::StatusCode::BAD_GATEWAY;
    (Ended::new(1, ending, None).because(why), response)
}

const PEEK: usize = 1 << 20;
const PEEKING: Duration = Duration::from_millis(100);
