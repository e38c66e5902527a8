//! A proof put into words, for the console, the command line and notifications.
//! Whatever comes out of here is safe to print on a terminal.

mod timeline;

use std::iter;
use std::time::Duration;

use serde_json::Value;

pub use self::timeline::{Event, timeline};
use crate::operation::{FinalOutcome, Id, Proof, RetryAdvice, Status, Time};
use crate::telemetry::{Brief, Printable};

pub const UNRESOLVED: [Status; 4] = [
    Status::PendingApproval,
    Status::Approved,
    Status::InFlight,
    Status::Unknown,
];

pub fn is_finished(status: Status) -> bool {
    !UNRESOLVED.contains(&status) && status != Status::Interim
}

/// What a colour says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Landed,
    /// A duplicate was stopped, or a lost answer made good.
    Saved,
    Waiting,
    Doubt,
    Stopped,
    Plain,
}

impl From<Status> for Tone {
    fn from(status: Status) -> Self {
        match status {
            Status::Executed => Self::Landed,
            Status::Reconciled => Self::Saved,
            Status::PendingApproval | Status::Approved | Status::InFlight => Self::Waiting,
            Status::Unknown => Self::Doubt,
            Status::Failed | Status::Blocked | Status::ReplanRequired => Self::Stopped,
            Status::Interim | Status::Observed | Status::Expired => Self::Plain,
        }
    }
}

/// Whether it took effect, in a few words.
pub fn verdict(proof: &Proof) -> &'static str {
    match (proof.status, proof.final_outcome) {
        (Status::Observed, _) => "Observed only",
        (Status::PendingApproval, _) => "Waiting for approval",
        (Status::Approved, _) => "Approved, and not yet run",
        (Status::InFlight, _) => "In flight",
        (_, FinalOutcome::Succeeded | FinalOutcome::AlreadySucceeded) => "It took effect",
        (_, FinalOutcome::NotExecuted) => "It took no effect",
        (_, FinalOutcome::Unknown) => "It may have taken effect",
    }
}

/// What follows the [`verdict`]. The proof's guidance speaks to the agent, so where a person must
/// act, this speaks to them.
pub fn advice(proof: &Proof) -> String {
    let text = match (proof.status, proof.retry) {
        (Status::PendingApproval, _) if is_partial(proof) => {
            "Nothing has been sent. Part of this call is NOT shown, because it was too large to \
             store or is not text, and that part may say anything. Deny it, unless you know from \
             elsewhere what it holds: if you approve it unseen, all of it is sent."
        }
        (Status::PendingApproval, _) => {
            "Nothing has been sent. If you approve, it runs once, with exactly these parameters: \
             now if the agent is still waiting, or else when the agent sends it again."
        }
        (Status::Unknown, RetryAdvice::Allowed) => {
            "It settles itself if the agent sends the same request again, which is safe. If the \
             agent has moved on, look for it at the provider and record what you find."
        }
        (Status::Unknown, RetryAdvice::Blocked) => {
            "It will not be sent again until someone knows. Look for it at the provider and record \
             what you find. Saying that it did not land lets the agent send it again, so be sure."
        }
        _ => (proof
            .guidance
            .strip_prefix(&format!("{}. ", verdict(proof))))
        .unwrap_or(&proof.guidance),
    };
    text.to_owned()
}

/// Whether some of the call was left out of its record, other than by redaction. It goes by the
/// notes that stand in for what is missing: an agent that imitates one only invites more care.
pub fn is_partial(proof: &Proof) -> bool {
    fn is_note(text: &str) -> bool {
        let endings = [
            " more bytes]",
            " more are not stored]",
            " bytes that are not JSON or a form]",
        ];
        endings.iter().any(|ending| text.ends_with(ending))
    }
    fn has_note(value: &Value) -> bool {
        match value {
            Value::String(text) => is_note(text),
            Value::Array(items) => items.iter().any(has_note),
            Value::Object(members) => members
                .iter()
                .any(|(name, it)| is_note(name) || has_note(it)),
            _ => false,
        }
    }
    is_note(&proof.request) || has_note(&proof.params)
}

/// What identifies the operation, by name.
pub fn facts(proof: &Proof) -> Vec<(&'static str, String)> {
    let id = proof.execution_id.to_string();
    let expires = proof.approval_expires_at.as_ref();
    let facts = [
        ("Execution", Some(&id)),
        ("Request", Some(&proof.request)),
        ("Class", Some(&proof.class)),
        ("Agent", proof.agent_id.as_ref()),
        ("Workflow", proof.workflow.as_ref()),
        ("Provider key", proof.idempotency_key.as_ref()),
        ("Caller's key", proof.caller_key.as_ref()),
        ("Decided by", proof.approver.as_ref()),
        ("Began", Some(&proof.created_at)),
        (
            "Approval ends",
            expires.filter(|_| !is_finished(proof.status)),
        ),
    ];
    let known = |(name, value): (_, Option<&String>)| Some((name, printable(value?)));
    facts.into_iter().filter_map(known).collect()
}

/// The random part, which is nearly always enough to name a record.
pub fn short_id(id: Id) -> String {
    format!("{:08x}", id.random())
}

pub fn age(span: Duration) -> String {
    Brief(Duration::from_secs(span.as_secs().max(1))).to_string()
}

/// What came of the latest attempt.
pub fn last_reply(proof: &Proof) -> Option<String> {
    let attempt = proof.attempts.last()?;
    let status = attempt.status.map(|status| format!("HTTP {status}"));
    let detail = attempt.detail.as_deref().map(printable);
    let said: Vec<_> = status.into_iter().chain(detail).collect();
    Some(match attempt.result {
        None => "its answer is still awaited".to_owned(),
        Some(_) if said.is_empty() => "no answer".to_owned(),
        Some(_) => said.join(": "),
    })
}

/// How many of a workflow's steps landed, and how the others stand.
pub fn progress<'a>(
    steps: impl IntoIterator<Item = &'a Proof>,
) -> [(Tone, usize, &'static str); 5] {
    let mut counts = [
        (Tone::Landed, 0, "landed"),
        (Tone::Doubt, 0, "may have landed"),
        (Tone::Waiting, 0, "waiting"),
        (Tone::Stopped, 0, "took no effect"),
        (Tone::Plain, 0, "only read or observed"),
    ];
    for step in steps {
        let at = match (step.status, Tone::from(step.status)) {
            _ if step.class == "read-only" => 4,
            (Status::Observed, _) => 4,
            (_, Tone::Landed | Tone::Saved) => 0,
            (_, Tone::Doubt) | (Status::InFlight, _) => 1,
            (_, Tone::Waiting) | (Status::Interim, _) => 2,
            (_, Tone::Stopped | Tone::Plain) => 3,
        };
        counts[at].1 += 1;
    }
    counts
}

/// Parameters as a flat list, such as `items[0].sku` and its value.
pub fn fields(params: &Value) -> impl Iterator<Item = (String, String)> {
    let mut stack = vec![(String::new(), params)];
    iter::from_fn(move || {
        loop {
            let (path, value) = stack.pop()?;
            // Every field below repeats it, so its length must be bounded.
            let parent = shorten(&path, 200);
            match value {
                Value::Object(members) if !members.is_empty() => {
                    let dot = if path.is_empty() { "" } else { "." };
                    let below = |name: &str| format!("{parent}{dot}{}", step(name));
                    stack.extend(members.iter().rev().map(|(name, it)| (below(name), it)));
                }
                Value::Array(items) if !items.is_empty() => {
                    let items = items.iter().enumerate().rev();
                    stack.extend(items.map(|(at, item)| (format!("{parent}[{at}]"), item)));
                }
                Value::Null | Value::Object(_) if path.is_empty() => {}
                _ if path.is_empty() => stack.push(("body".to_owned(), value)),
                Value::String(text) if !text.is_empty() => return Some((path, printable(text))),
                other => return Some((path, other.to_string())),
            }
        }
    })
}

/// A name, quoted if it could pass for the path of another field.
fn step(name: &str) -> String {
    match name.is_empty() || name.contains(['.', '[', '"', ' ']) {
        true => format!("{name:?}"),
        false => printable(name),
    }
}

/// The request without its origin, and its first parameters: enough to tell the steps of a batch apart.
pub fn gist(proof: &Proof, limit: usize) -> String {
    let (method, url) = proof
        .request
        .split_once(' ')
        .unwrap_or((&proof.request, ""));
    let path = url
        .match_indices('/')
        .nth(2)
        .map_or(url, |(at, _)| &url[at..]);
    let mut text = printable(&format!("{method} {}", shorten(path, limit / 2)));
    for (name, value) in fields(&proof.params).take(limit / 4) {
        text.extend([" ", &name, "=", &shorten(&value, 40)]);
    }
    shorten(&text, limit)
}

/// Others' text, made printable and cut to fit.
pub fn clip(text: &str, limit: usize) -> String {
    shorten(&printable(text), limit)
}

/// At most `limit` characters, with a mark where it was cut.
pub fn shorten(text: &str, limit: usize) -> String {
    match text.chars().nth(limit) {
        None => text.to_owned(),
        Some(_) => text.chars().take(limit - 1).chain(['…']).collect(),
    }
}

/// Reads one of a proof's times.
pub fn time(text: &str) -> Time {
    humantime::parse_rfc3339(text).map_or(Time(0), Time::from)
}

fn printable(text: &str) -> String {
    Printable(text).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_flat_and_cannot_imitate_each_other() {
        let params = json!({"a": {"b": 1}, "a.b": "x\ny", "list": [true, {"c": ""}], "none": {}});
        let lines: Vec<_> = fields(&params)
            .map(|(name, value)| format!("{name}={value}"))
            .collect();
        let expected = r#"a.b=1 "a.b"=x\ny list[0]=true list[1].c="" none={}"#;
        assert_eq!(lines.join(" "), expected);
        assert!(fields(&json!("text")).eq([("body".into(), "text".into())]));
        assert_eq!(fields(&Value::Null).count(), 0);
        let long = json!({"k".repeat(5000): vec![1; 100]});
        assert!(fields(&long).all(|(name, _)| name.len() < 210));
    }
}
