//! Pausing a gate or one of its keys.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use crate::{Gate, Key, machine::Target, time::after, watch::Event};

/// Pausing the gate.
impl<K> Gate<K> {
    /// Admits nobody until [`resume`](Self::resume).
    ///
    /// Holders go on, and waiters keep their places, even one that has been woken but has not run
    /// yet. A request that cannot wait is refused with [`Paused`](crate::Reason::Paused), and so is
    /// [`try_grow`](crate::Permit::try_grow). [`force`](crate::Request::force) and a
    /// [`Ledger`](crate::Ledger) still count work that is already running.
    ///
    /// A pause is apart from the limit. It ignores the floor, and no change of the limit ends it.
    pub fn pause(&self) {
        self.pause_for(Duration::MAX);
    }

    /// Pauses the gate for `length` by its [`Clock`](crate::Clock), unless a pause that ends later
    /// stands. So any number of workers can each pass on a `Retry-After`.
    ///
    /// The pause ends by itself, even if the caller's thread or runtime has gone. The first timed
    /// pause starts one timer thread for the process, except on tokio's paused time.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let gate = admit::Gate::new(8);
    /// gate.pause_for(Duration::from_secs(30));
    /// gate.pause_for(Duration::from_secs(1));
    ///
    /// let refusal = gate.try_acquire().unwrap_err();
    /// assert_eq!(refusal.reason(), admit::Reason::Paused);
    /// assert!(refusal.retry_after() > Some(Duration::from_secs(1)));
    /// ```
    pub fn pause_for(&self, length: Duration) {
        if length.is_zero() {
            return;
        }
        let span = self.span(length);
        let length = span.as_ref().map(|_| length);
        let stands = self.engine.with(|state| {
            if let Some(adaptive) = &mut state.adaptive {
                adaptive.paused();
            }
            state.machine.pause(Target::Gate, span)
        });
        self.follow_change(stands, Event::Paused { of_key: false, length });
    }

    /// Ends the gate's pause, if it has one. The pauses of keys stay.
    pub fn resume(&self) {
        let was_paused = self.engine.with(|state| state.machine.resume(Target::Gate));
        self.follow_change(was_paused, Event::Resumed { of_key: false });
    }

    /// Whether the gate is paused. A limit of 0 is not a pause in this sense, and
    /// [`key_settings`](Self::key_settings) shows the pauses of keys.
    pub fn is_paused(&self) -> bool {
        self.engine.with(|state| state.machine.is_paused(Target::Gate))
    }

    /// What is left of the gate's pause, if it has one with an end.
    pub fn paused_for(&self) -> Option<Duration> {
        self.engine.with(|state| state.machine.paused_for(Target::Gate))
    }

    /// The time from now until `length` has passed, unless that is as good as never.
    fn span(&self, length: Duration) -> Option<Range<Instant>> {
        let now = (length != Duration::MAX).then(|| self.engine.config.clock.now())?;
        Some(now..after(now, length)?)
    }

    fn follow_change(&self, has_changed: bool, event: Event) {
        if has_changed {
            self.engine.set_timer(self.engine.config.clock);
            self.engine.report(event);
        }
    }
}

/// Pausing one key.
impl<K: Key> Gate<K> {
    /// Pauses one key as [`pause`](Self::pause) pauses the gate. It holds up no other key.
    ///
    /// The gate remembers a key for as long as it is paused.
    pub fn pause_key(&self, key: K) {
        self.pause_key_for(key, Duration::MAX);
    }

    /// Pauses one key as [`pause_for`](Self::pause_for) pauses the gate.
    pub fn pause_key_for(&self, key: K, length: Duration) {
        if length.is_zero() {
            return;
        }
        let (span, key) = (self.span(length), &mut Some(key));
        let length = span.as_ref().map(|_| length);
        let stands =
            self.engine.with_lane(key, |state, lane| state.machine.pause(Target::Key(lane), span));
        self.follow_change(stands, Event::Paused { of_key: true, length });
    }

    /// Ends a key's pause, if it has one.
    pub fn resume_key(&self, key: K) {
        let key = &mut Some(key);
        let was_paused =
            self.engine.with_lane(key, |state, lane| state.machine.resume(Target::Key(lane)));
        self.follow_change(was_paused, Event::Resumed { of_key: true });
    }
}
