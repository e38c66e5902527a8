//! Connections to providers, and what became of each request: not sent, unknown or answered.
//!
//! Nothing here sends a request a second time unless its first copy was provably not processed.
//! Dropping the future of a call, or the body of its answer, closes the attempt.

mod dial;
mod gate;
mod headers;
mod http1;
mod http2;
mod pool;
mod settings;
mod stream;

use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response, Version};
use tokio::time::{Instant, timeout_at};

use self::dial::Dialer;
use self::gate::{Gate, Pass};
use self::http1::Http1;
use self::http2::Http2;
use self::pool::{Lane, Link, Pool, Protocol, Wanted};
pub use self::settings::{ConnectTo, Parent, Settings};
pub use self::stream::Stream;
use crate::journal::Committed;
use crate::message::{Body, Scheme, Target};

/// For traffic that brings no time limit of its own.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// A server that closes an idle connection just as we write to it leaves the outcome unknown.
/// Common servers wait two seconds or more.
const RECENT: Duration = Duration::from_millis(500);
const TOO_LATE: &str = "no connection was ready in time";

/// What became of one request. The texts never hold a URL's query or a credential.
#[derive(Debug)]
pub enum Delivery {
    /// Provably, the provider did not process it and never will.
    NotSent(String),
    /// It may have arrived.
    Unknown(String),
    Answered(Response<Body>),
}

/// Why one connection gave no answer.
enum Failure {
    /// The connection was stale, and the request is whole and unprocessed.
    Returned(Box<Request<Body>>, String),
    NotSent(String),
    Unknown(String),
}

#[derive(Clone)]
pub struct Upstream(Arc<Inner>);

struct Inner {
    dialer: Dialer,
    pool: Arc<Pool>,
}

impl Upstream {
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        Ok(Self(Arc::new(Inner {
            dialer: Dialer::new(settings)?,
            pool: Arc::default(),
        })))
    }

    /// Passes a request through, streaming both bodies. It may switch protocols.
    pub fn forward(
        &self,
        target: &Target,
        request: Box<Request<Body>>,
    ) -> impl Future<Output = Delivery> {
        self.exchange(
            target,
            request,
            Lane::Shared,
            pool::MAX_IDLE,
            Pass::default(),
        )
    }

    /// Sends a request that needs no commit record. It does not leave after `connect_by`.
    pub fn read(
        &self,
        target: &Target,
        request: Request<Bytes>,
        connect_by: Instant,
    ) -> impl Future<Output = Delivery> {
        let pass = Pass {
            start_by: Some(connect_by),
            ..Pass::default()
        };
        let request = Box::new(request.map(Body::Full));
        self.exchange(target, request, Lane::Shared, pool::MAX_IDLE, pass)
    }

    /// Sends one committed attempt, on a connection that carries nothing else meanwhile. It does
    /// not start to leave after `connect_by`, and no byte leaves once its lease has lapsed.
    pub fn write(
        &self,
        committed: Committed,
        target: &Target,
        request: Request<Bytes>,
        connect_by: Instant,
        repeatable: bool,
    ) -> impl Future<Output = Delivery> {
        let pass = Pass {
            lease: committed.lease().clone(),
            start_by: Some(connect_by),
        };
        let max_idle = if repeatable { pool::MAX_IDLE } else { RECENT };
        let request = Box::new(request.map(Body::Full));
        self.exchange(target, request, Lane::Writes, max_idle, pass)
    }

    /// Opens a stream of bytes to a host and port, for a tunnel.
    pub async fn tunnel(&self, target: &Target) -> Result<Stream, String> {
        let dial = self.0.dialer.tunnel(target, None);
        within(Instant::now() + CONNECT_TIMEOUT, target, dial).await
    }

    async fn exchange(
        &self,
        target: &Target,
        mut request: Box<Request<Body>>,
        lane: Lane,
        max_idle: Duration,
        pass: Pass,
    ) -> Delivery {
        // Only pass-through, which has no time limit, can hand a switched connection over.
        let upgrading = headers::clean_request(request.headers_mut(), pass.start_by.is_none());
        let protocol = match (target.scheme, request.version()) {
            _ if upgrading => Protocol::Upgrade,
            (Scheme::Https, _) => Protocol::Negotiated,
            // Without TLS there is no negotiation, but the caller knew what the origin speaks.
            (Scheme::Http, Version::HTTP_2) => Protocol::Http2,
            (Scheme::Http, _) => Protocol::Http1,
        };
        let wanted = Wanted {
            lane,
            protocol,
            max_idle,
        };
        loop {
            if let Err(reason) = pass.admits_start() {
                return Delivery::NotSent(reason.into());
            }
            let (link, fresh) = match self.0.pool.take(target, wanted) {
                Some(link) => (link, false),
                None => match Box::pin(self.connect(target, wanted, &pass)).await {
                    Ok(link) => (link, true),
                    Err(reason) => return Delivery::NotSent(reason),
                },
            };
            let result = match link {
                Link::Http1(link) => link.send(request, &pass, &self.0.pool).await,
                Link::Http2(slot) => Box::pin(slot.send(target, *request, &pass)).await,
            };
            request = match result {
                Ok(mut response) => {
                    headers::clean_response(&mut response);
                    return Delivery::Answered(response);
                }
                Err(Failure::Returned(request, _)) if !fresh => request,
                Err(Failure::Returned(_, reason) | Failure::NotSent(reason)) => {
                    return Delivery::NotSent(reason);
                }
                Err(Failure::Unknown(reason)) => return Delivery::Unknown(reason),
            };
        }
    }

    async fn connect(&self, target: &Target, wanted: Wanted, pass: &Pass) -> Result<Link, String> {
        let connect = async {
            let gate = Gate::new(wanted.lane);
            let dialled = self.0.dialer.origin(target, wanted.protocol, &gate).await?;
            anyhow::Ok(if dialled.is_http2 {
                let link = Http2::handshake(dialled.stream, gate).await?;
                Link::Http2(self.0.pool.share(target, link))
            } else {
                Link::Http1(Http1::handshake(target, dialled, gate).await?)
            })
        };
        let by = pass.start_by;
        within(
            by.unwrap_or(Instant::now() + CONNECT_TIMEOUT),
            target,
            connect,
        )
        .await
    }
}

async fn within<T>(
    limit: Instant,
    target: &Target,
    connect: impl Future<Output = anyhow::Result<T>>,
) -> Result<T, String> {
    let reason = match timeout_at(limit, connect).await {
        Ok(Ok(connected)) => return Ok(connected),
        Ok(Err(error)) => format!("{error:#}"),
        Err(_) => TOO_LATE.into(),
    };
    Err(format!(
        "cannot connect to {}: {reason}",
        target.authority()
    ))
}

/// An error with its causes, on one line.
fn describe(error: impl Error + Send + Sync + 'static) -> String {
    format!("{:#}", anyhow::Error::new(error))
}
