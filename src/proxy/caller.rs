//! A caller's connection as hyper sees it, and what is known of it: who it is, which calls are
//! open, and whether it has closed its sending side.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::HeaderValue;
use http_body::{Frame, SizeHint};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::CancellationToken;

use super::watch::Sample;
use super::{Proxy, Seat};
use crate::execution::Peer;
use crate::message::{Body, BodyError, Target, wire};

/// How far to read ahead of hyper in search of the caller's close.
const LOOK_AHEAD: usize = 256;

/// What the requests on one connection share.
pub struct Line {
    pub proxy: Arc<Proxy>,
    pub seat: Seat,
    pub peer: Peer,
    /// Where the tunnel that this connection runs in leads. Without one, requests say so.
    pub tunnel: Option<Target>,
    /// Saves parsing the same host for each request.
    pub last_target: Mutex<Option<(Box<str>, Target)>>,
    open_calls: AtomicUsize,
    passing: AtomicBool,
    answering: AtomicBool,
    head_begun: AtomicBool,
    moved: AtomicBool,
    ended: AtomicBool,
}

impl Line {
    pub fn new(
        proxy: Arc<Proxy>,
        seat: Seat,
        tunnel: Option<Target>,
        credentials: Option<HeaderValue>,
    ) -> Arc<Self> {
        let gone = CancellationToken::new();
        Arc::new(Self {
            proxy,
            seat,
            peer: Peer { credentials, gone },
            tunnel,
            last_target: Mutex::default(),
            open_calls: 0.into(),
            passing: false.into(),
            answering: false.into(),
            head_begun: false.into(),
            moved: false.into(),
            ended: false.into(),
        })
    }

    pub fn has_ended(&self) -> bool {
        self.ended.load(Relaxed)
    }

    fn is_busy(&self) -> bool {
        self.open_calls.load(Relaxed) > 0
    }

    /// The state now, and whether anything happened since the last sample.
    pub fn sample(&self) -> Sample {
        Sample {
            busy: self.is_busy(),
            passing: self.passing.load(Relaxed),
            answering: self.answering.load(Relaxed),
            head_begun: self.head_begun.load(Relaxed),
            moved: self.moved.swap(false, Relaxed),
            ended: self.has_ended(),
            draining: self.proxy.drain.is_stopping(),
        }
    }
}

/// One request, from its head until the end of its answer.
pub struct Call(pub Arc<Line>);

impl Call {
    pub fn begin(line: Arc<Line>) -> Self {
        line.open_calls.fetch_add(1, Relaxed);
        line.moved.store(true, Relaxed);
        for flag in [&line.passing, &line.answering, &line.head_begun] {
            flag.store(false, Relaxed);
        }
        Self(line)
    }

    /// Notes that no tool matched it.
    pub fn pass(&self) {
        self.0.passing.store(true, Relaxed);
    }

    pub fn answer(self, body: Body) -> Answer {
        self.0.answering.store(true, Relaxed);
        Answer { body, _call: self }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.0.open_calls.fetch_sub(1, Relaxed);
    }
}

/// A response body that keeps its call open.
pub struct Answer {
    body: Body,
    _call: Call,
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = BodyError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BodyError>>> {
        Pin::new(&mut self.body).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub struct Caller<S> {
    pub stream: S,
    /// Bytes that were read before hyper asked for them.
    pub ahead: Vec<u8>,
    pub line: Arc<Line>,
}

impl<S: AsyncRead + Unpin> Caller<S> {
    fn read(&mut self, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if self.line.has_ended() {
            return Poll::Ready(Ok(()));
        }
        let before = buf.filled().len();
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buf));
        if buf.filled().len() == before {
            self.line.ended.store(true, Relaxed);
            self.line.peer.gone.cancel();
        } else if !self.line.is_busy() {
            self.line.head_begun.store(true, Relaxed);
        }
        Poll::Ready(match result {
            // A FIN without close_notify. HTTP's own framing shows whether anything was cut.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
            result => result,
        })
    }

    /// hyper either drops a call when its caller closes, or does not look. We need to know, and
    /// still to answer.
    fn look_for_close(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while self.line.is_busy() && !self.line.has_ended() && self.ahead.len() < LOOK_AHEAD {
            let mut space = [0; LOOK_AHEAD];
            let mut buf = ReadBuf::new(&mut space);
            if self.read(cx, &mut buf)?.is_pending() {
                break;
            }
            self.ahead.extend_from_slice(buf.filled());
        }
        Ok(())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Caller<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.ahead.is_empty() {
            return self.read(cx, buf);
        }
        let early = self.ahead.len().min(buf.remaining());
        buf.put_slice(self.ahead.drain(..early).as_slice());
        // Reading on keeps an upload moving in large pieces.
        if buf.remaining() > 0 {
            let _ = self.read(cx, buf)?;
        }
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Caller<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.line.moved.store(true, Relaxed);
        Pin::new(&mut self.stream).poll_write(cx, buf)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.line.moved.store(true, Relaxed);
        wire::write(Pin::new(&mut self.stream), cx, bufs)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    /// hyper flushes each time that it is polled, which makes this the place to keep watch.
    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.look_for_close(cx)?;
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
