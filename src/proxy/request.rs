//! One request: where it is going, whether a tool answers it, and otherwise passing it through.

use std::convert::Infallible;

use http::header::PROXY_AUTHORIZATION;
use http::{Method, Request, Response, StatusCode, Uri};
use hyper::body::Incoming;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;

use super::caller::{Answer, Call, Line};
use super::refusal::Refusal;
use super::tunnel;
use crate::execution::{Peer, Routed};
use crate::message::{Body, Scheme, Target};
use crate::upstream::Delivery;

pub fn serve(
    call: Call,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<Answer>, Infallible>> {
    // Boxed, or each future that it passes through would keep room for it.
    let request = Box::new(request.map(Body::Incoming));
    async move {
        let result = match request.method() == Method::CONNECT {
            true => tunnel::connect(&call.0, *request).await,
            false => relay(&call, request).await,
        };
        let response = result.unwrap_or_else(Refusal::into_response);
        Ok(response.map(|body| call.answer(body)))
    }
}

async fn relay(call: &Call, request: Box<Request<Body>>) -> Result<Response<Body>, Refusal> {
    let line = &*call.0;
    let own_target;
    let target = match &line.tunnel {
        Some(target) => target,
        None => {
            own_target = target_of(line, request.uri())?;
            &own_target
        }
    };
    // Inside a tunnel that header is the origin's business, not a word to us.
    let credentials = request.headers().get(PROXY_AUTHORIZATION);
    let own_peer = credentials
        .filter(|_| line.tunnel.is_none())
        .map(|value| Peer {
            credentials: Some(value.clone()),
            gone: line.peer.gone.clone(),
        });
    let peer = own_peer.as_ref().unwrap_or(&line.peer);

    let mut request = match line.proxy.engine.route(target, peer, request).await {
        Routed::Answered(response) => return Ok(response),
        Routed::Unmatched(request) => request,
    };
    call.pass();
    let upgrade = request.extensions_mut().remove::<OnUpgrade>();
    match line.proxy.upstream.forward(target, request).await {
        Delivery::Answered(mut response) => {
            if response.status() == StatusCode::SWITCHING_PROTOCOLS {
                let unasked = || Refusal::unanswered(target, "it switched protocols unasked");
                let caller = upgrade.ok_or_else(unasked)?;
                tokio::spawn(join(caller, hyper::upgrade::on(&mut response)));
            }
            Ok(response)
        }
        Delivery::NotSent(reason) => Err(logged(Refusal::unreachable(&reason))),
        Delivery::Unknown(reason) => Err(logged(Refusal::unanswered(target, &reason))),
    }
}

fn logged(refusal: Refusal) -> Refusal {
    tracing::info!("{}", refusal.message());
    refusal
}

/// The origin of a request in absolute form.
fn target_of(line: &Line, uri: &Uri) -> Result<Target, Refusal> {
    let (Some(scheme), Some(authority)) = (uri.scheme_str(), uri.authority()) else {
        return Err(Refusal::bad_request(
            "this port is a forward proxy, not a server. Set HTTPS_PROXY and HTTP_PROXY to it, or \
             start the program with `onceward run`. The console and probes are on the admin port",
        ));
    };
    let scheme = match scheme {
        "http" | "ws" => Scheme::Http,
        "https" | "wss" => Scheme::Https,
        _ => return Err(Refusal::bad_request("only http and https URLs are served")),
    };
    let mut last = line.last_target.lock();
    if let Some((spelt, target)) = &*last
        && (&**spelt, target.scheme) == (authority.as_str(), scheme)
    {
        return Ok(target.clone());
    }
    let invalid = || Refusal::bad_request("the URL's host or port is not valid");
    let target = Target::new(scheme, authority).ok_or_else(invalid)?;
    *last = Some((authority.as_str().into(), target.clone()));
    Ok(target)
}

/// Copies both ways between two connections that have switched protocols.
async fn join(caller: OnUpgrade, origin: OnUpgrade) {
    if let Ok((caller, origin)) = tokio::try_join!(caller, origin) {
        let (mut caller, mut origin) = (TokioIo::new(caller), TokioIo::new(origin));
        let _ = tokio::io::copy_bidirectional(&mut caller, &mut origin).await;
    }
}
