//! Taking a gate's lock, which is a `flock` on the file `lock`.
//!
//! A caller first tries without waiting. If the lock is busy, it joins this process's [`callers`]
//! and sleeps until its turn. However long that takes, it fails only if the lock is [`stuck`].

pub(crate) mod callers;
mod file;
mod stuck;

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use futures_lite::FutureExt;
use oneshot::RecvTimeoutError;

use self::stuck::Progress;
pub(crate) use self::{
    file::{Lock, try_lock},
    stuck::LOCK_TIMEOUT,
};
use crate::{Failure, disk::GatePath};

/// How often a caller in the queue checks that the lock changes hands.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// The usual holder is done within this time, which is not worth starting a thread for.
const SPIN: Duration = Duration::from_micros(300);

/// The lock timeout of a caller that has `left` of its own timeout.
pub(crate) fn lock_timeout(left: Duration) -> Duration {
    left.clamp(Duration::from_secs(1), LOCK_TIMEOUT)
}

/// Takes the lock, and blocks this thread meanwhile.
pub(crate) fn lock(gate: &Arc<GatePath>, timeout: Duration) -> Result<Lock, Failure> {
    let start = Instant::now();
    while start.elapsed() < SPIN && callers::is_empty(gate) {
        if let Some(lock) = try_lock(gate)? {
            return Ok(lock);
        }
        thread::yield_now();
    }
    Turn::new(gate, timeout).blocking()
}

/// Takes the lock if it is free and no other caller in this process waits for it.
pub(crate) fn lock_now(gate: &GatePath) -> Option<Result<Lock, Failure>> {
    callers::is_empty(gate).then(|| try_lock(gate).transpose())?
}

/// A place in the queue for the lock. Dropping it gives the place up.
pub(crate) struct Turn {
    lock: oneshot::Receiver<Result<Lock, Failure>>,
    progress: Progress,
}

impl Turn {
    pub(crate) fn new(gate: &Arc<GatePath>, timeout: Duration) -> Self {
        let (sender, lock) = oneshot::channel();
        let progress = Progress::new(Arc::clone(gate), timeout);
        callers::push(gate, move |lock| _ = sender.send(lock));
        Self { lock, progress }
    }

    fn blocking(mut self) -> Result<Lock, Failure> {
        loop {
            match self.lock.recv_timeout(CHECK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => self.progress.check()?,
                lock => return lock.expect("the queue serves everyone"),
            }
        }
    }

    /// Must be polled on the [runtime](crate::sys::threads::runtime) of async waiters.
    pub(crate) async fn wait(self) -> Result<Lock, Failure> {
        let Self { lock, mut progress } = self;
        let stuck = async {
            loop {
                tokio::time::sleep(CHECK_INTERVAL).await;
                progress.check()?;
            }
        };
        async { lock.await.expect("the queue serves everyone") }.or(stuck).await
    }
}
