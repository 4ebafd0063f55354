//! One table of scenarios, run against every scope, so that they cannot drift apart.

use std::{
    any::Any,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use admit::{__scope::block_on, Reason, Refusal, Stats, UNLIMITED};

const SHORT: Duration = Duration::from_millis(30);
const LONG: Duration = Duration::from_secs(600);

/// The permit, and whether it had to wait.
type Answer = Result<(Box<dyn Any>, bool), Refusal>;
type Waiter = Pin<Box<dyn Future<Output = Answer>>>;

#[derive(Clone, Copy, Default)]
struct Ask {
    weight: usize,
    key: Option<&'static str>,
    timeout: Option<Duration>,
    deadline: Option<(Instant, Duration)>,
}

fn weight(weight: usize) -> Ask {
    Ask { weight, ..Ask::default() }
}

fn key(key: &'static str, weight: usize) -> Ask {
    Ask { weight, key: Some(key), ..Ask::default() }
}

trait Scope {
    fn now(&self, ask: Ask) -> Answer;
    fn blocking(&self, ask: Ask) -> Answer;
    fn future(&self, ask: Ask) -> Waiter;
    fn resize(&self, limit: usize);
    fn recap(&self, cap: usize);
    fn shut(&self);
    fn read(&self) -> Stats;
    fn drain(&self, timeout: Duration) -> Result<(), String>;

    /// Polls once, and waits until the gate has it in line.
    fn queue(&self, ask: Ask) -> Waiter {
        let (queued, mut waiter) = (self.read().queued, self.future(ask));
        assert!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        self.until(|stats| stats.queued == queued + 1);
        waiter
    }

    /// Waits for `in_use` and `waiting`, since a cluster's permit is released in the background.
    #[track_caller]
    fn expect(&self, in_use: usize, waiting: usize) {
        self.until(|stats| (stats.in_use, stats.waiting) == (in_use, waiting));
    }

    #[track_caller]
    fn until(&self, condition: impl Fn(Stats) -> bool) {
        let start = Instant::now();
        while !condition(self.read()) {
            assert!(start.elapsed() < Duration::from_secs(4), "{}", self.read());
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Implements [`Scope`]. `$now` and `$finish` complete a `now()` and a call that is no request, and `$refusal` unwraps an error.
macro_rules! scope {
    ($type:ty, |$gate:ident, $key:ident| $request:expr, $now:expr, $finish:expr, $refusal:expr) => {
        const _: () = {
            macro_rules! request {
                ($self:ident, $ask:ident) => {{
                    let ($gate, $key) = ($self, $ask.key);
                    let request =
                        $request.weight($ask.weight).timeout($ask.timeout.unwrap_or(Duration::MAX));
                    match $ask.deadline {
                        Some((deadline, min)) => request.deadline(deadline).min_remaining(min),
                        None => request,
                    }
                }};
            }
            macro_rules! answer {
                ($result:expr) => {
                    $result
                        .map(|permit| (permit.queued(), permit))
                        .map(|(queued, permit)| (Box::new(permit) as _, queued))
                        .map_err($refusal)
                };
            }
            impl Scope for $type {
                fn now(&self, ask: Ask) -> Answer {
                    answer!($now(request!(self, ask).now()))
                }
                fn blocking(&self, ask: Ask) -> Answer {
                    answer!(request!(self, ask).blocking())
                }
                fn future(&self, ask: Ask) -> Waiter {
                    let request = request!(self, ask);
                    Box::pin(async move { answer!(request.await) })
                }
                fn resize(&self, limit: usize) {
                    $finish(self.set_limit(limit));
                }
                fn recap(&self, cap: usize) {
                    $finish(self.set_per_key(cap));
                }
                fn shut(&self) {
                    $finish(self.close());
                }
                fn read(&self) -> Stats {
                    $finish(self.stats())
                }
                fn drain(&self, timeout: Duration) -> Result<(), String> {
                    block_on(self.drained().timeout(timeout).into_future())
                        .map_err(|error| error.to_string())
                }
            }
        };
    };
}

fn refusal(error: admit_host::Error) -> Refusal {
    error.refusal().unwrap_or_else(|| panic!("{error}"))
}

scope!(
    admit::Gate<Option<&'static str>>,
    |gate, key| gate.acquire_for(key).into_owned(),
    std::convert::identity,
    std::convert::identity,
    |r| r
);
scope!(
    admit_host::HostGate,
    |gate, key| key.map_or(gate.acquire(), |key| gate.acquire_for(key)),
    std::convert::identity,
    Result::unwrap,
    refusal
);
scope!(
    admit_redis::ClusterGate,
    |gate, key| key.map_or(gate.acquire(), |key| gate.acquire_for(key)),
    admit_redis::Acquire::blocking,
    |call| admit_redis::Call::blocking(call).unwrap(),
    refusal
);

#[track_caller]
fn refused(answer: Answer) -> (Reason, bool) {
    answer.map(drop).map_err(|refusal| (refusal.reason(), refusal.queued())).unwrap_err()
}

fn is_pending(waiter: &mut Waiter) -> bool {
    matches!(waiter.as_mut().poll(&mut Context::from_waker(Waker::noop())), Poll::Pending)
}

fn weights_are_whole_and_nobody_passes_a_heavy_waiter(gate: impl Scope) {
    assert_eq!(refused(gate.blocking(weight(4))), (Reason::TooLarge, false));
    let (held, queued) = gate.now(weight(0)).unwrap();
    let heavy = gate.queue(weight(3));
    assert_eq!(refused(gate.now(weight(1))), (Reason::Full, false));
    let mut light = gate.queue(weight(1));
    drop(held);
    let heavy = block_on(heavy).unwrap();
    gate.expect(3, 1);
    assert!(is_pending(&mut light) && heavy.1 && !queued);
    drop(heavy);
    assert!(block_on(light).is_ok());
}

fn a_cancelled_waiter_lets_those_behind_it_in(gate: impl Scope) {
    let _held = gate.now(weight(1)).unwrap();
    let [heavy, a, b] = [3, 1, 1].map(|n| gate.queue(weight(n)));
    drop(heavy);
    let _both = [a, b].map(|waiter| block_on(waiter).unwrap());
    let stats = gate.read();
    assert_eq!((stats.in_use, stats.admitted, stats.queued, stats.cancelled), (3, 3, 3, 1));
}

fn a_grant_that_is_dropped_goes_to_the_next(gate: impl Scope) {
    let held = gate.now(weight(3)).unwrap();
    let (first, second) = (gate.queue(weight(3)), gate.queue(weight(3)));
    drop(held);
    gate.expect(3, 1);
    drop(first);
    assert!(block_on(second).is_ok());
    gate.expect(0, 0);
}

fn a_shrink_ends_nobody_and_admits_nobody_until_the_rest_fit(gate: impl Scope) {
    let (a, b) = (gate.now(weight(2)).unwrap(), gate.now(weight(1)).unwrap());
    let (light, heavy) = (gate.queue(weight(1)), gate.queue(weight(2)));
    gate.resize(1);
    assert_eq!(refused(block_on(heavy)), (Reason::TooLarge, true));
    drop(a);
    gate.expect(1, 1);
    drop(b);
    assert!(block_on(light).is_ok());
}

fn zero_is_a_pause_and_growth_admits_all_who_fit(gate: impl Scope) {
    gate.resize(0);
    assert_eq!(refused(gate.now(weight(9))), (Reason::Full, false));
    let waiters = [5, 4, 1].map(|n| gate.queue(weight(n)));
    gate.resize(9);
    gate.expect(9, 1);
    gate.resize(UNLIMITED);
    assert_eq!(gate.read().limit, UNLIMITED);
    assert!(waiters.into_iter().all(|waiter| block_on(waiter).is_ok()));
}

fn a_key_at_its_cap_holds_up_that_key_alone(gate: impl Scope) {
    let held = gate.now(key("a", 1)).unwrap();
    assert_eq!(refused(gate.now(key("a", 3))), (Reason::TooLarge, false));
    let capped = gate.queue(key("a", 2));
    assert_eq!(refused(gate.now(key("a", 1))), (Reason::KeyFull, false));
    let timed_out = gate.blocking(Ask { timeout: Some(SHORT), ..key("a", 1) }).unwrap_err();
    assert!(timed_out.key_limited() && timed_out.reason() == Reason::TimedOut);
    let other = gate.now(key("", 2)).unwrap();
    assert!(!gate.now(key("c", 1)).unwrap_err().key_limited());
    assert_eq!(gate.read().keys, 2);
    let passer = gate.queue(key("c", 1));
    drop(other);
    drop((block_on(passer).unwrap(), held));
    assert!(block_on(capped).is_ok());
}

fn the_cap_is_live(gate: impl Scope) {
    gate.recap(0);
    let (light, heavy) = (gate.queue(key("a", 1)), gate.queue(key("a", 2)));
    assert!(gate.now(weight(3)).is_ok());
    gate.recap(1);
    assert!(block_on(heavy).unwrap_err().key_limited() && block_on(light).is_ok());
}

fn time_options(gate: impl Scope) {
    let (start, zero) = (Instant::now(), Ask { timeout: Some(Duration::ZERO), ..weight(3) });
    assert_eq!(
        refused(gate.now(Ask { deadline: Some((start + SHORT, LONG)), ..zero })),
        (Reason::NoTime, false)
    );
    let _held = gate.blocking(zero).unwrap();
    assert_eq!(refused(gate.blocking(zero)), (Reason::TimedOut, false));
    let start = Instant::now();
    assert_eq!(
        refused(block_on(gate.future(Ask { timeout: Some(SHORT), ..zero }))),
        (Reason::TimedOut, true)
    );
    let deadline = Some((Instant::now() + LONG + 10 * SHORT, LONG));
    assert_eq!(refused(gate.blocking(Ask { deadline, ..weight(1) })), (Reason::TimedOut, true));
    assert!(start.elapsed() >= 11 * SHORT);
    let stats = gate.read();
    assert_eq!([Reason::NoTime, Reason::TimedOut].map(|r| stats.refused(r)), [1, 3]);
    assert_eq!((stats.waiting, stats.queued, stats.cancelled), (0, 2, 0));
}

fn close_refuses_the_line_and_a_drain_waits_for_the_holders(gate: impl Scope) {
    assert!(gate.drain(Duration::ZERO).unwrap_err().contains("still open"));
    let held = gate.now(weight(3)).unwrap();
    let waiter = gate.queue(weight(1));
    gate.shut();
    gate.shut();
    assert_eq!(refused(block_on(waiter)), (Reason::Closed, true));
    assert_eq!(refused(gate.now(weight(9))), (Reason::Closed, false));
    assert!(gate.drain(SHORT).unwrap_err().contains("3 units still held"));
    drop(held);
    assert_eq!((gate.drain(LONG), gate.read().refused_total()), (Ok(()), 2));
}

/// Each scenario starts with limit 3 and a cap of 2 for each key.
macro_rules! scenarios {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn in_process() {
                let gate = admit::Gate::builder(3).per_key(2).build().unwrap();
                gate.set_key_limit(None, Some(admit::UNLIMITED));
                super::$name(gate);
            }

            #[test]
            fn on_a_host() {
                let dir = tempfile::tempdir().unwrap();
                super::$name(admit_host::HostGate::builder("g").limit(3).per_key(2).dir(dir.path()).build().unwrap());
            }

            #[test]
            fn in_a_cluster() {
                let server = admit_testkit::Server::start();
                // So long a lease that only a wake-up can move a waiter.
                let builder = admit_redis::ClusterGate::builder("g").limit(3).per_key(2).lease(super::LONG);
                super::$name(builder.connect(server.url()).blocking().unwrap());
            }
        }
    )*};
}

scenarios!(
    weights_are_whole_and_nobody_passes_a_heavy_waiter,
    a_cancelled_waiter_lets_those_behind_it_in,
    a_grant_that_is_dropped_goes_to_the_next,
    a_shrink_ends_nobody_and_admits_nobody_until_the_rest_fit,
    zero_is_a_pause_and_growth_admits_all_who_fit,
    a_key_at_its_cap_holds_up_that_key_alone,
    the_cap_is_live,
    time_options,
    close_refuses_the_line_and_a_drain_waits_for_the_holders
);
