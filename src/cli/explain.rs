//! `onceward explain`: what the proxy would make of one request. Nothing is sent.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anstream::println;
use anyhow::{Context, anyhow, bail};
use humantime::format_duration;
use serde_json::{Value, json};

use crate::call::{Basis, Call, KeySource, Keyring, Resend, Slot, redacted_line};
use crate::execution::{Assessment, preview};
use crate::operation::{Failure, Terms};
use crate::policy::{CaseRequest, Extra, Op, Policies, Scope};
use crate::state::{Secret, State, random_token};
use crate::telemetry::Printable;

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  onceward explain POST https://api.stripe.com/v1/refunds -d charge=ch_1"
)]
pub struct Args {
    /// The URL, after the method if that is given
    #[arg(value_name = "[METHOD] URL", required = true, num_args = 1..=2)]
    request: Vec<String>,
    /// The method [default: POST with a body, else GET]
    #[arg(short = 'X', long, env = "ONCEWARD_METHOD")]
    method: Option<String>,
    /// A header, as `Name: value` (repeatable; one a line in the variable)
    #[arg(
        short = 'H',
        long,
        env = "ONCEWARD_HEADER",
        hide_env_values = true,
        value_delimiter = '\n'
    )]
    header: Vec<String>,
    /// The body, as JSON or a form, or @FILE
    #[arg(
        short,
        long,
        visible_alias = "body",
        env = "ONCEWARD_DATA",
        hide_env_values = true,
        allow_hyphen_values = true
    )]
    data: Vec<String>,
    /// The agent that sends it
    #[arg(long, env = "ONCEWARD_AGENT", value_name = "ID")]
    agent: Option<String>,
    /// A policy file or folder [default: the bundled packs]
    #[arg(long, env = "ONCEWARD_POLICIES", value_name = "PATH")]
    policies: Option<PathBuf>,
    /// The state folder, whose secret gives the key that would really be sent
    #[arg(long, env = "ONCEWARD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// The installation secret, if it is not the state folder's
    #[arg(long, env = "ONCEWARD_SECRET_FILE", value_name = "FILE")]
    secret_file: Option<PathBuf>,
    /// Print JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = clap::builder::BoolishValueParser::new())]
    json: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let policies =
        Policies::load(args.policies.as_deref()).map_err(|errors| anyhow!("{errors}"))?;
    let state = State::locate(args.state.clone())
        .ok()
        .filter(|state| args.secret_file.is_some() || state.has_secret());
    let secret = match &state {
        Some(state) => state.secret(args.secret_file.as_deref())?,
        None => Secret::new(&random_token())?,
    };
    let (request, caller) = args.request()?.build()?;
    let candidates = policies.candidates(&request.target, &request.head);
    let tried: Vec<_> = candidates
        .iter()
        .map(|tool| tool.name.to_string())
        .collect();
    let missed = match (tried.is_empty(), policies.names(&request.target)) {
        (false, _) => format!(
            "its method and path fit {}, but its body or `match.when` does not",
            tried.join(", ")
        ),
        (true, true) => "tools name this host, but none has this method and path".to_owned(),
        (true, false) => "no tool names this host and port".to_owned(),
    };
    let now = SystemTime::now();
    let report = match preview(&policies, request, caller, &Keyring::new(&secret), now) {
        Assessment::Passes => {
            json!({"tool": null, "why": missed, "action": "passed through unchanged, and not protected"})
        }
        Assessment::TurnedAway(tool, _, refusal) => json!({
            "tool": tool.as_ref().map(|tool| &tool.name),
            "why": tool.is_none().then_some(missed),
            "action": format!("blocked: {}", refusal.reason),
        }),
        Assessment::Matched(scope, call, terms) => {
            describe(&scope, &call, &terms, state.is_some(), now)
        }
    };
    match args.json {
        true => println!("{report:#}"),
        false => print(&report, 0),
    }
    Ok(ExitCode::SUCCESS)
}

impl Args {
    fn request(&self) -> anyhow::Result<CaseRequest> {
        let (method, url) = match (&self.request[..], &self.method) {
            ([url], method) => (method.as_ref(), url),
            ([method, url], None) => (Some(method), url),
            _ => bail!("give the method once, then the URL"),
        };
        let read = |data: &String| match data.strip_prefix('@') {
            Some(path) => {
                std::fs::read_to_string(path).with_context(|| format!("cannot read {path}"))
            }
            None => Ok(data.clone()),
        };
        let body = self
            .data
            .iter()
            .map(read)
            .collect::<anyhow::Result<Vec<_>>>()?
            .join("&");
        let mut headers = std::collections::BTreeMap::new();
        for header in self.header.iter().filter(|line| !line.trim().is_empty()) {
            let (name, value) = header
                .split_once(':')
                .context("write a header as `Name: value`")?;
            headers.insert(name.trim().to_ascii_lowercase(), value.trim().to_owned());
        }
        let is_json = crate::state::trim(&body).starts_with(['{', '[']);
        let media_type = if is_json {
            "application/json"
        } else {
            "application/x-www-form-urlencoded"
        };
        headers
            .entry("content-type".into())
            .or_insert(media_type.into());
        Ok(CaseRequest {
            method: method
                .cloned()
                .or(self.data.is_empty().then(|| "GET".into())),
            url: url.clone(),
            headers,
            form: None,
            json: None,
            body: Some(body),
            agent: self.agent.clone(),
            workflow: None,
        })
    }
}

fn describe(
    scope: &Scope,
    call: &Call,
    terms: &Terms,
    real_secret: bool,
    now: SystemTime,
) -> Value {
    let tool = scope.tool();
    let action = match (
        terms.barred.as_ref().or(terms.refused.as_ref()),
        terms.approval,
    ) {
        (Some(refusal), _) => format!("blocked: {}", refusal.reason),
        (None, Some(approval)) => format!(
            "held for approval, which expires after {}",
            span(approval.expires)
        ),
        (None, None) if call.contract.resend == Resend::Read => {
            "sent, with no commit record".into()
        }
        (None, None) if terms.preconditions => {
            "committed and sent, if its preconditions hold".into()
        }
        (None, None) => "committed, then sent".into(),
    };
    let by = tool
        .dedupe
        .by
        .iter()
        .map(|by| by.source())
        .collect::<Vec<_>>()
        .join(", ");
    let (identity, named_by) = match call.basis {
        Basis::OncewardKey => ("named", "the Onceward-Key header".into()),
        Basis::DedupeBy => ("named", format!("dedupe.by: {by}")),
        Basis::CallerKey => ("named", "the provider key that the caller chose".into()),
        Basis::Content if by.is_empty() => ("inferred", "the method, URL and body".into()),
        Basis::Content => (
            "inferred",
            format!("the method, URL and body, since it lacks {by}"),
        ),
        Basis::Nothing => ("none", "nothing: it is not deduplicated".to_owned()),
    };
    let named = call.identity.named;
    let repeat = match (call.basis, terms.replays(named), span(terms.window(named))) {
        (Basis::Nothing, ..) => "is sent".to_owned(),
        _ if terms.window(named).is_zero() => "is sent, once the first has been answered".into(),
        (_, true, window) => format!("gets the stored answer for {window}"),
        (_, false, window) => format!("is told ALREADY EXECUTED for {window}"),
    };
    let key = call.key.key(0).map(|(key, _)| key);
    let (shown, source) = match &call.key {
        KeySource::None => (None, None),
        KeySource::Derived(_) if real_secret => (key.as_ref(), Some("derived from the identity")),
        KeySource::Derived(_) => (
            None,
            Some("derived from the identity and the installation secret"),
        ),
        KeySource::Given(sent, _)
            if tool
                .idempotency
                .as_ref()
                .and_then(|it| it.sent(scope))
                .as_ref()
                == Some(sent) =>
        {
            (key.as_ref(), Some("the caller's, as it was sent"))
        }
        KeySource::Given(..) => (None, Some("random, and kept for every attempt")),
    };
    let placed = match &call.contract.resend {
        Resend::Keyed {
            slot: Slot::Header(name),
            ..
        } => Some(format!("the {name} header")),
        Resend::Keyed {
            slot: Slot::Body(pointer),
            ..
        } => Some(format!("the body, at {pointer}")),
        _ => source.map(|_| "the mark, which the lookup searches for".to_owned()),
    };
    let op = Some(Op {
        key: shown.map_or("KEY", |key| key),
        first_sent: now,
        resent: true,
    });
    let lookup = tool
        .reconcile
        .as_ref()
        .filter(|_| call.contract.lookup.is_some())
        .map(|reconcile| {
            match reconcile.probe.request(
                scope,
                &Extra {
                    op,
                    ..Extra::at(now)
                },
            ) {
                Ok(request) => redacted_line(scope, &request),
                Err(error) => format!("cannot be made: {error}"),
            }
        });
    json!({
        "tool": tool.name,
        "why": format!("it is the first tool whose `match` fits {}", call.subject.request),
        "class": call.subject.class,
        "unplaced": call.unplaced,
        "mode": tool.observe.then_some("observe: it is only recorded, and none of this is done"),
        "action": action,
        "identity": identity,
        "identified_by": named_by,
        "repeat": repeat,
        "key": shown,
        "key_source": source,
        "key_place": placed,
        "lookup": lookup,
        "params": serde_json::from_str::<Value>(&call.subject.params).unwrap_or_default(),
        "failures": failures(call, terms),
    })
}

fn failures(call: &Call, terms: &Terms) -> Value {
    let attempts = terms.retry.map_or(1, |retry| retry.attempts);
    let again = |failure| terms.pause(1, failure, None, 0).is_some();
    let harmless = |failure| match again(failure) {
        true => {
            format!("sent again, up to {attempts} attempts in all; then `failed`, NOT executed")
        }
        false => "`failed`, NOT executed".to_owned(),
    };
    let unknown = |failure| match (
        &call.contract.resend,
        call.contract.lookup.is_some(),
        again(failure),
    ) {
        (Resend::Read, ..) => harmless(failure),
        (Resend::Keyed { ttl, .. }, _, true) => {
            format!(
                "sent again with the same key, up to {attempts} attempts and within {}; then `unknown`",
                span(*ttl)
            )
        }
        (Resend::Keyed { ttl, .. }, _, false) => format!(
            "`unknown`; a repeat within {} is sent with the same key",
            span(*ttl)
        ),
        (Resend::Always, _, true) => {
            format!("sent again, up to {attempts} attempts; then `unknown`")
        }
        (Resend::Always, _, false) => "`unknown`; a repeat is sent".into(),
        (Resend::Never, true, again) => match terms.absent_after.map(span) {
            Some(after) if again => format!(
                "looked up: `reconciled` if found, sent again if absent after {after}, else `unknown`"
            ),
            Some(after) => format!(
                "looked up: `reconciled` if found, `failed` if absent after {after}, else `unknown`"
            ),
            None => "looked up: `reconciled` if found, else `unknown`".into(),
        },
        (Resend::Never, false, _) => {
            "`unknown`, and never sent again until a late answer or an operator settles it".into()
        }
    };
    json!({
        "not_sent": harmless(Failure::Transport),
        "rate_limit": harmless(Failure::RateLimit),
        "rejected": "the provider's answer, as `failed`",
        "server_error": unknown(Failure::ServerError),
        "timeout": unknown(Failure::Timeout),
        "lost_reply": unknown(Failure::Transport),
    })
}

fn span(span: Duration) -> String {
    format_duration(span).to_string()
}

fn print(report: &Value, indent: usize) {
    for (name, value) in report.as_object().into_iter().flatten() {
        let label = format!("{:indent$}{}", "", name.replace('_', " "));
        match value {
            Value::Null if name == "tool" => println!("{label:16}none"),
            Value::Null => {}
            Value::Object(_) if name == "failures" => {
                println!("on a failure");
                print(value, 2);
            }
            Value::String(text) => println!("{label:16}{}", Printable(text)),
            other => println!("{label:16}{}", Printable(&other.to_string())),
        }
    }
}
