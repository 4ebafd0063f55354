//! Commands out and values in, on a stream that is polled.
//!
//! The connections of the crate `redis` log in one round trip at a time, choose the TLS name
//! themselves, and pass each command through a task. So only its encoder and its parser are used.

use std::{
    io::{self, ErrorKind},
    pin::Pin,
    task::{Context, Poll},
};

use redis::{Cmd, Parser, Value};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) trait Stream: AsyncRead + AsyncWrite + Send + Unpin + 'static {}

impl<S: AsyncRead + AsyncWrite + Send + Unpin + 'static> Stream for S {}

pub(crate) struct Wire {
    stream: Box<dyn Stream>,
    parser: Parser,
    unsent: Vec<u8>,
}

impl Wire {
    pub(super) fn new(stream: impl Stream) -> Self {
        Self { stream: Box::new(stream), parser: Parser::new(), unsent: Vec::new() }
    }

    /// Queues a command until the next [`flush`](Self::flush).
    pub(crate) fn push(&mut self, command: &Cmd) {
        command.write_packed_command(&mut self.unsent);
    }

    /// Writes as much as the stream takes now. If some is left, `cx` is woken when it takes more.
    pub(crate) fn flush(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while !self.unsent.is_empty() {
            match Pin::new(&mut self.stream).poll_write(cx, &self.unsent)? {
                Poll::Ready(0) => return Err(ErrorKind::WriteZero.into()),
                Poll::Ready(count) => drop(self.unsent.drain(..count)),
                Poll::Pending => return Ok(()),
            }
        }
        let _ = Pin::new(&mut self.stream).poll_flush(cx)?;
        Ok(())
    }

    pub(crate) fn poll_read(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Value>> {
        let mut reader = Reader { stream: &mut self.stream, cx, stopped: None };
        // The parser keeps what it has of a value when its reader fails.
        match (self.parser.parse_value(&mut reader), reader.stopped) {
            (Ok(value), _) => Poll::Ready(Ok(value)),
            (Err(_), Some(stopped)) => stopped.map(Err),
            (Err(_), None) => Poll::Ready(Err(io::Error::new(
                ErrorKind::InvalidData,
                "its reply is not in Redis's protocol",
            ))),
        }
    }
}

/// The stream as the parser's blocking reader.
struct Reader<'a, 'b> {
    stream: &'a mut Box<dyn Stream>,
    cx: &'a mut Context<'b>,
    /// Why the last read gave nothing.
    stopped: Option<Poll<io::Error>>,
}

impl io::Read for Reader<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(bytes);
        self.stopped = Some(match Pin::new(&mut *self.stream).poll_read(self.cx, &mut buffer) {
            Poll::Ready(Ok(())) if !buffer.filled().is_empty() => return Ok(buffer.filled().len()),
            Poll::Ready(Ok(())) => {
                Poll::Ready(io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection"))
            }
            Poll::Ready(Err(error)) => Poll::Ready(error),
            Poll::Pending => Poll::Pending,
        });
        Err(ErrorKind::WouldBlock.into())
    }
}
