//! A provider that records requests, counts effects, and fails as a script tells it to.
//!
//! A write stores its JSON or form body as an item with an `id` (`obj_1`, `obj_2`, …) and answers
//! 201 with it. A known `Idempotency-Key` gets the first answer, or 409 while that is being made.
//! A GET answers `{"items": […], "has_more": …}` with the items written to its path, filtered by
//! its query and paged by `page` and the `Link` header.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::StreamExt;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, Version};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{Body, Origin, Protocol, Reply, full, reply, until};

/// A request as the provider received it.
#[derive(Clone, Debug)]
pub struct Seen {
    pub method: Method,
    pub uri: Uri,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
}

impl Seen {
    pub async fn read(request: Request<Incoming>) -> io::Result<Self> {
        let (head, body) = request.into_parts();
        Ok(Self {
            body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
            method: head.method,
            uri: head.uri,
            version: head.version,
            headers: head.headers,
            at: Instant::now(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .get(name)
            .map(|value| str::from_utf8(value.as_bytes()).unwrap())
    }

    /// The body as JSON, or else as a flat form.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|_| form_urlencoded::parse(&self.body).collect())
    }

    pub fn query(&self) -> HashMap<String, String> {
        let query = self.uri.query().unwrap_or_default();
        form_urlencoded::parse(query.as_bytes())
            .into_owned()
            .collect()
    }
}

/// Holds a step until the test opens it.
#[derive(Clone, Default)]
pub struct Gate(CancellationToken);

impl Gate {
    pub fn open(&self) {
        self.0.cancel();
    }

    pub async fn opened(&self) {
        self.0.cancelled().await;
    }
}

/// What the provider does with one request.
#[derive(Clone, Default)]
pub struct Step {
    skips_effect: bool,
    hangs_up: bool,
    cuts_body: bool,
    before_effect: Option<Gate>,
    before_reply: Option<Gate>,
    status: Option<u16>,
    headers: HeaderMap,
    body: Option<Bytes>,
}

impl Step {
    /// Takes effect and answers.
    pub fn ok() -> Self {
        Self::default()
    }

    /// Takes effect, then closes the connection.
    pub fn lose_reply() -> Self {
        Self {
            hangs_up: true,
            ..Self::ok()
        }
    }

    /// Closes the connection, with no effect.
    pub fn lose_request() -> Self {
        Self {
            skips_effect: true,
            ..Self::lose_reply()
        }
    }

    /// Takes effect, and closes the connection half way through the answer's body.
    pub fn cut_reply() -> Self {
        Self {
            cuts_body: true,
            ..Self::ok()
        }
    }

    /// Answers `status`, with no effect.
    pub fn refuse(status: u16) -> Self {
        let body = json!({"error": format!("provider says {status}")});
        Self {
            skips_effect: true,
            ..Self::ok()
        }
        .status(status)
        .body(body.to_string())
    }

    pub fn status(self, status: u16) -> Self {
        Self {
            status: Some(status),
            ..self
        }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers
            .insert(HeaderName::from_static(name), value.parse().unwrap());
        self
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self {
            body: Some(body.into()),
            ..self
        }
    }

    /// The effect waits for the gate, even if the client has gone by then.
    pub fn hold_effect(self, gate: &Gate) -> Self {
        Self {
            before_effect: Some(gate.clone()),
            ..self
        }
    }

    /// The effect is made at once, and the reply waits for the gate.
    pub fn hold_reply(self, gate: &Gate) -> Self {
        Self {
            before_reply: Some(gate.clone()),
            ..self
        }
    }
}

#[derive(Default)]
struct Books {
    seen: Vec<Seen>,
    items: Vec<(String, Value)>,
    /// By credential and key. No answer yet means that the key is in use.
    keys: HashMap<(Option<HeaderValue>, HeaderValue), Option<Value>>,
    write_steps: VecDeque<Step>,
    read_steps: VecDeque<Step>,
    documents: HashMap<String, Value>,
    lagging: bool,
    page_size: Option<usize>,
}

pub struct Provider {
    pub addr: SocketAddr,
    books: Arc<Mutex<Books>>,
    _origin: Origin,
}

impl Provider {
    pub fn start() -> Self {
        Self::speaking(Protocol::Http1)
    }

    pub fn speaking(protocol: Protocol) -> Self {
        let books = Arc::<Mutex<Books>>::default();
        let shared = books.clone();
        let origin = Origin::start(protocol, move |request| {
            let books = shared.clone();
            // A real provider finishes its work whether or not the client stays.
            async move { tokio::spawn(handle(books, Seen::read(request).await?)).await? }
        });
        Self {
            addr: origin.addr,
            books,
            _origin: origin,
        }
    }

    /// Queues steps for the next writes. With none left, a write succeeds.
    pub fn script(&self, steps: impl IntoIterator<Item = Step>) {
        self.books.lock().write_steps.extend(steps);
    }

    /// Replaces the steps for the next GETs.
    pub fn script_reads(&self, steps: impl IntoIterator<Item = Step>) {
        self.books.lock().read_steps = steps.into_iter().collect();
    }

    /// Answers GETs of `path` with this document.
    pub fn document(&self, path: &str, document: Value) {
        self.books
            .lock()
            .documents
            .insert(path.to_owned(), document);
    }

    /// While lagging, lists are empty.
    pub fn lag(&self, lagging: bool) {
        self.books.lock().lagging = lagging;
    }

    pub fn page_size(&self, size: usize) {
        self.books.lock().page_size = Some(size);
    }

    pub fn effects(&self) -> usize {
        self.books.lock().items.len()
    }

    /// Every request but GETs, in order.
    pub fn writes(&self) -> Vec<Seen> {
        self.seen(|method| method != Method::GET)
    }

    pub fn reads(&self) -> Vec<Seen> {
        self.seen(|method| method == Method::GET)
    }

    /// Waits until `count` writes have arrived. Effects that are not held have been made by then.
    pub async fn received(&self, count: usize) {
        until("a write to reach the provider", async || {
            self.writes().len() >= count
        })
        .await;
    }

    fn seen(&self, wanted: impl Fn(&Method) -> bool) -> Vec<Seen> {
        let books = self.books.lock();
        books
            .seen
            .iter()
            .filter(|seen| wanted(&seen.method))
            .cloned()
            .collect()
    }
}

async fn handle(books: Arc<Mutex<Books>>, seen: Seen) -> Reply {
    let (step, response) = books.lock().admit(&seen);
    let mut response = match response {
        Some(response) => response,
        None => {
            if let Some(gate) = &step.before_effect {
                gate.opened().await;
            }
            books.lock().apply(&seen)
        }
    };
    if let Some(gate) = &step.before_reply {
        gate.opened().await;
    }
    if step.hangs_up {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    if let Some(status) = step.status {
        *response.status_mut() = status.try_into().unwrap();
    }
    if let Some(body) = step.body {
        *response.body_mut() = full(body);
    }
    response.headers_mut().extend(step.headers);
    if step.cuts_body {
        cut(response).await
    } else {
        Ok(response)
    }
}

/// The same response, broken off half way through its body.
async fn cut(response: Response<Body>) -> Reply {
    let (head, body) = response.into_parts();
    let bytes = body.collect().await?.to_bytes();
    let half = futures_util::stream::iter([Ok(Frame::data(bytes.slice(..bytes.len() / 2)))]);
    let end = futures_util::stream::once(async {
        // The server flushes what it has only when the body makes it wait.
        tokio::time::sleep(Duration::from_millis(5)).await;
        Err(io::ErrorKind::ConnectionAborted.into())
    });
    Ok(Response::from_parts(
        head,
        StreamBody::new(half.chain(end)).boxed_unsync(),
    ))
}

fn key_of(seen: &Seen) -> Option<(Option<HeaderValue>, HeaderValue)> {
    let header = |name| seen.headers.get(name).cloned();
    Some((header("authorization"), header("idempotency-key")?))
}

impl Books {
    /// Records a request. There is no response yet only if its effect is held.
    fn admit(&mut self, seen: &Seen) -> (Step, Option<Response<Body>>) {
        self.seen.push(seen.clone());
        if seen.method == Method::GET {
            return (
                self.read_steps.pop_front().unwrap_or_default(),
                Some(self.list(seen)),
            );
        }
        let step = self.write_steps.pop_front().unwrap_or_default();
        let response = match key_of(seen).and_then(|key| self.keys.get(&key)) {
            _ if step.skips_effect => Some(reply(200, "{}")),
            Some(Some(first)) => Some(reply(201, first)),
            Some(None) => Some(reply(409, json!({"error": "the key is in use"}))),
            None if step.before_effect.is_none() => Some(self.apply(seen)),
            None => {
                self.keys.extend(key_of(seen).map(|key| (key, None)));
                None
            }
        };
        (step, response)
    }

    fn apply(&mut self, seen: &Seen) -> Response<Body> {
        let mut item = Some(seen.json())
            .filter(Value::is_object)
            .unwrap_or_default();
        item["id"] = format!("obj_{}", self.items.len() + 1).into();
        self.keys
            .extend(key_of(seen).map(|key| (key, Some(item.clone()))));
        self.items.push((seen.uri.path().to_owned(), item.clone()));
        reply(201, item)
    }

    fn list(&self, seen: &Seen) -> Response<Body> {
        let path = seen.uri.path();
        if let Some(document) = self.documents.get(path) {
            return reply(200, document);
        }
        let mut query = seen.query();
        let page = query
            .remove("page")
            .map_or(1, |page| page.parse::<usize>().unwrap());
        let size = self.page_size.unwrap_or(1000);
        let mut rest = (self.items.iter())
            .filter(|(at, _)| at == path && !self.lagging)
            .map(|(_, item)| item)
            .filter(|item| query.iter().all(|(name, value)| item[name] == *value))
            .skip((page - 1) * size);
        let items: Vec<_> = rest.by_ref().take(size).collect();
        let has_more = rest.next().is_some();
        let mut response = reply(
            200,
            json!({"items": items, "has_more": has_more, "next_page": page + 1}),
        );
        if has_more {
            let next = form_urlencoded::Serializer::new(String::new())
                .extend_pairs(&query)
                .append_pair("page", &(page + 1).to_string())
                .finish();
            let link = format!("<{path}?{next}>; rel=\"next\"");
            response.headers_mut().insert("link", link.parse().unwrap());
        }
        response
    }
}
