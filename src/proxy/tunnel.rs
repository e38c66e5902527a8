//! Tunnels, opened by CONNECT or by redirection: intercepted if they lead to a tool's host, and
//! otherwise copied blindly for as long as they do not.

use std::io;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::future::BoxFuture;
use http::header::PROXY_AUTHORIZATION;
use http::{HeaderValue, Method, Request, Response};
use hyper_util::rt::TokioIo;
use rustls::server::Accepted;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::StartHandshake;

use super::caller::{Caller, Line};
use super::greeting::Greeting;
use super::refusal::Refusal;
use super::watch::{HEAD_TIMEOUT, IDLE_TIMEOUT};
use super::{Proxy, Seat, connection};
use crate::message::{Body, Scheme, Target};
use crate::upstream::Stream;
use crate::{telemetry, tls};

/// How long a caller has to speak before we dial to see whether the server speaks first.
pub const PATIENCE: Duration = Duration::from_millis(500);

pub struct Tunnel {
    pub proxy: Arc<Proxy>,
    pub seat: Seat,
    /// Its scheme means nothing until the caller has spoken.
    pub target: Target,
    pub credentials: Option<HeaderValue>,
    pub origin: Option<Stream>,
}

/// What has passed before the tunnel's fate is known.
#[derive(Default)]
struct Opening {
    from_caller: Vec<u8>,
    /// How much of that the origin has been sent.
    forwarded: usize,
    origin_spoke: bool,
}

/// Answers a CONNECT, and leaves a task to run the tunnel.
pub fn connect(
    line: &Line,
    request: Request<Body>,
) -> BoxFuture<'_, Result<Response<Body>, Refusal>> {
    // Boxed, since a tunnel serves requests in its turn.
    Box::pin(open(line, request))
}

async fn open(line: &Line, request: Request<Body>) -> Result<Response<Body>, Refusal> {
    if line.tunnel.is_some() {
        return Err(Refusal::bad_request(
            "a tool's host cannot be reached through a second proxy. Name that proxy with \
             --upstream-proxy instead",
        ));
    }
    let authority = request.uri().authority();
    let target = authority.and_then(|authority| Target::new(Scheme::Https, authority));
    let mut tunnel = Tunnel {
        proxy: line.proxy.clone(),
        seat: line.seat.clone(),
        target: target.ok_or_else(|| Refusal::bad_request("CONNECT needs HOST:PORT"))?,
        credentials: request.headers().get(PROXY_AUTHORIZATION).cloned(),
        origin: None,
    };
    // Clients hide why a CONNECT failed, so a tool's host is refused only inside the tunnel.
    let intercepts = |scheme| line.proxy.engine.intercepts(&tunnel.addressed(scheme));
    if !intercepts(Scheme::Https) && !intercepts(Scheme::Http) {
        let origin = line.proxy.upstream.tunnel(&tunnel.target).await;
        tunnel.origin = Some(origin.map_err(|reason| Refusal::unreachable(&reason))?);
    }
    tokio::spawn(async move {
        let upgraded = hyper::upgrade::on(request).await.ok()?;
        let parts = upgraded.downcast::<TokioIo<Caller<TcpStream>>>().ok()?;
        let Caller { stream, ahead, .. } = parts.io.into_inner();
        let early = [&parts.read_buf[..], &ahead].concat();
        drop(parts.read_buf);
        tunnel.run(stream, early, PATIENCE).await;
        Some(())
    });
    Ok(Response::default())
}

impl Tunnel {
    /// `early` is what has already been read from `caller`.
    pub async fn run(mut self, caller: TcpStream, early: Vec<u8>, patience: Duration) {
        if let Err(error) = self.serve(caller, early, patience).await {
            let to = self.target.authority();
            // A peer that resets its connection is routine.
            match error.chain().count() == 1 && error.is::<io::Error>() {
                true => tracing::debug!("the tunnel to {to} broke: {error}"),
                false => tracing::warn!("closed a connection to {to}: {error:#}"),
            }
        }
    }

    async fn serve(
        &mut self,
        mut caller: TcpStream,
        early: Vec<u8>,
        patience: Duration,
    ) -> anyhow::Result<()> {
        let mut opening = Opening {
            from_caller: early,
            ..Opening::default()
        };
        let Some(greeting) = Box::pin(self.listen(&mut caller, &mut opening, patience)).await?
        else {
            return Ok(());
        };
        let mut reloads = self.proxy.engine.reloads();
        let (scheme, named) = (greeting.scheme(), greeting.names(self.target.port));
        if let Some(target) = self.claimed(scheme, named.as_ref())? {
            ensure!(
                !opening.origin_spoke,
                "its server spoke before the caller's request"
            );
            self.origin = None;
            return Box::pin(self.intercept(target, greeting, caller, opening.from_caller)).await;
        }
        drop(greeting);
        let host = &named.as_ref().unwrap_or(&self.target).host;
        telemetry::unmatched(host, &Method::CONNECT, "");

        let mut origin = match self.origin.take() {
            Some(origin) => origin,
            None => Box::pin(self.proxy.upstream.tunnel(&self.target))
                .await
                .map_err(|reason| anyhow!(reason))?,
        };
        let copy = async {
            opening.forward(&mut origin).await?;
            drop(opening);
            self.proxy.pipes.join(&mut caller, &mut origin).await
        };
        let mut copy = pin!(copy);
        loop {
            tokio::select! {
                biased;
                Ok(()) = reloads.changed() => ensure!(
                    self.claimed(scheme, named.as_ref())?.is_none(),
                    "the new policies name its host, so the caller must connect again"
                ),
                result = &mut copy => return Ok(result?),
            }
        }
    }

    /// Waits until the caller's first bytes say what it speaks. Meanwhile bytes pass both ways, so
    /// that no other protocol is held up. Returns `None` if it ends with nothing to pass on.
    async fn listen(
        &mut self,
        caller: &mut TcpStream,
        opening: &mut Opening,
        patience: Duration,
    ) -> anyhow::Result<Option<Greeting>> {
        if let Some(greeting) = Greeting::of(&opening.from_caller) {
            return Ok(Some(greeting));
        }
        let (proxy, target) = (self.proxy.clone(), self.target.clone());
        let mut dialling = self.origin.is_none() && proxy.engine.admits_opaque();
        let mut dial = pin!(async {
            sleep(patience).await;
            Box::pin(proxy.upstream.tunnel(&target)).await
        });
        let mut from_origin = Vec::new();
        loop {
            if let Some(origin) = &mut self.origin {
                opening.forward(origin).await?;
            }
            let is_connected = self.origin.is_some();
            let origin = self.origin.as_mut();
            // A server that has spoken may go on for long, to a caller that never speaks.
            let room = if opening.origin_spoke { 64 * 1024 } else { 256 };
            let hear_origin = async {
                let origin = origin?;
                from_origin.reserve(room);
                Some(origin.read_buf(&mut from_origin).await.unwrap_or(0))
            };
            opening.from_caller.reserve(2048);
            tokio::select! {
                biased;
                read = caller.read_buf(&mut opening.from_caller) => {
                    if read? == 0 {
                        let has_purpose = is_connected || !opening.from_caller.is_empty();
                        return Ok(has_purpose.then_some(Greeting::Other));
                    }
                    if let Some(greeting) = Greeting::of(&opening.from_caller) {
                        return Ok(Some(greeting));
                    }
                }
                Some(read) = hear_origin => {
                    if read == 0 {
                        return Ok(None);
                    }
                    opening.origin_spoke = true;
                    caller.write_all(&from_origin).await?;
                    from_origin.clear();
                }
                // If it fails, the caller may yet turn out to want a tool's host.
                origin = &mut dial, if dialling => (self.origin, dialling) = (origin.ok(), false),
                () = sleep(HEAD_TIMEOUT), if !is_connected && !dialling => return Ok(None),
                () = sleep(IDLE_TIMEOUT), if !opening.origin_spoke => return Ok(None),
            }
        }
    }

    fn addressed(&self, scheme: Scheme) -> Target {
        Target {
            scheme,
            ..self.target.clone()
        }
    }

    /// The origin to intercept the tunnel as, or `None` if it may be copied blindly.
    fn claimed(
        &self,
        scheme: Option<Scheme>,
        named: Option<&Target>,
    ) -> anyhow::Result<Option<Target>> {
        let engine = &self.proxy.engine;
        let Some(scheme) = scheme else {
            ensure!(
                engine.admits_opaque(),
                "it does not speak HTTP, and the policies allow nothing else there"
            );
            return Ok(None);
        };
        let addressed = self.addressed(scheme);
        // An address says less about where the caller is going than the name that it gives.
        let order = match addressed.host.parse::<IpAddr>() {
            Ok(_) => [named, Some(&addressed)],
            Err(_) => [Some(&addressed), named],
        };
        let mut order = order.into_iter().flatten();
        Ok(order.find(|target| engine.intercepts(target)).cloned())
    }

    async fn intercept(
        &mut self,
        target: Target,
        greeting: Greeting,
        caller: TcpStream,
        early: Vec<u8>,
    ) -> anyhow::Result<()> {
        let expected = greeting.names(target.port).unwrap_or(target.clone()).host;
        let (proxy, credentials) = (&self.proxy, self.credentials.clone());
        let line = Line::new(proxy.clone(), self.seat.clone(), Some(target), credentials);
        match greeting {
            Greeting::Tls(Some(hello)) => {
                let stream = self.shake_hands(*hello, &expected, caller).await?;
                match stream.get_ref().1.alpn_protocol() {
                    Some(tls::HTTP_2) => proxy.drain.spawn(connection::http2(line, stream, vec![])),
                    _ => proxy.drain.spawn(connection::http1(line, stream, vec![])),
                }
            }
            Greeting::Http1(_) => proxy.drain.spawn(connection::http1(line, caller, early)),
            Greeting::Http2 => proxy.drain.spawn(connection::http2(line, caller, early)),
            Greeting::Tls(None) | Greeting::Other => bail!("the caller needs TLS 1.2 or later"),
        }
        Ok(())
    }

    async fn shake_hands(
        &self,
        hello: Accepted,
        host: &str,
        caller: TcpStream,
    ) -> anyhow::Result<Box<tokio_rustls::server::TlsStream<TcpStream>>> {
        let config = self.proxy.authority.server_config(host)?;
        let handshake = StartHandshake::from_parts(hello, caller).into_stream(config);
        let stream = timeout(HEAD_TIMEOUT, handshake).await;
        let stream = stream.context("the caller did not finish its TLS handshake")?;
        stream.map(Box::new).with_context(|| {
            format!(
                "the TLS handshake failed. The caller must trust {}: `onceward doctor` checks that",
                tls::CA_FILE
            )
        })
    }
}

impl Opening {
    async fn forward(&mut self, origin: &mut Stream) -> io::Result<()> {
        origin
            .write_all(&self.from_caller[self.forwarded..])
            .await?;
        self.forwarded = self.from_caller.len();
        origin.flush().await
    }
}
