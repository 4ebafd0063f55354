//! What the policy is told: the settings, the tickets, and what has been spent.

use std::{collections::HashMap, hash::Hash};

use super::fair::Turn;
use crate::{
    Priority, Reason, Refusal, UNLIMITED,
    rate::{Amounts, Budget, Rate},
    vocabulary::{KeyRule, PausedUntil},
};

/// The settings of a gate that bear on admission.
#[derive(Clone, Debug)]
pub struct Rules<K> {
    /// The most units that may be in use.
    pub limit: usize,
    /// The cap of each key that has none of its own.
    pub per_key: usize,
    /// The keys that have a cap, a share or a pause of their own.
    pub keys: HashMap<K, KeyRule>,
    /// Whether the key that holds the fewest units for its share goes first. If not, the oldest
    /// waiter does.
    pub fair: bool,
    /// The most waiters that an arrival may bring the queue to.
    pub max_waiting: usize,
    /// Whether every waiter is refused.
    pub closed: bool,
    /// When the gate's pause ends.
    pub paused_until: PausedUntil,
    /// The rates.
    pub rates: Vec<Rate>,
    /// The time, in microseconds of the gate's clock.
    pub now: u64,
}

/// A holder or a waiter.
#[derive(Clone, Copy, Debug)]
pub struct Ticket<K> {
    /// Its units, at least 1.
    pub weight: usize,
    /// Tickets with no key count as one key that has no cap.
    pub key: Option<K>,
    /// For a waiter, what it costs under each of the rates.
    pub amounts: Amounts,
    /// A higher priority always goes first.
    pub priority: Priority,
    /// Whether its units are in use already.
    pub holds: bool,
    /// For a waiter, the turn that its key has at its priority.
    pub turn: Turn,
    /// Whether it was in front with some units free. It then stays in front of its priority, so
    /// that the units which it lacks can gather.
    pub pinned: bool,
}

/// Whether `weight` could never fit under `bound`. Zero stops everyone, and says nothing of size.
#[inline]
pub(crate) fn exceeds(weight: usize, bound: usize) -> bool {
    bound != 0 && weight > bound
}

impl<K: Copy + Eq + Hash> Rules<K> {
    /// The rules of a gate that serves in order of arrival, and has one cap for all keys.
    pub fn in_order_of_arrival(limit: usize, per_key: usize, closed: bool) -> Self {
        let (keys, paused_until, rates, now) = Default::default();
        Self {
            limit,
            per_key,
            keys,
            fair: false,
            max_waiting: UNLIMITED,
            closed,
            paused_until,
            rates,
            now,
        }
    }

    /// The most units that `key` may hold.
    pub fn cap(&self, key: Option<K>) -> usize {
        key.map_or(UNLIMITED, |_| self.key(key).limit.unwrap_or(self.per_key))
    }

    /// The settings that `key` has of its own.
    pub fn key(&self, key: Option<K>) -> KeyRule {
        key.and_then(|key| self.keys.get(&key)).copied().unwrap_or_default()
    }

    /// The refusal of a ticket that could never enter, whoever else is there.
    pub fn refusal(&self, ticket: &Ticket<K>) -> Option<Refusal> {
        let above_cap = exceeds(ticket.weight, self.cap(ticket.key));
        if self.closed {
            Some(Refusal::new(Reason::Closed, false))
        } else if above_cap || exceeds(ticket.weight, self.limit) {
            Some(Refusal::new(Reason::TooLarge, false).with_key_limited(above_cap))
        } else if let Some(rate) = ticket.amounts.exceeded(&self.rates, ticket.key.is_some()) {
            Some(Refusal::cost_too_large(false, rate.is_per_key()))
        } else {
            ticket.amounts.missing(&self.rates).map(|_| Refusal::new(Reason::CostMissing, false))
        }
    }
}

impl<K> Ticket<K> {
    /// A ticket of normal priority, for a gate that does not share fairly.
    pub fn new(weight: usize, key: Option<K>, holds: bool) -> Self {
        Self {
            weight,
            key,
            amounts: Amounts::default(),
            priority: Priority::Normal,
            holds,
            turn: Turn::default(),
            pinned: false,
        }
    }
}

/// What has been spent of the rates. Nothing is reserved in it: the policy does that for its
/// grants.
#[derive(Clone, Debug)]
pub struct Spent<K> {
    /// By all requests together.
    pub gate: Budget,
    /// By those of the tickets' keys that have a budget.
    pub keys: HashMap<K, Budget>,
    /// How many more keys the gate can keep a budget for.
    pub spare_keys: usize,
    /// When the first key's budget will be empty, which makes room for another.
    pub next_spare_key: u64,
}

impl<K> Default for Spent<K> {
    fn default() -> Self {
        Self {
            gate: Budget::default(),
            keys: HashMap::new(),
            spare_keys: usize::MAX,
            next_spare_key: 0,
        }
    }
}
