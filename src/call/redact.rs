//! What may be kept of a call, and of what the provider said: no credential, no card, and no more
//! than a person can use.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::fmt::Write;

use http::Method;
use serde_json::Value;

use super::Subject;
use super::account::{Credentials, values_at};
use super::names::{Role, is_secret, role};
use crate::message::{Content, Reply, Request, rounded};
use crate::policy::{Caller, Field, REDACTED, Scope, Tool};

impl Subject {
    pub(super) fn of(scope: &Scope, credentials: &Credentials) -> Self {
        let (request, tool) = (scope.request(), scope.tool());
        // An approver must see all of what is being approved.
        let room = if tool.approval.is_some() {
            Room::APPROVAL
        } else {
            Room::USUAL
        };
        let mut redactor = Redactor::new(scope, credentials, room);
        let line = redactor.line(
            scope,
            &request.head.method,
            &scope.shown_path(),
            request.query(),
        );
        match (scope.body(), request.content()) {
            (Some(body), _) => redactor.body(tool, body),
            (None, Ok(Content::Empty)) => redactor.out.extend(b"{}"),
            // Text may hold anything, so it is kept only where someone must read it.
            (None, Ok(Content::Opaque(bytes)))
                if tool.approval.is_some() && tool.redact.is_empty() && !bytes.contains(&0) =>
            {
                redactor.text(&String::from_utf8_lossy(bytes));
            }
            (None, _) => redactor.text(&format!(
                "[{} bytes that are not JSON or a form]",
                request.bytes.len()
            )),
        }
        Self::new(
            Some(tool),
            scope.caller(),
            &shortened(&line, room.text),
            &redactor.finish(),
        )
    }

    /// For a request that was refused before it was understood. Since nothing is known of where
    /// its secrets are, only a known tool's path is kept, and only if it can hold none.
    pub fn unread(request: &Request, tool: Option<&Tool>, caller: &Caller) -> Self {
        let secret_path =
            tool.is_some_and(|tool| tool.hidden_fields().any(|it| matches!(it, Field::Path(_))));
        let plain = |segment: &&str| !secret_path && segment.len() <= LONGEST_WORD;
        let segments = request.path().split('/').skip(1).take(32);
        let path: Vec<_> = segments
            .map(|segment| Some(segment).filter(plain).unwrap_or("…"))
            .collect();
        let line = format!(
            "{} {}/{}",
            request.head.method,
            request.target,
            path.join("/")
        );
        Self::new(tool, caller, &line, "null")
    }

    fn new(tool: Option<&Tool>, caller: &Caller, request: &str, params: &str) -> Self {
        Self {
            tool: tool.map_or_else(|| "(unmatched)".into(), |tool| tool.name.clone()),
            class: tool.map_or("none", |tool| tool.class.as_str()).into(),
            agent: caller.agent.as_deref().map(Into::into),
            workflow: caller.workflow.as_deref().map(Into::into),
            request: request.into(),
            params: params.into(),
            caller_key: None,
        }
    }
}

/// The start of a reply that was not a success. Providers quote requests in their errors.
pub fn redacted_excerpt(scope: &Scope, reply: &Reply) -> Option<String> {
    let mut redactor = Redactor::new(scope, &Credentials::of(scope), Room::EXCERPT);
    let text = match reply.content().ok()? {
        Content::Empty => return None,
        Content::Data(body) => {
            redactor.body(scope.tool(), body);
            redactor.finish()
        }
        Content::Opaque(bytes) => {
            let start = String::from_utf8_lossy(&bytes[..bytes.len().min(Room::USUAL.all)]);
            redactor.scrub(start.trim()).into_owned()
        }
    };
    Some(shortened(&text, Room::EXCERPT.all).into_owned())
}

/// The method and URL of a read that is made for this call.
pub fn redacted_line<B>(scope: &Scope, read: &http::Request<B>) -> String {
    let query = form_urlencoded::parse(read.uri().query().unwrap_or_default().as_bytes());
    let query: Vec<_> = query.into_owned().collect();
    Redactor::new(scope, &Credentials::of(scope), Room::USUAL).line(
        scope,
        read.method(),
        read.uri().path(),
        &query,
    )
}

/// A message that may quote the request.
pub fn redacted_text(scope: &Scope, text: &str) -> String {
    let redactor = Redactor::new(scope, &Credentials::of(scope), Room::USUAL);
    shortened(&redactor.scrub(text), Room::USUAL.text).into_owned()
}

/// The values that an expression read, by their dotted paths. It has hidden the policy's own fields.
pub fn redacted_readings(scope: &Scope, readings: Value) -> Value {
    let mut redactor = Redactor::new(scope, &Credentials::of(scope), Room::USUAL);
    redactor.value("", &readings);
    serde_json::from_slice(&redactor.out).unwrap_or_default()
}

#[derive(Clone, Copy)]
struct Room {
    /// Bytes of one string.
    text: usize,
    all: usize,
}

impl Room {
    const USUAL: Self = Self {
        text: 2 << 10,
        all: 16 << 10,
    };
    const APPROVAL: Self = Self {
        text: 1 << 20,
        all: 1 << 20,
    };
    const EXCERPT: Self = Self {
        text: 400,
        all: 600,
    };
}

struct Redactor {
    /// The request's secrets, which are hidden wherever else they turn up.
    secrets: Vec<String>,
    room: Room,
    out: Vec<u8>,
}

impl Redactor {
    fn new(scope: &Scope, credentials: &Credentials, room: Room) -> Self {
        let mut redactor = Self {
            secrets: Vec::new(),
            room,
            out: Vec::with_capacity(256),
        };
        credentials
            .secrets()
            .for_each(|secret| redactor.learn(secret));
        for value in scope
            .tool()
            .redact
            .iter()
            .flat_map(|field| values_at(scope, field))
        {
            redactor.learn(&String::from_utf8_lossy(&value));
        }
        if let Some(body) = scope.body() {
            redactor.search("", body);
        }
        // One that is part of another would otherwise leave the rest of that one to be read.
        redactor.secrets.sort_by_key(|secret| Reverse(secret.len()));
        redactor
    }

    fn learn(&mut self, secret: &str) {
        if secret.len() >= SHORTEST_SECRET && self.secrets.len() < MOST_SECRETS {
            self.secrets.push(secret.to_owned());
        }
    }

    fn search(&mut self, parent: &str, value: &Value) {
        match value {
            Value::Object(map) => map.iter().for_each(|(name, value)| match value {
                Value::String(text) if text.len() >= SHORTEST_SECRET && is_secret(parent, name) => {
                    self.learn(text)
                }
                _ => self.search(name, value),
            }),
            Value::Array(items) => items.iter().for_each(|item| self.search(parent, item)),
            _ => {}
        }
    }

    fn scrub<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let known = self
            .secrets
            .iter()
            .filter(|secret| text.contains(secret.as_str()));
        known.fold(text.into(), |text, secret| {
            text.replace(secret, REDACTED).into()
        })
    }

    fn line(
        &self,
        scope: &Scope,
        method: &Method,
        path: &str,
        query: &[(String, String)],
    ) -> String {
        let mut line = String::with_capacity(96);
        let _ = write!(
            line,
            "{method} {}{}",
            scope.request().target,
            self.scrub(path)
        );
        for (at, (name, value)) in query.iter().enumerate() {
            let hidden = role(name) > Some(Role::Account)
                || is_secret("", name)
                || is_card(value)
                || scope
                    .tool()
                    .hidden_fields()
                    .any(|field| matches!(field, Field::Query(it) if it == name));
            let value = if hidden {
                REDACTED.into()
            } else {
                self.scrub(value)
            };
            let name = self.scrub(name);
            let _ = write!(line, "{}{name}={value}", if at == 0 { '?' } else { '&' });
        }
        line
    }

    fn body(&mut self, tool: &Tool, body: &Value) {
        let mut body = rounded(body);
        for field in tool
            .hidden_fields()
            .filter(|field| matches!(field, Field::Body(_)))
        {
            field.redact(body.to_mut());
        }
        self.value("", &body);
    }

    fn value(&mut self, parent: &str, value: &Value) {
        match value {
            Value::Object(map) => self.list(*b"{}", map.iter(), |this, (name, value)| {
                match name.starts_with(SERDE_PRIVATE) {
                    true => this.text(&format!(" {name}")),
                    false => this.text(name),
                }
                this.out.push(b':');
                match value {
                    Value::Null | Value::Bool(_) => this.value(name, value),
                    _ if is_secret(parent, name) => this.text(REDACTED),
                    _ => this.value(name, value),
                }
            }),
            Value::Array(items) => {
                self.list(*b"[]", items.iter(), |this, item| this.value(parent, item))
            }
            Value::String(text) if is_card(text) => self.text(REDACTED),
            Value::Number(number)
                if number.as_u64() > Some(SMALLEST_CARD) && is_card(&number.to_string()) =>
            {
                self.text(REDACTED)
            }
            Value::String(text) => self.text(text),
            other => drop(serde_json::to_writer(&mut self.out, other)),
        }
    }

    fn list<T>(
        &mut self,
        [open, close]: [u8; 2],
        items: impl ExactSizeIterator<Item = T>,
        mut write: impl FnMut(&mut Self, T),
    ) {
        let count = items.len();
        self.out.push(open);
        for (at, item) in items.enumerate() {
            self.out.extend((at > 0).then_some(b','));
            if self.out.len() > self.room.all {
                self.out
                    .extend(if open == b'{' { "\"…\":" } else { "" }.bytes());
                self.text(&format!("[{} more are not stored]", count - at));
                break;
            }
            write(self, item);
        }
        self.out.push(close);
    }

    fn text(&mut self, text: &str) {
        // Scrubbed first, so that the cut cannot leave half of a secret.
        let text = self.scrub(text);
        let _ = serde_json::to_writer(&mut self.out, &*shortened(&text, self.room.text));
    }

    fn finish(self) -> String {
        String::from_utf8(self.out).unwrap_or_default()
    }
}

fn shortened(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let (kept, rest) = text.split_at(text.floor_char_boundary(limit));
    format!("{kept}… [{} more bytes]", rest.len()).into()
}

/// A payment card's number, under whatever name: its length, its first digit and the Luhn check.
fn is_card(text: &str) -> bool {
    if !(15..=19).contains(&text.len()) || !text.starts_with(['2', '3', '4', '5', '6']) {
        return false;
    }
    let digits = text
        .chars()
        .rev()
        .filter(|c| !matches!(c, ' ' | '-'))
        .map(|c| c.to_digit(10));
    let Some(digits) = digits.collect::<Option<Vec<_>>>() else {
        return false;
    };
    let weighed = |(at, digit): (usize, &u32)| {
        if at % 2 == 1 {
            digit * 2 % 10 + digit / 5
        } else {
            *digit
        }
    };
    matches!(digits.len(), 15 | 16) && digits.iter().enumerate().map(weighed).sum::<u32>() % 10 == 0
}

/// serde_json obeys a member of such a name, so whoever read the record would see other parameters
/// than were sent, or none.
const SERDE_PRIVATE: &str = "$serde_json::private::";
/// Shorter values turn up by chance, and hiding them would hide ordinary text.
const SHORTEST_SECRET: usize = 8;
const MOST_SECRETS: usize = 32;
/// Spares ordinary numbers from being written out to be checked.
const SMALLEST_CARD: u64 = 200_000_000_000_000;
/// Tokens in paths are longer than the words and ids there.
const LONGEST_WORD: usize = 20;
