//! Timers that need no runtime, on one thread for each process.

use std::{
    collections::BTreeMap,
    pin::Pin,
    ptr,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
    thread,
    time::{Duration, Instant},
};

use super::contain;
use crate::fork::PerProcess;

static TIMERS: PerProcess<Timers> = PerProcess::new();

/// When a timer ends, and a serial number.
type Key = (Instant, u64);

#[derive(Default)]
struct Timers {
    state: Mutex<State>,
    brought_forward: Condvar,
}

/// Wakers are foreign code, so none is cloned, woken or dropped while this is locked.
#[derive(Default)]
struct State {
    wakers: BTreeMap<Key, Waker>,
    last_serial: u64,
    has_thread: bool,
    /// When the thread looks again without being told. Cancelling a timer leaves it as it is, so a
    /// run of waits that end before their timeouts does not wake the thread.
    next_look: Option<Instant>,
}

impl Timers {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets a timer, or replaces the waker of the one that has `key`.
    fn set(&'static self, key: Option<Key>, end: Instant, waker: Waker) -> Key {
        let mut state = self.lock();
        if !state.has_thread {
            let thread = thread::Builder::new().name("admit-timer".into());
            if let Err(error) = thread.spawn(|| self.run()) {
                drop(state);
                panic!("cannot start a thread for timers: {error}; raise the limit on threads");
            }
            state.has_thread = true;
        }
        state.last_serial += 1;
        let key = key.unwrap_or((end, state.last_serial));
        let _replaced = state.wakers.insert(key, waker);
        let is_earliest = state.next_look.is_none_or(|look| end < look);
        if is_earliest {
            state.next_look = Some(end);
        }
        drop(state);
        if is_earliest {
            self.brought_forward.notify_one();
        }
        key
    }

    fn cancel(&self, key: Key) {
        let _waker = self.lock().wakers.remove(&key);
    }

    fn run(&self) {
        loop {
            let (mut state, now) = (self.lock(), Instant::now());
            if let Some(due) = state.wakers.first_entry().filter(|first| first.key().0 <= now) {
                let waker = due.remove();
                drop(state);
                contain(|| waker.wake());
                continue;
            }
            // The timer for which it was told to look may have been cancelled already.
            let first = state.wakers.first_key_value().map(|(&(end, _), _)| end);
            state.next_look = first.or(state.next_look.filter(|&look| now < look));
            match state.next_look {
                Some(look) => drop(self.brought_forward.wait_timeout(state, look - now)),
                None => drop(self.brought_forward.wait(state)),
            }
        }
    }
}

/// A future that is ready after a time, by the system's clock.
pub(crate) struct Delay {
    end: Instant,
    /// Where its waker is. In a child of `fork` those may be the parent's timers, which the child
    /// must not lock.
    set: Option<(&'static Timers, Key)>,
}

impl Delay {
    pub(crate) fn new(length: Duration) -> Self {
        Self { end: Instant::now() + length, set: None }
    }

    fn key_in(&self, timers: &Timers) -> Option<Key> {
        self.set.filter(|&(owner, _)| ptr::eq(owner, timers)).map(|(_, key)| key)
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        if self.end <= Instant::now() {
            return Poll::Ready(());
        }
        let timers = TIMERS.get();
        self.set = Some((timers, timers.set(self.key_in(timers), self.end, cx.waker().clone())));
        Poll::Pending
    }
}

impl Drop for Delay {
    fn drop(&mut self) {
        if self.set.is_some()
            && let timers = TIMERS.get()
            && let Some(key) = self.key_in(timers)
        {
            timers.cancel(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        sync::{Arc, mpsc},
        task::Wake,
    };

    use super::*;

    const SOON: Duration = Duration::from_millis(50);
    const LATE: Duration = Duration::from_secs(3600);

    struct OnWake<F>(F);

    impl<F: Fn()> Wake for OnWake<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }

    fn set(length: Duration, on_wake: impl Fn() + Send + Sync + 'static) -> Delay {
        let (mut delay, waker) = (Delay::new(length), Waker::from(Arc::new(OnWake(on_wake))));
        if Pin::new(&mut delay).poll(&mut Context::from_waker(&waker)).is_ready() {
            contain(|| waker.wake());
        }
        delay
    }

    #[test]
    fn a_timer_fires_despite_a_later_one_and_wakers_that_panic_or_set_timers() {
        let (fired, has_fired) = mpsc::channel();
        let _timers = [
            set(LATE, || ()),
            set(SOON, || panic!("a waker panics")),
            set(SOON, || drop(set(LATE, || ()))),
            set(2 * SOON, move || _ = fired.send(())),
        ];
        has_fired.recv_timeout(Duration::from_secs(10)).unwrap();
    }

    #[test]
    fn a_cancelled_timer_drops_its_waker_at_once_and_outside_the_lock() {
        let inner = Arc::new(set(LATE, || ()));
        let weak = Arc::downgrade(&inner);
        drop(set(LATE, move || _ = Arc::strong_count(&inner)));
        assert_eq!(weak.strong_count(), 0);
    }
}
