//! A connection's bytes: a socket behind its gate, under any layers of TLS.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::gate::Gate;
use super::pool::Lane;
use crate::message::wire;

/// Finds a peer that vanished while we wait, and keeps address translation from forgetting us.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(30))
    .with_interval(Duration::from_secs(10));

pub struct Stream(Layer);

enum Layer {
    Tcp(Socket),
    Tls(Box<TlsStream<Stream>>),
}

struct Socket {
    tcp: TcpStream,
    gate: Option<Gate>,
}

impl Stream {
    pub(super) fn new(tcp: TcpStream, gate: Option<Gate>) -> io::Result<Self> {
        tcp.set_nodelay(true)?;
        SockRef::from(&tcp).set_tcp_keepalive(&KEEPALIVE)?;
        // The kernel would otherwise go on delivering a write after its attempt was closed, or
        // after this process died.
        if gate.as_ref().is_some_and(|gate| gate.lane == Lane::Writes) {
            SockRef::from(&tcp).set_linger(Some(Duration::ZERO))?;
        }
        Ok(Self(Layer::Tcp(Socket { tcp, gate })))
    }

    pub(super) async fn secure(self, tls: &TlsConnector, host: &str) -> anyhow::Result<Self> {
        let name = ServerName::try_from(host.to_owned())?;
        Ok(Self(Layer::Tls(Box::new(tls.connect(name, self).await?))))
    }

    pub(super) fn alpn(&self) -> Option<&[u8]> {
        match &self.0 {
            Layer::Tcp(_) => None,
            Layer::Tls(tls) => tls.get_ref().1.alpn_protocol(),
        }
    }

    /// The socket itself, if nothing stands between it and the bytes.
    pub fn as_tcp(&self) -> Option<&TcpStream> {
        match &self.0 {
            Layer::Tcp(Socket { tcp, gate: None }) => Some(tcp),
            _ => None,
        }
    }
}

impl Socket {
    fn write(
        &mut self,
        write: impl FnOnce(Pin<&mut TcpStream>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let tcp = Pin::new(&mut self.tcp);
        match &self.gate {
            Some(gate) => gate.guard(|| write(tcp)),
            None => write(tcp),
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // With no attempt open there is nothing to discard, so spare the provider a reset.
        let at_rest = |gate: &Gate| gate.lane == Lane::Writes && gate.is_idle();
        if self.gate.as_ref().is_some_and(at_rest) {
            let _ = SockRef::from(&self.tcp).set_linger(None);
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Layer::Tcp(socket) => Pin::new(&mut socket.tcp).poll_read(cx, buf),
            // Many servers close without close_notify, and other clients take that as the end of
            // an answer that has no length. One that has a length still shows as cut short.
            Layer::Tls(tls) => Pin::new(tls).poll_read(cx, buf).map(|read| match read {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
                read => read,
            }),
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buf: &[u8],
    ) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Layer::Tcp(socket) => socket.write(|tcp| tcp.poll_write(cx, buf)),
            Layer::Tls(tls) => Pin::new(tls).poll_write(cx, buf),
        }
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bufs: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        match &mut self.0 {
            Layer::Tcp(socket) => socket.write(|tcp| wire::write(tcp, cx, bufs)),
            Layer::Tls(tls) => Pin::new(tls).poll_write_vectored(cx, bufs),
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Layer::Tcp(_) => Poll::Ready(Ok(())),
            Layer::Tls(tls) => Pin::new(tls).poll_flush(cx),
        }
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.0 {
            Layer::Tcp(socket) => Pin::new(&mut socket.tcp).poll_shutdown(cx),
            Layer::Tls(tls) => Pin::new(tls).poll_shutdown(cx),
        }
    }
}
