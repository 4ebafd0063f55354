//! Random histories on a gate, beside the reference policy.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use admit::{
    Priority, Rate, Reason, Refusal, UNLIMITED,
    policy::{Decision, Rules, Spent, Standing, Ticket, Turns, decide, shed},
    rate::{Costs, Spender},
    scope::{Change, Failure, Pause, Settings, Status, Terms, choose_slots},
};
use fastrand::Rng;

const KEYS: [Option<&str>; 4] = [None, Some(""), Some("a"), Some("a b")];
/// The limit with which the gate must have been created.
pub const LIMIT: usize = 5;
/// With more grants than this at once, there are too many orders of collecting them to try.
const MOST_RACERS: usize = 5;

type Tickets = Vec<Ticket<&'static [u8]>>;

/// A real gate. Requests are named by their labels.
pub trait Subject {
    /// Makes a request, and returns once the gate has it.
    fn arrive(&mut self, terms: Terms);
    /// Waits for a request's answer, which is its slots or its refusal.
    fn answer(&mut self, label: &str) -> Result<Vec<String>, Refusal>;
    /// Drops a request or its permit.
    fn leave(&mut self, label: &str);
    /// Changes the settings.
    fn change(&mut self, change: Change) -> Result<(), Failure>;
    /// Reads the gate.
    fn status(&self) -> Status;
}

struct Member {
    label: String,
    ticket: Ticket<&'static [u8]>,
    slots: Vec<String>,
    costs: Costs,
}

struct History<'a, S> {
    subject: &'a mut S,
    settings: Settings,
    /// In order of arrival.
    members: Vec<Member>,
    turns: Turns,
    /// The model's clock stands at 0, and each rate has a period of a day, so nothing expires.
    spent: Spent<&'static [u8]>,
    /// Whether the history has rates and costs.
    has_rates: bool,
    /// Whether waiters that are granted together may collect in any order.
    collects_freely: bool,
}

/// Runs one history. Its first `plain_steps` have no priorities, and set only the limit and the
/// cap. With an odd seed, the later steps have rates.
pub fn check(subject: &mut impl Subject, seed: u64, steps: usize, plain_steps: usize) {
    println!("seed {seed}");
    let (mut rng, mut history) = (Rng::with_seed(seed), History::new(subject));
    for step in 0..steps {
        let is_plain = step < plain_steps;
        history.has_rates = seed % 2 == 1 && !is_plain;
        match rng.u8(..100) {
            95.. if history.has_rates => history.change(history.random_rates(&mut rng)),
            choice if choice == 0 || (history.settings.closed && choice < 40) => {
                history
                    .change(Change { closed: Some(!history.settings.closed), ..Change::default() });
            }
            ..14 => history.change(random_change(&mut rng, is_plain)),
            14..50 if !history.members.is_empty() => history.random_leave(&mut rng),
            _ => history.random_arrival(&mut rng, step, is_plain),
        }
        history.settle();
        history.compare(step);
    }
    history.finish();
}

/// Runs one history of what an in-process gate can do too. The gate is fair and has no slots, its
/// queue keeps one bound, and it is closed only near the end.
pub fn check_as_in_process(
    subject: &mut impl Subject,
    seed: u64,
    steps: usize,
    max_waiting: usize,
) {
    println!("seed {seed}");
    let (mut rng, mut history) = (Rng::with_seed(seed), History::new(subject));
    history.collects_freely = true;
    history.change(Change {
        fair: Some(true),
        max_waiting: Some(max_waiting),
        ..Change::default()
    });
    for step in 0..steps {
        match rng.u8(..100) {
            _ if step + 5 == steps => {
                history.change(Change { closed: Some(true), ..Change::default() })
            }
            ..14 => {
                let change = random_change(&mut rng, false);
                if let Change { fair: None, max_waiting: None, slots: None, .. } = change {
                    history.change(change);
                }
            }
            14..50 if !history.members.is_empty() => history.random_leave(&mut rng),
            _ => history.random_arrival(&mut rng, step, false),
        }
        history.settle();
        history.compare(step);
    }
    history.finish();
}

fn random_change(rng: &mut Rng, is_plain: bool) -> Change {
    let (none, key) =
        (Change::default(), KEYS[rng.usize(1..KEYS.len())].unwrap_or_default().to_owned());
    let bound =
        |rng: &mut Rng, most: usize| if rng.u8(..3) == 0 { UNLIMITED } else { rng.usize(..most) };
    let pause = |rng: &mut Rng, one_in: u8| match rng.u8(..one_in) {
        0 => Pause::For(Duration::MAX),
        _ => Pause::Resume,
    };
    match rng.u8(..if is_plain { 3 } else { 14 }) {
        0 | 1 => Change { limit: Some(rng.usize(..10)), ..none },
        2 => Change { per_key: Some(bound(rng, 7)), ..none },
        3 | 4 => Change { fair: Some(rng.u8(..4) > 0), ..none },
        5 => Change { max_waiting: Some(bound(rng, 12)), ..none },
        6 => Change::key_limit(key, rng.bool().then(|| bound(rng, 5))),
        7 | 8 => Change::key_share(key, rng.u32(..5)),
        // Most of these resume, so that the gate is seldom paused.
        9 | 10 => Change::pause(None, pause(rng, 5)),
        11 | 12 => Change::pause(Some(key), pause(rng, 3)),
        _ => {
            let slots =
                Some((0..rng.usize(..10)).map(|_| format!("gpu {}", rng.u8(..6))).collect());
            Change { slots, limit: (rng.u8(..4) == 0).then(|| rng.usize(..10)), ..none }
        }
    }
}

/// Whether `other` waits with the same turn as `ticket`.
fn shares_turn(other: &Ticket<&[u8]>, ticket: &Ticket<&[u8]>) -> bool {
    !other.holds && (other.key, other.priority) == (ticket.key, ticket.priority)
}

/// Gives the key of a waiter that is `granted` its next turn.
fn serve<'a>(
    rules: &Rules<&[u8]>,
    turns: &mut Turns,
    granted: Ticket<&[u8]>,
    round: Option<u64>,
    all: impl IntoIterator<Item = &'a mut Ticket<&'static [u8]>>,
) {
    let turn = turns.serve(granted.priority, rules.key(granted.key).share, granted.turn, round);
    for other in all.into_iter().filter(|other| shares_turn(other, &granted)) {
        other.turn = turn;
    }
}

impl<'a, S: Subject> History<'a, S> {
    fn new(subject: &'a mut S) -> Self {
        let settings = Settings { limit: LIMIT, ..Settings::default() };
        Self {
            subject,
            settings,
            members: Vec::new(),
            turns: Turns::default(),
            spent: Spent::default(),
            has_rates: false,
            collects_freely: false,
        }
    }

    /// Rates that have a little room left, so that they soon bind.
    fn random_rates(&self, rng: &mut Rng) -> Change {
        let daily = |amount, unit: Option<&str>, is_per_key| {
            let rate = Rate::new(amount, Duration::from_secs(86_400));
            unit.into_iter().fold(if is_per_key { rate.per_key() } else { rate }, Rate::of)
        };
        let used = self.spent.gate.0.first().map_or(0, |window| window.total);
        let of_keys = self.spent.keys.values().flat_map(|budget| &budget.0);
        let used_by_key = of_keys.map(|window| window.total).min().unwrap_or(0);
        let of_gate = daily(used + rng.u64(..30), (rng.u8(..4) > 0).then_some("tokens"), false);
        let of_key = daily(used_by_key + rng.u64(..20), Some("tokens"), true);
        let rates = [of_gate, of_key].into_iter().filter(|_| rng.u8(..4) > 0);
        Change { rates: Some(rates.collect()), ..Change::default() }
    }

    fn decide(&self, tickets: &Tickets) -> Decision {
        decide(&self.settings.rules(0), self.turns, self.spent.clone(), tickets)
    }

    fn finish(self) {
        for member in &self.members {
            self.subject.leave(&member.label);
        }
    }

    fn random_leave(&mut self, rng: &mut Rng) {
        // Holders leave more often than their number alone would have it, so that the queue
        // moves.
        let holder =
            self.members.iter().position(|member| member.ticket.holds).filter(|_| rng.bool());
        let index = holder.unwrap_or_else(|| rng.usize(..self.members.len()));
        if !self.is_race(&self.settings, self.tickets(), Some(index)) {
            self.subject.leave(&self.members.remove(index).label);
        }
    }

    fn random_arrival(&mut self, rng: &mut Rng, step: usize, is_plain: bool) {
        let mut terms = Terms::default();
        (terms.weight, terms.no_wait) = ([1, 1, 1, 2, 3][rng.usize(..5)], rng.u8(..5) == 0);
        terms.priority = if is_plain || rng.u8(..3) > 0 {
            Priority::Normal
        } else {
            Priority::ALL[rng.usize(..4)]
        };
        if self.has_rates && rng.u8(..20) > 0 {
            terms.costs.set("tokens", rng.u64(..6));
        }
        self.arrive(step.to_string(), KEYS[rng.usize(..KEYS.len())], terms);
    }

    fn tickets(&self) -> Tickets {
        self.members.iter().map(|member| member.ticket).collect()
    }

    /// Whether the outcome may depend on the order in which waiters collect their grants. A host
    /// gate gives keys their next turns as they collect, and decides anew each time.
    fn is_race(&self, settings: &Settings, mut tickets: Tickets, leaver: Option<usize>) -> bool {
        if !self.collects_freely {
            return false;
        }
        if let Some(index) = leaver {
            tickets.remove(index);
        }
        let rules = settings.rules(0);
        let grants = decide(&rules, self.turns, Default::default(), &tickets).grants;
        if grants.len() > MOST_RACERS {
            return true;
        }
        let (mut states, mut outcomes) = (vec![(self.turns, tickets)], BTreeSet::new());
        while let Some((turns, tickets)) = states.pop() {
            let grants = decide(&rules, turns, Default::default(), &tickets).grants;
            if grants.is_empty() {
                let mut waiters = Vec::from_iter((0..tickets.len()).filter(|&n| !tickets[n].holds));
                waiters.sort_by_key(|&n| tickets[n].turn);
                outcomes.insert(Vec::from_iter(waiters.iter().map(|&n| (n, tickets[n].turn.due))));
            }
            for index in grants {
                let (mut turns, mut tickets) = (turns, tickets.clone());
                let granted = tickets[index];
                serve(&rules, &mut turns, granted, None, &mut tickets);
                tickets[index].holds = true;
                states.push((turns, tickets));
            }
        }
        outcomes.len() > 1
    }

    fn change(&mut self, change: Change) {
        if self
            .settings
            .changed(&change, 0)
            .is_ok_and(|new| self.is_race(&new, self.tickets(), None))
        {
            return;
        }
        let expected = self.settings.changed(&change, 0).map(|new| {
            for budget in self.spent.keys.values_mut().chain([&mut self.spent.gate]) {
                budget.follow(&self.settings.rates, &new.rates);
            }
            for member in &mut self.members {
                member.ticket.amounts = member.costs.amounts(&new.rates);
            }
            self.settings = new;
        });
        let text = |failure: Failure| failure.to_string();
        assert_eq!(self.subject.change(change).map_err(text), expected.map_err(text));
    }

    fn arrive(&mut self, label: String, key: Option<&'static str>, mut terms: Terms) {
        (terms.key, terms.label) = (key.map(String::from), Some(label.clone()));
        let mut ticket = Ticket::new(terms.weight, key.map(str::as_bytes), false);
        let costs = terms.costs.clone();
        (ticket.priority, ticket.amounts) = (terms.priority, costs.amounts(&self.settings.rates));
        let round = self.spent.gate.round(&self.settings.rates, &ticket.amounts);
        let waiter = self.tickets().into_iter().find(|other| shares_turn(other, &ticket));
        let share = self.settings.rules(0).key(ticket.key).share;
        ticket.turn =
            waiter.map_or_else(|| self.turns.join(ticket.priority, share, round), |w| w.turn);
        let (tickets, last) = ([self.tickets(), vec![ticket]].concat(), self.members.len());
        let decision = self.decide(&tickets);
        let is_full = self.members.iter().filter(|member| !member.ticket.holds).count()
            >= self.settings.max_waiting;
        // Whether a full queue sheds before or after such an arrival has let others in is not
        // specified.
        if is_full && decision.grants.iter().any(|&index| index != last) {
            return;
        }
        let (victim, may_wait) =
            (shed(&self.settings.rules(0), &tickets, &decision.standings), !terms.no_wait);
        let mut after = tickets;
        after[last].holds = decision.standings[last].has_units();
        if self.is_race(&self.settings, after, victim) {
            return;
        }
        self.subject.arrive(terms);
        self.members.push(Member { label, ticket, slots: Vec::new(), costs });
        match decision.standings[last] {
            Standing::Waits(_) if may_wait => {
                if let Some((victim, Standing::Waits(waits))) =
                    victim.map(|victim| (victim, decision.standings[victim]))
                {
                    self.refuse(
                        victim,
                        Refusal::new(Reason::QueueFull, false)
                            .with_key_limited(waits.key_limited()),
                    );
                }
            }
            Standing::Waits(refusal) | Standing::Refused(refusal) => self.refuse(last, refusal),
            Standing::Granted | Standing::Holds => self.admit(last),
        }
    }

    fn refuse(&mut self, index: usize, expected: Refusal) {
        let refusal =
            self.subject.answer(&self.members.remove(index).label).expect_err("it is refused");
        // The gate's clock has moved on since the charges, and the model's has not.
        let hours = |refusal: Refusal| refusal.retry_after().map(|wait| wait.as_secs() / 3600);
        assert_eq!(
            (refusal.reason(), refusal.key_limited(), hours(refusal)),
            (expected.reason(), expected.key_limited(), hours(expected))
        );
    }

    fn admit(&mut self, index: usize) {
        let out = self.members.iter().flat_map(|member| &member.slots);
        let slots = choose_slots(&self.settings.slots, out, self.members[index].ticket.weight);
        let member = &mut self.members[index];
        (member.ticket.holds, member.ticket.pinned, member.slots) = (true, false, slots);
        assert_eq!(self.subject.answer(&member.label).as_ref(), Ok(&member.slots));
        let (rates, Ticket { key, amounts, .. }) = (&self.settings.rates, member.ticket);
        self.spent.gate.charge(rates, Spender::Gate, &amounts, 0);
        if let Some(key) = key {
            self.spent.keys.entry(key).or_default().charge(rates, Spender::Key, &amounts, 0);
        }
    }

    /// Has each waiter hear what the policy has for it, in the order of service.
    fn settle(&mut self) {
        let standings = self.decide(&self.tickets()).standings;
        for (index, standing) in standings.into_iter().enumerate().rev() {
            if let Standing::Refused(refusal) = standing {
                self.refuse(index, refusal);
            }
        }
        let decision = self.decide(&self.tickets());
        for index in decision.grants {
            self.admit(index);
            let granted = self.members[index].ticket;
            let next = self.tickets().into_iter().find(|other| shares_turn(other, &granted));
            let round =
                self.spent.gate.round(&self.settings.rates, &next.unwrap_or(granted).amounts);
            let all = self.members.iter_mut().map(|member| &mut member.ticket);
            serve(&self.settings.rules(0), &mut self.turns, granted, round, all);
        }
        if let Some(shortage) = decision.scarce {
            self.spent.gate.note_scarce(&self.settings.rates, shortage, 0);
        }
        for (index, Member { ticket, .. }) in self.members.iter_mut().enumerate() {
            ticket.pinned = decision.pinned == Some(index);
        }
    }

    fn compare(&self, step: usize) {
        let status = self.subject.status();
        let expected = Status::new(&self.settings, status.format, 0).settings();
        assert_eq!(status.settings(), expected, "step {step}");
        assert_eq!(status.rates, self.spent.gate.usage(&self.settings.rates, 0), "step {step}");
        for (entries, holds) in [(&status.holders, true), (&status.waiters, false)] {
            let mut members =
                Vec::from_iter(self.members.iter().filter(|member| member.ticket.holds == holds));
            members.sort_by_key(|member| {
                (!holds).then_some(std::cmp::Reverse(member.ticket.priority))
            });
            let expected = members
                .iter()
                .map(|member| (Some(&member.label), member.ticket.priority, &member.slots));
            let real =
                entries.iter().map(|entry| (entry.label.as_ref(), entry.priority, &entry.slots));
            assert_eq!(Vec::from_iter(real), Vec::from_iter(expected), "step {step}");
        }
        let keys = BTreeMap::from_iter(
            self.members.iter().filter_map(|member| Some((member.ticket.key?, ()))),
        );
        let in_use =
            self.tickets().iter().filter(|ticket| ticket.holds).map(|ticket| ticket.weight).sum();
        assert_eq!((status.stats.in_use, status.stats.keys), (in_use, keys.len()), "step {step}");
    }
}
