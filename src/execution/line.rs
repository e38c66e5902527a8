//! The way back to the caller: one answer, or an event stream that ends with one.

use std::future::poll_fn;
use std::task::Poll;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Response};
use http_body::Frame;
use http_body_util::{BodyStream, StreamBody};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::message::{Body, BodyError};

pub(super) struct Line {
    state: Mutex<State>,
    gone: CancellationToken,
}

enum State {
    Waiting(oneshot::Sender<Response<Body>>),
    Streaming(Feed),
    Answered,
}

pub(super) type Feed = mpsc::Sender<Result<Frame<Bytes>, BodyError>>;

impl Line {
    pub fn new(gone: CancellationToken) -> (Self, oneshot::Receiver<Response<Body>>) {
        let (answer, answered) = oneshot::channel();
        (
            Self {
                state: Mutex::new(State::Waiting(answer)),
                gone,
            },
            answered,
        )
    }

    pub fn is_present(&self) -> bool {
        let listening = match &*self.state.lock() {
            State::Waiting(answer) => !answer.is_closed(),
            State::Streaming(feed) => !feed.is_closed(),
            State::Answered => false,
        };
        listening && !self.gone.is_cancelled()
    }

    pub fn has_begun(&self) -> bool {
        matches!(*self.state.lock(), State::Streaming(_))
    }

    /// Resolves when a caller that is still waiting for its answer's head can no longer get it.
    pub async fn dropped(&self) {
        poll_fn(|cx| match &mut *self.state.lock() {
            State::Waiting(answer) => answer.poll_closed(cx),
            State::Streaming(_) | State::Answered => Poll::Pending,
        })
        .await;
    }

    /// The same, or when it closes its sending side.
    pub async fn left(&self) {
        tokio::select! {
            () = self.dropped() => {}
            () = self.gone.cancelled() => {}
        }
    }

    /// Passes on one event. The first begins the answer, under `head`.
    pub async fn relay(&self, event: Bytes, head: impl FnOnce() -> HeaderMap) {
        let feed = {
            let mut state = self.state.lock();
            if let State::Waiting(_) = &*state {
                let (feed, body) = feed();
                if let State::Waiting(answer) =
                    std::mem::replace(&mut *state, State::Streaming(feed))
                {
                    let mut response = Response::new(body);
                    *response.headers_mut() = head();
                    let _ = answer.send(response);
                }
            }
            match &*state {
                State::Streaming(feed) => feed.clone(),
                State::Waiting(_) | State::Answered => return,
            }
        };
        let _ = feed.send(Ok(Frame::data(event))).await;
    }

    pub fn answer(&self, response: Response<Body>) {
        match std::mem::replace(&mut *self.state.lock(), State::Answered) {
            State::Waiting(answer) => drop(answer.send(response)),
            State::Streaming(feed) => {
                // Apart, so that a caller that has stopped reading holds up nothing of ours.
                if let Body::Full(event) = response.into_body() {
                    tokio::spawn(async move { feed.send(Ok(Frame::data(event))).await.is_ok() });
                }
            }
            State::Answered => {}
        }
    }
}

/// A body that yields what is fed to it.
pub(super) fn feed() -> (Feed, Body) {
    let (feed, mut frames) = mpsc::channel(1);
    (
        feed,
        Body::boxed(StreamBody::new(stream::poll_fn(move |cx| {
            frames.poll_recv(cx)
        }))),
    )
}

/// The frames that were read from a body, and then the rest of it.
pub(super) fn resume(
    read: impl IntoIterator<Item = Frame<Bytes>, IntoIter: Send + 'static>,
    rest: Body,
) -> Body {
    Body::boxed(StreamBody::new(
        stream::iter(read).map(Ok).chain(BodyStream::new(rest)),
    ))
}
