//! Asks a running MCP server for its tools, over Streamable HTTP with a session or without.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};
use url::{Position, Url};

use super::MAX_INPUT;
use super::mcp::{Page, Tool};
use crate::cli::flags::UpstreamArgs;
use crate::message::mcp::Verdict;
use crate::message::{Body, Scheme, Target, sse};
use crate::upstream::{Delivery, Upstream};

#[derive(clap::Args)]
#[command(next_help_heading = "Reaching an MCP server")]
pub struct Connection {
    /// A header to send, such as 'Authorization: Bearer …' (repeatable; one a line in the variable)
    #[arg(
        long,
        short = 'H',
        env = "ONCEWARD_HEADER",
        hide_env_values = true,
        value_delimiter = '\n'
    )]
    header: Vec<String>,
    #[command(flatten)]
    upstream: UpstreamArgs,
}

#[tokio::main(flavor = "current_thread")]
pub async fn fetch(url: &Url, connection: Connection) -> anyhow::Result<Vec<Tool>> {
    let mut client = Client::new(url, connection)?;
    let tools = timeout_at(client.deadline, client.tools()).await;
    let tools = tools.unwrap_or_else(|_| bail!("it took over {} s", PATIENCE.as_secs()));
    let server = client.target;
    tools.with_context(|| format!("cannot list the tools of the MCP server at {server}"))
}

struct Client {
    upstream: Upstream,
    target: Target,
    uri: http::Uri,
    headers: HeaderMap,
    deadline: Instant,
    last_id: u64,
    /// What may still be read, over all answers.
    budget: usize,
}

/// The result of a request, or the server's refusal in words.
type Outcome = Result<Value, String>;

impl Client {
    fn new(url: &Url, connection: Connection) -> anyhow::Result<Self> {
        ensure!(
            url.username().is_empty() && url.password().is_none(),
            "give credentials with --header, not in the URL"
        );
        let mut headers = HeaderMap::new();
        headers.insert(
            header::CONTENT_TYPE,
            HeaderValue::from_static("application/json"),
        );
        headers.insert(
            header::ACCEPT,
            HeaderValue::from_static("application/json, text/event-stream"),
        );
        headers.insert(header::USER_AGENT, HeaderValue::from_static("onceward"));
        // Parsed here, not by clap, whose errors would print the secret.
        for line in connection
            .header
            .iter()
            .filter(|line| !line.trim().is_empty())
        {
            let pair = line.split_once(':').and_then(|(name, value)| {
                Some((
                    name.trim().parse::<HeaderName>().ok()?,
                    value.trim().parse().ok()?,
                ))
            });
            let (name, value) = pair.context("--header takes 'Name: value'")?;
            headers.insert(name, value);
        }
        let scheme = if url.scheme() == "http" {
            Scheme::Http
        } else {
            Scheme::Https
        };
        let authority = url[Position::BeforeHost..Position::AfterPort].parse()?;
        Ok(Self {
            upstream: Upstream::new(connection.upstream.settings()?)?,
            target: Target::new(scheme, &authority).context("the URL has no host")?,
            uri: url[Position::BeforePath..Position::AfterQuery].parse()?,
            headers,
            deadline: Instant::now() + PATIENCE,
            last_id: 0,
            budget: MAX_INPUT,
        })
    }

    async fn tools(&mut self) -> anyhow::Result<Vec<Tool>> {
        let mut params = self.open().await?;
        let mut tools = Vec::new();
        for _ in 0..MAX_PAGES {
            let result = self
                .call("tools/list", &params)
                .await?
                .map_err(anyhow::Error::msg)?;
            let page: Page =
                serde_json::from_value(result).context("its answer is not a tool list")?;
            tools.extend(page.tools);
            let Some(cursor) = page.next_cursor.filter(|cursor| !cursor.is_empty()) else {
                if self.headers.contains_key(SESSION) {
                    // A courtesy, which servers may refuse.
                    let _ = self.send(Method::DELETE, Bytes::new()).await;
                }
                return Ok(tools);
            };
            params["cursor"] = cursor.into();
        }
        bail!("its list does not end within {MAX_PAGES} pages")
    }

    /// Shakes hands, if the server still does, and gives the parameters that each request needs.
    async fn open(&mut self) -> anyhow::Result<Value> {
        let client = json!({"name": "onceward", "version": env!("CARGO_PKG_VERSION")});
        let hello =
            json!({"protocolVersion": WITH_SESSIONS, "capabilities": {}, "clientInfo": client});
        let Ok(result) = self.call("initialize", &hello).await? else {
            self.headers
                .insert(VERSION, HeaderValue::from_static(WITHOUT_SESSIONS));
            self.headers
                .insert("mcp-method", HeaderValue::from_static("tools/list"));
            return Ok(json!({"_meta": {
                "io.modelcontextprotocol/protocolVersion": WITHOUT_SESSIONS,
                "io.modelcontextprotocol/clientInfo": client,
                "io.modelcontextprotocol/clientCapabilities": {},
            }}));
        };
        let version = result["protocolVersion"].as_str().unwrap_or(WITH_SESSIONS);
        self.headers.insert(VERSION, version.parse()?);
        let done = json!({"jsonrpc": "2.0", "method": "notifications/initialized"});
        self.send(Method::POST, done.to_string().into()).await?;
        Ok(json!({}))
    }

    async fn call(&mut self, method: &str, params: &Value) -> anyhow::Result<Outcome> {
        self.last_id += 1;
        let id = json!(self.last_id);
        let request = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
        let (head, body) = self
            .send(Method::POST, request.to_string().into())
            .await?
            .into_parts();
        match head.status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                bail!(
                    "it answered {}: give its credential with --header 'Authorization: Bearer …'",
                    head.status
                )
            }
            status if status.is_redirection() => {
                bail!("it answered {status}: give its final URL, which may differ by a last slash")
            }
            _ => {}
        }
        if let Some(session) = head.headers.get(SESSION) {
            self.headers.insert(SESSION, session.clone());
        }
        let mut message = self
            .read(body, sse::is_event_stream(&head.headers), &id)
            .await?;
        Ok(match Verdict::of(&message, &id) {
            Verdict::Result => Ok(message["result"].take()),
            Verdict::Error(code) => Err(format!(
                "it answered error {code}: {:?}",
                message["error"]["message"].as_str().unwrap_or_default()
            )),
            _ => Err(format!(
                "it answered {} without an MCP result. If this is an OpenAPI document, download it and give the file",
                head.status
            )),
        })
    }

    /// The message that answers `id`, or null. A stream may stay open after it.
    async fn read(&mut self, body: Body, is_stream: bool, id: &Value) -> anyhow::Result<Value> {
        let mut body = Limited::new(body, self.budget);
        let (mut events, mut whole) = (sse::Splitter::default(), Vec::new());
        while let Some(frame) = body.frame().await {
            let bytes = frame
                .map_err(anyhow::Error::from_boxed)?
                .into_data()
                .unwrap_or_default();
            self.budget = self.budget.saturating_sub(bytes.len());
            if !is_stream {
                whole.extend_from_slice(&bytes);
                continue;
            }
            events.push(bytes)?;
            if let Some(event) = events.find(|event| Verdict::of_text(&event.data, id).is_final()) {
                whole = event.data.into();
                break;
            }
        }
        Ok(serde_json::from_slice(&whole).unwrap_or_default())
    }

    async fn send(&self, method: Method, body: Bytes) -> anyhow::Result<Response<Body>> {
        let mut request = Request::builder()
            .method(method)
            .uri(self.uri.clone())
            .body(body)?;
        request.headers_mut().clone_from(&self.headers);
        match self
            .upstream
            .read(&self.target, request, self.deadline)
            .await
        {
            Delivery::Answered(response) => Ok(response),
            Delivery::NotSent(reason) | Delivery::Unknown(reason) => bail!(reason),
        }
    }
}

const WITH_SESSIONS: &str = "2025-11-25";
const WITHOUT_SESSIONS: &str = "2026-07-28";
const SESSION: &str = "mcp-session-id";
const VERSION: &str = "mcp-protocol-version";
const MAX_PAGES: usize = 1000;
const PATIENCE: Duration = Duration::from_secs(60);
