//! What is checked before a call has any effect: schema, `deny`, approval and preconditions.

use std::time::SystemTime;

use http::HeaderName;
use http::header::{CONNECTION, CONTENT_ENCODING, CONTENT_TYPE};
use serde_json::Value;

use super::matcher::Protocol;
use super::{Class, EvalError, Expr, Extra, Probe, Scope, Tool};
use crate::message::Request;

#[derive(Debug)]
pub(super) struct Deny {
    pub(super) when: Expr,
    pub(super) message: Option<String>,
}

impl Tool {
    /// The schema, then `deny`. The text names the rule and the field.
    pub fn guard(&self, scope: &Scope, now: SystemTime) -> Result<(), String> {
        if let Some(schema) = &self.schema {
            schema.check(
                scope
                    .view()
                    .body()
                    .map_err(|why| format!("schema: {why}"))?,
            )?;
        }
        for Deny { when, message } in &self.deny {
            let rule = when.source();
            match (when.test(scope, &Extra::at(now)), message) {
                (Ok(false), _) => {}
                (Ok(true), Some(message)) => return Err(format!("{message} (deny rule `{rule}`)")),
                (Ok(true), None) => return Err(format!("deny rule `{rule}` holds")),
                (Err(error), _) => return Err(format!("deny rule {error}")),
            }
        }
        Ok(())
    }

    pub fn needs_approval(&self, scope: &Scope, now: SystemTime) -> Result<bool, EvalError> {
        match self.approval.as_ref().map(|approval| &approval.when) {
            Some(Some(when)) => when.test(scope, &Extra::at(now)),
            always => Ok(always.is_some()),
        }
    }

    /// Whether it may stop a call, so that a caller could gain by avoiding it.
    pub(super) fn is_guarded(&self) -> bool {
        self.schema.is_some()
            || !self.deny.is_empty()
            || self.approval.is_some()
            || !self.preconditions.is_empty()
            || self.rate_limit.is_some()
    }

    /// Whether it sends again after an unknown outcome with no key or lookup to make that safe.
    pub(super) fn resends_blindly(&self) -> bool {
        self.class == Class::ReadOnly
            || self.class == Class::Idempotent && self.idempotency.is_none()
    }

    /// Whether a rule that can stop a call may depend on the value at `path`.
    pub(super) fn guards_read(&self, path: &[&str]) -> bool {
        self.is_guarded() && self.guards().any(|guard| guard.reads(path))
    }

    fn guards(&self) -> impl Iterator<Item = &Expr> {
        let deny = self.deny.iter().map(|deny| &deny.when);
        deny.chain(self.approval.iter().flat_map(|approval| &approval.when))
            .chain(self.preconditions.iter().map(|it| &it.expect))
            .chain(&self.matcher.when)
    }

    /// Why the provider might act on another request than the guards would see.
    pub(super) fn ambiguity(&self, request: &Request, is_overridden: bool) -> Option<String> {
        if !self.is_guarded() {
            return None;
        }
        let checks_body = || self.schema.is_some() || self.guards_read(&["body"]);
        if request.has_two_readings() && checks_body() {
            return Some(
                "the body is JSON but its Content-Type says form, and it can be read as either"
                    .into(),
            );
        }
        if is_overridden && self.guards_read(&["method"]) {
            return Some("its method is checked, but it may ask the server to use another".into());
        }
        let headers = &request.head.headers;
        let lists = headers.get_all(CONNECTION).into_iter();
        let listed = lists.flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
        let mut removed = listed.filter_map(|name| HeaderName::from_bytes(name.trim_ascii()).ok());
        let is_checked = |name: &HeaderName| {
            headers.contains_key(name)
                && (self
                    .guards()
                    .any(|guard| guard.names(&["headers", name.as_str()]))
                    || [CONTENT_TYPE, CONTENT_ENCODING].contains(name) && checks_body())
        };
        if let Some(name) = removed.find(is_checked) {
            return Some(format!(
                "`{name}` is checked, but the Connection header keeps it from the provider"
            ));
        }
        if self.matcher.protocol != Protocol::Http {
            return None;
        }
        // Many providers merge the query into the body's parameters.
        let mut names = request
            .query()
            .iter()
            .filter_map(|(name, _)| name.split('[').next());
        let moved = names.find(|name| {
            let in_schema = self
                .schema
                .iter()
                .flat_map(|schema| &schema.fields)
                .any(|field| field == name);
            (in_schema || self.guards().any(|guard| guard.names(&["body", name])))
                && !self.guards_read(&["query", name])
        });
        moved.map(|name| format!("`{name}` is checked in the body, but was sent in the query"))
    }
}

#[derive(Debug)]
pub struct Precondition {
    pub probe: Option<Probe>,
    pub expect: Expr,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Unmet {
    pub message: String,
    /// The expression.
    pub expected: String,
    /// The values that it read, by their names in it.
    pub found: Value,
}

impl Precondition {
    /// `extra` has the probe's response, if there is a probe. An error means that there is no answer.
    pub fn check(&self, scope: &Scope, extra: &Extra) -> Result<Option<Unmet>, EvalError> {
        let answer = self
            .probe
            .as_ref()
            .map(|probe| probe.answer(extra.response, &self.expect));
        let answer = answer.transpose().map_err(|why| self.expect.failure(why))?;
        let extra = Extra {
            response: answer.as_deref(),
            ..*extra
        };
        Ok((!self.expect.test(scope, &extra)?).then(|| Unmet {
            message: self.message.clone(),
            expected: self.expect.source().to_owned(),
            found: self.expect.inputs(scope, &extra),
        }))
    }
}
