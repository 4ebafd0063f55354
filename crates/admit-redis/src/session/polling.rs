//! Asking for news, on a server that sends none.

use std::time::{Duration, Instant};

use super::{Exchange, Session};

const INTERVAL: Duration = Duration::from_millis(100);
/// Each poll asks for this many of the oldest waiters, who are the likeliest to have news, and for
/// as many of the others in turn.
const POLLED: usize = 32;

#[derive(Default)]
pub(super) struct Polling {
    pub(super) is_needed: bool,
    pub(super) at: Option<Instant>,
    /// The serial number from which the next poll goes on.
    next: u64,
}

impl Polling {
    /// A waiter is still in the queue.
    pub(super) fn schedule(&mut self, now: Instant) {
        if self.is_needed {
            self.at.get_or_insert(now + INTERVAL);
        }
    }

    /// A waiter has had news, so those behind it may have some too.
    pub(super) fn schedule_now(&mut self, now: Instant) {
        self.at = self.is_needed.then_some(now);
    }
}

impl Session {
    pub(super) fn poll_waiters(&mut self) {
        let waiters_from = |start: u64| {
            let tickets = self.exchanges.range(start..);
            tickets
                .filter(|(_, state)| matches!(state.exchange, Exchange::Asking(_)))
                .map(|(&serial, _)| serial)
                .take(POLLED)
        };
        let mut serials = Vec::from_iter(waiters_from(0));
        let others = Vec::from_iter(waiters_from(
            self.polling.next.max(serials.last().map_or(0, |last| last + 1)),
        ));
        self.polling.next = others.get(POLLED - 1).map_or(0, |last| last + 1);
        serials.extend(others);
        self.news(serials);
    }
}
