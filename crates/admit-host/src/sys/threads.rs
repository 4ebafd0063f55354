//! The crate's own threads.

use std::{
    io,
    sync::{Mutex, PoisonError},
    thread,
};

use async_executor::Executor;
use nix::sys::signal::{SigSet, SigmaskHow};

use crate::{Failure, FailureKind};

/// Starts a thread with every signal blocked, so that signals reach the program's own threads.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    mask.thread_set_mask()?;
    spawned.map(drop)
}

/// The executor on which all the async waiters of this process wait. Its thread starts on first
/// use.
pub(crate) fn executor() -> Result<&'static Executor<'static>, Failure> {
    static EXECUTOR: Executor<'static> = Executor::new();
    /// The process that has the thread.
    static OWNER: Mutex<Option<u32>> = Mutex::new(None);

    let mut owner = OWNER.lock().unwrap_or_else(PoisonError::into_inner);
    match *owner {
        Some(pid) if pid == std::process::id() => {}
        Some(_) => return Err(forked()),
        None => {
            let run = || async_io::block_on(EXECUTOR.run(std::future::pending()));
            spawn("admit-host", run).map_err(|error| {
                let message = format!(
                    "cannot start a thread to wait on: {error}; raise the limit on threads"
                );
                Failure::new(FailureKind::Unavailable, message).with_source(error)
            })?;
            *owner = Some(std::process::id());
        }
    }
    Ok(&EXECUTOR)
}

pub(crate) fn forked() -> Failure {
    let message = "this process is a fork of one that had awaited a host gate, and lacks the \
                   thread for that; call `blocking()` instead, or fork before the first wait";
    Failure::new(FailureKind::Invalid, message)
}
