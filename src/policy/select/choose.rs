//! The first tool that takes a request's body, under one reading of its request line.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use foldhash::HashSet;
use serde_json::Value;
use smallvec::SmallVec;

use super::{Blocked, Choice};
use crate::message::graphql::{Budget, RootField, Source, Unreadable};
use crate::message::{Content, Request, mcp, path};
use crate::policy::index::{Hit, Leaf};
use crate::policy::matcher::Protocol;
use crate::policy::scope::View;
use crate::policy::{Caller, Class, Extra, Matched, Policies, Tool};

/// Positions in the policy's list of tools.
type Positions = SmallVec<[usize; 4]>;
/// The position of the tool in whose name the request is blocked, and why.
type Objection = (usize, String);

const SEVERAL: &str =
    "the GraphQL request runs several root fields: send each in a request of its own";

pub(super) struct Chooser<'a> {
    pub(super) policies: &'a Policies,
    pub(super) hits: &'a [Hit<'a>],
    pub(super) request: &'a Request,
    pub(super) caller: &'a Caller,
    /// The request may name another method than its own.
    pub(super) is_overridden: bool,
}

impl Chooser<'_> {
    pub(super) fn choose(&self) -> Result<Option<Choice>, Blocked> {
        let content = self.request.content().map_err(|malformed| Blocked {
            too_large: malformed.is_too_large(),
            ..Blocked::new(self.tool(self.hits[0].leaf.all[0]), malformed)
        })?;
        let mut positions = self.named(Protocol::Http, "");
        let mut objections = Vec::new();
        for protocol in [Protocol::Mcp, Protocol::Graphql] {
            let Some(first) = self.leaves(protocol).map(|leaf| leaf.all[0]).min() else {
                continue;
            };
            let found = match protocol {
                Protocol::Mcp => self.mcp(content, first),
                _ => self.graphql(content, first),
            };
            match found {
                Ok(found) => positions.extend(found),
                Err(objection) => objections.push(objection),
            }
        }
        positions.sort_unstable();
        // An objection stands where its tool does: an earlier tool still comes first.
        let objection = objections.into_iter().min();
        for position in positions {
            if objection.as_ref().is_some_and(|(at, _)| *at < position) {
                break;
            }
            if let Some(matched) = self.try_tool(self.tool(position))? {
                return Ok(Some((position, matched)));
            }
        }
        objection.map_or(Ok(None), |(at, reason)| {
            Err(Blocked::new(self.tool(at), reason))
        })
    }

    fn try_tool(&self, tool: &Arc<Tool>) -> Result<Option<Matched>, Blocked> {
        if let Some(reason) = tool.ambiguity(self.request, self.is_overridden) {
            return Err(Blocked::new(tool, reason));
        }
        let lax = self.hits[0]
            .reading
            .is_lax
            .then(|| path::lax(self.request.head.uri.path()))
            .flatten();
        let path = lax.as_deref().unwrap_or(self.request.path());
        let path = tool
            .matcher
            .routes
            .iter()
            .find_map(|route| route.capture(path));
        let matched = Matched {
            tool: tool.clone(),
            path: path.unwrap_or_default(),
        };
        let Some(when) = &tool.matcher.when else {
            return Ok(Some(matched));
        };
        let view = View {
            request: self.request,
            matched: &matched,
            caller: self.caller,
            graphql_body: &OnceLock::new(),
        };
        match when.test_in(view, &Extra::at(SystemTime::now())) {
            Ok(holds) => Ok(holds.then_some(matched)),
            Err(error) => Err(Blocked::new(tool, format!("match.when {error}"))),
        }
    }

    fn mcp(&self, content: &Content, first: usize) -> Result<Positions, Objection> {
        let called = |message: &Value| match mcp::Call::in_message(message) {
            _ if mcp::is_ambiguous(message) => Err((
                first,
                "the JSON-RPC message can be read in more than one way".to_owned(),
            )),
            Some(call) => Ok(self.named(Protocol::Mcp, call.tool)),
            None => Ok(Positions::new()),
        };
        match content {
            Content::Empty => Ok(Positions::new()),
            Content::Opaque(_) => Err((first, "the body is not JSON that can be read".into())),
            Content::Data(Value::Array(batch)) => self.refuse_batch(batch, called),
            Content::Data(message) => called(message),
        }
    }

    fn graphql(&self, content: &Content, first: usize) -> Result<Positions, Objection> {
        let object = |why: Unreadable| (first, why.to_string());
        let mentioned = |source: &Source| -> Positions {
            let tools = source
                .words()
                .flat_map(|word| self.named(Protocol::Graphql, word));
            tools.collect::<HashSet<_>>().into_iter().collect()
        };
        match content {
            Content::Empty if self.request.query().is_empty() => Ok(Positions::new()),
            Content::Data(Value::Array(batch)) => {
                let mut budget = Budget::default();
                self.refuse_batch(batch, |message| {
                    let source = Source::in_message(message).map_err(object)?;
                    if mentioned(&source).is_empty() {
                        return Ok(Positions::new());
                    }
                    let fields = source.parse(&mut budget).map_err(object)?.fields;
                    Ok(fields
                        .iter()
                        .flat_map(|field| self.serving(field))
                        .collect())
                })
            }
            _ => {
                let mentioned = mentioned(&Source::of(self.request).map_err(object)?);
                if mentioned.is_empty() {
                    return Ok(mentioned);
                }
                match self
                    .request
                    .graphql()
                    .map(|operation| &operation.fields[..])
                {
                    Ok([field]) => Ok(self.serving(field)),
                    Ok(fields) => {
                        let each: Vec<_> = fields.iter().map(|field| self.serving(field)).collect();
                        self.several(&each, SEVERAL)
                    }
                    // The provider's parser may take what ours does not. Then the request may run
                    // any field that it mentions, and others.
                    Err(why) => self.several(&[mentioned, Positions::new()], &why.to_string()),
                }
            }
        }
    }

    /// Several root fields are one operation only if no rule is lost by that: guards see one
    /// field, and one key or mark cannot cover them all. `each` has the tools of each field.
    fn several(&self, each: &[Positions], reason: &str) -> Result<Positions, Objection> {
        let mut all: Positions = each.iter().flatten().copied().collect();
        all.sort_unstable();
        all.dedup();
        let refuse = |at| Err((at, reason.to_owned()));
        if let Some(&guarded) = all.iter().find(|&&at| self.tool(at).is_guarded()) {
            return refuse(guarded);
        }
        let is_shared = |at: usize| each.iter().all(|serving| serving.contains(&at));
        let is_write = |at: &&usize| self.tool(**at).class != Class::ReadOnly;
        let Some(&write) = all.iter().find(is_write) else {
            return Ok(all.into_iter().filter(|&at| is_shared(at)).collect());
        };
        let is_restricted = self.policies.blocks_unmatched || self.policies.access.has_agents();
        let is_uniform = each
            .iter()
            .all(|serving| serving.iter().min() == Some(&write));
        if is_restricted && !is_uniform {
            return refuse(write);
        }
        // Such a tool treats a call without its key or mark as irreversible.
        let is_cautious = |tool: &Tool| {
            !tool.resends_blindly()
                && tool
                    .reconcile
                    .as_ref()
                    .is_none_or(|lookup| lookup.mark.is_some() || tool.idempotency.is_some())
        };
        let fits = |&at: &usize| {
            is_cautious(self.tool(at)) || is_uniform && self.tool(at).resends_blindly()
        };
        let fitting: Positions = all.iter().copied().filter(fits).collect();
        match fitting.is_empty() && !all.iter().all(|&at| self.tool(at).resends_blindly()) {
            true => refuse(write),
            false => Ok(fitting),
        }
    }

    /// A batch has one response for many calls, so no call in it can be protected.
    fn refuse_batch(
        &self,
        batch: &[Value],
        mut called: impl FnMut(&Value) -> Result<Positions, Objection>,
    ) -> Result<Positions, Objection> {
        for message in batch {
            let needs_care = |&at: &usize| {
                let tool = self.tool(at);
                tool.class != Class::ReadOnly
                    || tool.is_guarded()
                    || self.policies.access.has_agents()
            };
            if let Some(at) = called(message)?.into_iter().find(needs_care) {
                return Err((
                    at,
                    "the call is part of a batch: send it in a request of its own".into(),
                ));
            }
        }
        Ok(Positions::new())
    }

    /// Read-only tools take queries, and the others mutations.
    fn serving(&self, field: &RootField) -> Positions {
        let mut positions = self.named(Protocol::Graphql, &field.name);
        positions.retain(|at| (self.tool(*at).class != Class::ReadOnly) == field.is_mutation);
        positions
    }

    fn named(&self, protocol: Protocol, name: &str) -> Positions {
        let mut positions = Positions::new();
        for leaf in self.leaves(protocol) {
            let takes =
                |at: &&usize| protocol == Protocol::Http || self.tool(**at).matcher.has_name(name);
            positions.extend(
                leaf.named
                    .get(name)
                    .into_iter()
                    .flatten()
                    .chain(leaf.unnamed.iter().filter(takes))
                    .copied(),
            );
        }
        positions
    }

    fn leaves(&self, protocol: Protocol) -> impl Iterator<Item = &Leaf> {
        self.hits
            .iter()
            .map(|hit| hit.leaf)
            .filter(move |leaf| leaf.protocol == protocol)
    }

    fn tool(&self, position: usize) -> &Arc<Tool> {
        &self.policies.tools[position]
    }
}
