//! Policy files, compiled into an immutable set: which tool a request is, and what that tool's rules
//! say of it. Apart from reading the files, nothing here does I/O. `docs/policies.md` is the
//! reference.

mod access;
mod amend;
mod case;
mod compile;
mod error;
mod expr;
mod field;
mod guard;
mod index;
mod judge;
mod key;
mod load;
mod matcher;
mod probe;
mod reconcile;
mod schema;
mod scope;
mod select;
mod source;
mod spec;
mod template;
#[cfg(test)]
mod tests;
mod tool;
mod typed;
mod units;
mod yaml;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use http::request::Parts;

pub use self::access::{Agent, Unauthorized, token_sha256};
pub use self::case::{Case, CaseRequest, CaseResponse, Expect, Finds, IdentityKind, InvalidCase};
pub use self::error::{LoadError, LoadErrors};
pub use self::expr::{EvalError, Expr};
pub use self::field::{Field, REDACTED};
pub use self::guard::{Precondition, Unmet};
pub use self::judge::{Judgement, Means};
pub use self::key::{Idempotency, KeyFormat, Mark, Place};
pub use self::probe::Probe;
pub use self::reconcile::{Page, Reconcile};
pub use self::scope::{Caller, Extra, Matched, Op, Scope};
pub use self::select::{Candidates, Selection};
pub use self::source::packs;
pub use self::spec::json_schema;
pub use self::tool::{Approval, Class, Dedupe, Failure, RateLimit, Repeat, Retry, Tool};
use crate::message::{Target, method};

#[derive(Debug)]
pub struct Policies {
    tools: Vec<Arc<Tool>>,
    /// The bundled packs' are read when first asked for.
    cases: OnceLock<Vec<Case>>,
    index: index::Index,
    access: access::Access,
    blocks_unmatched: bool,
    observes: bool,
}

impl Policies {
    /// From a file or a folder. With no path, every bundled pack.
    pub fn load(path: Option<&Path>) -> Result<Self, LoadErrors> {
        let sources = path.map_or(Ok(Vec::new()), source::read);
        load::load(&sources.map_err(|error| LoadErrors(vec![*error]))?)
    }

    /// `name` stands for the file in errors.
    pub fn parse(name: &str, text: &str) -> Result<Self, LoadErrors> {
        load::load(&[source::Source::new(name, text)])
    }

    /// In the order in which they are tried.
    pub fn tools(&self) -> &[Arc<Tool>] {
        &self.tools
    }

    /// Those of the files that were loaded. A used pack's are left out, since it may be amended.
    pub fn cases(&self) -> &[Case] {
        self.cases.get_or_init(load::bundled_cases)
    }

    /// Whether some tool names this host and port.
    pub fn names(&self, target: &Target) -> bool {
        self.index.names(target)
    }

    /// Each tool's hosts, as `name` or `*.name`, with the port if one is given.
    pub fn hosts(&self) -> impl Iterator<Item = (String, Option<u16>)> {
        let hosts = self.tools.iter().flat_map(|tool| &tool.matcher.hosts);
        hosts.map(|host| (host.sample(), host.port))
    }

    pub fn blocks_unmatched(&self) -> bool {
        self.blocks_unmatched
    }

    /// Whether the top-level `mode` is `observe`.
    pub fn observes(&self) -> bool {
        self.observes
    }

    pub fn candidates(&self, target: &Target, head: &Parts) -> Candidates<'_> {
        Candidates {
            policies: self,
            found: self.index.find(target, head, || method::in_head(head)),
        }
    }

    /// The agent that `token` proves. `Ok(None)` if the policy lists no agents.
    pub fn agent(
        &self,
        claimed: Option<&str>,
        token: Option<&str>,
    ) -> Result<Option<&Agent>, Unauthorized> {
        self.access.agent(claimed, token)
    }

    /// As [`Self::agent`], but on trust, for showing offline what an agent's call would do.
    pub fn agent_named(&self, id: Option<&str>) -> Result<Option<&Agent>, Unauthorized> {
        self.access.agent_named(id)
    }

    pub fn has_approvers(&self) -> bool {
        self.access.has_approvers()
    }

    /// The name of the approver that `token` proves.
    pub fn approver(&self, token: &str) -> Option<&str> {
        self.access.approver(token)
    }
}
