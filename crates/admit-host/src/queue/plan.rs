//! Asking the policy about the front of the queue, so that a long queue costs little.

use std::collections::HashMap;

use admit::{
    UNLIMITED,
    policy::{self, Rules, Spent, Standing, Turns},
    rate::Shortage,
    scope::Settings,
};

use super::shortcuts;
use crate::disk::{Budgets, Header, Index, Record};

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
    budgets: Option<&'a Budgets>,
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
    /// Where in `waiters` those who are granted are. If any needs waking, they are in the order in
    /// which they are served.
    grants: Vec<usize>,
    /// When a pause ends or a rate has room that holds up one of the `waiters`.
    next_look: Option<u64>,
    /// What the front waiter lacks of the gate's budget.
    pub(crate) scarce: Option<Shortage>,
}

impl<'a> Queue<'a> {
    pub(crate) fn new(
        settings: &'a Settings,
        index: &'a Index,
        header: &Header,
        budgets: Option<&'a Budgets>,
        now: u64,
    ) -> Self {
        Self { settings, index, pinned: header.pinned, turns: header.turns, budgets, now }
    }

    /// When time alone may let a waiter in, since a pause ends or a rate has room.
    pub(crate) fn next_look(self) -> Option<u64> {
        if self.settings.keys.values().any(|rule| rule.paused_until.left(self.now).is_some()) {
            return self.whole().next_look;
        }
        if self.budgets.is_some() {
            // Whoever is behind the front waiter stays there, whatever room its key's rates have.
            return self.front(None).next_look;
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
        if self.is_all_granted(own) {
            return self.grant_all();
        }
        if self.settings.fair && !self.is_long() {
            return self.whole();
        }
        let (rules, mut window) = (self.settings.rules(self.now), FIRST_WINDOW);
        if self.settings.fair {
            let named = [self.pinned, own.map_or(0, |own| own.number)];
            return self.decide(&rules, shortcuts::contenders(&rules, self.index, named));
        }
        loop {
            let mut queue = self.index.by_rank().peekable();
            let mut shown = Vec::from_iter(queue.by_ref().take(window));
            let last = shown.last().map(Record::rank).filter(|_| queue.peek().is_some());
            if let Some(own) = own.filter(|own| last.is_some_and(|last| last < own.rank())) {
                // The first waiter of its key decides whether `own` is held back by the key.
                let may_enter =
                    |other: &Record<'_>| rules.refusal(&self.for_policy(other)).is_none();
                let of_key = queue.find(|other| other.key == own.key && may_enter(other));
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

    /// The pin to store, or 0 for none.
    pub(crate) fn pin(self) -> u64 {
        let in_use = || self.index.holders().map(|(_, units)| units).fold(0, usize::saturating_add);
        // A new pin needs a free unit, and a waiter that does not fit.
        let may_pin = || in_use() < self.settings.limit && !self.is_all_granted(None);
        match self.settings.fair && (self.pinned != 0 || may_pin()) {
            true => self.front(None).pin(),
            false => 0,
        }
    }

    /// Whether a waiter may be served before one that arrived earlier, and so hold that one up.
    pub(crate) fn may_overtake(self) -> bool {
        self.settings.fair || self.index.priorities().count() > 1
    }

    /// Whether the queue is long, all its waiters fit at once, and all but `own` have been woken.
    /// The order of their grants then no longer matters.
    pub(crate) fn is_all_granted(self, own: Option<&Record<'_>>) -> bool {
        let is_own = |waiter: Record<'_>| own.is_some_and(|own| own.number == waiter.number);
        self.is_long()
            && self.index.unwoken_waiters().all(is_own)
            && shortcuts::all_fit(&self.settings.rules(self.now), self.index)
    }

    fn is_long(self) -> bool {
        self.index.waiters().nth(FIRST_WINDOW).is_some()
    }

    /// A plan that grants every waiter, in order of arrival.
    fn grant_all(self) -> Plan<'a> {
        let mut waiters = Vec::with_capacity(self.index.len());
        waiters.extend(self.index.waiters().map(|waiter| (waiter, Standing::Granted)));
        let grants = Vec::from_iter(0..waiters.len());
        let (front, pinned, next_look, scarce) = Default::default();
        Plan { queue: self, waiters, front, pinned, grants, next_look, scarce }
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
        let (mut of_others, spent) = (0, self.spent(&waiters));
        for (key, weight) in self.index.holders().take_while(|_| !waiters.is_empty()) {
            let units = of_keys.get_mut(&key).unwrap_or(&mut of_others);
            *units = weight.saturating_add(*units);
        }
        let sums = of_keys
            .into_iter()
            .chain([(Some(NOBODYS_KEY), of_others)])
            .filter(|&(_, units)| units > 0);
        tickets.extend(sums.map(|(key, units)| policy::Ticket::new(units, key, true)));
        let decision = policy::decide(rules, self.turns, spent, &tickets);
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
            scarce: decision.scarce,
        }
    }

    /// What the gate and the keys of these tickets have spent.
    pub(crate) fn spent<'t>(self, tickets: &'t [Record<'_>]) -> Spent<&'t [u8]> {
        let keys = tickets.iter().filter_map(|ticket| ticket.key.as_deref());
        self.budgets.map(|budgets| budgets.for_policy(keys)).unwrap_or_default()
    }

    fn for_policy<'t>(self, ticket: &'t Record<'_>) -> policy::Ticket<&'t [u8]> {
        policy::Ticket {
            pinned: ticket.number == self.pinned,
            ..ticket.for_policy(&self.settings.rates)
        }
    }
}

/// Not UTF-8, so no request has it.
const NOBODYS_KEY: &[u8] = b"\xff";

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

    /// The policy takes its grants as made. Here they are decided anew until they are collected, so
    /// the pin must not change meanwhile: that could give the same units to someone else.
    fn pin(&self) -> u64 {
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
    use admit::{
        rate::Costs,
        scope::{KeyRule, PausedUntil},
    };

    use crate::disk::{Clock, GateDir, budgets};

    let root = tempfile::tempdir().unwrap();
    let dir = GateDir::at(root.path()).unwrap();
    budgets::create(&dir).unwrap();
    let rates = ["20/s", "tokens=60/s", "tokens=9/s per key"];
    let rates = rates.map(|text| match text.strip_suffix(" per key") {
        Some(text) => text.parse::<admit::Rate>().unwrap().per_key(),
        None => text.parse().unwrap(),
    });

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
        settings.rates = rates.iter().filter(|_| seed % 2 == 1 && rng.bool()).cloned().collect();
        let mut budgets = Budgets::read(&dir, &settings.rates, &Clock::default()).unwrap();
        budgets.clock.time = 10;
        for _ in 0..rng.u8(..20) {
            let amounts = Costs::from_iter([("tokens", rng.u64(..8))]).amounts(&settings.rates);
            let charged = budgets.update(Some(&[rng.u8(..keys)]), |budget, rates, spender| {
                budget.charge(rates, spender, &amounts, 5)
            });
            charged.unwrap();
        }
        let budgets = Some(&budgets).filter(|_| !settings.rates.is_empty());
        let ticket = |number| Record {
            costs: if rng.u8(..30) == 0 {
                Vec::new()
            } else {
                format!("tokens={},", rng.u8(..11)).into_bytes()
            }
            .into(),
            number,
            weight: rng.usize(1..4),
            key: (rng.u8(..40) > 0).then(|| vec![rng.u8(..keys)].into()),
            has_slots: false,
            priority: admit::Priority::ALL[rng.usize(..4)],
            turn: policy::Turn { due: rng.u64(..100_000), serial: number },
            held: number <= holders || rng.u8(..100) == 0,
        };
        let mut index = Index::default();
        for ticket in (1..=1 + seed % 300).map(ticket) {
            // As on a real gate, the waiters of a key share one turn at each priority.
            let turn = index.turn(ticket.key.as_deref(), ticket.priority).unwrap_or(ticket.turn);
            index.push(&Record { turn, ..ticket });
        }
        let own = index.waiters().nth(seed as usize / 7 % index.len());
        let queue = Queue::new(&settings, &index, &Header::default(), budgets, 10);
        let plan = queue.front(own.as_ref());
        let all = Vec::from_iter(index.iter());
        let whole = policy::decide(
            &settings.rules(10),
            Turns::default(),
            queue.spent(&all),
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
        assert_eq!(plan.scarce, whole.scarce, "seed {seed}");
        if budgets.is_some() && queue.next_look() != whole.next_look {
            // It may skip only those looks that would let nobody in.
            let before = queue.next_look().map_or(10_000_000, |look| look - 1);
            let later = Queue { now: before, ..queue }.whole();
            assert_eq!(later.answered(), queue.whole().answered(), "seed {seed}");
        } else {
            assert!(
                whole.next_look.is_none() || queue.next_look() == whole.next_look,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn the_shortcuts_of_a_fair_gate_change_no_answer() {
    use admit::scope::{KeyRule, PausedUntil};

    for seed in 0..20_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (keys, holders, heaviest) = (rng.u8(1..40), rng.u64(..4), rng.usize(1..4));
        let mut settings = Settings { fair: true, ..Settings::default() };
        settings.limit = if rng.u8(..4) == 0 { rng.usize(..120) } else { rng.usize(..12) };
        settings.per_key = if rng.bool() { UNLIMITED } else { rng.usize(..8) };
        settings.closed = rng.u8(..50) == 0;
        settings.paused_until = PausedUntil(if rng.u8(..30) == 0 { 20 } else { 0 });
        for _ in 0..rng.u8(..keys) {
            let (limit, share) = ((rng.u8(..9) == 0).then(|| rng.usize(..4)), rng.u32(1..4));
            let paused_until = PausedUntil(if rng.u8(..20) == 0 { 20 } else { 0 });
            let rule = KeyRule { limit, share, paused_until };
            settings.keys.insert(char::from(rng.u8(..keys)).into(), rule);
        }
        let (count, priorities) = (rng.u64(1..60), rng.usize(1..4));
        let mut index = Index::default();
        for number in 1..=count {
            let key = (rng.u8(..20) > 0).then(|| vec![rng.u8(..keys)]);
            let priority = admit::Priority::ALL[rng.usize(..priorities)];
            let new_turn = policy::Turn { due: rng.u64(..100_000), serial: number };
            index.push(&Record {
                number,
                weight: rng.usize(1..=heaviest),
                turn: index.turn(key.as_deref(), priority).unwrap_or(new_turn),
                key: key.map(Into::into),
                priority,
                held: number <= holders,
                has_slots: false,
                costs: Default::default(),
            });
        }
        let are_woken = rng.bool();
        if are_woken {
            index.mark_woken(&Vec::from_iter(1..=count), |_| {});
        }
        let own = index.get(rng.u64(1..=count)).filter(|own| !own.held);
        let mut header = Header::default();
        header.pinned = rng.u64(..2 * count);
        let queue = Queue::new(&settings, &index, &header, None, 10);
        let [front, whole] = [queue.front(own.as_ref()), queue.whole()].map(|plan| {
            let mut answered = plan.answered();
            if are_woken {
                answered.sort_unstable();
            }
            let standing = own.as_ref().map(|own| plan.standing(own.number));
            (answered, standing, plan.pin(), plan.front)
        });
        assert_eq!(front, whole, "seed {seed}");
        assert_eq!(queue.pin(), queue.whole().pin(), "seed {seed}");
    }
}
