//! A store written as another project would write it, with public items alone. Since it fails on
//! demand, it also serves to test what is built on stores: `and`, fallbacks and metrics.
#![cfg(feature = "tokio")]

use std::{
    pin::Pin,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    task::{Context, Waker},
    time::Duration,
};

use admit::{
    AnyAcquire, AnyGate, Gate, Outcome, Reason, Refusal,
    scope::{Error, Failure, FailureKind, Store, Terms},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, watch},
    time::{Instant, sleep},
};

const SECOND: Duration = Duration::from_secs(1);

/// A semaphore, as if it were on a server that takes `latency` to answer.
#[derive(Clone)]
struct Remote {
    units: Arc<Semaphore>,
    latency: Duration,
    failure: Arc<Mutex<Option<Failure>>>,
    requests: Arc<AtomicU64>,
    revoked: watch::Sender<bool>,
    outcomes: Arc<Mutex<Vec<Outcome>>>,
}

struct Lease {
    _units: OwnedSemaphorePermit,
    token: u64,
    queued: bool,
    remote: Remote,
}

impl Remote {
    fn new(limit: usize, latency: Duration) -> Self {
        let (failure, requests, revoked, outcomes) = Default::default();
        Self {
            units: Arc::new(Semaphore::new(limit)),
            latency,
            failure,
            requests,
            revoked,
            outcomes,
        }
    }

    fn fail(&self, is_outage: bool) {
        let failure = Failure::new(FailureKind::Unavailable, "down").with_outage(is_outage);
        *self.failure.lock().unwrap() = Some(failure);
    }
}

impl Store for Remote {
    type Permit = Lease;

    async fn acquire(&self, terms: Terms) -> Result<Lease, Error> {
        let token = self.requests.fetch_add(1, SeqCst);
        if !self.latency.is_zero() {
            sleep(self.latency).await;
        }
        self.failure.lock().unwrap().clone().map_or(Ok(()), Err)?;
        let queued = self.units.available_permits() < terms.weight;
        if queued && terms.no_wait {
            return Err(Refusal::new(Reason::Full, false).into());
        }
        let units = self.units.clone().acquire_many_owned(terms.weight as u32);
        let units = tokio::time::timeout(terms.timeout.unwrap_or(Duration::MAX), units).await;
        let units = units.map_err(|_| Refusal::new(Reason::TimedOut, true))?.unwrap();
        Ok(Lease { _units: units, token, queued, remote: self.clone() })
    }

    fn queued(lease: &Lease) -> bool {
        lease.queued
    }

    fn record(lease: &mut Lease, outcome: Outcome) {
        lease.remote.outcomes.lock().unwrap().push(outcome);
    }

    fn token(lease: &Lease) -> Option<u64> {
        Some(lease.token)
    }

    fn is_lost(lease: &Lease) -> bool {
        *lease.remote.revoked.borrow()
    }

    fn lost(lease: &Lease) -> impl Future<Output = ()> + Send + 'static {
        let mut revoked = lease.remote.revoked.subscribe();
        async move { drop(revoked.wait_for(|&revoked| revoked).await) }
    }
}

fn is_pending(future: &mut (impl Future + Unpin)) -> bool {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

fn queue(gate: &AnyGate) -> AnyAcquire {
    let mut waiter = gate.acquire().into_future();
    assert!(is_pending(&mut waiter));
    waiter
}

#[tokio::test(start_paused = true)]
async fn a_store_of_ones_own_admits_refuses_and_loses_leases_through_any_gate() {
    let remote = Remote::new(3, Duration::ZERO);
    let gate = AnyGate::from(remote.clone());
    let held = gate.acquire_for("acme").weight(3).await.unwrap();
    assert_eq!((held.weight(), held.queued(), held.token()), (3, false, Some(0)));
    assert_eq!(
        gate.acquire().no_wait().blocking().unwrap_err().refusal().unwrap().reason(),
        Reason::Full
    );
    let (waiter, mut lost) = (queue(&gate), held.lost());
    assert!(is_pending(&mut lost) && !held.is_lost());
    remote.revoked.send_replace(true);
    assert!(!is_pending(&mut lost) && held.is_lost());
    drop(held);
    assert!(waiter.await.unwrap().queued());
}

#[test]
fn a_store_with_only_acquire_admits_and_fails_the_other_calls_as_unsupported() {
    struct Open;
    impl Store for Open {
        type Permit = ();

        async fn acquire(&self, _: Terms) -> Result<(), Error> {
            Ok(())
        }
    }
    let gate = admit::SharedGate::new(Open);
    gate.acquire().blocking().unwrap().release().blocking().unwrap();
    let results = [
        gate.status().blocking().map(drop),
        gate.set_limit(1).blocking(),
        gate.evict(1).blocking().map(drop),
        gate.remove().blocking(),
        gate.drained().blocking(),
    ];
    assert_eq!(results.map(|result| result.unwrap_err().kind()), [FailureKind::Unsupported; 5]);
}

#[tokio::test(start_paused = true)]
async fn and_has_one_timeout_and_gives_the_first_permit_back() {
    let (first, second) = (Gate::new(0), Gate::new(0));
    let gate = AnyGate::from(first.clone()).and(second.clone());
    let (start, request) =
        (Instant::now(), tokio::spawn(gate.acquire().timeout(5 * SECOND).into_future()));
    sleep(3 * SECOND).await;
    first.set_limit(1);
    sleep(SECOND).await;
    assert_eq!((first.stats().in_use, second.stats().waiting), (1, 1));
    assert_eq!(
        request.await.unwrap().unwrap_err().refusal(),
        Some(Refusal::new(Reason::TimedOut, true))
    );
    assert_eq!((start.elapsed(), first.stats().in_use), (5 * SECOND, 0));

    drop(queue(&gate));
    assert_eq!((first.stats().in_use, second.stats().cancelled), (0, 1));

    // A wait at the first gate shows in a refusal from the second.
    first.set_limit(0);
    let waiter = queue(&gate);
    second.close();
    first.set_limit(1);
    assert_eq!(waiter.await.unwrap_err().refusal(), Some(Refusal::new(Reason::Closed, true)));
}

#[tokio::test(start_paused = true)]
async fn and_records_at_both_gates_and_takes_the_last_token() {
    let [first, second] = [(); 2].map(|()| Remote::new(1, Duration::ZERO));
    second.requests.store(70, SeqCst);
    let gate = AnyGate::from(first.clone()).and(second.clone()).and(Gate::new(1));
    let held = AnyGate::from(first.clone()).acquire().await.unwrap();
    let waiter = queue(&gate);
    drop(held);
    let mut permit = waiter.await.unwrap();
    permit.record(Outcome::Overload);
    assert_eq!((permit.token(), permit.queued()), (Some(70), true));
    assert!(
        [&first, &second]
            .iter()
            .all(|remote| *remote.outcomes.lock().unwrap() == [Outcome::Overload])
    );
    first.revoked.send_replace(true);
    assert!(permit.is_lost() && !is_pending(&mut permit.lost()));
}

/// A runtime that is blocked fires no timer, and this one has none.
#[test]
fn blocking_on_joined_gates_follows_the_systems_clock_even_inside_a_runtime() {
    let gate = AnyGate::from(Gate::new(1)).and(Gate::new(0));
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let answer = runtime.block_on(async { gate.acquire().timeout(SECOND / 100).blocking() });
    assert_eq!(answer.unwrap_err().refusal().unwrap().reason(), Reason::TimedOut);
}

#[tokio::test(start_paused = true)]
async fn the_request_that_finds_an_outage_falls_back_with_what_is_left_of_its_wait() {
    let (remote, local) = (Remote::new(1, 2 * SECOND), Gate::new(0));
    let gate = AnyGate::from(remote.clone()).or_if_unavailable(local.clone());
    remote.fail(false);
    assert!(matches!(gate.acquire().await, Err(Error::Failed(_))));
    assert_eq!(local.stats().queued, 0);

    remote.fail(true);
    let (start, answer) = (Instant::now(), gate.acquire().timeout(5 * SECOND).await);
    assert_eq!(answer.unwrap_err().refusal().unwrap().reason(), Reason::TimedOut);
    assert_eq!((start.elapsed(), local.stats().queued), (5 * SECOND, 1));
}

#[tokio::test]
async fn the_waiters_of_a_fallback_return_to_the_store_when_its_outage_ends() {
    let (remote, local) = (Remote::new(2, Duration::ZERO), Gate::new(0));
    let gate = AnyGate::from(remote.clone()).or_if_unavailable(local.clone());
    remote.fail(true);
    let (task, timed) = (queue(&gate), gate.clone());
    let thread =
        tokio::task::spawn_blocking(move || timed.acquire().timeout(20 * SECOND).blocking());
    while local.stats().waiting < 2 {
        sleep(SECOND / 100).await;
    }
    *remote.failure.lock().unwrap() = None;
    let permit = tokio::time::timeout(20 * SECOND, task).await.unwrap().unwrap();
    assert!(permit.token().is_some() && thread.await.unwrap().unwrap().token().is_some());
    assert_eq!(local.stats().waiting, 0);
}

#[tokio::test]
async fn a_store_in_an_outage_is_tried_once_a_second_until_its_gate_is_dropped() {
    let remote = Remote::new(1, Duration::ZERO);
    let gate = AnyGate::from(remote.clone()).or_if_unavailable(Gate::new(1));
    remote.fail(true);
    let start = Instant::now();
    while remote.requests.load(SeqCst) < 3 {
        drop(gate.acquire().await.unwrap());
        sleep(SECOND / 100).await;
    }
    assert!(start.elapsed() >= 2 * SECOND);
    drop(gate);
    while Arc::strong_count(&remote.requests) > 1 {
        assert!(start.elapsed() < 60 * SECOND);
        sleep(SECOND / 100).await;
    }
}

#[cfg(feature = "metrics")]
#[tokio::test(start_paused = true)]
async fn metrics_count_requests_failures_fallbacks_and_lost_leases() {
    let recorder = metrics_exporter_prometheus::PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let remote = Remote::new(2, Duration::ZERO);
    let gate = AnyGate::from(remote.clone()).or_if_unavailable(Gate::new(7)).metrics("v");
    assert!(!recorder.handle().render().contains("admit_limit{"), "it is unknown");

    let held = gate.acquire().weight(2).await.unwrap();
    assert!(gate.acquire().no_wait().await.is_err());
    let [waiter, cancelled, _waiting] = [(); 3].map(|()| queue(&gate));
    remote.revoked.send_replace(true);
    drop((cancelled, held));
    let _held = waiter.await.unwrap();
    remote.fail(false);
    assert!(gate.acquire().await.is_err());
    remote.fail(true);
    let _fallen_back = [gate.acquire().await.unwrap(), gate.acquire().weight(3).await.unwrap()];

    let scrape = recorder.handle().render();
    for line in [
        "admit_limit{gate=\"v\"} 7",
        "admit_in_use{gate=\"v\"} 5",
        "admit_waiting{gate=\"v\"} 1",
        "admit_admitted_total{gate=\"v\"} 4",
        "admit_queued_total{gate=\"v\"} 1",
        "admit_cancelled_total{gate=\"v\"} 1",
        "admit_refused_total{gate=\"v\",reason=\"full\"} 1",
        "admit_failures_total{gate=\"v\",kind=\"unavailable\"} 1",
        "admit_fallbacks_total{gate=\"v\"} 2",
        "admit_lost_leases_total{gate=\"v\"} 1",
        "admit_wait_seconds_count{gate=\"v\"} 4",
        "admit_hold_seconds_count{gate=\"v\"} 1",
    ] {
        assert!(scrape.lines().any(|found| found == line), "{line} is not in {scrape}");
    }
}
