//! What a caller is told, and the words in which operators see it.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    /// The provider's reply to one of this request's attempts.
    Relay {
        attempt: u32,
        outcome: Outcome,
    },
    /// The stored answer if this caller may have it, and otherwise as `Already`.
    Replay {
        at: Time,
    },
    Already {
        at: Time,
    },
    /// With the reason why this request could not settle it, if there is one to give.
    Unknown(Option<String>),
    Pending,
    Refused(Refusal),
}

impl Verdict {
    pub fn outcome(&self) -> Outcome {
        match self {
            Self::Relay { outcome, .. } => *outcome,
            Self::Replay { .. } | Self::Already { .. } => Outcome::Reconciled,
            Self::Unknown(_) => Outcome::Unknown,
            Self::Pending => Outcome::PendingApproval,
            Self::Refused(refusal) => refusal.stop.outcome(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub stop: Stop,
    pub reason: String,
    /// Fields for programs, beside the reason.
    pub details: Option<Box<Value>>,
}

impl Refusal {
    pub fn new(stop: Stop, reason: impl Into<String>) -> Self {
        Self {
            stop,
            reason: reason.into(),
            details: None,
        }
    }

    pub fn with(self, details: Value) -> Self {
        Self {
            details: Some(Box::new(details)),
            ..self
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Blocked,
    TooLarge,
    Replan,
    /// Nothing reached the provider, or it is known that nothing took effect.
    Undelivered,
    /// Our own rate limit, with the time until it admits a call.
    Throttled(Duration),
    /// The journal is down, or the proxy is full or stopping.
    Unavailable,
}

impl Stop {
    pub fn outcome(self) -> Outcome {
        match self {
            Self::Blocked | Self::TooLarge => Outcome::Blocked,
            Self::Replan => Outcome::ReplanRequired,
            Self::Undelivered | Self::Throttled(_) | Self::Unavailable => Outcome::Failed,
        }
    }
}

/// The value of `Onceward-Outcome`. It is stored, so new values go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Executed,
    Reconciled,
    Failed,
    Blocked,
    PendingApproval,
    ReplanRequired,
    Unknown,
    Interim,
    Observed,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        Status::from(self).as_str()
    }
}

/// Where a record stands: its latest outcome, or a stage between two outcomes. Indexes store its
/// number, so new values go last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Executed,
    Reconciled,
    Failed,
    Blocked,
    PendingApproval,
    ReplanRequired,
    Unknown,
    Interim,
    Observed,
    InFlight,
    Approved,
    Expired,
}

impl Status {
    pub const ALL: [Self; 12] = [
        Self::Executed,
        Self::Reconciled,
        Self::Failed,
        Self::Blocked,
        Self::PendingApproval,
        Self::ReplanRequired,
        Self::Unknown,
        Self::Interim,
        Self::Observed,
        Self::InFlight,
        Self::Approved,
        Self::Expired,
    ];

    /// Those that retention never drops, and that each store lists from an index of their own.
    pub const UNRESOLVED: [Self; 4] = [
        Self::PendingApproval,
        Self::Approved,
        Self::InFlight,
        Self::Unknown,
    ];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Executed => "executed",
            Self::Reconciled => "reconciled",
            Self::Failed => "failed",
            Self::Blocked => "blocked",
            Self::PendingApproval => "pending_approval",
            Self::ReplanRequired => "replan_required",
            Self::Unknown => "unknown",
            Self::Interim => "interim",
            Self::Observed => "observed",
            Self::InFlight => "in_flight",
            Self::Approved => "approved",
            Self::Expired => "expired",
        }
    }
}

impl From<Outcome> for Status {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Executed => Self::Executed,
            Outcome::Reconciled => Self::Reconciled,
            Outcome::Failed => Self::Failed,
            Outcome::Blocked => Self::Blocked,
            Outcome::PendingApproval => Self::PendingApproval,
            Outcome::ReplanRequired => Self::ReplanRequired,
            Outcome::Unknown => Self::Unknown,
            Outcome::Interim => Self::Interim,
            Outcome::Observed => Self::Observed,
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let spelled = text.to_ascii_lowercase().replace('-', "_");
        Self::ALL
            .into_iter()
            .find(|status| status.as_str() == spelled)
            .ok_or_else(|| {
                format!(
                    "`{text}` is not a status: use one of {}",
                    Self::ALL.map(Self::as_str).join(", ")
                )
            })
    }
}
