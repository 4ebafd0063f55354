//! What a session sends next, and when.
//!
//! Script calls are pipelined, so a distant server does not limit their rate. Each is kept short,
//! so that it holds up no other client. Renewals go first, and few enough other calls are under way
//! that a renewal behind them is still in time.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::{Duration, Instant},
};

use super::{Exchange, ExchangeState, Session};
use crate::protocol::{Batch, Operation};

/// The work in one script call, in the units of [`Operation::cost`].
const BATCH: usize = 128;
/// So many calls may be under way that are not full. Beyond that, operations gather for a moment.
const EAGER_CALLS: usize = 2;
/// The most calls under way for all but holders' renewals. A lease allows one for each 16 ms of it.
const WINDOW: std::ops::RangeInclusive<u128> = 4..=64;
/// The most calls under way at all.
const RENEWAL_WINDOW: usize = 512;
/// The most calls under way that only let the script go on with work that it has left.
const CONTINUATIONS: usize = 16;

/// The serial numbers of the tickets that have something to send. One that is not `due` is passed
/// over.
#[derive(Default)]
pub(super) struct Queues {
    /// The holders, by when their leases would be lost.
    renewals: BTreeSet<(Instant, u64)>,
    /// Requests, releases and calls, by turn. One that must be sent again keeps its turn.
    urgent: BTreeMap<u64, u64>,
    /// The renewals of waiters.
    routine: VecDeque<u64>,
    next_turn: u64,
    /// The calls that are under way, and when the last was sent.
    in_flight: usize,
    last_sent: Option<Instant>,
    /// Whether the gate is being removed, which no other call may overlap.
    is_removing: bool,
    /// When the operations that are gathering must go.
    pub(super) send_at: Option<Instant>,
}

/// A batch that is on its way.
pub(crate) struct Sent {
    pub(crate) batch: Batch,
    /// The ticket of each operation.
    pub(super) serials: Vec<u64>,
    pub(crate) at: Instant,
    pub(super) at_by_boot_clock: boot_time::Instant,
}

impl Queues {
    fn len(&self) -> usize {
        self.renewals.len() + self.urgent.len() + self.routine.len()
    }

    /// A holder never waits behind requests, whatever the reason for its renewal.
    fn insert(&mut self, serial: u64, state: &ExchangeState) {
        match &state.exchange {
            Exchange::Holding { keeper, .. } => _ = self.renewals.insert((keeper.until, serial)),
            _ => _ = self.urgent.insert(state.turn, serial),
        }
    }

    pub(super) fn retain(&mut self, is_live: impl Fn(u64) -> bool) {
        self.renewals.retain(|&(_, serial)| is_live(serial));
        self.urgent.retain(|_, &mut serial| is_live(serial));
        self.routine.retain(|&serial| is_live(serial));
    }

    pub(super) fn call_ended(&mut self, sent: &Sent) {
        self.in_flight -= 1;
        self.is_removing &= !sent.batch.is_remove();
    }
}

impl Session {
    pub(crate) fn has_work(&self) -> bool {
        self.continuations > 0 || self.queues.len() > 0
    }

    /// Whether a new operation would be sent at once.
    pub(crate) fn is_quiet(&self) -> bool {
        self.queues.in_flight < EAGER_CALLS && !self.has_work()
    }

    pub(super) fn renew_all(&mut self) {
        for (&serial, state) in &mut self.exchanges {
            match &state.exchange {
                Exchange::Holding { keeper, .. } if !state.due => {
                    _ = self.queues.renewals.insert((keeper.until, serial))
                }
                Exchange::Asking(_) if !state.due => self.queues.routine.push_back(serial),
                _ => continue,
            }
            state.due = true;
        }
    }

    pub(crate) fn next_batch(&mut self, now: Instant) -> Option<Sent> {
        let Queues { in_flight, last_sent, is_removing, .. } = self.queues;
        let window =
            (self.config.lease.as_millis() / 16).clamp(*WINDOW.start(), *WINDOW.end()) as usize;
        let (has_room, has_renewals) = (in_flight < window, !self.queues.renewals.is_empty());
        self.queues.send_at = None;
        if is_removing
            || !self.has_work()
            || !(has_room || has_renewals && in_flight < RENEWAL_WINDOW)
        {
            return None;
        }
        let continues = in_flight < self.continuations.min(CONTINUATIONS);
        let eager_calls = if self.has_only_a_likely_waiter() { 1 } else { EAGER_CALLS };
        if in_flight >= eager_calls && !has_renewals && !continues && self.queues.len() < BATCH / 2
        {
            let pause = (self.round_trip / 8).max(Duration::from_millis(1));
            self.queues.send_at =
                last_sent.map(|last| last + pause).filter(|&at| now < at && self.queues.len() > 0);
            if self.queues.send_at.is_some() {
                return None;
            }
        }

        let (serials, operations): (Vec<u64>, Vec<Operation>) =
            self.fill(has_room, now).into_iter().unzip();
        if operations.is_empty() && !continues {
            return None;
        }
        let needs_lease = operations.iter().any(Operation::needs_lease);
        // A handle that only watches does not bring back a gate that was removed.
        let restores = needs_lease || self.config.initial.is_some();
        let timeout = self.allowing_for_distance(
            self.config.reply_timeout(needs_lease || self.renew_at.is_some()),
        );
        let batch = Batch { operations, known: self.known.clone(), restores, timeout };
        self.queues.in_flight += 1;
        (self.queues.last_sent, self.queues.is_removing) = (Some(now), batch.is_remove());
        Some(Sent { batch, serials, at: now, at_by_boot_clock: boot_time::Instant::now() })
    }

    /// Whether all that there is to send is one new request, which will probably have to wait as
    /// the last one did. It loses little by sharing the call that follows the next reply.
    fn has_only_a_likely_waiter(&self) -> bool {
        let is_new_wait = |serial| {
            self.exchanges.get(serial).is_some_and(|state| {
                !state.sent
                    && matches!(&state.exchange, Exchange::Asking(asking) if !asking.closing)
            })
        };
        self.is_crowded && self.queues.len() == 1 && self.queues.urgent.values().any(is_new_wait)
    }

    /// Holders go first, also so that a server that has forgotten them counts them before it
    /// admits.
    fn fill(&mut self, has_room: bool, now: Instant) -> Vec<(u64, Operation)> {
        let (mut batch, mut cost) = (Vec::new(), 0);
        while cost < BATCH {
            // Waiters keep half of a call that is not needed for holders, however many requests
            // come.
            let is_routines_turn = cost >= BATCH / 2 && !self.queues.routine.is_empty();
            let queues = &mut self.queues;
            let serial = match queues.renewals.pop_first() {
                Some((_, serial)) => Some(serial),
                None if !has_room => None,
                None if is_routines_turn => queues.routine.pop_front(),
                None => queues
                    .urgent
                    .pop_first()
                    .map(|(_, serial)| serial)
                    .or_else(|| queues.routine.pop_front()),
            };
            let Some(serial) = serial else { break };
            // A second ask could make a new ticket after the first had been refused.
            let Some(state) =
                self.exchanges.get_mut(&serial).filter(|state| state.due && !state.is_asking())
            else {
                continue;
            };
            let Some(operation) = state.exchange.operation(serial, now) else {
                state.due = false;
                continue;
            };
            if operation.is_remove() && !batch.is_empty() {
                queues.urgent.insert(state.turn, serial);
                break;
            }
            (state.due, state.sent) = (false, true);
            state.has_ask_out |= matches!(operation, Operation::Ask { .. });
            cost += operation.cost(BATCH);
            batch.push((serial, operation));
        }
        batch
    }

    /// Takes back a call that will get no answer.
    pub(crate) fn send_again(&mut self, sent: &Sent) {
        self.queues.call_ended(sent);
        for &serial in &sent.serials {
            self.retry(serial);
        }
    }

    /// Queues a ticket's operation again, ahead of those that came after it.
    pub(super) fn retry(&mut self, serial: u64) {
        let Some(state) = self.exchanges.get_mut(&serial) else { return };
        (state.due, state.has_ask_out) = (true, false);
        self.queues.insert(serial, state);
    }

    pub(super) fn send_soon(&mut self, serial: u64) {
        if let Some(state) = self.exchanges.get_mut(&serial) {
            (state.due, state.turn) = (true, self.queues.next_turn);
            self.queues.next_turn += 1;
            self.queues.insert(serial, state);
        }
    }
}
