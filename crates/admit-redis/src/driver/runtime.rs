//! The one thread on which all the cluster gates of a process talk to their servers.
//!
//! It has a runtime of its own, so no caller's executor can hold up a renewal.

use std::{
    io,
    sync::{Mutex, PoisonError, mpsc},
    thread::{self, ThreadId},
};

use admit::fork::PerProcess;
use tokio::runtime::{Builder, Handle};

use crate::{Failure, FailureKind};

/// tokio starts these for looking up host names, and ends them when they are idle.
const LOOKUP_THREADS: usize = 4;

#[derive(Clone)]
pub(crate) struct Runtime {
    pub(crate) handle: Handle,
    pub(crate) thread: ThreadId,
}

/// Starts the thread on first use. It runs until the process ends. A child of `fork` starts
/// its own.
pub(crate) fn shared() -> Result<Runtime, Failure> {
    static SHARED: PerProcess<Mutex<Option<Runtime>>> = PerProcess::new();
    let mut shared = SHARED.get().lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(runtime) = shared.as_ref() {
        return Ok(runtime.clone());
    }
    let runtime = start().map_err(|error| {
        let message = format!(
            "cannot start the thread for cluster gates: {error}; raise the limit on threads or \
             open files"
        );
        Failure::new(FailureKind::Unavailable, message).with_source(error)
    })?;
    *shared = Some(runtime.clone());
    Ok(runtime)
}

fn start() -> io::Result<Runtime> {
    let (started, handle) = mpsc::channel();
    // It is made there because a runtime may not be dropped inside another.
    let thread = thread::Builder::new().name("admit-redis".into()).spawn(move || {
        let mut builder = Builder::new_current_thread();
        match builder
            .enable_all()
            .max_blocking_threads(LOOKUP_THREADS)
            .thread_name("admit-lookup")
            .build()
        {
            Ok(runtime) => {
                let _ = started.send(Ok(runtime.handle().clone()));
                runtime.block_on(std::future::pending())
            }
            Err(error) => _ = started.send(Err(error)),
        }
    })?;
    let handle = handle.recv().map_err(io::Error::other)??;
    Ok(Runtime { handle, thread: thread.thread().id() })
}
