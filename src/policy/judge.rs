//! What a response says of the attempt that drew it.

use std::fmt;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::RETRY_AFTER;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::units::MAX_DURATION;
use super::{Expr, Extra, Scope, Tool};
use crate::message::mcp::{self, Verdict};
use crate::message::{Content, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Means {
    /// The write took effect.
    Applied,
    /// This attempt had no effect.
    Rejected,
    /// This attempt had no effect; a later one may.
    RateLimit,
    /// It may have taken effect.
    Unknown,
    /// An earlier attempt took effect.
    Duplicate,
    /// The provider wants a follow-up, which continues the operation.
    Interim,
}

impl Means {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::Rejected => "rejected",
            Self::RateLimit => "rate-limit",
            Self::Unknown => "unknown",
            Self::Duplicate => "duplicate",
            Self::Interim => "interim",
        }
    }
}

impl fmt::Display for Means {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub means: Means,
    /// The longer of `Retry-After` and the rule's `wait`.
    pub wait: Option<Duration>,
    /// False if a rule says that sending again cannot help.
    pub retry: bool,
    /// A rejection that settles earlier attempts too.
    pub is_final: bool,
}

#[derive(Debug)]
pub(super) struct Rule {
    pub(super) when: Expr,
    pub(super) means: Means,
    pub(super) wait: Option<Expr>,
    pub(super) retry: bool,
    pub(super) is_final: bool,
}

impl Tool {
    /// `keyed`: the attempt carried an idempotency key. For MCP, the body of the response is the
    /// final JSON-RPC message.
    pub fn judge(&self, scope: &Scope, extra: &Extra, keyed: bool) -> Judgement {
        let mut judgement = Judgement {
            means: Means::Unknown,
            wait: None,
            retry: true,
            is_final: false,
        };
        let Some(reply) = extra.response else {
            return judgement;
        };
        let retry_after = reply
            .headers
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok());
        judgement.wait = retry_after.and_then(|text| wait(text, extra.now));
        for rule in &self.responses {
            match rule.when.test(scope, extra) {
                Ok(false) => continue,
                Ok(true) => {}
                Err(_) if reply.status == StatusCode::TOO_MANY_REQUESTS => {
                    return Judgement {
                        means: Means::RateLimit,
                        ..judgement
                    };
                }
                Err(_) => return judgement,
            }
            let asked =
                rule.wait
                    .as_ref()
                    .and_then(|expr| match expr.value(scope, extra).ok()? {
                        Value::String(text) => wait(&text, extra.now),
                        number => seconds(number.as_f64()?),
                    });
            return Judgement {
                means: rule.means,
                wait: judgement.wait.max(asked),
                retry: rule.retry,
                is_final: rule.is_final,
            };
        }
        judgement.means = by_status(reply.status, keyed);
        if self.is_mcp {
            judgement.means = by_message(scope, reply, judgement.means);
        }
        judgement
    }

    /// Whether a response can be judged only once its body is at hand.
    pub fn reads_response_body(&self) -> bool {
        let mut exprs = self
            .responses
            .iter()
            .flat_map(|rule| rule.wait.iter().chain([&rule.when]));
        self.is_mcp
            || exprs
                .any(|expr| expr.reads(&["response", "body"]) || expr.reads(&["response", "text"]))
    }
}

fn by_status(status: StatusCode, keyed: bool) -> Means {
    match status.as_u16() {
        200..=299 | 302 | 303 => Means::Applied,
        429 => Means::RateLimit,
        409 if keyed => Means::Unknown,
        300..=407 | 409..=499 => Means::Rejected,
        _ => Means::Unknown,
    }
}

fn by_message(scope: &Scope, reply: &Reply, by_status: Means) -> Means {
    let id = mcp::Call::of(scope.request()).map_or(&Value::Null, |call| call.id);
    let message = reply.content().ok().and_then(Content::data);
    match (
        message.map_or(Verdict::NotFinal, |message| Verdict::of(message, id)),
        by_status,
    ) {
        (_, Means::RateLimit | Means::Unknown) => by_status,
        (Verdict::IsError | Verdict::Error(mcp::INTERNAL_ERROR), _) => Means::Unknown,
        (Verdict::Error(_), _) | (Verdict::NotFinal, Means::Rejected) => Means::Rejected,
        (Verdict::NotFinal, _) => Means::Unknown,
        (Verdict::InputRequired, _) => Means::Interim,
        (Verdict::Result, _) => Means::Applied,
    }
}

/// Seconds, an HTTP date or an RFC 3339 time. `None` if it is unusable or past.
fn wait(text: &str, now: SystemTime) -> Option<Duration> {
    let text = text.trim();
    if let Ok(number) = text.parse() {
        return seconds(number);
    }
    let rfc3339 = || {
        chrono::DateTime::parse_from_rfc3339(text)
            .ok()
            .map(SystemTime::from)
    };
    let time = httpdate::parse_http_date(text).ok().or_else(rfc3339)?;
    Some(time.duration_since(now).ok()?.min(MAX_DURATION))
}

fn seconds(number: f64) -> Option<Duration> {
    let capped = number
        .is_finite()
        .then(|| number.min(MAX_DURATION.as_secs_f64()))?;
    Duration::try_from_secs_f64(capped).ok()
}
