//! A tool as written to a tool as run.

mod lookup;
mod rules;

use std::collections::HashMap;
use std::time::Duration;

use http::Method;
use serde_json::Value;

use super::error::{At, Checked, Fault, each, require};
use super::guard::Deny;
use super::judge::Rule;
use super::matcher::{self, Host, Matcher, Methods, Protocol, Route};
use super::schema::Schema;
use super::spec::{self, CallerKeys, Mode};
use super::{
    Approval, Class, Dedupe, Expr, Failure, Field, Idempotency, Means, Place, RateLimit, Retry,
    Tool, access, typed, units,
};

pub(super) struct Compiler {
    has_approvers: bool,
    mode: Option<Mode>,
    /// Packs repeat their expressions from tool to tool.
    exprs: HashMap<String, Expr>,
    /// The tool at hand is a pack's, unchanged. Tests check those, so their expressions can wait
    /// for their first use, and start-up stays quick.
    is_trusted: bool,
    /// The path captures of the tool at hand.
    captures: Vec<String>,
}

impl Compiler {
    pub(super) fn new(has_approvers: bool, mode: Option<Mode>) -> Self {
        Self {
            has_approvers,
            mode,
            exprs: HashMap::new(),
            is_trusted: false,
            captures: Vec::new(),
        }
    }

    pub(super) fn tool(&mut self, tree: &Value, is_trusted: bool) -> Checked<Tool> {
        let spec: spec::Tool = typed::read(tree)?;
        self.is_trusted = is_trusted;
        access::named(&spec.name).at("name")?;
        rules::check(&spec, self.has_approvers)?;
        let class = spec.class;
        let matcher = self.matcher(spec.matcher, class).at("match")?;
        let protocol = matcher.protocol;
        let approval = spec
            .approval
            .or_else(|| (class == Class::ApprovalBound).then(Default::default));
        let tool = Tool {
            name: spec.name.into(),
            class,
            observe: [self.mode, spec.mode].contains(&Some(Mode::Observe)),
            is_mcp: protocol == Protocol::Mcp,
            refusal_status: spec
                .refusal_status
                .map(units::status)
                .transpose()
                .at("refusal_status")?,
            credential: self.fields(&spec.credential).at("credential")?,
            redact: self.fields(&spec.redact).at("redact")?,
            idempotency: spec
                .idempotency
                .map(|spec| self.idempotency(spec))
                .transpose()
                .at("idempotency")?,
            dedupe: self.dedupe(spec.dedupe.unwrap_or_default()).at("dedupe")?,
            retry: spec.retry.map(retry).transpose().at("retry")?,
            timeout: spec
                .timeout
                .as_deref()
                .map(units::positive)
                .transpose()
                .at("timeout")?,
            deadline: spec
                .deadline
                .as_deref()
                .map(units::positive)
                .transpose()
                .at("deadline")?,
            max_body: spec
                .max_body
                .as_deref()
                .map(units::size)
                .transpose()
                .at("max_body")?,
            rate_limit: spec
                .rate_limit
                .map(|spec| self.rate_limit(spec))
                .transpose()
                .at("rate_limit")?,
            approval: approval
                .map(|spec| self.approval(spec))
                .transpose()
                .at("approval")?,
            preconditions: each(spec.preconditions, |spec| self.precondition(spec, protocol))
                .at("preconditions")?,
            reconcile: spec
                .reconcile
                .map(|spec| self.reconcile(spec, protocol))
                .transpose()
                .at("reconcile")?,
            schema: spec
                .schema
                .as_ref()
                .map(Schema::compile)
                .transpose()
                .at("schema")?,
            deny: each(spec.deny, |spec| self.deny(spec)).at("deny")?,
            responses: each(spec.responses, |spec| self.response(spec, class)).at("responses")?,
            matcher,
        };
        if !is_trusted {
            rules::check_lookup(&tool).at("reconcile")?;
        }
        Ok(tool)
    }

    /// `more` are the variables that it may read besides those of the request.
    fn expr(&mut self, source: &str, more: &[&str]) -> Checked<Expr> {
        let expr = self
            .exprs
            .entry(source.to_owned())
            .or_insert_with(|| Expr::new(source));
        if !self.is_trusted {
            let captures: Vec<&str> = self.captures.iter().map(String::as_str).collect();
            expr.check(&[&REQUEST, more].concat(), &captures)?;
        }
        Ok(expr.clone())
    }

    fn optional(&mut self, source: Option<String>, more: &[&str]) -> Checked<Option<Expr>> {
        source.map(|source| self.expr(&source, more)).transpose()
    }

    fn fields(&self, texts: &[String]) -> Checked<Vec<Field>> {
        each(texts, |text| match Field::parse(text)? {
            Field::Path(name) if !self.captures.contains(&name) => {
                let captures: Vec<&str> = self.captures.iter().map(String::as_str).collect();
                Err(Fault::unknown("capture", &name, &captures))
            }
            field => Ok(field),
        })
    }

    fn matcher(&mut self, spec: spec::Match, class: Class) -> Checked<Matcher> {
        fn list<T>(texts: &[String], parse: impl Fn(&str) -> Checked<T>) -> Checked<Vec<T>> {
            require(
                !texts.is_empty(),
                "the list is empty, so nothing can match",
                "add an item",
            )?;
            each(texts, |text| parse(text))
        }
        let name = |allowed: fn(char) -> bool| {
            move |text: &str| {
                let remedy = "give the name alone, as the provider spells it";
                require(
                    !text.is_empty() && text.chars().all(allowed),
                    "this is not a name",
                    remedy,
                )
                .map(|()| text.to_owned())
            }
        };
        let (protocol, names) = match (&spec.mcp_tool, &spec.graphql) {
            (None, None) => (Protocol::Http, Vec::new()),
            (Some(names), None) => (
                Protocol::Mcp,
                list(
                    names,
                    name(|c| c.is_alphanumeric() || matches!(c, ' '..='~')),
                )
                .at("mcp_tool")?,
            ),
            (None, Some(names)) => {
                let in_name = |c: char| c.is_ascii_alphanumeric() || "_*".contains(c);
                (Protocol::Graphql, list(names, name(in_name)).at("graphql")?)
            }
            _ => {
                return Err(
                    Fault::new("a request cannot be both MCP and GraphQL", "keep one")
                        .at("graphql"),
                );
            }
        };
        let methods = match (&spec.method, protocol, class) {
            (Some(methods), ..) => Methods::Listed(list(methods, matcher::method).at("method")?),
            (None, Protocol::Mcp, _) => Methods::Listed(vec![Method::POST]),
            (None, Protocol::Graphql, _) => Methods::Listed(vec![Method::GET, Method::POST]),
            (None, Protocol::Http, Class::ReadOnly) => Methods::Reads,
            (None, Protocol::Http, _) => Methods::Writes,
        };
        let mut matcher = Matcher {
            hosts: list(&spec.host, Host::parse).at("host")?,
            methods,
            routes: spec
                .path
                .map_or(Ok(vec![Route::any()]), |paths| list(&paths, Route::parse))
                .at("path")?,
            protocol,
            names,
            when: None,
        };
        self.captures = matcher.captures().into_iter().map(str::to_owned).collect();
        matcher.when = self.optional(spec.when, &["now"]).at("when")?;
        Ok(matcher)
    }

    fn idempotency(&mut self, spec: spec::Idempotency) -> Checked<Idempotency> {
        let place = match (spec.header, spec.body) {
            (Some(name), None) => Place::Header(units::header(&name).at("header")?),
            (None, Some(pointer)) => Place::Body(units::pointer(&pointer).at("body")?),
            _ => {
                return Err(Fault::new(
                    "the key needs exactly one place",
                    "give either `header` or `body`",
                ));
            }
        };
        let set = spec
            .set
            .into_iter()
            .map(|(pointer, value)| Ok((units::pointer(&pointer).at(&pointer)?, value)));
        Ok(Idempotency {
            place,
            ttl: units::positive(&spec.ttl).at("ttl")?,
            format: spec.format.unwrap_or_default(),
            set: set.collect::<Checked<_>>().at("set")?,
            trust_caller_keys: spec.caller_keys == Some(CallerKeys::Trust),
            when: self.optional(spec.when, &[]).at("when")?,
        })
    }

    fn dedupe(&mut self, spec: spec::Dedupe) -> Checked<Dedupe> {
        let ignore = self.fields(&spec.ignore).at("ignore")?;
        let has_path = ignore.iter().any(|field| matches!(field, Field::Path(_)));
        require(
            !has_path,
            "a part of the path cannot be ignored",
            "name the operation with `by`",
        )
        .at("ignore")?;
        let mail = self.fields(&spec.mail).at("mail")?;
        let in_body = mail.iter().all(|field| matches!(field, Field::Body(_)));
        require(in_body, "a mail is in the body", "write it like `body.raw`").at("mail")?;
        Ok(Dedupe {
            by: each(&spec.by, |source| self.expr(source, &[])).at("by")?,
            ignore,
            mail,
            account: self.optional(spec.account, &[]).at("account")?,
            window: spec
                .window
                .as_deref()
                .map(units::duration)
                .transpose()
                .at("window")?,
            repeat: spec.repeat,
        })
    }

    fn rate_limit(&mut self, spec: spec::RateLimit) -> Checked<RateLimit> {
        let (period, count) = units::rate(&spec.rate).at("rate")?;
        let burst = spec.burst.unwrap_or(count);
        let refill = period.saturating_mul(burst.get());
        require(
            refill <= units::MAX_DURATION,
            "this would take over ten years to refill",
            "lower it",
        )
        .at("burst")?;
        Ok(RateLimit {
            period,
            burst,
            by: self.optional(spec.by, &["now"]).at("by")?,
        })
    }

    fn approval(&mut self, spec: spec::Approval) -> Checked<Approval> {
        Ok(Approval {
            when: self.optional(spec.when, &["now"]).at("when")?,
            hold: units::duration(spec.hold.as_deref().unwrap_or("3s")).at("hold")?,
            expires: units::positive(spec.expires.as_deref().unwrap_or("1h")).at("expires")?,
        })
    }

    fn deny(&mut self, spec: spec::Deny) -> Checked<Deny> {
        let when = self.expr(&spec.when, &["now"]).at("when")?;
        Ok(Deny {
            when,
            message: spec.message,
        })
    }

    fn response(&mut self, spec: spec::Response, class: Class) -> Checked<Rule> {
        let remedy = "use it with `means: rejected`";
        require(
            !spec.is_final || spec.means == Means::Rejected,
            "only a rejection can be final",
            remedy,
        )
        .at("final")?;
        let more = match class {
            Class::ReadOnly => &["now", "response"][..],
            _ => &["now", "op", "response"],
        };
        Ok(Rule {
            when: self.expr(&spec.when, more).at("when")?,
            means: spec.means,
            wait: self.optional(spec.wait, more).at("wait")?,
            retry: spec.retry.unwrap_or(true),
            is_final: spec.is_final,
        })
    }
}

fn retry(spec: spec::Retry) -> Checked<Retry> {
    let attempts = spec.attempts.map_or(4, u32::from);
    require(attempts <= 100, "this is over 100", "allow fewer attempts").at("attempts")?;
    let (initial, max) = backoff(spec.backoff.unwrap_or_default()).at("backoff")?;
    let all = [
        Failure::RateLimit,
        Failure::ServerError,
        Failure::Timeout,
        Failure::Transport,
    ];
    Ok(Retry {
        attempts,
        failures: spec.failures.unwrap_or_else(|| all.into()),
        initial,
        max,
        retry_after: spec.retry_after.unwrap_or(true),
    })
}

/// A default gives way to the other bound, if that is given.
fn backoff(spec: spec::Backoff) -> Checked<(Duration, Duration)> {
    let initial = spec
        .initial
        .as_deref()
        .map(units::duration)
        .transpose()
        .at("initial")?;
    let max = spec
        .max
        .as_deref()
        .map(units::duration)
        .transpose()
        .at("max")?;
    let max = max.unwrap_or(initial.unwrap_or_default().max(Duration::from_secs(5)));
    let initial = initial.unwrap_or(max.min(Duration::from_millis(200)));
    require(
        initial <= max,
        "`initial` is longer than `max`",
        "swap them",
    )?;
    Ok((initial, max))
}

const REQUEST: [&str; 8] = [
    "body", "query", "path", "headers", "method", "agent", "workflow", "assumed",
];
