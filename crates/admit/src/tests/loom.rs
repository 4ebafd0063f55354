//! The interleavings of the races that matter, on the shipped code. `.ci/run` has the command.

use std::{
    cell::{Cell, RefCell},
    pin::Pin,
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use loom::{
    cell::UnsafeCell,
    future::block_on,
    model,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread::spawn,
};

use crate::{Acquire, Gate, Key, Permit, Reason, Refusal, Request};

const HOUR: Duration = Duration::from_secs(3600);

thread_local! {
    // loom runs its threads on one real thread, so they share this.
    static NOW: Cell<Instant> = Cell::new(Instant::now());
    static TIMERS: RefCell<Vec<(Instant, Waker)>> = const { RefCell::new(Vec::new()) };
}

/// A timer that only [`pass`] fires.
pub(crate) struct Delay(Instant);

impl Delay {
    pub(crate) fn new(length: Duration) -> Self {
        Self(NOW.get() + length)
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if NOW.get() >= self.0 {
            return Poll::Ready(());
        }
        TIMERS.with_borrow_mut(|timers| timers.push((self.0, cx.waker().clone())));
        Poll::Pending
    }
}

/// Moves the clock on, and fires the timers that are then due.
fn pass(length: Duration) {
    NOW.set(NOW.get() + length);
    let is_due = |(end, _): &mut (Instant, Waker)| *end <= NOW.get();
    let due = TIMERS.with_borrow_mut(|timers| Vec::from_iter(timers.extract_if(.., is_due)));
    for (_, waker) in due {
        waker.wake();
    }
}

pub(crate) fn system_now() -> Instant {
    NOW.get()
}

pub(crate) mod thread {
    pub(crate) use loom::thread::{Thread, current, park};

    /// The sleep runs its full length at once, and loom decides what happens meanwhile.
    pub(crate) fn park_timeout(length: std::time::Duration) {
        super::NOW.set(super::NOW.get() + length);
    }
}

/// Two threads are explored in full. With three that takes too long, so preemptions are bounded
/// unless `LOOM_MAX_PREEMPTIONS` says otherwise.
fn model_of_three(test: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(test);
}

fn hold(gate: &Gate) -> Permit<'static> {
    gate.try_acquire().unwrap().into_owned()
}

fn poll<K: Key>(future: &mut Acquire<'static, K>) -> Poll<Result<Permit<'static>, Refusal>> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

fn queue<K: Key>(request: Request<'_, K>) -> Acquire<'static, K> {
    let mut future = request.into_owned().into_future();
    assert!(poll(&mut future).is_pending());
    future
}

/// Checks that nothing is left, and how the requests ended: admitted, refused, cancelled.
#[track_caller]
fn assert_idle<K>(gate: &Gate<K>, ends: (u64, u64, u64)) {
    let stats = gate.stats();
    assert_eq!((stats.in_use, stats.waiting, stats.keys), (0, 0, 0));
    assert_eq!((stats.admitted, stats.refused_total(), stats.cancelled), ends);
}

#[test]
fn a_release_on_the_fast_path_reaches_a_joining_task() {
    model(|| {
        let gate = Gate::new(1);
        let permit = hold(&gate);
        let releaser = spawn(move || drop(permit));
        drop(block_on(gate.acquire().into_future()).unwrap());
        releaser.join().unwrap();
        assert_idle(&gate, (2, 0, 0));
    });
}

#[test]
fn a_pause_that_is_set_while_the_timer_fires_ends_by_itself() {
    model(|| {
        let gate = Gate::new(1);
        gate.pause_for(HOUR);
        let timer = spawn(|| pass(HOUR));
        gate.pause_for(2 * HOUR);
        timer.join().unwrap();
        pass(2 * HOUR);
        assert!(!gate.engine.fast_path.is_sealed(), "only a visit would end the pause");
    });
}

#[test]
fn a_pause_finds_a_posted_grant_collected_or_withdraws_it() {
    model(|| {
        let gate = Gate::new(1);
        let permit = hold(&gate);
        let (mut first, _second) = (queue(gate.acquire()), queue(gate.acquire()));
        drop(permit);
        let collector = spawn(move || (poll(&mut first), first));
        gate.pause();
        let in_use = gate.stats().in_use;
        assert_eq!(in_use, usize::from(collector.join().unwrap().0.is_ready()));
    });
}

#[test]
fn two_releases_on_the_fast_path_reach_a_joining_thread() {
    model_of_three(|| {
        let gate = Gate::new(2);
        let releasers = [hold(&gate), hold(&gate)].map(|permit| spawn(move || drop(permit)));
        drop(gate.acquire().weight(2).blocking().unwrap());
        for thread in releasers {
            thread.join().unwrap();
        }
        assert_idle(&gate, (3, 0, 0));
    });
}

#[test]
fn a_holders_writes_are_visible_to_the_next() {
    model(|| {
        let (gate, data) = (Gate::new(1), Arc::new(UnsafeCell::new(())));
        let work = move || {
            // Each visit to the lock passes the units through `seal` and `open`.
            gate.stats();
            if let Ok(_permit) = gate.try_acquire() {
                // loom fails the test if two of these are not ordered.
                data.with_mut(|_| ());
            }
        };
        let other = spawn(work.clone());
        work();
        other.join().unwrap();
    });
}

#[test]
fn contention_alone_refuses_nobody() {
    model_of_three(|| {
        let gate = Gate::new(2);
        let (a, b) = (gate.clone(), gate.clone());
        let threads =
            [spawn(move || drop(hold(&a))), spawn(move || assert!(b.stats().in_use <= 2))];
        drop(hold(&gate));
        for thread in threads {
            thread.join().unwrap();
        }
        assert_idle(&gate, (2, 0, 0));
    });
}

#[test]
fn an_acquire_comes_before_a_shrink_or_obeys_it() {
    model(|| {
        let gate = Gate::new(2);
        let _first = hold(&gate);
        let other = gate.clone();
        let acquirer = spawn(move || other.acquire().into_owned().now());
        gate.set_limit(1);
        let seen = gate.stats().in_use;
        let second = acquirer.join().unwrap();
        assert_eq!(seen, 1 + usize::from(second.is_ok()));
    });
}

#[test]
fn a_grant_is_collected_before_a_shrink_or_withdrawn() {
    model(|| {
        let gate = Gate::new(1);
        let permit = hold(&gate);
        let mut waiter = queue(gate.acquire());
        let collector = spawn(move || {
            drop(permit);
            (poll(&mut waiter), waiter)
        });
        gate.set_limit(0);
        let admitted = gate.stats().admitted;
        let (polled, _waiter) = collector.join().unwrap();
        assert_eq!(admitted, 1 + u64::from(polled.is_ready()));
        assert_eq!(gate.stats().waiting, usize::from(polled.is_pending()));
    });
}

#[test]
fn a_cancellation_racing_a_grant_passes_it_on() {
    model_of_three(|| {
        let gate = Gate::new(1);
        let permit = hold(&gate);
        let (first, second) = (queue(gate.acquire()), queue(gate.acquire()));
        let threads = [spawn(move || drop(permit)), spawn(move || drop(first))];
        drop(block_on(second).unwrap());
        for thread in threads {
            thread.join().unwrap();
        }
        assert_idle(&gate, (2, 0, 1));
    });
}

#[test]
fn a_drain_sees_the_close_and_the_last_release_in_any_order() {
    model_of_three(|| {
        let gate = Gate::new(1);
        let (permit, closer) = (hold(&gate), gate.clone());
        let threads = [spawn(move || drop(permit)), spawn(move || closer.close())];
        block_on(gate.drained().into_future()).unwrap();
        assert!(gate.is_closed());
        assert_idle(&gate, (1, 0, 0));
        for thread in threads {
            thread.join().unwrap();
        }
    });
}

#[test]
fn nobody_is_admitted_after_a_drain() {
    model(|| {
        let gate = Gate::new(1);
        let other = gate.clone();
        let acquirer = spawn(move || other.try_acquire().is_ok());
        gate.close();
        gate.drained().blocking().unwrap();
        let drained = gate.stats();
        assert_eq!((drained.in_use, drained.admitted), (0, u64::from(acquirer.join().unwrap())));
    });
}

#[test]
fn a_timeout_racing_a_grant_takes_it_or_passes_it_on() {
    model_of_three(|| {
        let gate = Gate::new(1);
        let permit = hold(&gate);
        let (mut first, second) = (queue(gate.acquire().timeout(HOUR)), queue(gate.acquire()));
        NOW.set(NOW.get() + HOUR);
        let releaser = spawn(move || drop(permit));
        let timer = spawn(move || poll(&mut first).map(|result| result.map(drop)));
        drop(block_on(second).unwrap());
        releaser.join().unwrap();
        match timer.join().unwrap().map_err(|refusal| refusal.reason()) {
            Poll::Ready(Ok(())) => assert_idle(&gate, (3, 0, 0)),
            Poll::Ready(Err(Reason::TimedOut)) => assert_idle(&gate, (2, 1, 0)),
            other => panic!("{other:?}"),
        }
    });
}

#[test]
fn a_threads_timeout_racing_a_grant_loses_nothing() {
    model(|| {
        let gate = Gate::new(1);
        let permit = hold(&gate);
        let releaser = spawn(move || drop(permit));
        let admitted = u64::from(gate.acquire().timeout(HOUR).blocking().is_ok());
        releaser.join().unwrap();
        assert_idle(&gate, (1 + admitted, 1 - admitted, 0));
    });
}

#[test]
fn a_keys_last_release_races_its_next_arrivals() {
    model_of_three(|| {
        let gate = Gate::builder(8).per_key(1).build().unwrap();
        let permit = gate.acquire_for("a").now().unwrap().into_owned();
        let (other, data) = (gate.clone(), Arc::new(UnsafeCell::new(())));
        let arrive = move || {
            let _permit = block_on(other.acquire_for("a").into_future()).unwrap();
            data.with_mut(|_| ());
        };
        let threads = [spawn(move || drop(permit)), spawn(arrive.clone())];
        arrive();
        for thread in threads {
            thread.join().unwrap();
        }
        assert_idle(&gate, (3, 0, 0));
    });
}

/// Returns a permit, and two waiters of which the first gets mail when that is released.
fn full_gate() -> (Gate, Permit<'static>, [Acquire<'static>; 2]) {
    let gate = Gate::new(1);
    let (permit, waiters) = (hold(&gate), [(); 2].map(|()| queue(gate.acquire())));
    (gate, permit, waiters)
}

#[test]
fn a_holders_writes_are_visible_to_the_waiter_that_collects_by_mail() {
    model(|| {
        let (_gate, permit, [mut first, _second]) = full_gate();
        let data = Arc::new(UnsafeCell::new(()));
        let theirs = Arc::clone(&data);
        let releaser = spawn(move || {
            theirs.with_mut(|_| ());
            drop(permit);
        });
        if let Poll::Ready(_permit) = poll(&mut first) {
            data.with_mut(|_| ());
        }
        releaser.join().unwrap();
    });
}

#[test]
fn mail_is_collected_before_a_shrink_or_recalled() {
    model(|| {
        let (gate, permit, [mut first, _second]) = full_gate();
        drop(permit);
        let collector = spawn(move || (poll(&mut first), first));
        gate.set_limit(0);
        let seen = gate.stats();
        let (polled, _first) = collector.join().unwrap();
        let admitted = usize::from(polled.is_ready());
        assert_eq!(
            (seen.admitted, seen.in_use, seen.waiting),
            (1 + admitted as u64, admitted, 2 - admitted)
        );
    });
}

#[test]
fn mail_that_races_a_reading_or_the_next_post_is_counted_once() {
    model_of_three(|| {
        let gate = Gate::new(3);
        let [a, b, c] = [(); 3].map(|()| hold(&gate));
        // The first and the third share a mailbox.
        let [first, second, third, last] = [(); 4].map(|()| queue(gate.acquire()));
        drop((a, b));
        let reader = gate.clone();
        let threads = [spawn(move || drop(c)), spawn(move || assert_eq!(reader.stats().in_use, 3))];
        let permit = block_on(first).unwrap();
        for thread in threads {
            thread.join().unwrap();
        }
        drop((permit, block_on(third).unwrap(), second, last));
        assert_idle(&gate, (5, 0, 2));
    });
}

#[test]
fn a_refusal_without_the_lock_is_counted_and_never_follows_a_release_that_left_room() {
    model(|| {
        let gate = Gate::new(2);
        let permit = gate.acquire().weight(2).into_owned().now().unwrap();
        let waiter = queue(gate.acquire());
        let (other, released) = (gate.clone(), Arc::new(AtomicBool::new(false)));
        let theirs = Arc::clone(&released);
        let releaser = spawn(move || {
            drop(permit);
            theirs.store(true, Ordering::Release);
        });
        let (was_released, refused) =
            (released.load(Ordering::Acquire), other.try_acquire().is_err());
        assert!(!(was_released && refused));
        releaser.join().unwrap();
        drop(waiter);
        assert_idle(&gate, (2 - u64::from(refused), u64::from(refused), 1));
    });
}

#[test]
fn refusals_on_two_threads_are_both_counted() {
    loom::model(|| {
        let gate = Gate::new(1);
        let (_held, other) = (hold(&gate), gate.clone());
        let refuser = loom::thread::spawn(move || assert!(other.try_acquire().is_err()));
        assert!(gate.try_acquire().is_err());
        refuser.join().unwrap();
        assert_eq!(gate.stats().refused_total(), 2);
    });
}

#[test]
fn a_word_that_is_sealed_for_a_reading_refuses_nobody() {
    loom::model(|| {
        let gate = Gate::new(1);
        let other = gate.clone();
        let reader = loom::thread::spawn(move || other.stats());
        assert!(gate.try_acquire().is_ok());
        reader.join().unwrap();
    });
}

#[test]
fn a_key_gets_its_lane_while_its_holder_grows_and_releases() {
    model(|| {
        let gate = Gate::builder(8).per_key(2).build().unwrap();
        let mut permit = gate.acquire_for("a").now().unwrap().into_owned();
        let holder = spawn(move || _ = permit.try_grow(1));
        drop(block_on(gate.acquire_for("a").weight(2).into_future()).unwrap());
        holder.join().unwrap();
        assert_idle(&gate, (2, 0, 0));
    });
}
