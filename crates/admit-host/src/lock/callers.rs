//! The callers in this process that wait for a gate's lock.
//!
//! `flock` has no timeout and cannot be cancelled. So one thread for each busy gate sleeps in it,
//! and hands the lock to the callers in turn. The thread ends when none is left.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use admit::fork::PerProcess;

use super::file::{Lock, wait_for_lock};
use crate::{Failure, disk::GatePath, sys::threads};

type Caller = Box<dyn FnOnce(Result<Lock, Failure>) + Send>;

/// The callers for each gate. A queue is here for as long as its thread runs.
type Queues = BTreeMap<PathBuf, VecDeque<Caller>>;

fn queues() -> MutexGuard<'static, Queues> {
    static QUEUES: PerProcess<Mutex<Queues>> = PerProcess::new();
    QUEUES.get().lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn is_empty(gate: &GatePath) -> bool {
    !queues().contains_key(&gate.path)
}

/// Has `caller` called with the lock, after those who came before it.
pub(crate) fn push(
    gate: &Arc<GatePath>,
    caller: impl FnOnce(Result<Lock, Failure>) + Send + 'static,
) {
    let mut queues = queues();
    let has_thread = queues.contains_key(&gate.path);
    queues.entry(gate.path.clone()).or_default().push_back(Box::new(caller));
    drop(queues);
    let theirs = Arc::clone(gate);
    if !has_thread && threads::spawn("admit-lock", move || serve(&theirs)).is_err() {
        // A process at its limit of threads loses the timeout, but is still served.
        serve(gate);
    }
}

fn serve(gate: &GatePath) {
    loop {
        let mut queues = queues();
        let Some(caller) = queues.get_mut(&gate.path).and_then(VecDeque::pop_front) else {
            queues.remove(&gate.path);
            return;
        };
        drop(queues);
        caller(wait_for_lock(gate));
    }
}
