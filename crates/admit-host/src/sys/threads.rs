//! The crate's own threads.

use std::{
    io,
    sync::{Mutex, PoisonError},
    thread,
};

use admit::fork::PerProcess;
use nix::sys::signal::{SigSet, SigmaskHow};
use tokio::runtime::{Builder, Handle};

use crate::{Failure, FailureKind};

/// Starts a thread with every signal blocked, so that signals reach the program's own threads.
pub(crate) fn spawn(name: &str, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = thread::Builder::new().name(name.into()).spawn(run);
    mask.thread_set_mask()?;
    spawned.map(drop)
}

/// The runtime on which all the async waiters of this process wait. Its thread starts on first use,
/// and a child of `fork` starts its own.
pub(crate) fn runtime() -> Result<Handle, Failure> {
    static RUNTIME: PerProcess<Mutex<Option<Handle>>> = PerProcess::new();
    let mut runtime = RUNTIME.get().lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(handle) = &*runtime {
        return Ok(handle.clone());
    }
    let handle = start_runtime().map_err(|error| {
        let message = format!(
            "cannot start a thread to wait on: {error}; raise the limit on threads or open files"
        );
        Failure::new(FailureKind::Unavailable, message).with_source(error)
    })?;
    Ok(runtime.insert(handle).clone())
}

fn start_runtime() -> io::Result<Handle> {
    let (started, handle) = oneshot::channel();
    // It is made there because a runtime may not be dropped inside another.
    spawn("admit-host", move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = started.send(Ok(runtime.handle().clone()));
            runtime.block_on(std::future::pending())
        }
        Err(error) => _ = started.send(Err(error)),
    })?;
    handle.recv().map_err(io::Error::other)?
}
