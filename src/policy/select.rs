//! Choosing the tool for a buffered request. What could be taken in two ways is blocked.

mod choose;

use std::sync::Arc;

use self::choose::Chooser;
use super::index::{Found, Leaf, Reading};
use super::matcher::Protocol;
use super::{Caller, Class, Matched, Policies, Tool};
use crate::message::{Content, Request, method, path};

/// The tools that a request's head could match.
#[derive(Debug)]
pub struct Candidates<'a> {
    pub(super) policies: &'a Policies,
    pub(super) found: Found<'a>,
}

#[derive(Debug)]
pub enum Selection {
    Tool(Matched),
    None,
    Blocked {
        tool: Option<Arc<Tool>>,
        reason: String,
        too_large: bool,
    },
}

/// A tool, and its position in the policy.
type Choice = (usize, Matched);

impl<'a> Candidates<'a> {
    pub fn is_empty(&self) -> bool {
        self.found.hits.is_empty() && self.found.watchers.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &'a Arc<Tool>> {
        let positions = self.leaves().flat_map(|leaf| &leaf.all);
        positions.map(|&position| &self.policies.tools[position])
    }

    /// The largest `max_body` among the candidates.
    pub fn max_body(&self) -> Option<usize> {
        self.leaves().filter_map(|leaf| leaf.max_body).max()
    }

    /// Whether this is a message to a tool's MCP server that calls no tool, such as `initialize`.
    /// A client cannot make any call without these.
    pub fn is_mcp_session(&self, request: &Request) -> bool {
        let message = request.content().ok().and_then(Content::data);
        let mut hits = self.found.hits.iter();
        hits.any(|hit| hit.leaf.protocol == Protocol::Mcp && hit.reading == Reading::default())
            && self.found.overrides.is_empty()
            && !path::climbs_if_lax(request.head.uri.path())
            && message.is_some_and(|message| {
                message["jsonrpc"] == "2.0" && message["method"] != "tools/call"
            })
    }

    pub fn select(&self, request: &Request, caller: &Caller) -> Selection {
        let (policies, head) = (self.policies, &request.head);
        let may_hide_method = !self.found.watchers.is_empty()
            || policies.blocks_unmatched && method::may_be_in_body(head);
        let chosen = match may_hide_method.then(|| method::in_request(request)) {
            Some(Some(overrides)) if overrides != self.found.overrides => {
                let found = policies.index.find(&request.target, head, || overrides);
                Self { policies, found }.choose(request, caller, true)
            }
            Some(None) => self.choose_unread(request, caller),
            _ => self.choose(request, caller, !self.found.overrides.is_empty()),
        };
        match chosen {
            Ok(Some((_, matched))) => Selection::Tool(matched),
            Ok(None) => Selection::None,
            Err(blocked) => blocked.into(),
        }
    }

    /// The one tool for all readings of the request line.
    fn choose(
        &self,
        request: &Request,
        caller: &Caller,
        is_overridden: bool,
    ) -> Result<Option<Choice>, Blocked> {
        let mut chosen: Option<Choice> = None;
        // How many methods match a tool at the literal path, and at the lax one.
        let mut matches = [0, 0];
        for hits in self.found.hits.chunk_by(|a, b| a.reading == b.reading) {
            let chooser = Chooser {
                policies: self.policies,
                hits,
                request,
                caller,
                is_overridden,
            };
            if let Some(choice) = chooser.choose()? {
                matches[usize::from(hits[0].reading.is_lax)] += 1;
                chosen = Some(match chosen {
                    Some(other) => self.either(other, choice)?,
                    None => choice,
                });
            }
        }
        // A lax path that only has more segments need not match: ids often hold a `%2F`.
        let methods = 1 + self.found.overrides.len();
        if let Some((_, matched)) = &chosen
            && self.policies.blocks_unmatched
            && (matches[0] < methods
                || matches[1] < methods && path::climbs_if_lax(request.head.uri.path()))
        {
            let reason = "its path or method can also be read as a request that no tool matches, \
                          and the policy says `unmatched: block`";
            return Err(Blocked::new(&matched.tool, reason));
        }
        Ok(chosen)
    }

    /// For a body that may name any method.
    fn choose_unread(&self, request: &Request, caller: &Caller) -> Result<Option<Choice>, Blocked> {
        let chosen = self.choose(request, caller, true)?;
        let was_tried = |leaf: &Leaf| match &chosen {
            Some((at, _)) => leaf.all.contains(at),
            None => self.has_hit(leaf),
        };
        let Some(passed) = self.found.watchers.iter().find(|leaf| !was_tried(leaf)) else {
            return Ok(chosen);
        };
        let tool = &self.policies.tools[passed.all[0]];
        let reason = format!(
            "its body cannot be read, and a `_method` in it would make it a call of {}",
            tool.name
        );
        Err(Blocked::new(tool, reason))
    }

    /// The earlier of two readings' tools, unless a rule of the other would be lost.
    fn either(&self, first: Choice, second: Choice) -> Result<Choice, Blocked> {
        let is_same = first.0 == second.0;
        let (taken, (_, other)) = match first.0 <= second.0 {
            true => (first, second),
            false => (second, first),
        };
        let loses_rule = match is_same {
            true => taken.1.path != other.path && other.tool.guards_read(&["path"]),
            false => {
                other.tool.is_guarded()
                    || self.policies.access.has_agents()
                    || taken.1.tool.resends_blindly() && other.tool.class != Class::ReadOnly
            }
        };
        if !loses_rule {
            return Ok(taken);
        }
        let reason = format!(
            "its path or method can also be read as another call, of {}",
            other.tool.name
        );
        Err(Blocked::new(&taken.1.tool, reason))
    }

    fn leaves(&self) -> impl Iterator<Item = &'a Leaf> {
        let watchers = self.found.watchers.iter().copied();
        let hits = self.found.hits.iter().map(|hit| hit.leaf);
        hits.chain(watchers.filter(|leaf| !self.has_hit(leaf)))
    }

    fn has_hit(&self, leaf: &Leaf) -> bool {
        let mut hits = self.found.hits.iter();
        hits.any(|hit| std::ptr::eq(hit.leaf, leaf))
    }
}

struct Blocked {
    tool: Arc<Tool>,
    reason: String,
    too_large: bool,
}

impl Blocked {
    fn new(tool: &Arc<Tool>, reason: impl ToString) -> Self {
        Self {
            tool: tool.clone(),
            reason: reason.to_string(),
            too_large: false,
        }
    }
}

impl From<Blocked> for Selection {
    fn from(
        Blocked {
            tool,
            reason,
            too_large,
        }: Blocked,
    ) -> Self {
        Self::Blocked {
            tool: Some(tool),
            reason,
            too_large,
        }
    }
}
