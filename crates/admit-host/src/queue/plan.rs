//! Asking the policy about the front of the queue, so that a long queue costs little.

use std::collections::HashMap;

use admit::{
    Refusal, UNLIMITED,
    policy::{self, Rules, Standing, Turns},
    scope::Settings,
};

use crate::disk::{Header, Index, Record};

/// How many waiters the policy is shown at first.
const FIRST_WINDOW: usize = 8;

/// What a decision rests on.
#[derive(Clone, Copy)]
pub(crate) struct Queue<'a> {
    pub(crate) settings: &'a Settings,
    pub(crate) index: &'a Index,
    /// The number of the waiter that stays in front on a fair gate.
    pinned: u64,
    turns: Turns,
    /// The time on the gate's clock.
    now: u64,
}

/// The standings of the waiters at the front. Whoever is left out must wait.
///
/// Nothing records a grant. A waiter that is granted admits itself, so a shrink withdraws its grant
/// just by changing the plan.
pub(crate) struct Plan<'a> {
    queue: Queue<'a>,
    /// In order of arrival.
    pub(crate) waiters: Vec<(Record<'a>, Standing)>,
    /// The waiter that holds up all who are behind it.
    front: Option<Record<'a>>,
    /// The number of that waiter, if the policy has it stay in front.
    pinned: Option<u64>,
    /// Where in `waiters` those who are granted are, in the order in which they are served.
    grants: Vec<usize>,
    /// When a pause ends that holds up one of the `waiters`.
    next_look: Option<u64>,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(settings: &'a Settings, index: &'a Index, header: &Header, now: u64) -> Self {
        Self { settings, index, pinned: header.pinned, turns: header.turns, now }
    }

    /// When a pause ends that holds up a waiter.
    pub(crate) fn next_look(self) -> Option<u64> {
        if self.settings.keys.values().any(|rule| rule.paused_until.left(self.now).is_some()) {
            return self.whole().next_look;
        }
        let until = self.settings.paused_until;
        until.left(self.now).and_then(|_| self.index.waiters().next()).map(|_| until.0)
    }

    /// A plan that leaves nobody out.
    pub(crate) fn whole(self) -> Plan<'a> {
        self.decide(&self.settings.rules(self.now), self.index.waiters().collect())
    }

    /// A plan that reaches as far as anyone can be granted, and also has the waiter `own`.
    pub(crate) fn front(self, own: Option<&Record<'_>>) -> Plan<'a> {
        // Any key may be next.
        if self.settings.fair {
            return self.whole();
        }
        let (rules, mut window) = (self.settings.rules(self.now), FIRST_WINDOW);
        loop {
            let mut queue = self.by_rank().peekable();
            let mut shown = Vec::from_iter(queue.by_ref().take(window));
            let last = shown.last().map(Record::rank).filter(|_| queue.peek().is_some());
            if let Some(own) = own.filter(|own| last.is_some_and(|last| last < own.rank())) {
                // The first waiter of its key decides whether `own` is held back by the key's cap.
                let may_enter = |weight| refusal(&rules, weight, own.key.as_deref()).is_none();
                let of_key = queue.find(|other| other.key == own.key && may_enter(other.weight));
                shown.extend(of_key.filter(|other| other.rank() < own.rank()));
                shown.extend(self.index.get(own.number).filter(|own| !own.held));
            }
            shown.sort_unstable_by_key(|ticket| ticket.number);
            let plan = self.decide(&rules, shown);
            if last.is_none_or(|last| plan.front.as_ref().is_some_and(|front| front.rank() <= last))
            {
                return plan;
            }
            window *= 16;
        }
    }

    /// Whether a waiter may be served before one that arrived earlier, and so hold that one up.
    pub(crate) fn may_overtake(self) -> bool {
        self.settings.fair || self.index.priorities().count() > 1
    }

    fn by_rank(self) -> impl Iterator<Item = Record<'a>> {
        let of =
            move |priority| self.index.waiters().filter(move |ticket| ticket.priority == priority);
        self.index.priorities().flat_map(of)
    }

    /// The holders are summed up, into one ticket for each key that matters and one for all the
    /// rest.
    fn decide(self, rules: &Rules<&[u8]>, waiters: Vec<Record<'a>>) -> Plan<'a> {
        let mut tickets = Vec::from_iter(waiters.iter().map(|ticket| self.for_policy(ticket)));
        let keys = tickets
            .iter()
            .map(|ticket| ticket.key)
            .filter(|&key| rules.fair || rules.cap(key) != UNLIMITED);
        let mut of_keys = HashMap::<Option<&[u8]>, usize>::from_iter(keys.map(|key| (key, 0)));
        let mut of_others = 0;
        for (key, weight) in self.index.holders().take_while(|_| !waiters.is_empty()) {
            let units = of_keys.get_mut(&key).unwrap_or(&mut of_others);
            *units = weight.saturating_add(*units);
        }
        let sums = of_keys
            .into_iter()
            .chain([(Some(NOBODYS_KEY), of_others)])
            .filter(|&(_, units)| units > 0);
        tickets.extend(sums.map(|(key, units)| policy::Ticket::new(units, key, true)));
        let decision = policy::decide(rules, self.turns, Default::default(), &tickets);
        let front = decision.front.map(|front| waiters[front].clone());
        let pinned = decision.pinned.map(|pinned| waiters[pinned].number);
        let waiters = waiters.into_iter().zip(decision.standings).collect();
        Plan {
            queue: self,
            waiters,
            front,
            pinned,
            grants: decision.grants,
            next_look: decision.next_look,
        }
    }

    fn for_policy<'t>(self, ticket: &'t Record<'_>) -> policy::Ticket<&'t [u8]> {
        let Record { weight, priority, held: holds, turn, .. } = *ticket;
        policy::Ticket {
            weight,
            key: ticket.key.as_deref(),
            amounts: Default::default(),
            priority,
            holds,
            turn,
            pinned: ticket.number == self.pinned,
        }
    }
}

/// Not UTF-8, so no request has it.
const NOBODYS_KEY: &[u8] = b"\xff";

/// The refusal of a request that could never enter, whoever else is there.
pub(crate) fn refusal(rules: &Rules<&[u8]>, weight: usize, key: Option<&[u8]>) -> Option<Refusal> {
    rules.refusal(&policy::Ticket::new(weight, key, false))
}

impl<'a> Plan<'a> {
    pub(crate) fn standing(&self, waiter: u64) -> Option<Standing> {
        let found = self.waiters.binary_search_by_key(&waiter, |(ticket, _)| ticket.number);
        Some(self.waiters[found.ok()?].1)
    }

    /// The numbers of the waiters that are refused, and then of those that are granted, in the
    /// order in which they are served.
    pub(crate) fn answered(&self) -> Vec<u64> {
        let refused =
            self.waiters.iter().filter(|(_, standing)| matches!(standing, Standing::Refused(_)));
        let answered = refused.chain(self.grants.iter().map(|&at| &self.waiters[at]));
        answered.map(|(ticket, _)| ticket.number).collect()
    }

    /// Those who hold units or have been granted them.
    pub(crate) fn with_units(&self) -> impl Iterator<Item = Record<'a>> {
        let last = self
            .waiters
            .iter()
            .rfind(|(_, standing)| standing.has_units())
            .map_or(0, |(last, _)| last.number);
        self.queue.index.iter().filter(move |ticket| {
            ticket.held || ticket.number <= last && self.is_granted(ticket.number)
        })
    }

    /// Those whose death could let someone else in.
    pub(crate) fn in_the_way(&self) -> impl Iterator<Item = Record<'a>> {
        self.queue.index.iter().filter(move |ticket| match &self.front {
            Some(front) if !ticket.held && self.queue.settings.fair => {
                ticket.priority > front.priority
                    || ticket.number == front.number
                    || self.is_granted(ticket.number)
            }
            Some(front) => ticket.held || ticket.rank() <= front.rank(),
            None => true,
        })
    }

    /// The pin to store, or 0 for none.
    ///
    /// The policy takes its grants as made. Here they are decided anew until they are collected, so
    /// the pin must not change meanwhile: that could give the same units to someone else.
    pub(crate) fn pin(&self) -> u64 {
        let stored = self.queue.pinned;
        if self.is_granted(stored) {
            return stored;
        }
        let has_grants = self.waiters.iter().any(|(_, standing)| standing.has_units());
        self.pinned.filter(|&pinned| pinned == stored || !has_grants).unwrap_or(0)
    }

    /// The waiter that a full queue refuses, and whether its key's cap held it back. The plan must
    /// be whole.
    pub(crate) fn victim(&self) -> Option<(Record<'static>, bool)> {
        let each = self
            .waiters
            .iter()
            .map(|(ticket, standing)| (self.queue.for_policy(ticket), *standing));
        let (tickets, standings): (Vec<_>, Vec<Standing>) = each.unzip();
        let (ticket, standing) = &self.waiters
            [policy::shed(&self.queue.settings.rules(self.queue.now), &tickets, &standings)?];
        Some((
            ticket.clone().into_owned(),
            matches!(standing, Standing::Waits(refusal) if refusal.key_limited()),
        ))
    }

    fn is_granted(&self, waiter: u64) -> bool {
        self.standing(waiter) == Some(Standing::Granted)
    }
}

#[test]
fn the_front_of_a_queue_gets_the_answers_of_the_whole_queue() {
    use admit::scope::{KeyRule, PausedUntil};

    for seed in 0..3000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut settings =
            Settings { limit: rng.usize(..40), per_key: rng.usize(..6), ..Settings::default() };
        let (keys, holders) = (rng.u8(1..30), rng.u64(..12));
        // At the time 10, these pauses have ended, have an end, and have none.
        let ends = [PausedUntil(10), PausedUntil(20), PausedUntil(30), PausedUntil::FOR_EVER];
        settings.fair = rng.u8(..4) == 0;
        settings.paused_until = ends[if rng.u8(..8) == 0 { rng.usize(..4) } else { 0 }];
        for _ in 0..rng.u8(..6) {
            let rule =
                KeyRule { limit: None, share: rng.u32(1..5), paused_until: ends[rng.usize(..4)] };
            settings.keys.insert(char::from(rng.u8(..keys)).into(), rule);
        }
        let ticket = |number| Record {
            number,
            weight: rng.usize(1..4),
            key: (rng.u8(..40) > 0).then(|| vec![rng.u8(..keys)].into()),
            has_slots: false,
            priority: admit::Priority::ALL[rng.usize(..4)],
            turn: policy::Turn { due: rng.u64(..100_000), serial: number },
            held: number <= holders || rng.u8(..100) == 0,
        };
        let index = Index::from_iter((1..=1 + seed % 300).map(ticket));
        let own = index.waiters().nth(seed as usize / 7 % index.len());
        let queue = Queue::new(&settings, &index, &Header::default(), 10);
        let plan = queue.front(own.as_ref());
        let all = Vec::from_iter(index.iter());
        let whole = policy::decide(
            &settings.rules(10),
            Turns::default(),
            Default::default(),
            &Vec::from_iter(all.iter().map(|ticket| queue.for_policy(ticket))),
        );
        let standing = |ticket: &Record<'_>| whole.standings[ticket.number as usize - 1];
        assert!(
            own.is_none_or(|own| plan.standing(own.number) == Some(standing(&own))),
            "seed {seed}"
        );
        assert!(
            plan.with_units().eq(index.iter().filter(|ticket| standing(ticket).has_units())),
            "seed {seed}"
        );
        assert_eq!(plan.front, whole.front.map(|front| all[front].clone()), "seed {seed}");
        assert!(whole.next_look.is_none() || queue.next_look() == whole.next_look, "seed {seed}");
    }
}
