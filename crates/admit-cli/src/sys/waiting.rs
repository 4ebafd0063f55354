//! Waiting for a future and for a signal at once.

use std::{
    io::{self, Read, Write},
    os::{fd::AsFd, unix::net::UnixStream},
    sync::Arc,
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use super::signals::{Signals, end_like, without_signals};

/// Wakes a thread that sleeps in `poll`.
struct SocketWaker(UnixStream);

impl Wake for SocketWaker {
    fn wake(self: Arc<Self>) {
        let _ = (&self.0).write(b"!");
    }
}

/// Runs `future`. A signal that would end this process still does, but only after the future has
/// been dropped and `before_exit` has run. On a cluster gate, a ticket would otherwise last a
/// lease.
pub(crate) fn until_signal<T>(
    future: impl Future<Output = T>,
    before_exit: impl FnOnce(),
) -> io::Result<T> {
    let ((mut reader, writer), fatal) = (UnixStream::pair()?, Signals::fatal()?);
    let (mut future, waker) = (Box::pin(future), Waker::from(Arc::new(SocketWaker(writer))));
    loop {
        // A store or a timer may start a thread.
        let poll = without_signals(|| future.as_mut().poll(&mut Context::from_waker(&waker)));
        if let Poll::Ready(value) = poll {
            return Ok(value);
        }
        let woken = fatal.wait(Some(reader.as_fd()), Duration::MAX)?;
        if let Some(status) = fatal.next_as_status() {
            drop(future);
            before_exit();
            std::process::exit(end_like(status).into());
        }
        if woken {
            reader.read_exact(&mut [0])?;
        }
    }
}
