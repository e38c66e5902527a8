//! From a request's head to a running call: matching, and the refusals that need no journal.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::{EXPECT, HOST, UPGRADE};
use http::request::Parts;
use http::uri::Authority;
use http::{Response, StatusCode};
use http_body::Frame;
use tokio::sync::oneshot;

use super::assess::{Assessment, assess, blocks_unmatched, no_tool, only_observed};
use super::controls::Controls;
use super::gather::{Upload, no_room};
use super::job::Job;
use super::line::{Line, resume};
use super::{Engine, Peer, Routed};
use crate::answer::{self, Audience};
use crate::call::Subject;
use crate::message::{Body, Request, Target, mcp};
use crate::operation::{Id, Outcome, Record, Refusal, Stop, Verdict, Visit};
use crate::policy::{Caller, Candidates, Class, Policies, Tool};
use crate::telemetry;

enum Admission {
    Running(Id, oneshot::Receiver<Response<Body>>),
    Passes(Box<http::Request<Body>>),
    TurnedAway(Box<Turned>),
}

struct Turned {
    request: Arc<Request>,
    tool: Option<Arc<Tool>>,
    caller: Caller,
    refusal: Refusal,
}

impl Engine {
    /// Answers the request if a tool matches it. Its head is as the caller sent it.
    pub async fn route(
        self: &Arc<Self>,
        target: &Target,
        peer: &Peer,
        request: Box<http::Request<Body>>,
    ) -> Routed {
        let admission = {
            let (head, body) = request.into_parts();
            let policies = self.policies.load_full();
            let candidates = policies.candidates(target, &head);
            let refused = match fronted(&policies, target, &head) {
                None if !candidates.is_empty() => None,
                None if !blocks_unmatched(&policies) => {
                    return Routed::Unmatched(unmatched(target, head, body));
                }
                None => (!policies.names(target)).then(no_tool),
                refusal => refusal,
            };
            let mut upload = Upload::new(body, self.buffers.share(), refused);
            let limit = candidates.max_body().unwrap_or_default().max(self.max_body);
            upload.gather(limit).await;
            let request = Request::new(target.clone(), head, upload.take_bytes());
            self.admit(&policies, &candidates, peer, request.into(), upload)
        };
        Routed::Answered(match admission {
            Admission::Running(id, answered) => answered.await.unwrap_or_else(|_| lost(id)),
            Admission::Passes(request) => return Routed::Unmatched(request),
            // Boxed, so that every connection does not carry the room for it.
            Admission::TurnedAway(turned) => Box::pin(self.turn_away(*turned)).await,
        })
    }

    fn admit(
        self: &Arc<Self>,
        policies: &Policies,
        candidates: &Candidates,
        peer: &Peer,
        request: Arc<Request>,
        mut upload: Upload,
    ) -> Admission {
        let (controls, caller) = Controls::read(&request.head.headers, peer.credentials.as_ref());
        let pass = |body| Admission::Passes(unmatched(&request.target, request.head.clone(), body));
        let turn_away = |tool, caller, refusal| {
            Admission::TurnedAway(Box::new(Turned {
                request: request.clone(),
                tool,
                caller,
                refusal,
            }))
        };
        if let Some(refusal) = upload.refused.take() {
            if only_observed(candidates) {
                return pass(resume([Frame::data(request.bytes.clone())], upload.rest));
            }
            if !request.head.headers.contains_key(EXPECT) {
                tokio::spawn(upload.discard());
            }
            return turn_away(candidates.iter().next().cloned(), caller, refusal);
        }
        let id = self.journal.new_id();
        let (keyring, now) = (&self.keyring, id.created().into());
        let assessment = assess(
            policies, candidates, &request, &controls, caller, keyring, now,
        );
        let (scope, call, terms) = match assessment {
            Assessment::Matched(scope, call, terms) => (scope, call, terms),
            Assessment::Passes => return pass(Body::Full(request.bytes.clone())),
            Assessment::TurnedAway(tool, caller, why) => return turn_away(tool, caller, why),
        };
        let (tool, mut share) = (scope.tool(), upload.share);
        let observes = tool.observe;
        // A small body may have unpacked into a large one, which is held for as long as the call.
        if !share.grow(request.parsed_size()) && !observes {
            return turn_away(Some(tool.clone()), scope.caller().clone(), no_room());
        }
        // A socket is no request and answer, so it can only be let through or not.
        let is_free_read =
            tool.class == Class::ReadOnly && terms.barred.is_none() && terms.refused.is_none();
        if (observes || is_free_read)
            && let Some(to) = request.head.headers.get(UPGRADE)
            && to.as_bytes().eq_ignore_ascii_case(b"websocket")
        {
            return pass(Body::Full(request.bytes.clone()));
        }
        let (line, answered) = Line::new(peer.gone.clone());
        // Boxed, or each would be copied from one future to the next.
        let job = Job::new(self.clone(), scope, line, controls.inline_proof, share);
        let (job, visit) = (Box::new(job), Box::new(Visit::new(id, call, terms)));
        match observes {
            true => self.drain.spawn(Box::pin(job.observe(visit))),
            false => self.drain.spawn(job.drive(visit)),
        }
        Admission::Running(id, answered)
    }

    async fn turn_away(&self, turned: Turned) -> Response<Body> {
        let (request, tool, refusal) = (&*turned.request, turned.tool.as_deref(), turned.refusal);
        let id = self.journal.new_id();
        let subject = Subject::unread(request, tool, &turned.caller);
        let mut record = Record::refused(id, subject, &refusal, id.created());
        if self.journal.swap(&mut record, Vec::new()).await.is_err() {
            self.journal.remember(record.clone());
        }
        let audience = Audience {
            request,
            mcp_id: mcp::Call::of(request).map(|call| call.id),
            inline_proof: false,
            refusal_status: tool.and_then(|tool| tool.refusal_status),
            entitled: true,
        };
        let verdict = Verdict::Refused(refusal);
        let response = answer::render(&verdict, &record, None, audience, id.created());
        let elapsed = self.journal.now().since(id.created());
        super::job::report(
            &record,
            &record.subject,
            &verdict,
            response.status(),
            0,
            (elapsed, Duration::ZERO),
        );
        response.map(Body::Full)
    }
}

fn unmatched(target: &Target, head: Parts, body: Body) -> Box<http::Request<Body>> {
    telemetry::unmatched(&target.host, &head.method, head.uri.path());
    Box::new(http::Request::from_parts(head, body))
}

/// Refuses a request that names another host, if either is a tool's. A server goes by that name, so
/// matching by the connection's would let a guard be passed by.
fn fronted(policies: &Policies, target: &Target, head: &Parts) -> Option<Refusal> {
    let hosts = head
        .headers
        .get_all(HOST)
        .into_iter()
        .map(|host| host.as_bytes());
    let mut names = hosts.chain(
        head.uri
            .authority()
            .map(|authority| authority.as_str().as_bytes()),
    );
    names.find_map(|name| {
        let rest = name.strip_prefix(target.host.as_bytes());
        if rest.is_some_and(|rest| matches!(rest.first(), None | Some(b':'))) {
            return None;
        }
        let other = Authority::try_from(name)
            .ok()
            .and_then(|name| Target::new(target.scheme, &name));
        let guarded =
            policies.names(target) || other.as_ref().is_some_and(|other| policies.names(other));
        let differs = other.is_none_or(|other| other.host != target.host);
        (differs && guarded && !policies.observes()).then(|| {
            let (named, host) = (name.escape_ascii(), &target.host);
            let reason = format!("its Host header names {named}, but it is being sent to {host}");
            Refusal::new(Stop::Blocked, reason)
        })
    })
}

/// The call's task ended without answering, which only a shutdown or a fault of ours does.
fn lost(id: Id) -> Response<Body> {
    let text = "MAY HAVE executed: the proxy stopped before it could answer.";
    let mut response = Response::new(Body::Full(Bytes::from_static(text.as_bytes())));
    *response.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    answer::stamp(response.headers_mut(), Outcome::Unknown, id);
    response
}
