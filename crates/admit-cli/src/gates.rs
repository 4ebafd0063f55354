//! Opening gates, and making calls to them with the command's timeouts.

use std::{
    pin::pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use admit::scope::{
    Call, Change, Failure, FailureKind, Settings, SharedGate, StorePermit, Timeout, block_on,
};
use admit_open::{Address, Builder};
use futures_lite::FutureExt;

use crate::{args::scope::Scope, exit, output::messages::notice, sys};

/// The least time that a store is given to answer, which is enough for another continent.
const LEAST_TIMEOUT: Duration = Duration::from_millis(750);
/// The time that a store is given for a reading that is only shown.
pub(crate) const BRIEF: Timeout = Timeout::Silence(Duration::from_millis(250));
/// How long a server is scanned for the names of its gates, when that only serves a hint.
const SCAN_TIME: Duration = Duration::from_millis(500);
/// Shorter names are often one letter apart on purpose, as `ci` and `cd` are.
const SHORTEST_FOR_A_SLIP: usize = 4;

/// How long a store may be silent, so that it does not outlast a subcommand's own `timeout`.
pub(crate) fn patience(timeout: Option<Duration>) -> Timeout {
    let timeout = timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX);
    Timeout::Silence(timeout.max(LEAST_TIMEOUT))
}

/// Makes a call, which may take as long as the store makes progress.
pub(crate) fn ask<T>(call: Call<T>) -> Result<T, Failure> {
    call.within(patience(None)).blocking()
}

/// Makes the first call to an address. For a server, that starts a thread.
fn start<T>(scope: &Scope, call: Call<T>) -> Result<T, Failure> {
    if scope.redis().is_some() { block_on_threads(call.into_future()) } else { call.blocking() }
}

/// Runs a future whose first poll may start threads, which must not get this process's signals.
fn block_on_threads<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    match sys::without_signals(|| future.as_mut().poll(&mut context)) {
        Poll::Ready(value) => value,
        Poll::Pending => block_on(future),
    }
}

pub(crate) fn open(scope: &Scope, builder: Builder, time: Timeout) -> Result<SharedGate, Failure> {
    start(scope, builder.open_at(scope.address()).within(time))
}

pub(crate) fn find(scope: &Scope, name: &str) -> Result<SharedGate, Failure> {
    open(scope, admit_open::builder(name), patience(None))
}

pub(crate) fn names(scope: &Scope) -> Result<Vec<String>, Failure> {
    start(scope, admit_open::names(&scope.address()))
}

/// A reading that is only shown, if it comes soon enough to hold up nobody's timeout.
pub(crate) fn brief<T>(call: Call<T>) -> Option<T> {
    call.within(BRIEF).blocking().ok()
}

/// Returns once the store has heard of the requests and permits that have been dropped.
pub(crate) fn flush(gate: &SharedGate) {
    // Calls reach a server in order.
    let _ = gate.stats().within(Timeout::Silence(Duration::from_secs(1))).blocking();
}

/// Waits until it is done, since this process is about to exit.
pub(crate) fn release(permit: StorePermit) {
    let is_lease = permit.token().is_some();
    if let Err(failure) = permit.release().blocking()
        && is_lease
    {
        notice(format_args!("the permit stays taken until its lease ends: {failure}"));
    }
}

pub(crate) fn why_lost(permit: &StorePermit) -> String {
    let paused = || "this process was paused; use a longer --lease".into();
    permit.lost_cause().map_or_else(paused, |cause| cause.to_string())
}

/// Opens a gate with `open`, which is given the settings to create it with if it is missing. It
/// also returns whether it was. `example` shows how the user could have created it.
pub(crate) fn find_or_create(
    scope: &Scope,
    name: &str,
    asked: &Change,
    example: &str,
    open: impl Fn(Builder) -> Result<SharedGate, Failure>,
) -> exit::Result<(SharedGate, bool)> {
    let creates = Settings::initial(asked, 0)?.is_some();
    match open(admit_open::builder(name)) {
        Err(failure) if failure.kind() == FailureKind::NotFound && creates => {}
        Err(failure) if failure.kind() == FailureKind::NotFound => {
            return Err(format!("{failure}, as in `{example}`").into());
        }
        found => return Ok((found?, false)),
    }
    let gate = open(admit_open::builder(name).settings(asked.clone()))?;
    let names = names_if_quick(scope);
    let similar = Vec::from_iter(names.into_iter().filter(|other| is_slip(name, other)));
    if !similar.is_empty() {
        notice(format_args!(
            "{name} is a new gate; did you mean {}? If so, {} deletes the new one",
            similar.join(" or "),
            scope.hint(format_args!("remove {name}"))
        ));
    }
    Ok((gate, true))
}

/// A scan would otherwise load a large server while the job runs. Dropping its future ends it.
fn names_if_quick(scope: &Scope) -> Vec<String> {
    let Some(url) = scope.redis() else { return names(scope).unwrap_or_default() };
    let scan = async { admit_open::names(&Address::Redis(url)).await.unwrap_or_default() };
    block_on_threads(scan.or(async {
        futures_timer::Delay::new(SCAN_TIME).await;
        Vec::new()
    }))
}

/// Whether two names differ only in letter case, in `-` for `_`, or by one slip: a letter that is
/// missing, added, wrong, or swapped with the next.
fn is_slip(new: &str, other: &str) -> bool {
    let plain = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let (a, b) = (plain(new), plain(other));
    // Names such as `gpu0` and `gpu1` are a series.
    let without_digits = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let is_near = a.len().max(b.len()) >= SHORTEST_FOR_A_SLIP
        && without_digits(&a) != without_digits(&b)
        && strsim::osa_distance(&a, &b) == 1;
    new != other && (a == b || is_near)
}
