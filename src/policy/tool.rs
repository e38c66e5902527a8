//! A compiled tool, with its defaults filled in.

use std::fmt;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use http::StatusCode;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::guard::Deny;
use super::judge::Rule;
use super::matcher::Matcher;
use super::schema::Schema;
use super::{Expr, Extra, Field, Idempotency, Precondition, Reconcile, Scope};

#[derive(Debug)]
pub struct Tool {
    pub name: Arc<str>,
    pub class: Class,
    /// By its own `mode`, or by the top-level one.
    pub observe: bool,
    pub is_mcp: bool,
    pub refusal_status: Option<StatusCode>,
    pub credential: Vec<Field>,
    pub redact: Vec<Field>,
    pub idempotency: Option<Idempotency>,
    pub dedupe: Dedupe,
    pub retry: Option<Retry>,
    pub timeout: Option<Duration>,
    pub deadline: Option<Duration>,
    /// In bytes, in place of the proxy's own limit.
    pub max_body: Option<usize>,
    pub rate_limit: Option<RateLimit>,
    /// Always there for `approval-bound`.
    pub approval: Option<Approval>,
    pub preconditions: Vec<Precondition>,
    pub reconcile: Option<Reconcile>,
    pub(super) matcher: Matcher,
    pub(super) schema: Option<Schema>,
    pub(super) deny: Vec<Deny>,
    pub(super) responses: Vec<Rule>,
}

impl Tool {
    /// The fields that are kept out of records and logs.
    pub fn hidden_fields(&self) -> impl Iterator<Item = &Field> {
        self.credential.iter().chain(&self.redact)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    /// Has no effect: it is retried freely, and never deduplicated.
    ReadOnly,
    /// Can be sent again: under a key if `idempotency` is given, or else because it sets state.
    Idempotent,
    /// Is sent again only if a lookup proves that it did not land.
    WriteOnceCheckable,
    /// Is never sent again once it may have landed.
    Irreversible,
    /// Always needs approval, and recovers as its `idempotency` or `reconcile` allows.
    ApprovalBound,
}

impl Class {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::ReadOnly => "read-only",
            Self::Idempotent => "idempotent",
            Self::WriteOnceCheckable => "write-once-checkable",
            Self::Irreversible => "irreversible",
            Self::ApprovalBound => "approval-bound",
        }
    }
}

impl fmt::Display for Class {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

#[derive(Debug)]
pub struct Dedupe {
    pub by: Vec<Expr>,
    pub ignore: Vec<Field>,
    /// The body fields that hold a mail.
    pub mail: Vec<Field>,
    pub account: Option<Expr>,
    pub window: Option<Duration>,
    pub repeat: Option<Repeat>,
}

impl Dedupe {
    /// The values of `by`. `None` if one is missing, null or empty, since every request without it
    /// would otherwise be the same operation.
    pub fn values(&self, scope: &Scope, now: SystemTime) -> Option<Vec<Value>> {
        if self.by.is_empty() || scope.has_several_fields() {
            return None;
        }
        let value = |expr: &Expr| expr.value(scope, &Extra::at(now)).ok();
        self.by
            .iter()
            .map(|expr| value(expr).filter(|value| !value.is_null() && value != ""))
            .collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Repeat {
    /// The stored answer.
    Replay,
    /// An error that says ALREADY EXECUTED.
    Refuse,
}

#[derive(Clone, Debug)]
pub struct Retry {
    /// Counts the first.
    pub attempts: u32,
    pub failures: Vec<Failure>,
    pub initial: Duration,
    pub max: Duration,
    pub retry_after: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Failure {
    RateLimit,
    ServerError,
    Timeout,
    Transport,
}

#[derive(Debug)]
pub struct RateLimit {
    /// Of one token.
    pub period: Duration,
    pub burst: NonZeroU32,
    pub by: Option<Expr>,
}

#[derive(Debug)]
pub struct Approval {
    pub when: Option<Expr>,
    pub hold: Duration,
    pub expires: Duration,
}
