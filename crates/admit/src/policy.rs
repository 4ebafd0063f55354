//! The rule for who enters next, as one pure function.
//!
//! A host gate calls [`decide`] itself. The in-process machine and the cluster gate's script keep
//! indexes that give the same answers sooner, and property tests hold them to this function.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap, VecDeque},
    hash::Hash,
};

pub use crate::vocabulary::MAX_SHARE;
use crate::{Priority, Reason, Refusal, UNLIMITED};

/// The settings of a gate that bear on admission.
#[derive(Clone, Debug)]
pub struct Rules<K> {
    /// The most units that may be in use.
    pub limit: usize,
    /// The cap of each key that is not in `key_limits`.
    pub per_key: usize,
    /// The keys that have a cap of their own.
    pub key_limits: HashMap<K, usize>,
    /// The keys whose share is not 1.
    pub shares: HashMap<K, u32>,
    /// Whether the key that holds the fewest units for its share goes first. If not, the oldest
    /// waiter does.
    pub fair: bool,
    /// The most waiters that an arrival may bring the queue to.
    pub max_waiting: usize,
    /// Whether every waiter is refused.
    pub closed: bool,
}

/// A holder or a waiter.
#[derive(Clone, Copy, Debug)]
pub struct Ticket<K> {
    /// Its units, at least 1.
    pub weight: usize,
    /// Tickets with no key count as one key that has no cap.
    pub key: Option<K>,
    /// A higher priority always goes first.
    pub priority: Priority,
    /// Whether its units are in use already.
    pub holds: bool,
    /// When its key was last served, or began to wait. Of two keys that tie, the earlier goes
    /// first.
    pub turn: u64,
    /// Whether it was in front with some units free. It then stays in front of its priority, so
    /// that the units which it lacks can gather.
    pub pinned: bool,
}

/// Where a ticket stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// It held its units before.
    Holds,
    /// It may take its units now.
    Granted,
    /// It must wait. If it cannot, it gets this refusal.
    Waits(Refusal),
    /// Waiting would not help.
    Refused(Refusal),
}

/// The result of [`decide`]. Tickets are named by their index.
#[derive(Clone, Debug, Default)]
pub struct Decision {
    /// The standing of each ticket.
    pub standings: Vec<Standing>,
    /// Those who are granted, in the order in which they are served.
    pub grants: Vec<usize>,
    /// The waiter that goes next, and lacks only the gate's units.
    pub front: Option<usize>,
    /// That waiter, if it must have [`Ticket::pinned`] set from now on. No other ticket may.
    pub pinned: Option<usize>,
}

/// One key's units, and its waiters from first to last.
#[derive(Default)]
struct Queue {
    held: usize,
    turn: u64,
    waiters: VecDeque<usize>,
}

/// Decides who may enter. The tickets must be in order of arrival.
pub fn decide<K: Copy + Eq + Hash>(rules: &Rules<K>, tickets: &[Ticket<K>]) -> Decision {
    let mut standings = vec![Standing::Holds; tickets.len()];
    let (mut free, mut queues) = (rules.limit, HashMap::<Option<K>, Queue>::new());
    let mut order: Vec<usize> = (0..tickets.len()).collect();
    order.sort_by_key(|&index| Reverse(tickets[index].priority));
    for index in order {
        let (ticket, queue) = (&tickets[index], queues.entry(tickets[index].key).or_default());
        if ticket.holds {
            free = free.saturating_sub(ticket.weight);
            queue.held = queue.held.saturating_add(ticket.weight);
        } else if let Some(refusal) = rules.refusal(ticket) {
            standings[index] = Standing::Refused(refusal);
        } else {
            queue.turn = ticket.turn;
            queue.waiters.push_back(index);
        }
    }

    // Each key offers its first waiter, if that fits the key's cap. The least rank goes first.
    let fits_cap = |queue: &Queue, ticket: &Ticket<K>| {
        queue.held.saturating_add(ticket.weight) <= rules.cap(ticket.key)
    };
    let rank = |queue: &Queue| {
        let index = *queue.waiters.front().filter(|&&index| fits_cap(queue, &tickets[index]))?;
        let load = || load(queue.held, rules.share(tickets[index].key));
        let fairness = rules.fair.then(|| (!tickets[index].pinned, load(), queue.turn));
        Some(Reverse((Reverse(tickets[index].priority), fairness, index)))
    };
    let mut offers: BinaryHeap<_> = queues.values().filter_map(rank).collect();
    let mut turn = queues.values().map(|queue| queue.turn).max().unwrap_or(0);
    let mut grants = Vec::new();
    let front = loop {
        let Some(Reverse((.., index))) = offers.pop() else { break None };
        let Ticket { weight, key, .. } = tickets[index];
        if weight > free {
            break Some(index);
        }
        let queue = queues.entry(key).or_default();
        (free, turn) = (free - weight, turn + 1);
        (queue.held, queue.turn) = (queue.held + weight, turn);
        queue.waiters.pop_front();
        offers.extend(rank(queue));
        standings[index] = Standing::Granted;
        grants.push(index);
    };

    for queue in queues.values() {
        for &index in &queue.waiters {
            let (ticket, first) = (&tickets[index], &tickets[queue.waiters[0]]);
            let is_capped = !fits_cap(queue, ticket) || !fits_cap(queue, first);
            let is_full = ticket.weight > free
                || front.is_some_and(|front| tickets[front].priority >= ticket.priority);
            let reason = if is_full { Reason::Full } else { Reason::KeyFull };
            standings[index] =
                Standing::Waits(Refusal::new(reason, false).with_key_limited(is_capped));
        }
    }
    let pinned = front.filter(|&front| rules.fair && stays_in_front(tickets[front].pinned, free));
    Decision { standings, grants, front, pinned }
}

/// Whether the front waiter of a fair gate, which lacks only the gate's units, is pinned there.
/// Otherwise each freed unit would go to a key that holds nothing, and a heavy request would
/// starve.
#[inline]
pub(crate) fn stays_in_front(was_pinned: bool, free: usize) -> bool {
    was_pinned || free > 0
}

/// The waiter to refuse with `QueueFull`, if an arrival that must wait has made the queue too long.
///
/// It has the lowest priority; then, on a fair gate, the key with the most waiters; and then it is
/// the newest. So it may be the arrival itself.
pub fn shed<K: Copy + Eq + Hash>(
    rules: &Rules<K>,
    tickets: &[Ticket<K>],
    standings: &[Standing],
) -> Option<usize> {
    let waiters =
        (0..tickets.len()).filter(|&index| matches!(standings[index], Standing::Waits(_)));
    waiters.clone().nth(rules.max_waiting)?;
    let mut crowds = HashMap::<Option<K>, usize>::new();
    for index in waiters.clone() {
        *crowds.entry(tickets[index].key).or_default() += usize::from(rules.fair)
    }
    waiters
        .max_by_key(|&index| (Reverse(tickets[index].priority), crowds[&tickets[index].key], index))
}

/// A key's units for its share, as a number by which keys compare exactly: two unequal quotients
/// differ by at least a millionth, and this keeps 20 binary places.
#[inline]
pub(crate) fn load(held: usize, share: u32) -> u128 {
    let scaled = (held as u128) << 20;
    if share == 1 { scaled } else { scaled / u128::from(share) }
}

/// Whether `weight` could never fit under `bound`. Zero is a pause, which says nothing of size.
#[inline]
pub fn exceeds(weight: usize, bound: usize) -> bool {
    bound != 0 && weight > bound
}

impl<K: Copy + Eq + Hash> Rules<K> {
    /// The rules of a gate that serves in order of arrival, and has one cap for all keys.
    pub fn in_order_of_arrival(limit: usize, per_key: usize, closed: bool) -> Self {
        let (key_limits, shares) = Default::default();
        Self { limit, per_key, key_limits, shares, fair: false, max_waiting: UNLIMITED, closed }
    }

    /// The most units that `key` may hold.
    pub fn cap(&self, key: Option<K>) -> usize {
        key.map_or(UNLIMITED, |key| self.key_limits.get(&key).copied().unwrap_or(self.per_key))
    }

    fn share(&self, key: Option<K>) -> u32 {
        key.and_then(|key| self.shares.get(&key)).copied().unwrap_or(1)
    }

    /// The refusal of a ticket that could never enter, whoever else is there.
    pub fn refusal(&self, ticket: &Ticket<K>) -> Option<Refusal> {
        let above_cap = exceeds(ticket.weight, self.cap(ticket.key));
        if self.closed {
            Some(Refusal::new(Reason::Closed, false))
        } else if above_cap || exceeds(ticket.weight, self.limit) {
            Some(Refusal::new(Reason::TooLarge, false).with_key_limited(above_cap))
        } else {
            None
        }
    }
}

impl<K> Ticket<K> {
    /// A ticket of normal priority, for a gate that does not share fairly.
    pub fn new(weight: usize, key: Option<K>, holds: bool) -> Self {
        Self { weight, key, priority: Priority::Normal, holds, turn: 0, pinned: false }
    }
}

impl Standing {
    /// Whether units are counted for it.
    pub fn has_units(self) -> bool {
        matches!(self, Self::Holds | Self::Granted)
    }
}
