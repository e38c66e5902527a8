//! A tool's `match`: hosts, methods and path patterns.

use std::borrow::Cow;

use http::Method;
use percent_encoding::percent_decode_str;

use super::error::{Checked, Fault, require};
use super::{Expr, template};
use crate::message::{Request, Target, method, path};

#[derive(Debug)]
pub(super) struct Matcher {
    pub(super) hosts: Vec<Host>,
    pub(super) methods: Methods,
    pub(super) routes: Vec<Route>,
    pub(super) protocol: Protocol,
    /// MCP tools or GraphQL fields.
    pub(super) names: Vec<String>,
    pub(super) when: Option<Expr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Protocol {
    Http,
    Mcp,
    Graphql,
}

impl Matcher {
    /// The captures of all its paths.
    pub(super) fn captures(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.routes.iter().flat_map(Route::names).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub(super) fn captures_rest(&self, name: &str) -> bool {
        self.routes
            .iter()
            .any(|route| route.rest.as_deref() == Some(name))
    }

    pub(super) fn route_of(&self, request: &Request) -> Option<&Route> {
        let fitting = |path: &str| self.routes.iter().find(|route| route.fits(path));
        fitting(request.path()).or_else(|| fitting(&path::lax(request.head.uri.path())?))
    }

    pub(super) fn has_name(&self, name: &str) -> bool {
        self.names.iter().any(|pattern| glob(pattern, name))
    }

    /// Whether it surely takes every request that `other` does.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let names =
            self.protocol == other.protocol && other.names.iter().all(|name| self.has_name(name));
        let has_method = |method: &&str| !other.methods.has(method) || self.methods.has(method);
        self.when.is_none()
            && (self.protocol == Protocol::Http || names)
            && method::KNOWN.iter().all(has_method)
            && other
                .hosts
                .iter()
                .all(|host| self.hosts.iter().any(|ours| ours.covers(host)))
            && other
                .routes
                .iter()
                .all(|route| self.routes.iter().any(|ours| ours.covers(route)))
    }
}

#[derive(Debug)]
pub(super) struct Host {
    pub(super) name: String,
    /// `*.name`: every host under it, at any depth.
    pub(super) is_suffix: bool,
    pub(super) port: Option<u16>,
}

impl Host {
    /// A host that only a pattern at least as wide as this one can match.
    pub(super) fn sample(&self) -> String {
        format!("{}{}", if self.is_suffix { "*." } else { "" }, self.name)
    }

    fn covers(&self, other: &Self) -> bool {
        glob(&self.sample(), &other.sample())
            && self.port.is_none_or(|port| other.port == Some(port))
    }

    pub(super) fn parse(text: &str) -> Checked<Self> {
        let parse = || {
            let rest = text.strip_prefix("*.").unwrap_or(text);
            let (name, port) = match rest.rsplit_once(':') {
                Some((name, port)) if !port.ends_with(']') => (name, Some(port.parse().ok()?)),
                _ => (rest, None),
            };
            let name = Target::normal_host(name)?;
            let is_plain = name
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte));
            (is_plain && !name.starts_with('.')).then_some(Self {
                name,
                is_suffix: rest != text,
                port,
            })
        };
        let remedy =
            "write `api.example.com`, `*.example.com` or `[::1]:8080`, with no scheme or path";
        parse().ok_or_else(|| Fault::new(format!("`{text}` is not a host"), remedy))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Methods {
    Listed(Vec<Method>),
    Reads,
    Writes,
}

impl Methods {
    pub(super) fn has(&self, method: &str) -> bool {
        let is = |other: &str| other.eq_ignore_ascii_case(method);
        match self {
            Self::Listed(methods) => methods.iter().map(Method::as_str).any(is),
            Self::Reads => ["GET", "HEAD", "OPTIONS"].into_iter().any(is),
            Self::Writes => !Self::Reads.has(method),
        }
    }
}

pub(super) fn method(text: &str) -> Checked<Method> {
    let known = method::known(text).and_then(|known| known.parse().ok());
    known.ok_or_else(|| Fault::unknown("method", text, &method::KNOWN))
}

/// A path pattern. Its fixed text matches in any letter case, as it does on many servers.
#[derive(Debug)]
pub(super) struct Route {
    pub(super) segments: Vec<Segment>,
    /// The name of a final `{*rest}`, which takes any number of segments, or none.
    pub(super) rest: Option<String>,
}

#[derive(Debug)]
pub(super) enum Segment {
    Fixed(String),
    Capture { name: String, around: Affixes },
}

/// The fixed text on either side of a capture, as in `{sid}.json`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Affixes(String, String);

impl Affixes {
    pub(super) fn strip<'a>(&self, segment: &'a str) -> Option<&'a str> {
        let (before, rest) = segment.split_at_checked(self.0.len())?;
        let (inside, after) = rest.split_at_checked(rest.len().checked_sub(self.1.len())?)?;
        let fits = before.eq_ignore_ascii_case(&self.0) && after.eq_ignore_ascii_case(&self.1);
        (fits && !inside.is_empty()).then_some(inside)
    }
}

impl Route {
    pub(super) fn any() -> Self {
        Self {
            segments: Vec::new(),
            rest: Some(String::new()),
        }
    }

    pub(super) fn parse(text: &str) -> Checked<Self> {
        require(
            text.starts_with('/'),
            "a path starts with `/`",
            "write it like `/v1/items/{id}`",
        )?;
        let remedy = "test the query in `match.when`";
        require(
            !text.contains(['?', '#', ' ']),
            "a path has no query, fragment or space",
            remedy,
        )?;
        let mut route = Self {
            segments: Vec::new(),
            rest: None,
        };
        for text in segments(&path::normalise(text)) {
            require(
                route.rest.is_none(),
                "`{*…}` takes the rest of the path",
                "put it last",
            )?;
            let malformed = || {
                let remedy = "use one `{name}` in a segment, or a final `{*rest}`; a name has letters, digits and `_`";
                Fault::new(format!("`{text}` is not a path segment"), remedy)
            };
            let is_fixed = |text: &str| !text.contains(['{', '}', '*']);
            let Some((before, (name, after))) = text
                .split_once('{')
                .and_then(|(a, b)| Some((a, b.split_once('}')?)))
            else {
                if !is_fixed(text) || text.starts_with(':') {
                    return Err(malformed());
                }
                route.segments.push(Segment::Fixed(text.to_owned()));
                continue;
            };
            let rest = name
                .strip_prefix('*')
                .filter(|_| before.is_empty() && after.is_empty());
            let name = rest.unwrap_or(name);
            let is_name = !name.is_empty()
                && name
                    .bytes()
                    .all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b));
            if !is_name || !is_fixed(before) || !is_fixed(after) || before.ends_with('$') {
                return Err(malformed());
            }
            require(
                route.names().all(|other| other != name),
                "two captures have one name",
                "rename one",
            )?;
            let name = name.to_owned();
            match rest {
                Some(_) => route.rest = Some(name),
                None => route.segments.push(Segment::Capture {
                    name,
                    around: Affixes(before.into(), after.into()),
                }),
            }
        }
        Ok(route)
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let names = self.segments.iter().filter_map(|segment| match segment {
            Segment::Capture { name, .. } => Some(name.as_str()),
            Segment::Fixed(_) => None,
        });
        names
            .chain(self.rest.as_deref())
            .filter(|name| !name.is_empty())
    }

    /// A path that only a pattern at least as wide as this one can match.
    pub(super) fn sample(&self) -> String {
        self.fill(|_| None)
    }

    fn covers(&self, other: &Self) -> bool {
        let takes_rest = self.rest.is_some() && self.segments.len() <= other.segments.len();
        self.fits(&other.sample()) && (other.rest.is_none() || takes_rest)
    }

    fn fits(&self, path: &str) -> bool {
        self.capture(path).is_some()
    }

    /// The decoded captures, if the normalised `path` fits.
    pub(super) fn capture(&self, path: &str) -> Option<Vec<(String, String)>> {
        let decode = |text| {
            percent_decode_str(text)
                .decode_utf8()
                .unwrap_or(Cow::Borrowed(text))
                .into_owned()
        };
        let mut given = segments(path);
        let mut captures = Vec::new();
        for segment in &self.segments {
            match (segment, given.next()?) {
                (Segment::Fixed(fixed), text) if fixed.eq_ignore_ascii_case(text) => {}
                (Segment::Fixed(_), _) => return None,
                (Segment::Capture { name, around }, text) => {
                    captures.push((name.clone(), decode(around.strip(text)?)))
                }
            }
        }
        match self.rest.as_deref() {
            None if given.next().is_some() => return None,
            None | Some("") => {}
            Some(name) => captures.push((
                name.to_owned(),
                given.map(decode).collect::<Vec<_>>().join("/"),
            )),
        }
        Some(captures)
    }

    /// The path with the given values, and `{name}` for a capture that has none.
    pub(super) fn fill<'a>(&self, value: impl Fn(&str) -> Option<&'a str>) -> String {
        let fill = |name: &str| match value(name) {
            Some(value) => value
                .split('/')
                .map(template::escape)
                .collect::<Vec<_>>()
                .join("/"),
            None => format!("{{{name}}}"),
        };
        let segments = self.segments.iter().map(|segment| match segment {
            Segment::Fixed(text) => format!("/{text}"),
            Segment::Capture { name, around } => format!("/{}{}{}", around.0, fill(name), around.1),
        });
        segments
            .chain(self.rest.iter().map(|name| format!("/{}", fill(name))))
            .collect()
    }
}

pub(super) fn segments(path: &str) -> impl Iterator<Item = &str> + Clone {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// `*` stands for any run of characters.
pub(super) fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inside = text
        .strip_prefix(first)
        .and_then(|text| text.strip_suffix(last));
    inside.is_some_and(|inside| {
        middle
            .split('*')
            .try_fold(inside, |rest, part| Some(rest.split_once(part)?.1))
            .is_some()
    })
}
