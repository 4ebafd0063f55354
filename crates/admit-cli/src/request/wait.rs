//! Waiting for a permit.
//!
//! A *nested* request is one that a job makes on the gate whose permit it holds. Its ticket records
//! that holder as its parent. While it waits, it reads the gate now and then, and gives up if it is
//! the one that must end a [deadlock].

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use admit::scope::{Entry, Error, SharedGate, Status, Store, StorePermit, Terms};
use futures_lite::FutureExt;

use super::deadlock::{self, Deadlock};
use crate::{
    exit::Result,
    gates::{ask, flush},
    job,
    sys::{until_signal, without_signals},
};

/// How long a deadlock must last. A job that starts a run in the background may be about to exit.
const PATIENCE: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(250);
/// The interval grows with each so many tickets, so that a crowd of waiters reads the gate seldom.
const TICKETS_PER_INTERVAL: usize = 20;
/// The most holders that a message names.
const MAX_NAMED: usize = 3;

/// Waits for a permit. A nested request fails if it must end a deadlock.
pub(crate) async fn acquire(gate: &SharedGate, terms: Terms) -> Result<StorePermit> {
    let Some(parent) = parent_to_watch(&terms) else { return Ok(enter(gate, terms).await?) };
    let (_watching, found) = watch(gate.clone(), parent)?;
    let deadlocked = async {
        match found.await {
            Ok(message) => Err(message),
            Err(_) => std::future::pending().await,
        }
    };
    match async { Ok(enter(gate, terms).await) }.or(deadlocked).await {
        Ok(answer) => Ok(answer?),
        Err(message) => {
            flush(gate);
            Err(message.into())
        }
    }
}

/// As [`acquire`], for a caller that waits for nothing else.
pub(crate) fn acquire_blocking(gate: &SharedGate, terms: Terms) -> Result<StorePermit> {
    if parent_to_watch(&terms).is_none() && job::ticket_dies_with_process(gate) {
        return Ok(gate.acquire_blocking(terms)?);
    }
    until_signal(acquire(gate, terms), || flush(gate))?
}

async fn enter(gate: &SharedGate, terms: Terms) -> std::result::Result<StorePermit, Error> {
    let end = terms.end_of_wait();
    let result = Store::acquire(gate, terms).await;
    // An outage that outlasts the wait may be short. The ticket is withdrawn as a permit is
    // released, or it would hold up the queue for a lease after this process has gone.
    let is_wait_over = end.is_some_and(|end| end <= Instant::now());
    if is_wait_over && result.as_ref().is_err_and(Error::is_outage) {
        let _ = gate.stats().await;
    }
    result
}

fn parent_to_watch(terms: &Terms) -> Option<u64> {
    terms.parent.filter(|_| !terms.no_wait && terms.timeout != Some(Duration::ZERO))
}

/// Reads the gate on a thread until the sender is dropped. The receiver gets the message for a
/// deadlock that has lasted.
fn watch(
    gate: SharedGate,
    parent: u64,
) -> io::Result<(mpsc::Sender<()>, oneshot::AsyncReceiver<String>)> {
    let ((watching, stopped), (report, found)) = (mpsc::channel(), oneshot::async_channel());
    let run = move || {
        let (mut interval, mut since) = (INTERVAL, None);
        while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            // The request itself deals with a gate that cannot be read.
            let status = ask(gate.status()).unwrap_or_default();
            let tickets = status.holders.len() + status.waiters.len();
            interval = INTERVAL * (1 + tickets / TICKETS_PER_INTERVAL) as u32;
            match explain_deadlock(gate.name(), &status, parent) {
                None => since = None,
                Some(message) if since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE => {
                    let _ = report.send(message);
                    return;
                }
                Some(_) => interval = interval.min(PATIENCE),
            }
        }
    };
    without_signals(|| thread::Builder::new().spawn(run)).map(|_| (watching, found))
}

/// The message with which this process's request must give up, if it must.
fn explain_deadlock(name: &str, status: &Status, parent: u64) -> Option<String> {
    let is_own =
        |waiter: &&Entry| (waiter.pid, waiter.parent) == (Some(std::process::id()), Some(parent));
    let problem = match deadlock::find(status, status.waiters.iter().find(is_own)?)? {
        Deadlock::Ancestor(parent) => format!("could only wait for its own ancestor, {parent}"),
        Deadlock::Circle(holders) => {
            let mut named = Vec::from_iter(holders.iter().take(MAX_NAMED).map(ToString::to_string));
            if holders.len() > MAX_NAMED {
                named.push(format!("and {} more", holders.len() - MAX_NAMED));
            }
            format!(
                "is the newest in a deadlock, in which each of these holders waits for a nested \
                 run that cannot fit: {}",
                named.join("; ")
            )
        }
    };
    Some(format!(
        "this run of {name} {problem}; use another gate or raise the limit, or start the run \
         with `setsid` if its job does not wait for it"
    ))
}
