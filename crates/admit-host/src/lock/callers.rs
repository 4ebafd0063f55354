//! The callers in this process that wait for a gate's lock.
//!
//! `flock` has no timeout and cannot be cancelled. So one thread for each busy gate sleeps in it,
//! and hands the lock to the callers in turn. The thread ends when none is left.

use std::{
    collections::{BTreeMap, VecDeque},
    path::PathBuf,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use super::file::{Lock, wait_for_lock};
use crate::{Failure, disk::GatePath, sys::threads};

type Caller = Box<dyn FnOnce(Result<Lock, Failure>) + Send>;

/// The callers for each process and gate. A queue is here for as long as its thread runs. A child
/// of `fork` has its parent's queues but not their threads, which is why the PID is in the key.
type Queues = BTreeMap<(u32, PathBuf), VecDeque<Caller>>;

fn queues() -> MutexGuard<'static, Queues> {
    static QUEUES: Mutex<Queues> = Mutex::new(BTreeMap::new());
    QUEUES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn key(gate: &GatePath) -> (u32, PathBuf) {
    (std::process::id(), gate.path.clone())
}

pub(super) fn is_empty(gate: &GatePath) -> bool {
    let queues = queues();
    queues.is_empty() || !queues.contains_key(&key(gate))
}

/// Has `caller` called with the lock, after those who came before it.
pub(crate) fn push(
    gate: &Arc<GatePath>,
    caller: impl FnOnce(Result<Lock, Failure>) + Send + 'static,
) {
    let mut queues = queues();
    let has_thread = queues.contains_key(&key(gate));
    queues.entry(key(gate)).or_default().push_back(Box::new(caller));
    drop(queues);
    let theirs = Arc::clone(gate);
    if !has_thread && threads::spawn("admit-lock", move || serve(&theirs)).is_err() {
        // A process at its limit of threads loses the timeout, but is still served.
        serve(gate);
    }
}

fn serve(gate: &GatePath) {
    let key = key(gate);
    loop {
        let mut queues = queues();
        let Some(caller) = queues.get_mut(&key).and_then(VecDeque::pop_front) else {
            queues.remove(&key);
            return;
        };
        drop(queues);
        caller(wait_for_lock(gate));
    }
}
