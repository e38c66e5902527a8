//! What the operator's verbs share: finding the admin API, calling it, and exit codes.

pub mod print;

use std::io::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytes::Bytes;
use clap::builder::BoolishValueParser;
use http::{Method, StatusCode, header};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::streams;
use crate::admin::{self, Endpoint, reading};
use crate::operation::Proof;
use crate::state::{self, ADMIN_TOKEN, State};
use crate::telemetry::Printable;
use crate::upstream::{self, Upstream};

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The admin listener, as HOST:PORT or a URL [default: that of the proxy that owns the state]
    #[arg(long, env = "ONCEWARD_ADMIN", value_name = "ADDR")]
    admin: Option<String>,
    /// The state folder [default: the user's own]
    #[arg(long, env = "ONCEWARD_STATE", value_name = "DIR")]
    state: Option<PathBuf>,
    /// An approver's token [default: admin.token in the state folder]
    #[arg(long, env = "ONCEWARD_TOKEN", hide_env_values = true)]
    token: Option<String>,
}

pub struct Api {
    endpoint: Endpoint,
    upstream: Upstream,
    token: String,
}

/// The API understood, and said no.
#[derive(Debug, thiserror::Error)]
#[error("{}", Printable(message))]
struct Refused {
    status: StatusCode,
    message: String,
}

impl Connection {
    /// Runs a verb, and gives each kind of refusal its own exit code.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(
        self,
        verb: impl AsyncFnOnce(&Api) -> anyhow::Result<ExitCode>,
    ) -> anyhow::Result<ExitCode> {
        let api = Api::new(self.endpoint()?, self.token()?)?;
        verb(&api).await.or_else(|error| {
            let code = match refusal(&error).map(|status| status.as_u16()) {
                Some(400) => 2,
                Some(404) => 3,
                Some(401 | 403) => 4,
                Some(409) => 5,
                _ => return streams::finish(Err(error), ExitCode::SUCCESS),
            };
            eprintln!("error: {error}");
            Ok(ExitCode::from(code))
        })
    }

    fn endpoint(&self) -> anyhow::Result<Endpoint> {
        let given = self.admin.as_deref().filter(|text| !text.is_empty());
        let address = match given.map(|text| (text, text.parse::<SocketAddr>())) {
            Some((_, Ok(address))) if address.port() != 0 => address,
            Some((url, Err(_))) if url.contains("://") => return url.parse().context("--admin"),
            Some((name, Err(_))) => return format!("http://{name}").parse().context("--admin"),
            _ => {
                let state = State::locate(self.state.clone())?;
                let running = state.running().with_context(|| {
                    format!(
                        "no proxy is running on the state folder {}: start `onceward serve`, or \
                         pass --state DIR or --admin ADDR",
                        state.root().display()
                    )
                })?;
                running.admin
            }
        };
        format!("http://{}", admin::reachable(address)).parse()
    }

    fn token(&self) -> anyhow::Result<String> {
        let text = match self.token.clone().filter(|token| !token.is_empty()) {
            Some(token) => token,
            None => {
                let path = State::locate(self.state.clone())?.path(ADMIN_TOKEN);
                std::fs::read_to_string(&path).with_context(|| {
                    format!("there is no --token, and {} cannot be read", path.display())
                })?
            }
        };
        Ok(state::trim(&text).to_owned())
    }
}

/// The status with which the API refused, if that is what went wrong.
pub fn refusal(error: &anyhow::Error) -> Option<StatusCode> {
    error.downcast_ref().map(|refused: &Refused| refused.status)
}

impl Api {
    /// It dials the listener itself, whatever `HTTP_PROXY` says.
    fn new(endpoint: Endpoint, token: String) -> anyhow::Result<Self> {
        Ok(Self {
            endpoint,
            upstream: Upstream::new(upstream::Settings::default())?,
            token,
        })
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> anyhow::Result<T> {
        self.parse(&self.send(Method::GET, path, Bytes::new()).await?)
    }

    async fn decide(&self, id: &str, verb: &str, body: Value) -> anyhow::Result<Proof> {
        let path = format!("{}/{verb}", execution(id));
        self.parse(
            &self
                .send(Method::POST, &path, body.to_string().into())
                .await?,
        )
    }

    pub async fn send(&self, method: Method, path: &str, body: Bytes) -> anyhow::Result<Bytes> {
        let request = (self.endpoint.below(method, path))
            .header(header::AUTHORIZATION, format!("Bearer {}", self.token))
            .header(header::CONTENT_TYPE, "application/json")
            .body(body)
            .context("the token has characters that a token cannot have")?;
        let patience = Duration::from_secs(40);
        let answer = (self.endpoint).fetch(&self.upstream, request, patience, 256 << 20);
        let (head, body) = answer.await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        let problem: Value = self.parse(&body)?;
        let message = problem["error"]["message"].as_str();
        Err(anyhow!(Refused {
            status: head.status,
            message: message.map_or_else(|| head.status.to_string(), str::to_owned),
        }))
    }

    fn parse<T: DeserializeOwned>(&self, body: &[u8]) -> anyhow::Result<T> {
        serde_json::from_slice(body).with_context(|| {
            format!(
                "{} does not answer as Onceward's admin listener does",
                self.endpoint.base()
            )
        })
    }
}

/// The path of a record.
pub fn execution(id: &str) -> String {
    let id = utf8_percent_encode(id.trim(), NON_ALPHANUMERIC);
    format!("/v1/executions/{id}")
}

/// The arguments of `approve`, `deny` and `resolve`.
#[derive(clap::Args)]
pub struct Decision {
    /// The execution's id, or its first digits
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    id: String,
    /// Why, for the record
    #[arg(long, short = 'm', env = "ONCEWARD_REASON")]
    reason: Option<String>,
    /// Print the proof as JSON
    #[arg(long, env = "ONCEWARD_JSON", value_parser = BoolishValueParser::new())]
    json: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Decision {
    /// `field` is what the verb adds to the request's body.
    pub fn make(self, verb: &str, field: Option<(&str, bool)>) -> anyhow::Result<ExitCode> {
        let mut body = json!({"reason": self.reason});
        if let Some((name, value)) = field {
            body[name] = value.into();
        }
        self.connection.run(async |api| {
            let proof = api.decide(&self.id, verb, body).await?;
            let mut out = anstream::stdout();
            if self.json {
                print::json(&mut out, &proof)?;
            } else {
                let made = proof.decisions.last().map_or("", |it| &it.summary);
                let (id, tool) = (proof.execution_id, Printable(&proof.tool));
                writeln!(out, "{id} ({tool}): {}.", Printable(made))?;
                let (verdict, advice) = (reading::verdict(&proof), reading::advice(&proof));
                writeln!(out, "{verdict}. {}", Printable(&advice))?;
            }
            Ok(ExitCode::SUCCESS)
        })
    }
}
