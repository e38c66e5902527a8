//! The loop: ask the state machine for a step, save, act, and tell it what happened.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::attempt::{Arrival, Delivered, Operation};
use super::job::{Job, report};
use crate::answer::Audience;
use crate::call::{Digest, Resend};
use crate::journal::{Committed, Error};
use crate::operation::{Action, Ended, Ending, Event, Moment, Save, Time, Verdict, Visit};
use crate::telemetry::{self, Span};

struct Driver<'a> {
    job: &'a Job,
    visit: Box<Visit>,
    span: Option<Span>,
    /// Attempts and streams that have not ended.
    running: SmallVec<[BoxFuture<'a, Arrival>; 1]>,
    /// The reply that landed, and the latest of the others.
    replies: SmallVec<[(u32, Ending, Delivered); 1]>,
    began: Instant,
    at_provider: Duration,
    /// The number of this call's first attempt. Those after it are retries.
    first: u32,
}

impl Job {
    pub async fn drive(self: Box<Self>, visit: Box<Visit>) {
        let mut driver = Driver::new(&self, visit);
        // A write is seen through whatever happens. A read that nobody can hear is only a cost.
        let is_read = driver.visit.call().contract.resend == Resend::Read;
        let unheard = is_read.then(|| Box::pin(self.unheard()));
        tokio::select! {
            biased;
            () = async { while driver.step().await {} } => {}
            Some(()) = OptionFuture::from(unheard) => {}
        }
    }

    async fn unheard(&self) {
        tokio::select! {
            () = self.line.dropped() => {}
            () = async { self.line.left().await; self.engine.drain.stopping().await } => {}
        }
    }
}

impl<'a> Driver<'a> {
    fn new(job: &'a Job, visit: Box<Visit>) -> Self {
        Self {
            job,
            visit,
            span: Some(Span::call(
                &job.scope.request().head.headers,
                &job.scope.tool().name,
            )),
            running: SmallVec::new(),
            replies: SmallVec::new(),
            began: Instant::now(),
            at_provider: Duration::ZERO,
            first: 0,
        }
    }

    /// Returns whether there is more to do.
    async fn step(&mut self) -> bool {
        let job = self.job;
        let (journal, own) = (&job.engine.journal, job.engine.journal.sender());
        // A sender that cannot be asked about is taken to be alive, which only makes us wait.
        let dead = match self.visit.senders().all(|sender| sender == own) {
            true => Vec::new(),
            false => Box::pin(journal.dead(self.visit.senders().collect()))
                .await
                .unwrap_or_default(),
        };
        let at = job.moment(&dead, job.engine.meters.may_retry(&job.scope.tool().name));
        let step = self.visit.next(&at);
        let mut committed = None;
        if let Some(save) = step.save {
            let optional = save.optional;
            match self
                .save(save, matches!(step.action, Action::Send { .. }))
                .await
            {
                Ok(proof) => committed = proof,
                Err(_) if optional => {}
                Err(Error::Conflict) => {
                    self.visit.conflicted();
                    return true;
                }
                Err(error) => {
                    self.visit
                        .journal_failed(&step.action, error.to_string(), job.now());
                    return true;
                }
            }
        }
        let read = match step.action {
            Action::Find => {
                let keys: SmallVec<[Digest; 5]> = self.visit.call().keys.all().collect();
                journal.find(&keys).await.map(Event::Found)
            }
            Action::Load(id) => journal
                .get(id)
                .await
                .map(|record| Event::Loaded(record.map(Box::new))),
            Action::Done => return false,
            action => {
                self.act(action, committed, &at).await;
                return true;
            }
        };
        match read {
            Ok(event) => self.visit.observe(event, job.now()),
            Err(error) => self
                .visit
                .journal_failed(&Action::Find, error.to_string(), job.now()),
        }
        true
    }

    async fn save(&mut self, save: Save, sends: bool) -> Result<Option<Committed>, Error> {
        let journal = &self.job.engine.journal;
        let is_read = self.visit.call().contract.resend == Resend::Read;
        let committed = match self.visit.record_mut() {
            Some(record) if sends && !is_read => Some(journal.commit(record, save.claims).await?),
            // A read has no commit record, but a refusal of one is worth keeping.
            Some(record) if !is_read || record.attempts.is_empty() => {
                journal.swap(record, save.claims).await?;
                None
            }
            _ => None,
        };
        self.visit.saved();
        Ok(committed)
    }

    async fn act(&mut self, action: Action, committed: Option<Committed>, at: &Moment<'_>) {
        let job = self.job;
        match action {
            Action::Send {
                attempt,
                connect_by,
            } => {
                let Some(operation) = self.operation() else {
                    return;
                };
                if self.visit.sent() == 1 {
                    self.first = attempt;
                }
                let span = self.span.as_ref().map(|span| span.child("attempt"));
                let sending =
                    job.attempt(operation, attempt, committed, job.instant(connect_by), span);
                self.running.push(sending.boxed());
            }
            Action::Answer(verdict) => self.answer(&verdict),
            Action::Wait {
                until: Time::NEVER,
                watch: None,
            } => self.race(std::future::pending()).await,
            Action::Wait { until, .. } if until <= at.now => {}
            Action::Wait { until, watch } => {
                self.race(Box::pin(job.wait(until, watch, at.present, at.stopping)))
                    .await;
            }
            Action::CheckPreconditions { until } => {
                let checking = job.preconditions(job.instant(until));
                self.race(Box::pin(checking).map(|checked| Some(Event::Preconditions(checked))))
                    .await;
            }
            Action::Throttle { until } => {
                self.race(Box::pin(job.throttle(until, at.present && !at.stopping)))
                    .await;
            }
            Action::Lookup { until } => {
                let Some(operation) = self.operation() else {
                    return;
                };
                let span = self.span.as_ref().map(|span| span.child("lookup"));
                let looking = job.lookup(operation, job.instant(until), span);
                let began = job.now();
                self.race(Box::pin(looking).map(|finding| Some(Event::Checked { began, finding })))
                    .await;
            }
            Action::Find | Action::Load(_) | Action::Done => {}
        }
    }

    fn operation(&self) -> Option<Operation> {
        let deadline = self
            .visit
            .deadline()
            .map(|deadline| self.job.instant(deadline));
        Some(Operation::of(
            self.visit.record()?,
            self.visit.call().identity.credential,
            deadline,
        ))
    }

    /// Runs `work`, unless an attempt ends first. What an attempt learns may change what is worth
    /// doing, so the work is then dropped, to be asked for again.
    async fn race(&mut self, work: impl Future<Output = Option<Event>>) {
        let running = &mut self.running;
        let ended = poll_fn(|cx| {
            let ready =
                running
                    .iter_mut()
                    .enumerate()
                    .find_map(|(at, it)| match it.poll_unpin(cx) {
                        Poll::Ready(arrival) => Some((at, arrival)),
                        Poll::Pending => None,
                    });
            ready.map_or(Poll::Pending, |(at, arrival)| {
                drop(running.remove(at));
                Poll::Ready(arrival)
            })
        });
        let event = tokio::select! {
            biased;
            arrival = ended => Some(self.receive(arrival)),
            event = work => event,
        };
        if let Some(event) = event {
            self.visit.observe(event, self.job.now());
        }
    }

    fn receive(&mut self, arrival: Arrival) -> Event {
        let (ended, reply, took) = match arrival {
            Arrival::Streamed(answer) => return Event::Streamed(answer),
            Arrival::Ended(ended, reply, took) => (ended, reply, took),
        };
        let (tool, meters) = (&self.job.scope.tool().name, &self.job.engine.meters);
        telemetry::attempt(tool, ended.ending.as_str(), took);
        self.at_provider += took;
        match ended.failure {
            Some(_) if ended.attempt > self.first => meters.retry_failed(tool),
            None if ended.ending == Ending::Applied => meters.succeeded(tool),
            _ => {}
        }
        if let Some(reply) = reply {
            self.keep(&ended, reply);
        }
        Event::Ended(ended)
    }

    fn keep(&mut self, ended: &Ended, mut reply: Delivered) {
        if ended.streaming
            && let Some(operation) = self.operation()
        {
            let relays =
                self.span.is_some() && self.replies.iter().all(|kept| kept.1 != Ending::Applied);
            self.running
                .push(self.job.pump(operation, &mut reply, relays).boxed());
        }
        if ended.ending != Ending::Applied {
            if self.replies.iter().any(|kept| kept.0 > ended.attempt) {
                return;
            }
            self.replies.retain(|kept| kept.1 == Ending::Applied);
        }
        if self.span.is_some() {
            self.replies.push((ended.attempt, ended.ending, reply));
        }
    }

    fn answer(&mut self, verdict: &Verdict) {
        let job = self.job;
        let mut replies = std::mem::take(&mut self.replies);
        let (Some(record), call) = (self.visit.record(), self.visit.call()) else {
            return;
        };
        let credential = call.identity.credential;
        let entitled =
            self.visit.terms().barred.is_none() && record.identity.credential == credential;
        let stored = || {
            let sealed = record
                .answer
                .as_ref()
                .filter(|_| self.visit.terms().barred.is_none())?;
            job.engine
                .vault
                .open(sealed, record.id, credential)
                .map(Delivered::from)
        };
        let delivered = match verdict {
            Verdict::Relay { attempt, .. } => replies
                .into_iter()
                .find(|kept| kept.0 == *attempt)
                .map(|kept| kept.2),
            Verdict::Replay { .. } | Verdict::Already { .. } => stored()
                .or_else(|| Some(replies.pop().filter(|kept| kept.1 == Ending::Duplicate)?.2)),
            // A success that could not be recorded is not handed over in pieces either.
            Verdict::Unknown(_) => replies
                .pop()
                .filter(|kept| kept.1 != Ending::Applied)
                .map(|kept| kept.2),
            Verdict::Pending | Verdict::Refused(_) => None,
        };
        let audience = Audience {
            request: job.scope.request(),
            mcp_id: job.mcp_id(),
            inline_proof: job.inline_proof,
            refusal_status: job.scope.tool().refusal_status,
            entitled,
        };
        // A provider's "duplicate" says that it landed, but is not the answer that it gave then.
        let already;
        let verdict = match verdict {
            Verdict::Replay { at }
                if delivered.as_ref().is_some_and(|it| it.extensions.is_some()) =>
            {
                already = Verdict::Already { at: *at };
                &already
            }
            verdict => verdict,
        };
        let response = job.dress(verdict, record, delivered, audience);
        let elapsed = self.began.elapsed();
        report(
            record,
            &call.subject,
            verdict,
            response.status(),
            self.visit.sent(),
            (elapsed, self.at_provider),
        );
        if let Some(span) = self.span.take() {
            span.end(verdict.outcome().as_str(), &record.id);
        }
        if record.version == 0 {
            job.engine.journal.remember(record.clone());
        }
        job.line.answer(response);
    }
}
