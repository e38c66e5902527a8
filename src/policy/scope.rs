//! What expressions can see of one call.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::SystemTime;

use serde_json::{Map, Value};

use super::matcher::Protocol;
use super::{Field, Tool};
use crate::message::{Content, Reply, Request, Unplaceable, mcp, parse_json, rounded};

#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub agent: Option<String>,
    pub workflow: Option<String>,
    pub assumed: Option<Value>,
}

#[derive(Clone, Debug)]
pub struct Matched {
    pub tool: Arc<Tool>,
    /// The captures of `match.path`, decoded.
    pub path: Vec<(String, String)>,
}

/// What changes during a call.
#[derive(Clone, Copy, Debug)]
pub struct Extra<'a> {
    pub now: SystemTime,
    pub op: Option<Op<'a>>,
    pub response: Option<&'a Reply>,
}

impl Extra<'_> {
    pub fn at(now: SystemTime) -> Self {
        Self {
            now,
            op: None,
            response: None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Op<'a> {
    pub key: &'a str,
    pub first_sent: SystemTime,
    /// An earlier attempt may have landed.
    pub resent: bool,
}

pub struct Scope {
    request: Arc<Request>,
    matched: Matched,
    caller: Caller,
    graphql_body: OnceLock<Option<Value>>,
}

impl Scope {
    pub fn new(request: Arc<Request>, matched: Matched, caller: Caller) -> Self {
        Self {
            request,
            matched,
            caller,
            graphql_body: OnceLock::new(),
        }
    }

    pub fn request(&self) -> &Arc<Request> {
        &self.request
    }

    pub fn tool(&self) -> &Arc<Tool> {
        &self.matched.tool
    }

    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    /// `None` for an empty or opaque body. Under `mcp_tool` it is the arguments. Under `graphql`,
    /// `variables` holds the root field's arguments by their own names.
    pub fn body(&self) -> Option<&Value> {
        self.view().data()
    }

    /// The value of a capture of `match.path`.
    pub fn capture(&self, name: &str) -> Option<&str> {
        let mut captures = self.matched.path.iter();
        captures
            .find(|(other, _)| other == name)
            .map(|(_, value)| value.as_str())
    }

    /// The path for records and logs: without the captures named in `credential` or `redact`.
    pub fn shown_path(&self) -> String {
        let tool = self.tool();
        let is_secret = |name: &str| {
            let mut fields = tool.hidden_fields();
            fields.any(|field| matches!(field, Field::Path(secret) if secret == name))
        };
        if !self.matched.path.iter().any(|(name, _)| is_secret(name)) {
            return self.request.path().to_owned();
        }
        let shown = |name: &str| self.capture(name).filter(|_| !is_secret(name));
        tool.matcher
            .route_of(&self.request)
            .map_or_else(String::new, |route| route.fill(shown))
    }

    pub(super) fn view(&self) -> View<'_> {
        View {
            request: &self.request,
            matched: &self.matched,
            caller: &self.caller,
            graphql_body: &self.graphql_body,
        }
    }

    /// A GraphQL request with several effects, which one key, mark or business id cannot cover.
    pub(super) fn has_several_fields(&self) -> bool {
        self.tool().matcher.protocol == Protocol::Graphql
            && !self
                .request
                .graphql()
                .is_ok_and(|operation| operation.fields.len() == 1)
    }

    /// Turns a pointer into [`Self::body`] into one into the body as it is sent.
    pub(super) fn wire_pointer(&self, pointer: &str) -> Result<String, Unplaceable> {
        match (
            self.tool().matcher.protocol,
            pointer.strip_prefix("/variables/"),
        ) {
            (Protocol::Mcp, _) => Ok(format!("/params/arguments{pointer}")),
            (Protocol::Graphql, Some(inside)) => {
                let (argument, rest) = inside.split_at(inside.find('/').unwrap_or(inside.len()));
                let variable = || {
                    let field = self.request.graphql().ok()?.fields.first()?;
                    let (_, variable) =
                        field.variables.iter().find(|(name, _)| name == argument)?;
                    // Sending a variable that the caller left out would displace its default.
                    let sent = self.request.content().ok()?.data()?["variables"].get(variable);
                    (sent.is_some() || !field.arguments.contains_key(argument)).then_some(variable)
                };
                let inline = || {
                    Unplaceable(format!(
                        "the argument `{argument}` is not passed as a variable"
                    ))
                };
                Ok(format!(
                    "/variables/{}{rest}",
                    variable().ok_or_else(inline)?
                ))
            }
            _ => Ok(pointer.to_owned()),
        }
    }
}

/// A scope by reference, so that `match.when` can run before there is one.
#[derive(Clone, Copy)]
pub(super) struct View<'a> {
    pub(super) request: &'a Request,
    pub(super) matched: &'a Matched,
    pub(super) caller: &'a Caller,
    pub(super) graphql_body: &'a OnceLock<Option<Value>>,
}

impl<'a> View<'a> {
    /// An empty body has no fields. An opaque one is an error, since it may have any.
    pub(super) fn body(self) -> Result<&'a Value, String> {
        match (self.data(), self.request.content()) {
            (Some(data), _) => Ok(data),
            (None, Ok(Content::Empty)) => Ok(&EMPTY),
            (None, Ok(_)) => Err("the body cannot be read as JSON, a form or multipart".into()),
            (None, Err(malformed)) => Err(malformed.to_string()),
        }
    }

    fn data(self) -> Option<&'a Value> {
        match self.matched.tool.matcher.protocol {
            Protocol::Http => self.request.content().ok()?.data(),
            Protocol::Mcp => mcp::Call::of(self.request).map(|call| call.arguments),
            Protocol::Graphql => {
                let rewritten = self.graphql_body.get_or_init(|| graphql_body(self.request));
                rewritten
                    .as_ref()
                    .or_else(|| self.request.content().ok()?.data())
            }
        }
    }
}

/// A caller names its variables freely, or writes values into the document. Guards must see what
/// the field is given either way.
fn graphql_body(request: &Request) -> Option<Value> {
    let [field] = &request.graphql().ok()?.fields[..] else {
        return None;
    };
    let mut body = match request.content().ok()? {
        Content::Data(Value::Object(body)) => body.clone(),
        Content::Opaque(text) => {
            Map::from_iter([("query".into(), str::from_utf8(text).ok()?.into())])
        }
        _ => Map::new(),
    };
    let mut variables = match body.shift_remove("variables") {
        Some(Value::Object(variables)) => variables,
        Some(Value::String(text)) => {
            let parsed = parse_json(text.as_bytes()).ok()?.unwrap_or_default();
            rounded(&parsed).as_object().cloned().unwrap_or_default()
        }
        _ => Map::new(),
    };
    // The others stay, because fields further in may use them.
    let passed: HashSet<&String> = field.variables.iter().map(|(_, name)| name).collect();
    variables.retain(|name, _| !passed.contains(name));
    variables.extend(field.arguments.clone());
    body.insert("variables".into(), variables.into());
    Some(body.into())
}

pub(super) static EMPTY: LazyLock<Value> = LazyLock::new(|| Map::new().into());
