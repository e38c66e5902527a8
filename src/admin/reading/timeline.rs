//! A proof's decisions, attempts and lookups as one list of events.

use std::time::Duration;

use super::{Tone, printable, time};
use crate::operation::{
    AttemptView, CheckResult, CheckView, DecisionKind, DecisionView, Ending, Proof, Time,
};
use crate::telemetry::Brief;

/// One entry of a timeline.
#[derive(Debug)]
pub struct Event {
    pub at: Time,
    pub took: Option<Duration>,
    /// How long nothing had happened, if that was long enough to notice.
    pub waited: Option<Duration>,
    pub tone: Tone,
    pub title: String,
    pub detail: Option<String>,
    /// Orders what happened within one millisecond.
    rank: u8,
}

impl Event {
    fn new(at: &str, rank: u8, tone: Tone, title: String, detail: Option<&str>) -> Self {
        Self {
            at: time(at),
            took: None,
            waited: None,
            tone,
            title,
            detail: detail.map(printable),
            rank,
        }
    }

    fn lasting(self, millis: Option<f64>) -> Self {
        let took = millis.and_then(|millis| Duration::try_from_secs_f64(millis / 1e3).ok());
        Self { took, ..self }
    }

    /// Its place in time, as `+1.2s`.
    pub fn offset(&self, proof: &Proof) -> String {
        match self.at.since(time(&proof.created_at)) {
            Duration::ZERO => "0".to_owned(),
            since if since < Duration::from_secs(1) => format!("+{}ms", since.as_millis()),
            since => format!("+{}", Brief(since)),
        }
    }
}

/// Decisions, attempts and lookups, in the order in which they began.
pub fn timeline(proof: &Proof) -> Vec<Event> {
    let mut events: Vec<_> = (proof.decisions.iter().map(decision))
        .chain(proof.attempts.iter().map(attempt))
        .chain(proof.checks.iter().map(check))
        .collect();
    events.sort_by_key(|event| (event.at, event.rank));
    let mut busy_until = events.first().map_or(Time(0), |first| first.at);
    for event in &mut events {
        let idle = event.at.since(busy_until);
        event.waited = Some(idle).filter(|idle| idle.as_millis() >= 50);
        busy_until = busy_until.max(event.at + event.took.unwrap_or_default());
    }
    events
}

fn decision(decision: &DecisionView) -> Event {
    use DecisionKind as Kind;
    let (rank, tone) = match decision.decision {
        Kind::ApprovalRequested => (0, Tone::Waiting),
        Kind::Approved => (0, Tone::Landed),
        Kind::Continued | Kind::Observed => (0, Tone::Plain),
        Kind::PreconditionsMet | Kind::Committed | Kind::Retried => (2, Tone::Plain),
        Kind::Replayed | Kind::RepeatRefused | Kind::ResolvedLanded => (5, Tone::Saved),
        Kind::TimedOut | Kind::Stopped => (5, Tone::Doubt),
        Kind::Refused | Kind::Denied | Kind::Expired | Kind::ResolvedNotLanded => {
            (5, Tone::Stopped)
        }
    };
    let title = match &decision.by {
        Some(by) => format!("{} by {by}", decision.summary),
        None => decision.summary.clone(),
    };
    let reason = decision.reason.as_deref();
    Event::new(&decision.at, rank, tone, printable(&title), reason)
}

fn attempt(attempt: &AttemptView) -> Event {
    let (tone, words) = match attempt.result {
        None => (Tone::Waiting, "awaiting its answer"),
        Some(Ending::Applied) => (Tone::Landed, "applied"),
        Some(Ending::Duplicate) => (Tone::Saved, "the provider already had it"),
        Some(Ending::Unknown) => (Tone::Doubt, "outcome unknown"),
        Some(Ending::NotSent) => (Tone::Stopped, "not sent"),
        Some(Ending::Rejected) => (Tone::Stopped, "rejected"),
        Some(Ending::RateLimit) => (Tone::Stopped, "rate limited"),
        Some(Ending::Interim) => (Tone::Waiting, "the provider asked for more"),
    };
    let status = attempt.status.map(|status| format!(" (HTTP {status})"));
    let title = format!(
        "attempt {}: {words}{}",
        attempt.number,
        status.unwrap_or_default()
    );
    Event::new(&attempt.at, 3, tone, title, attempt.detail.as_deref()).lasting(attempt.duration_ms)
}

fn check(check: &CheckView) -> Event {
    let (rank, tone, title) = match check.result {
        CheckResult::Found => (4, Tone::Saved, "lookup: found at the provider"),
        CheckResult::Absent => (1, Tone::Plain, "lookup: not at the provider"),
        CheckResult::Inconclusive => (4, Tone::Doubt, "lookup: inconclusive"),
    };
    let detail = check.detail.as_deref();
    Event::new(&check.at, rank, tone, title.to_owned(), detail).lasting(Some(check.duration_ms))
}
