//! Tools by host, path and method, so that finding them costs the same however many there are.

use std::sync::Arc;

use foldhash::HashMap;
use http::Method;
use http::request::Parts;
use smallvec::SmallVec;

use super::matcher::{Affixes, Methods, Protocol, Route, Segment, segments};
use super::{Class, Tool};
use crate::message::method::{self, Overrides};
use crate::message::{Scheme, Target, path};

#[derive(Debug, Default)]
pub(super) struct Index {
    hosts: HashMap<String, Site>,
    suffixes: HashMap<String, Site>,
}

/// Paths by port. `None` is any port.
type Site = Vec<(Option<u16>, Node)>;

#[derive(Debug, Default)]
struct Node {
    /// By their text in lower case.
    fixed: HashMap<Vec<u8>, Node>,
    captures: Vec<(Affixes, Node)>,
    here: Vec<Leaf>,
    here_and_below: Vec<Leaf>,
}

/// The tools that share a place, methods and protocol, by their positions in the policy.
#[derive(Debug)]
pub(super) struct Leaf {
    methods: Methods,
    pub(super) protocol: Protocol,
    pub(super) max_body: Option<usize>,
    /// One of them can stop a write that is not a POST, so a caller could gain by hiding its method.
    is_watchful: bool,
    pub(super) all: Vec<usize>,
    /// By MCP tool or GraphQL field.
    pub(super) named: HashMap<String, Vec<usize>>,
    /// Those with no name to look up, or with a `*` in it.
    pub(super) unnamed: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Hit<'a> {
    pub(super) leaf: &'a Leaf,
    pub(super) reading: Reading,
}

/// One way in which a server might take the request line. The default is the literal one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Reading {
    pub(super) is_lax: bool,
    /// Which method: the request's own, or the n-th override.
    method: usize,
}

/// What a request's head leads to.
#[derive(Debug, Default)]
pub(super) struct Found<'a> {
    /// By reading, then in the policy's order.
    pub(super) hits: SmallVec<[Hit<'a>; 2]>,
    pub(super) overrides: Overrides,
    /// Those at its path that a `_method` in its body could reach, and that could stop it.
    pub(super) watchers: Vec<&'a Leaf>,
}

impl Index {
    pub(super) fn new(tools: &[Arc<Tool>], has_agents: bool) -> Self {
        let mut index = Self::default();
        for (position, tool) in tools.iter().enumerate() {
            let is_watchful = (has_agents || tool.is_guarded())
                && !tool.observe
                && tool.class != Class::ReadOnly
                && tool.matcher.methods != Methods::Listed(vec![Method::POST]);
            for host in &tool.matcher.hosts {
                let sites = if host.is_suffix {
                    &mut index.suffixes
                } else {
                    &mut index.hosts
                };
                let root = child(sites.entry(host.name.clone()).or_default(), &host.port);
                for route in &tool.matcher.routes {
                    root.insert(route, tool, position).is_watchful |= is_watchful;
                }
            }
        }
        index
    }

    pub(super) fn names(&self, target: &Target) -> bool {
        self.roots(target).next().is_some()
    }

    /// `overrides` is asked only where a tool names the host.
    pub(super) fn find(
        &self,
        target: &Target,
        head: &Parts,
        overrides: impl FnOnce() -> Overrides,
    ) -> Found<'_> {
        let mut found = Found::default();
        let mut roots = self.roots(target).peekable();
        if roots.peek().is_none() {
            return found;
        }
        found.overrides = overrides();
        let (literal, lax) = (path::normalise(head.uri.path()), path::lax(head.uri.path()));
        for root in roots {
            for (path, is_lax) in [(Some(&*literal), false), (lax.as_deref(), true)] {
                let Some(path) = path else { continue };
                root.walk(segments(path), &mut |leaf| {
                    let own = [head.method.as_str()].into_iter();
                    let methods = own.chain(found.overrides.iter().copied()).enumerate();
                    for (method, _) in methods.filter(|(_, method)| leaf.methods.has(method)) {
                        let reading = Reading { is_lax, method };
                        found.hits.push(Hit { leaf, reading });
                    }
                    if leaf.is_watchful && method::may_be_in_body(head) {
                        found.watchers.push(leaf);
                    }
                });
            }
        }
        let hits = &mut found.hits;
        hits.sort_unstable_by_key(|hit| (hit.reading, hit.leaf.all.first()));
        found
    }

    /// An earlier tool that takes every request of the one at `position`.
    pub(super) fn hider<'t>(&self, tools: &'t [Arc<Tool>], position: usize) -> Option<&'t Tool> {
        let (tool, matcher) = (&tools[position], &tools[position].matcher);
        let (host, route) = (matcher.hosts.first()?, matcher.routes.first()?);
        let target = Target {
            scheme: Scheme::Https,
            host: host.sample().into(),
            port: host.port.unwrap_or(0),
        };
        let mut others = Vec::<usize>::new();
        for root in self.roots(&target) {
            root.walk(segments(&route.sample()), &mut |leaf| {
                let named = matcher.names.first().and_then(|name| leaf.named.get(name));
                others.extend(leaf.unnamed.iter().chain(named.into_iter().flatten()));
            });
        }
        others.sort_unstable();
        let mut earlier = others
            .into_iter()
            .take_while(|&other| other < position)
            .map(|other| &*tools[other]);
        // Under `graphql`, read-only tools take queries and the others mutations.
        let is_rival = |other: &Tool| {
            other.matcher.protocol != Protocol::Graphql
                || (other.class == Class::ReadOnly) == (tool.class == Class::ReadOnly)
        };
        earlier.find(|other| is_rival(other) && other.matcher.covers(matcher))
    }

    fn roots<'a>(&'a self, target: &Target) -> impl Iterator<Item = &'a Node> {
        let host = &*target.host;
        let parents = memchr::memchr_iter(b'.', host.as_bytes()).map(|dot| &host[dot + 1..]);
        let sites = self
            .hosts
            .get(host)
            .into_iter()
            .chain(parents.filter_map(|parent| self.suffixes.get(parent)));
        sites
            .flatten()
            .filter(|(port, _)| port.is_none_or(|port| port == target.port))
            .map(|(_, root)| root)
    }
}

fn child<'a, K: Clone + PartialEq>(children: &'a mut Vec<(K, Node)>, key: &K) -> &'a mut Node {
    let at = children
        .iter()
        .position(|(other, _)| other == key)
        .unwrap_or_else(|| {
            children.push((key.clone(), Node::default()));
            children.len() - 1
        });
    &mut children[at].1
}

impl Node {
    fn insert(&mut self, route: &Route, tool: &Tool, position: usize) -> &mut Leaf {
        let node = route
            .segments
            .iter()
            .fold(self, |node, segment| match segment {
                Segment::Fixed(text) => node
                    .fixed
                    .entry(text.as_bytes().to_ascii_lowercase())
                    .or_default(),
                Segment::Capture { around, .. } => child(&mut node.captures, around),
            });
        let leaves = if route.rest.is_some() {
            &mut node.here_and_below
        } else {
            &mut node.here
        };
        let matcher = &tool.matcher;
        let is_shared =
            |leaf: &Leaf| leaf.methods == matcher.methods && leaf.protocol == matcher.protocol;
        let at = leaves.iter().position(is_shared).unwrap_or_else(|| {
            leaves.push(Leaf {
                methods: matcher.methods.clone(),
                protocol: matcher.protocol,
                max_body: None,
                is_watchful: false,
                all: Vec::new(),
                named: HashMap::default(),
                unnamed: Vec::new(),
            });
            leaves.len() - 1
        });
        let leaf = &mut leaves[at];
        leaf.all.push(position);
        leaf.max_body = leaf.max_body.max(tool.max_body);
        if matcher.names.is_empty() || matcher.names.iter().any(|name| name.contains('*')) {
            leaf.unnamed.push(position);
        } else {
            for name in &matcher.names {
                leaf.named.entry(name.clone()).or_default().push(position);
            }
        }
        leaf
    }

    fn walk<'a, 'p>(
        &'a self,
        mut rest: impl Iterator<Item = &'p str> + Clone,
        found: &mut impl FnMut(&'a Leaf),
    ) {
        self.here_and_below.iter().for_each(&mut *found);
        let Some(segment) = rest.next() else {
            return self.here.iter().for_each(found);
        };
        let mut lower = SmallVec::<[u8; 64]>::from_slice(segment.as_bytes());
        lower.make_ascii_lowercase();
        let captures = self
            .captures
            .iter()
            .filter(|(around, _)| around.strip(segment).is_some());
        for node in self
            .fixed
            .get(&lower[..])
            .into_iter()
            .chain(captures.map(|(_, node)| node))
        {
            node.walk(rest.clone(), found);
        }
    }
}
