//! One HTTP/1.1 connection.
//!
//! It has no task of its own: whoever sends on it drives it. So a short exchange costs no
//! hand-over between tasks, and dropping the future closes the socket there and then.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::FutureExt;
use http::header::PROXY_AUTHORIZATION;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper_util::rt::TokioIo;
use tokio::sync::oneshot;
use tokio::task::unconstrained;
use tokio::time::Instant;

use super::dial::Dialled;
use super::gate::{Gate, Pass};
use super::pool::{Lane, Pool};
use super::settings::Parent;
use super::{Failure, describe, headers};
use crate::message::{Body, Target};

type Driver = Pin<Box<dyn Future<Output = hyper::Result<()>> + Send>>;

pub struct Http1 {
    pub target: Target,
    sender: SendRequest<Body>,
    /// `None` once the connection has ended.
    driver: Option<Driver>,
    gate: Gate,
    relay: Option<Parent>,
    idle_since: Instant,
}

impl Http1 {
    pub async fn handshake(to: &Target, dialled: Dialled, gate: Gate) -> hyper::Result<Box<Self>> {
        let (sender, connection) = Builder::new()
            .preserve_header_case(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .handshake(TokioIo::new(dialled.stream))
            .await?;
        Ok(Box::new(Self {
            target: to.clone(),
            sender,
            driver: Some(Box::pin(connection.with_upgrades())),
            gate,
            relay: dialled.relay,
            idle_since: Instant::now(),
        }))
    }

    pub fn lane(&self) -> Lane {
        self.gate.lane
    }

    pub fn is_usable(&self, max_idle: Duration) -> bool {
        self.idle_since.elapsed() < max_idle && self.gate.is_open()
    }

    /// Looks for the origin's close. Nobody is woken for an idle connection afterwards.
    pub fn is_connected(&mut self) -> bool {
        self.drive(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some()
    }

    /// Marks the exchange as over. Returns whether the connection can carry another.
    pub fn rest(&mut self) -> bool {
        self.gate.finish();
        self.idle_since = Instant::now();
        self.is_connected()
    }

    pub async fn send(
        mut self: Box<Self>,
        mut request: Box<Request<Body>>,
        pass: &Pass,
        pool: &Arc<Pool>,
    ) -> Result<Response<Body>, Failure> {
        headers::for_http1(&mut request, &self.target, self.relay.as_ref())
            .map_err(|error| Failure::NotSent(describe(error)))?;
        self.gate.begin(pass);
        let mut response = pin!(unconstrained(self.sender.try_send_request(*request)));
        let result = poll_fn(|cx| {
            self.drive(cx);
            // Only driving can resolve it, so it needs no wake-up of its own.
            response.poll_unpin(&mut Context::from_waker(Waker::noop()))
        });
        match result.await {
            Ok(response) => Ok(self.release(response, pool)),
            Err(mut error) => Err(match error.take_message() {
                Some(mut request) => {
                    // The next connection may not end at the parent.
                    request.headers_mut().remove(PROXY_AUTHORIZATION);
                    Failure::Returned(request.into(), describe(error.into_error()))
                }
                None => self.gate.fail(describe(error.into_error())),
            }),
        }
    }

    /// Returns the connection to the pool: now, or once the answer's body has been read.
    fn release(
        mut self: Box<Self>,
        response: Response<Incoming>,
        pool: &Arc<Pool>,
    ) -> Response<Body> {
        if self.is_settled() {
            pool.put(self);
            return response.map(Body::Incoming);
        }
        let (pool, is_write) = (pool.clone(), self.lane() == Lane::Writes);
        let (attempt, closed) = oneshot::channel::<()>();
        tokio::spawn(async move {
            let settled = poll_fn(|cx| {
                self.drive(cx);
                if self.is_settled() {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            });
            // An answer can be whole while its request is still leaving. A write must stop then.
            tokio::select! {
                biased;
                () = settled => pool.put(self),
                _ = closed, if is_write => {}
            }
        });
        response.map(|body| match is_write {
            // The closure is there to own `attempt` for as long as the body lives.
            true => Body::boxed(body.map_err(move |error| (&attempt, error).1)),
            false => Body::Incoming(body),
        })
    }

    fn is_settled(&self) -> bool {
        self.driver.is_none() || self.sender.is_ready()
    }

    /// Errors reach the caller through the answer or its body.
    fn drive(&mut self, cx: &mut Context<'_>) {
        self.driver
            .take_if(|driver| driver.poll_unpin(cx).is_ready());
    }
}
