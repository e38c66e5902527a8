//! A client that goes through a proxy as an agent's would: absolute form for `http`, CONNECT and
//! TLS for `https`.

use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use http::{HeaderMap, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::ext::ReasonPhrase;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::origin::crypto;
use super::{Body, full, within};

#[derive(Clone)]
pub struct Client {
    proxy: Option<SocketAddr>,
    roots: Arc<RootCertStore>,
}

impl Client {
    /// Goes through `proxy`, and trusts the certificates in `roots`.
    pub fn through(proxy: SocketAddr, roots: &str) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
        Self {
            proxy: Some(proxy),
            roots: Arc::new(store),
        }
    }

    /// Dials the address in each `http` URL.
    pub fn direct() -> Self {
        Self {
            proxy: None,
            roots: Arc::new(RootCertStore::empty()),
        }
    }

    pub fn call(&self, method: &str, url: &str) -> Call {
        Call {
            client: self.clone(),
            method: method.to_owned(),
            url: url.parse().unwrap(),
            headers: HeaderMap::new(),
            body: Bytes::new(),
            h2: false,
        }
    }
}

/// A request that can be sent many times, each on a connection of its own.
#[derive(Clone)]
pub struct Call {
    client: Client,
    method: String,
    url: Uri,
    headers: HeaderMap,
    body: Bytes,
    h2: bool,
}

impl Call {
    /// Sets a header. `Proxy-Authorization` goes on the CONNECT, if there is one.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(
            name.parse::<http::HeaderName>().unwrap(),
            http::HeaderValue::from_bytes(value.as_bytes()).unwrap(),
        );
        self
    }

    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            ..self
        }
    }

    /// Takes a `Value`, or JSON text to send as it is.
    pub fn json(self, json: impl ToString) -> Self {
        self.header("content-type", "application/json")
            .body(json.to_string())
    }

    pub fn form(self, form: &str) -> Self {
        self.header("content-type", "application/x-www-form-urlencoded")
            .body(form.to_owned())
    }

    /// Speaks HTTP/2 inside the tunnel.
    pub fn h2(self) -> Self {
        Self { h2: true, ..self }
    }

    pub async fn send(&self) -> Answer {
        self.try_send().await.unwrap()
    }

    pub async fn try_send(&self) -> io::Result<Answer> {
        within("an answer", async {
            self.connect().await?.send(self).await
        })
        .await
    }

    /// Gives the response as soon as its head has come.
    pub async fn stream(&self) -> Response<Incoming> {
        let mut connection = self.connect().await.unwrap();
        let response = connection.request(self, full(self.body.clone()));
        within("a response", response).await.unwrap()
    }

    /// Sends in the background.
    pub async fn begin(&self) -> Pending {
        let mut connection = self.connect().await.unwrap();
        let socket = connection.socket.try_clone().unwrap();
        let call = self.clone();
        Pending {
            socket,
            task: tokio::spawn(async move { connection.send(&call).await }),
        }
    }

    /// Opens a connection that can carry this call, and others to the same origin.
    pub async fn connect(&self) -> io::Result<Connection> {
        let mut stream = match self.client.proxy {
            Some(proxy) => TcpStream::connect(proxy).await?,
            None => TcpStream::connect(self.authority()).await?,
        };
        stream.set_nodelay(true)?;
        let socket = socket2::SockRef::from(&stream).try_clone()?.into();
        if !self.is_tls() {
            return Ok(Connection {
                socket,
                sender: handshake(stream, false).await?,
            });
        }
        self.tunnel(&mut stream).await?;
        let mut config = ClientConfig::builder_with_provider(crypto())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(self.client.roots.clone())
            .with_no_client_auth();
        config.alpn_protocols = vec![if self.h2 { "h2" } else { "http/1.1" }.into()];
        let host = self.url.host().unwrap().trim_matches(['[', ']']);
        let name = ServerName::try_from(host.to_owned()).unwrap();
        let stream = TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await?;
        Ok(Connection {
            socket,
            sender: handshake(stream, self.h2).await?,
        })
    }

    async fn tunnel(&self, stream: &mut TcpStream) -> io::Result<()> {
        let (host, port) = (self.url.host().unwrap(), self.url.port_u16().unwrap_or(443));
        let mut head = format!("CONNECT {host}:{port} HTTP/1.1\r\nHost: {host}:{port}\r\n");
        if let Some(credentials) = self.headers.get("proxy-authorization") {
            head += &format!("Proxy-Authorization: {}\r\n", credentials.to_str().unwrap());
        }
        stream.write_all((head + "\r\n").as_bytes()).await?;
        let mut answer = String::new();
        while !answer.ends_with("\r\n\r\n") {
            answer.push(stream.read_u8().await?.into());
        }
        if answer.starts_with("HTTP/1.1 200") {
            Ok(())
        } else {
            Err(io::Error::other(answer))
        }
    }

    fn is_tls(&self) -> bool {
        self.url.scheme_str() == Some("https")
    }

    fn authority(&self) -> &str {
        self.url.authority().unwrap().as_str()
    }

    fn request(&self, body: Body) -> Request<Body> {
        let mut request = Request::new(body);
        *request.method_mut() = self.method.parse().unwrap();
        *request.uri_mut() = if self.h2 || (self.client.proxy.is_some() && !self.is_tls()) {
            self.url.clone()
        } else {
            self.url.path_and_query().unwrap().clone().into()
        };
        let headers = request.headers_mut();
        *headers = self.headers.clone();
        if !self.h2 {
            headers
                .entry("host")
                .or_insert(self.authority().parse().unwrap());
        }
        if self.is_tls() {
            headers.remove("proxy-authorization");
        }
        request
    }
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    h2: bool,
) -> io::Result<Sender> {
    let io = TokioIo::new(stream);
    if h2 {
        let (sender, driver) = http2::handshake(TokioExecutor::new(), io)
            .await
            .map_err(io::Error::other)?;
        tokio::spawn(driver);
        Ok(Sender::Http2(sender))
    } else {
        let (sender, driver) = http1::handshake(io).await.map_err(io::Error::other)?;
        tokio::spawn(driver.with_upgrades());
        Ok(Sender::Http1(sender))
    }
}

pub struct Connection {
    socket: std::net::TcpStream,
    sender: Sender,
}

impl Connection {
    pub async fn send(&mut self, call: &Call) -> io::Result<Answer> {
        Answer::read(self.request(call, full(call.body.clone())).await?).await
    }

    /// Sends the call's head with this body, and streams the response.
    pub async fn request(&mut self, call: &Call, body: Body) -> io::Result<Response<Incoming>> {
        let request = call.request(body);
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await.map_err(io::Error::other)?;
                sender.send_request(request).await
            }
            Sender::Http2(sender) => sender.send_request(request).await,
        };
        response.map_err(io::Error::other)
    }
}

/// A call that has no answer yet.
pub struct Pending {
    socket: std::net::TcpStream,
    task: JoinHandle<io::Result<Answer>>,
}

impl Pending {
    pub async fn answer(self) -> Answer {
        self.try_answer().await.unwrap()
    }

    pub async fn try_answer(self) -> io::Result<Answer> {
        within("an answer", self.task).await.unwrap()
    }

    pub fn is_waiting(&self) -> bool {
        !self.task.is_finished()
    }

    pub fn hang_up(self) {
        self.socket.shutdown(Shutdown::Both).unwrap();
    }

    /// Closes the sending side only.
    pub fn half_close(&self) {
        self.socket.shutdown(Shutdown::Write).unwrap();
    }
}

pub struct Answer {
    pub status: u16,
    pub reason: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer {
    pub async fn read(response: Response<Incoming>) -> io::Result<Self> {
        let (head, body) = response.into_parts();
        let reason = head
            .extensions
            .get::<ReasonPhrase>()
            .map(ReasonPhrase::as_bytes);
        Ok(Self {
            status: head.status.as_u16(),
            reason: String::from_utf8_lossy(reason.unwrap_or_default()).into_owned(),
            headers: head.headers,
            body: body.collect().await.map_err(io::Error::other)?.to_bytes(),
        })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    /// Empty for traffic that no tool matched.
    pub fn outcome(&self) -> &str {
        self.header("onceward-outcome").unwrap_or_default()
    }

    /// The id of the call's record.
    #[track_caller]
    pub fn id(&self) -> &str {
        self.header("onceward-execution")
            .unwrap_or_else(|| panic!("no record: {self:?}"))
    }

    #[track_caller]
    pub fn assert(&self, status: u16, outcome: &str) -> &Self {
        assert_eq!((self.status, self.outcome()), (status, outcome), "{self:?}");
        self
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.text().contains(words), "{words:?} is not in {self:?}");
        self
    }
}

impl fmt::Debug for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} {:?} {:.2000}",
            self.status,
            self.headers,
            self.text()
        )
    }
}
