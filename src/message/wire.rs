//! Writing a message's pieces to a connection.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::AsyncWrite;

/// Joins small pieces first: `send` costs the kernel less than `writev`, by more than the copy.
pub fn write(
    to: Pin<&mut impl AsyncWrite>,
    cx: &mut Context<'_>,
    pieces: &[IoSlice<'_>],
) -> Poll<io::Result<usize>> {
    if pieces.iter().map(|piece| piece.len()).sum::<usize>() > SMALL {
        return to.poll_write_vectored(cx, pieces);
    }
    let (mut joined, mut end) = ([0; SMALL], 0);
    for piece in pieces {
        joined[end..end + piece.len()].copy_from_slice(piece);
        end += piece.len();
    }
    to.poll_write(cx, &joined[..end])
}

const SMALL: usize = 2048;
