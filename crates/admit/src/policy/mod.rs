//! The rule for who enters next, as one pure function.
//!
//! A host gate calls [`decide`] itself. The in-process machine and the cluster gate's script keep
//! indexes that give the same answers sooner, and property tests hold them to this function.

mod fair;

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, VecDeque},
    hash::Hash,
};

pub(crate) use self::fair::Offer;
pub use self::fair::{Turn, Turns};
pub use crate::vocabulary::MAX_SHARE;
use crate::{
    Priority, Reason, Refusal, UNLIMITED,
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
    /// The time, in milliseconds of the gate's clock.
    pub now: u64,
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
    /// For a waiter, the turn that its key has at its priority.
    pub turn: Turn,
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
    /// When to decide again although nothing has happened, since a pause that holds up a waiter
    /// ends.
    pub next_look: Option<u64>,
}

/// One key's units, and its waiters from first to last.
#[derive(Default)]
struct Queue {
    held: usize,
    turns: [Turn; Priority::COUNT],
    waiters: VecDeque<usize>,
}

/// Decides who may enter. The tickets must be in order of arrival.
///
/// For each grant to a waiter, the caller then gives that key its next turn with [`Turns::serve`].
pub fn decide<K: Copy + Eq + Hash>(
    rules: &Rules<K>,
    mut turns: Turns,
    tickets: &[Ticket<K>],
) -> Decision {
    let mut standings = vec![Standing::Holds; tickets.len()];
    let mut free = if rules.paused_until.is_paused(rules.now) { 0 } else { rules.limit };
    let mut queues = HashMap::<Option<K>, Queue>::new();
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
            queue.turns[ticket.priority as usize] = ticket.turn;
            queue.waiters.push_back(index);
        }
    }

    // Each key offers its first waiter, unless the key's cap or pause holds that back.
    let key_allows = |queue: &Queue, ticket: &Ticket<K>| {
        queue.held.saturating_add(ticket.weight) <= rules.cap(ticket.key)
            && !rules.key(ticket.key).paused_until.is_paused(rules.now)
    };
    let offer = |queue: &Queue| {
        let index = *queue.waiters.front().filter(|&&index| key_allows(queue, &tickets[index]))?;
        let Ticket { priority, weight, key, .. } = tickets[index];
        let (share, turn) = (rules.key(key).share, queue.turns[priority as usize]);
        Some((Offer { priority, held: queue.held, weight, share, turn }, index))
    };
    let ranks = |(offer, index): (Offer, usize)| {
        let (priority, load, turn) = offer.rank();
        let fairness = rules.fair.then_some((!tickets[index].pinned, load, turn));
        let challenge = (rules.fair && offer.share > 1).then(|| (offer.rank_after(), index));
        ((priority, fairness, index), challenge)
    };
    let (mut leaders, mut challengers) = (BTreeSet::new(), BTreeSet::new());
    for (rank, challenge) in queues.values().filter_map(offer).map(ranks) {
        leaders.insert(rank);
        challengers.extend(challenge);
    }
    let mut grants = Vec::new();
    let front = loop {
        let offer_of = |index: usize| offer(&queues[&tickets[index].key]);
        let Some(leader) = leaders.first().and_then(|&(.., index)| offer_of(index)) else {
            break None;
        };
        let challenger = challengers.first().and_then(|&(_, index)| offer_of(index));
        let overtakes =
            |(offer, _): &(Offer, _)| !tickets[leader.1].pinned && offer.overtakes(&leader.0);
        let (next, index) = challenger.filter(overtakes).unwrap_or(leader);
        if next.weight > free {
            break Some(index);
        }
        let (rank, challenge) = ranks((next, index));
        leaders.remove(&rank);
        challenge.map(|challenge| challengers.remove(&challenge));
        let queue = queues.entry(tickets[index].key).or_default();
        (free, queue.held) = (free - next.weight, queue.held + next.weight);
        queue.turns[next.priority as usize] = turns.serve(next.priority, next.share, next.turn);
        queue.waiters.pop_front();
        if let Some((rank, challenge)) = offer(queue).map(ranks) {
            leaders.insert(rank);
            challengers.extend(challenge);
        }
        standings[index] = Standing::Granted;
        grants.push(index);
    };

    let mut next_look = None::<u64>;
    for (&key, queue) in queues.iter().filter(|(_, queue)| !queue.waiters.is_empty()) {
        let until = rules.paused_until.max(rules.key(key).paused_until);
        let retry_after = until.left(rules.now);
        next_look = next_look.into_iter().chain(retry_after.map(|_| until.0)).min();
        for &index in &queue.waiters {
            let (ticket, first) = (&tickets[index], &tickets[queue.waiters[0]]);
            let is_full = ticket.weight > free
                || front.is_some_and(|front| tickets[front].priority >= ticket.priority);
            let reason = match until.is_paused(rules.now) {
                true => Reason::Paused,
                false if is_full => Reason::Full,
                false => Reason::KeyFull,
            };
            let key_limited = !key_allows(queue, ticket) || !key_allows(queue, first);
            let refusal = Refusal::new(reason, false).with_key_limited(key_limited);
            standings[index] = Standing::Waits(refusal.with_retry_after(retry_after));
        }
    }
    let pinned = front.filter(|&front| rules.fair && stays_in_front(tickets[front].pinned, free));
    Decision { standings, grants, front, pinned, next_look }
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

/// Whether `weight` could never fit under `bound`. Zero stops everyone, and says nothing of size.
#[inline]
pub fn exceeds(weight: usize, bound: usize) -> bool {
    bound != 0 && weight > bound
}

impl<K: Copy + Eq + Hash> Rules<K> {
    /// The rules of a gate that serves in order of arrival, and has one cap for all keys.
    pub fn in_order_of_arrival(limit: usize, per_key: usize, closed: bool) -> Self {
        let (keys, paused_until, now) = Default::default();
        Self {
            limit,
            per_key,
            keys,
            fair: false,
            max_waiting: UNLIMITED,
            closed,
            paused_until,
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
        } else {
            None
        }
    }
}

impl<K> Ticket<K> {
    /// A ticket of normal priority, for a gate that does not share fairly.
    pub fn new(weight: usize, key: Option<K>, holds: bool) -> Self {
        Self {
            weight,
            key,
            priority: Priority::Normal,
            holds,
            turn: Turn::default(),
            pinned: false,
        }
    }
}

impl Standing {
    /// Whether units are counted for it.
    pub fn has_units(self) -> bool {
        matches!(self, Self::Holds | Self::Granted)
    }
}
