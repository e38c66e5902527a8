//! A place in a request, as `credential`, `redact`, `dedupe.ignore` and `dedupe.mail` name it.

use std::fmt;

use http::HeaderName;
use serde_json::Value;

use super::error::{Checked, Fault};
use crate::message::pointer_tokens;

/// What is shown in place of a secret.
pub const REDACTED: &str = "[redacted]";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// Steps from the root of the body. `*` is every member or item.
    Body(Vec<String>),
    Query(String),
    Header(HeaderName),
    /// A capture of `match.path`.
    Path(String),
}

impl Field {
    pub(super) fn parse(text: &str) -> Checked<Self> {
        let parse = || {
            if let Some(steps) = pointer_tokens(text) {
                return Some(Self::Body(steps));
            }
            let steps = text
                .split(['.', '['])
                .map(|step| step.trim_end_matches(']').trim_matches(['"', '\'']));
            let mut steps: Vec<String> = steps.map(str::to_owned).collect();
            if steps.len() < 2
                || steps
                    .iter()
                    .any(|step| step.is_empty() || step.contains('?'))
            {
                return None;
            }
            Some(match steps.remove(0).as_str() {
                "body" => Self::Body(steps),
                "query" => Self::Query(
                    text.strip_prefix("query.")
                        .map_or_else(|| steps.join("."), str::to_owned),
                ),
                "headers" => Self::Header(steps.join(".").parse().ok()?),
                "path" => Self::Path(steps.join(".")),
                _ => return None,
            })
        };
        let remedy =
            "write `body.a.b`, `query.name`, `headers.name`, `path.name` or a JSON pointer";
        parse().ok_or_else(|| Fault::new(format!("`{text}` does not name a field"), remedy))
    }

    /// Takes this field out of a body, and returns what was there.
    pub fn remove(&self, body: &mut Value) -> Vec<Value> {
        let mut removed = Vec::new();
        self.visit(body, &mut |parent, step| match parent {
            Value::Object(map) if step != "*" => removed.extend(map.shift_remove(step)),
            // An item gives way to null, so that the others keep their places.
            other => removed.extend(children(other, step).into_iter().map(Value::take)),
        });
        removed
    }

    /// Changes this field wherever a body has it.
    pub fn edit(&self, body: &mut Value, mut change: impl FnMut(&mut Value)) {
        self.visit(body, &mut |parent, step| {
            children(parent, step).into_iter().for_each(&mut change);
        });
    }

    /// Overwrites this field wherever a body has it.
    pub fn redact(&self, body: &mut Value) {
        self.edit(body, |value| *value = REDACTED.into());
    }

    /// Overwrites this field in the value of an expression's variable. A response may quote it.
    pub(super) fn hide(&self, variable: &str, value: &mut Value) {
        let steps = match (self, variable) {
            (Self::Body(steps), "body") => steps.clone(),
            (Self::Body(steps), "response") => [&["body".into()], &steps[..]].concat(),
            (Self::Header(name), "response") => vec!["headers".into(), name.to_string()],
            (Self::Query(name), "query") | (Self::Path(name), "path") => vec![name.clone()],
            _ => return,
        };
        Self::Body(steps).redact(value);
    }

    fn visit(&self, body: &mut Value, act: &mut impl FnMut(&mut Value, &str)) {
        let Self::Body(steps) = self else { return };
        let Some((last, steps)) = steps.split_last() else {
            return;
        };
        let mut parents = vec![body];
        for step in steps {
            parents = parents
                .into_iter()
                .flat_map(|parent| children(parent, step))
                .collect();
        }
        parents.into_iter().for_each(|parent| act(parent, last));
    }
}

fn children<'a>(parent: &'a mut Value, step: &str) -> Vec<&'a mut Value> {
    match (parent, step) {
        (Value::Object(map), "*") => map.values_mut().collect(),
        (Value::Array(items), "*") => items.iter_mut().collect(),
        (Value::Object(map), name) => map.get_mut(name).into_iter().collect(),
        (Value::Array(items), index) => index
            .parse()
            .ok()
            .and_then(|at: usize| items.get_mut(at))
            .into_iter()
            .collect(),
        _ => Vec::new(),
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Body(steps) => write!(f, "body.{}", steps.join(".")),
            Self::Query(name) => write!(f, "query.{name}"),
            Self::Header(name) => write!(f, "headers.{name}"),
            Self::Path(name) => write!(f, "path.{name}"),
        }
    }
}
