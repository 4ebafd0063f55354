//! Who is granted, and why the others wait.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, VecDeque},
    hash::Hash,
};

use super::{
    fair::{Offer, Turn, Turns, stays_in_front},
    rules::{Rules, Spent, Ticket},
};
use crate::{
    Priority, Reason, Refusal,
    rate::{Budget, NEVER, Shortage, Spender},
};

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
    /// The waiter that goes next, and lacks only the gate's units or its budget.
    pub front: Option<usize>,
    /// That waiter, if it must have [`Ticket::pinned`] set from now on. No other ticket may.
    pub pinned: Option<usize>,
    /// When to decide again although nothing has happened, since a pause ends or a rate has room.
    pub next_look: Option<u64>,
    /// What the front waiter lacks of the gate's budget. The caller notes it with
    /// [`Budget::note_scarce`].
    pub scarce: Option<Shortage>,
}

impl Standing {
    /// Whether units are counted for it.
    pub fn has_units(self) -> bool {
        matches!(self, Self::Holds | Self::Granted)
    }
}

/// One key's units, and its waiters from first to last.
#[derive(Default)]
struct Queue {
    held: usize,
    turns: [Turn; Priority::COUNT],
    waiters: VecDeque<usize>,
}

/// The gate as it is after the grants so far.
struct State<'a, K> {
    rules: &'a Rules<K>,
    tickets: &'a [Ticket<K>],
    queues: HashMap<Option<K>, Queue>,
    free: usize,
    turns: Turns,
    spent: Spent<K>,
}

/// Decides who may enter. The tickets must be in order of arrival.
///
/// For each grant to a waiter, the caller then gives that key its next turn with [`Turns::serve`],
/// and charges the budgets when the grant is collected.
pub fn decide<K: Copy + Eq + Hash>(
    rules: &Rules<K>,
    turns: Turns,
    spent: Spent<K>,
    tickets: &[Ticket<K>],
) -> Decision {
    let free = if rules.paused_until.is_paused(rules.now) { 0 } else { rules.limit };
    let mut state = State { rules, tickets, queues: HashMap::new(), free, turns, spent };
    let mut decision =
        Decision { standings: vec![Standing::Holds; tickets.len()], ..Decision::default() };
    let mut order: Vec<usize> = (0..tickets.len()).collect();
    order.sort_by_key(|&index| Reverse(tickets[index].priority));
    for index in order {
        let (ticket, queue) =
            (&tickets[index], state.queues.entry(tickets[index].key).or_default());
        if ticket.holds {
            state.free = state.free.saturating_sub(ticket.weight);
            queue.held = queue.held.saturating_add(ticket.weight);
        } else if let Some(refusal) = rules.refusal(ticket) {
            decision.standings[index] = Standing::Refused(refusal);
        } else {
            queue.turns[ticket.priority as usize] = ticket.turn;
            queue.waiters.push_back(index);
        }
    }
    state.grant_all(&mut decision);
    state.explain_waits(&mut decision);
    decision
}

impl<K: Copy + Eq + Hash> State<'_, K> {
    fn gate_shortage(&self, ticket: &Ticket<K>) -> Option<Shortage> {
        self.spent.gate.shortage(&self.rules.rates, Spender::Gate, &ticket.amounts, self.rules.now)
    }

    fn key_shortage(&self, ticket: &Ticket<K>) -> Option<Shortage> {
        let Rules { rates, now, .. } = self.rules;
        let rate = rates.iter().position(|rate| rate.is_per_key())?;
        match self.spent.keys.get(&ticket.key?) {
            None if self.spent.spare_keys == 0 => {
                Some(Shortage { until: self.spent.next_spare_key.max(now + 1), rate })
            }
            budget => budget.unwrap_or(&Budget::default()).shortage(
                rates,
                Spender::Key,
                &ticket.amounts,
                *now,
            ),
        }
    }

    /// Whether the key's cap, pause and rates let this waiter go.
    fn key_allows(&self, ticket: &Ticket<K>) -> bool {
        self.queues[&ticket.key].held.saturating_add(ticket.weight) <= self.rules.cap(ticket.key)
            && !self.rules.key(ticket.key).paused_until.is_paused(self.rules.now)
            && self.key_shortage(ticket).is_none()
    }

    /// Each key offers its first waiter, if it allows that one to go.
    fn offer(&self, key: Option<K>) -> Option<(Offer, usize)> {
        let queue = &self.queues[&key];
        let index =
            *queue.waiters.front().filter(|&&index| self.key_allows(&self.tickets[index]))?;
        let Ticket { priority, weight, .. } = self.tickets[index];
        let (share, turn) = (self.rules.key(key).share, queue.turns[priority as usize]);
        Some((Offer { priority, held: queue.held, weight, share, turn }, index))
    }

    fn grant_all(&mut self, decision: &mut Decision) {
        let (rules, tickets, is_scarce) =
            (self.rules, self.tickets, self.spent.gate.is_scarce(self.rules.now));
        let ranks = |(offer, index): (Offer, usize)| {
            let (priority, load, turn) =
                if is_scarce { offer.rank_by_turn() } else { offer.rank() };
            let fairness = rules.fair.then_some((!tickets[index].pinned, load, turn));
            let challenges = rules.fair && offer.share > 1 && !is_scarce;
            ((priority, fairness, index), challenges.then(|| (offer.rank_after(), index)))
        };
        let (mut leaders, mut challengers) = (BTreeSet::new(), BTreeSet::new());
        let mut due = Vec::from_iter(self.queues.keys().copied());
        loop {
            for (rank, challenge) in due.drain(..).filter_map(|key| self.offer(key)).map(ranks) {
                leaders.insert(rank);
                challengers.extend(challenge);
            }
            let Some(&(.., first)) = leaders.first() else { return };
            // The last spare budget may have gone to another key since this one was ranked.
            let Some(leader) = self.offer(tickets[first].key) else {
                leaders.pop_first();
                challengers.retain(|&(_, index)| index != first);
                continue;
            };
            let challenger =
                challengers.first().and_then(|&(_, index)| self.offer(tickets[index].key));
            let overtakes =
                |(offer, _): &(Offer, _)| !tickets[first].pinned && offer.overtakes(&leader.0);
            let (next, index) = challenger.filter(overtakes).unwrap_or(leader);
            let shortage = self.gate_shortage(&tickets[index]);
            if next.weight > self.free || shortage.is_some() {
                let stays = rules.fair && stays_in_front(tickets[index].pinned, self.free);
                (decision.front, decision.pinned) = (Some(index), stays.then_some(index));
                decision.scarce = shortage.filter(|_| next.weight <= self.free);
                return;
            }
            let (rank, challenge) = ranks((next, index));
            leaders.remove(&rank);
            challenge.map(|challenge| challengers.remove(&challenge));
            self.grant(next, &tickets[index]);
            due.push(tickets[index].key);
            decision.standings[index] = Standing::Granted;
            decision.grants.push(index);
        }
    }

    fn grant(&mut self, offer: Offer, ticket: &Ticket<K>) {
        let (rates, queue) = (&self.rules.rates, self.queues.entry(ticket.key).or_default());
        (self.free, queue.held) = (self.free - ticket.weight, queue.held + ticket.weight);
        queue.waiters.pop_front();
        let next = queue.waiters.front().map_or(ticket, |&index| &self.tickets[index]);
        let round = self.spent.gate.round(rates, &next.amounts);
        queue.turns[offer.priority as usize] =
            self.turns.serve(offer.priority, offer.share, offer.turn, round);
        self.spent.gate.reserve(rates, Spender::Gate, &ticket.amounts);
        if let Some(key) = ticket.key.filter(|_| rates.iter().any(|rate| rate.is_per_key())) {
            self.spent.spare_keys -= usize::from(!self.spent.keys.contains_key(&key));
            self.spent.keys.entry(key).or_default().reserve(rates, Spender::Key, &ticket.amounts);
        }
    }

    fn explain_waits(&self, decision: &mut Decision) {
        let (now, mut next_look) =
            (self.rules.now, decision.scarce.map_or(NEVER, |lack| lack.until));
        let front = decision.front.map(|front| &self.tickets[front]);
        for (&key, queue) in self.queues.iter().filter(|(_, queue)| !queue.waiters.is_empty()) {
            let (pause, first) = (
                self.rules.paused_until.max(self.rules.key(key).paused_until),
                &self.tickets[queue.waiters[0]],
            );
            let (is_paused, first_lacks) = (pause.is_paused(now), self.key_shortage(first));
            let look =
                if is_paused { pause.0 } else { first_lacks.map_or(NEVER, |lack| lack.until) };
            next_look = next_look.min(look);
            for &index in &queue.waiters {
                let ticket = &self.tickets[index];
                let is_behind = front.is_some_and(|front| front.priority >= ticket.priority);
                let lacks = self.gate_shortage(ticket).max(self.key_shortage(ticket));
                let is_rate_limited =
                    lacks.or(first_lacks).is_some() || is_behind && decision.scarce.is_some();
                let reason = match () {
                    () if is_paused => Reason::Paused,
                    () if is_rate_limited => Reason::RateLimited,
                    () if is_behind || ticket.weight > self.free => Reason::Full,
                    () => Reason::KeyFull,
                };
                let until = lacks.map_or(now, |lack| lack.until).max(pause.0);
                let wait =
                    Shortage { until, rate: 0 }.left(now).filter(|_| is_paused || is_rate_limited);
                let refusal = Refusal::new(reason, false).with_retry_after(wait);
                let key_limited = !self.key_allows(ticket) || !self.key_allows(first);
                decision.standings[index] = Standing::Waits(refusal.with_key_limited(key_limited));
            }
        }
        decision.next_look = (next_look < NEVER).then_some(next_look);
    }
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
