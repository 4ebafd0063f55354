//! The store keeps the settings and the tickets, and asks `policy::decide` who may enter.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::Pin,
    sync::{Arc, LazyLock, Mutex},
    task::{Poll, Waker},
    thread,
    time::{Duration, Instant},
};

use admit::{
    Rate, Reason, Refusal, Stats,
    policy::{self, Decision, Spent, Standing, Ticket, Turn, Turns},
    rate::{Budget, Costs, Receipt, Spender},
    scope::{
        Change, Detail, Entry, Error, Failure, FailureKind, Settings, Status, Store, Terms, Time,
        Timeout, choose_slots,
    },
};
use futures_timer::Delay;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone)]
pub(crate) struct MemoryStore(Arc<Mutex<State>>);

/// A request's ticket, from its arrival on. So dropping a waiting future leaves the queue too.
pub(crate) struct Permit {
    store: MemoryStore,
    ticket: u64,
    slots: Vec<String>,
    queued: bool,
}

#[derive(Default)]
struct State {
    name: String,
    is_removed: bool,
    settings: Settings,
    stats: Stats,
    /// The holders and the waiters, in order of arrival.
    members: Vec<Member>,
    /// By ticket, the slots or the error that a request has yet to hear of.
    answers: HashMap<u64, Result<Vec<String>, Error>>,
    wakers: HashMap<u64, Waker>,
    last_ticket: u64,
    turns: Turns,
    /// What the gate has spent of its rates, and what each key has.
    budget: Budget,
    key_budgets: HashMap<String, Budget>,
    /// The time of this update, in microseconds of the store's clock.
    now: u64,
    /// When the timer will next fire.
    timer: Option<u64>,
    /// The time of a looser declaration that waits, and the last ticket that it waits for.
    barrier: (u64, u64),
}

struct Member {
    entry: Entry,
    since: Instant,
    holds: bool,
    queued: bool,
    turn: Turn,
    pinned: bool,
    costs: Costs,
    receipt: Receipt,
}

impl MemoryStore {
    pub(crate) fn new(name: &str, limit: usize) -> Self {
        let settings = Settings { limit, ..Settings::default() };
        Self(Arc::new(Mutex::new(State { name: name.into(), settings, ..State::default() })))
    }

    /// Makes one change, admits whoever then fits, and wakes those who have an answer.
    fn update<T>(
        &self,
        change: impl FnOnce(&mut State) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        let mut state = self.0.lock().unwrap();
        if state.is_removed {
            return Err(Failure::not_found(&state.name, "in memory"));
        }
        state.now = EPOCH.elapsed().as_micros() as u64 + 1;
        // A pause may have ended since the last update, and its waiters come before this change.
        state.settle();
        let result = change(&mut state);
        if let Some(at) = state.settle()
            && state.timer.is_none_or(|timer| at < timer || timer <= state.now)
        {
            state.timer = Some(at);
            self.update_at(at);
        }
        let State { answers, wakers, .. } = &mut *state;
        let woken = Vec::from_iter(answers.keys().filter_map(|ticket| wakers.remove(ticket)));
        drop(state);
        for waker in woken {
            waker.wake();
        }
        result
    }

    /// Looks again when a pause ends or a rate has room, so that waiters need not poll.
    fn update_at(&self, at: u64) {
        let store = Arc::downgrade(&self.0);
        thread::spawn(move || {
            thread::sleep(Duration::from_micros(at).saturating_sub(EPOCH.elapsed()));
            store.upgrade().map(|store| Self(store).update(|_| Ok(())))
        });
    }
}

impl Store for MemoryStore {
    type Permit = Permit;

    async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        let (end, now) = (terms.end_of_wait(), Instant::now());
        let (ticket, queued) = self.update(|state| {
            if let Some(declaration) = &terms.declaration {
                state.change(declaration)?;
            }
            Ok(state.arrive(&terms, terms.time(end, now)))
        })?;
        let mut permit = Permit { store: self.clone(), ticket, slots: Vec::new(), queued };
        let mut timer = end.map(|end| Delay::new(end.saturating_duration_since(now)));
        let answer = poll_fn(|cx| {
            let is_over = timer.as_mut().is_some_and(|timer| Pin::new(timer).poll(cx).is_ready());
            let answer = self.update(|state| {
                if let Some(index) = state.find(ticket).filter(|_| is_over) {
                    state.stop_waiting(index, Reason::TimedOut);
                }
                state.wakers.insert(ticket, cx.waker().clone());
                Ok(state.answers.remove(&ticket))
            })?;
            answer.map_or(Poll::Pending, Poll::Ready)
        });
        permit.slots = answer.await?;
        Ok(permit)
    }

    async fn read(&self, _: Detail, _: Timeout) -> Result<Status, Failure> {
        self.update(|state| {
            let mut status = Status::new(&state.settings, 1, state.now);
            status.rates = state.budget.usage(&state.settings.rates, state.now);
            status.stats = state.stats;
            status.stats.limit = state.settings.limit;
            for member in &state.members {
                let mut entry = member.entry.clone();
                entry.age = member.since.elapsed();
                if member.holds { &mut status.holders } else { &mut status.waiters }.push(entry);
            }
            Ok(status.completed())
        })
    }

    async fn change(&self, change: Change, _: Timeout) -> Result<(), Failure> {
        self.update(|state| state.change(&change))
    }

    async fn evict(&self, ticket: u64, force: bool, _: Timeout) -> Result<bool, Failure> {
        self.update(|state| {
            let Some(index) = state.find(ticket) else { return Ok(false) };
            if state.members[index].holds && !force {
                let message = "a holder cannot be told to stop; force it out, or let it finish";
                return Err(Failure::new(FailureKind::InUse, message));
            }
            state.members.remove(index);
            state.answers.insert(ticket, Err(Failure::evicted(&state.name).into()));
            Ok(true)
        })
    }

    async fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        _: Timeout,
    ) -> Result<bool, Failure> {
        self.update(|state| Ok(state.settle_cost(ticket, &unit, cost)))
    }

    fn settle(permit: &Permit, unit: &str, cost: u64) {
        let _ = permit.store.update(|state| Ok(state.settle_cost(permit.ticket, unit, cost)));
    }

    async fn remove(&self, _: Timeout) -> Result<(), Failure> {
        self.update(|state| {
            state.is_removed = state.members.is_empty();
            if state.is_removed { Ok(()) } else { Err(Failure::not_empty(&state.name)) }
        })
    }

    fn ticket(permit: &Permit) -> Option<u64> {
        Some(permit.ticket)
    }

    fn queued(permit: &Permit) -> bool {
        permit.queued
    }

    fn slots(permit: &Permit) -> &[String] {
        &permit.slots
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        // It fails only if the gate is removed, and then there is nothing to give back.
        let _ = self.store.update(|state| {
            if let Some(index) = state.find(self.ticket) {
                state.stats.cancelled += u64::from(!state.members.remove(index).holds);
            }
            state.answers.remove(&self.ticket);
            state.wakers.remove(&self.ticket);
            Ok(())
        });
    }
}

impl State {
    fn find(&self, ticket: u64) -> Option<usize> {
        self.members.iter().position(|member| member.entry.ticket == ticket)
    }

    fn tickets(&self) -> Vec<Ticket<&[u8]>> {
        Vec::from_iter(self.members.iter().map(|member| Ticket {
            amounts: member.costs.amounts(&self.settings.rates),
            turn: member.turn,
            pinned: member.pinned,
            ..member.entry.for_policy(member.holds)
        }))
    }

    fn decide(&self) -> Decision {
        let keys = self.key_budgets.iter().map(|(key, budget)| (key.as_bytes(), budget.clone()));
        let spent = Spent { gate: self.budget.clone(), keys: keys.collect(), ..Spent::default() };
        policy::decide(&self.settings.rules(self.now), self.turns, spent, &self.tickets())
    }

    /// Each budget follows its rates, so that changing an amount frees nothing.
    fn replace_settings(&mut self, settings: Settings) {
        for budget in self.key_budgets.values_mut().chain([&mut self.budget]) {
            budget.follow(&self.settings.rates, &settings.rates);
        }
        self.settings = settings;
    }

    /// Makes one change to the gate's budget, and to that of a member's key.
    fn spend(&mut self, index: usize, change: impl Fn(&mut Budget, &[Rate], Spender)) {
        change(&mut self.budget, &self.settings.rates, Spender::Gate);
        if let Some(key) = self.members[index].entry.key.clone() {
            change(self.key_budgets.entry(key).or_default(), &self.settings.rates, Spender::Key);
        }
        self.key_budgets.retain(|_, budget| budget.empty_at(&self.settings.rates) > self.now);
    }

    /// Returns whether there is such a holder.
    fn settle_cost(&mut self, ticket: u64, unit: &str, cost: u64) -> bool {
        let Some(index) = self.find(ticket).filter(|&index| self.members[index].holds) else {
            return false;
        };
        for step in self.members[index].receipt.settle(unit, cost, self.now) {
            self.spend(index, |budget, rates, by| budget.adjust(rates, by, Some(unit), step));
        }
        true
    }

    /// How far a grant with these costs puts back its key's turn.
    fn round(&self, costs: &Costs) -> Option<u64> {
        self.budget.round(&self.settings.rates, &costs.amounts(&self.settings.rates))
    }

    fn change(&mut self, change: &Change) -> Result<(), Failure> {
        self.replace_settings(self.settings.changed(change, self.now)?);
        self.settle();
        Ok(())
    }

    fn share(&self, entry: &Entry) -> u32 {
        entry.key.as_ref().and_then(|key| self.settings.keys.get(key)).map_or(1, |rule| rule.share)
    }

    /// The waiters that have one turn with `entry`: those of its key and priority.
    fn peers(&mut self, entry: &Entry) -> impl Iterator<Item = &mut Member> {
        self.members.iter_mut().filter(|other| {
            !other.holds && (&other.entry.key, other.entry.priority) == (&entry.key, entry.priority)
        })
    }

    /// Returns the request's ticket, and whether it has to wait.
    fn arrive(&mut self, terms: &Terms, time: Time) -> (u64, bool) {
        self.last_ticket += 1;
        let (ticket, index, mut entry) = (self.last_ticket, self.members.len(), Entry::default());
        (entry.ticket, entry.weight, entry.priority) = (ticket, terms.weight, terms.priority);
        (entry.key, entry.label) = (terms.key.clone(), terms.label.clone());
        let turn = self.peers(&entry).next().map(|other| other.turn);
        let (share, round) = (self.share(&entry), self.round(&terms.costs));
        let turn = turn.unwrap_or_else(|| self.turns.join(entry.priority, share, round));
        let since = Instant::now();
        self.members.push(Member {
            entry,
            since,
            holds: false,
            queued: false,
            turn,
            pinned: false,
            costs: terms.costs.clone(),
            receipt: Receipt::default(),
        });

        let standings = self.decide().standings;
        match standings[index] {
            Standing::Refused(refusal) => self.refuse(index, refusal),
            _ if time == Time::TooLate => self.refuse(index, Refusal::new(Reason::NoTime, false)),
            Standing::Granted | Standing::Holds => self.admit(index),
            Standing::Waits(refusal) if terms.no_wait => self.refuse(index, refusal),
            Standing::Waits(_) if time == Time::WaitOver => {
                self.stop_waiting(index, Reason::TimedOut)
            }
            Standing::Waits(_) => {
                let rules = self.settings.rules(self.now);
                let victim = policy::shed(&rules, &self.tickets(), &standings);
                let queued = victim != Some(index);
                self.members[index].queued = queued;
                self.stats.queued += u64::from(queued);
                if let Some(victim) = victim {
                    self.stop_waiting(victim, Reason::QueueFull);
                }
                return (ticket, queued);
            }
        }
        (ticket, false)
    }

    /// Carries out what the policy decides, and returns when it must be asked again.
    fn settle(&mut self) -> Option<u64> {
        if let Some((declared_at, next)) = self.settings.deferred() {
            if self.barrier.0 != declared_at {
                self.barrier = (declared_at, self.last_ticket);
            }
            if self.members.iter().all(|member| member.entry.ticket > self.barrier.1) {
                self.replace_settings(next);
            }
        }
        for (index, standing) in self.decide().standings.into_iter().enumerate().rev() {
            if let Standing::Refused(refusal) = standing {
                self.refuse(index, refusal);
            }
        }
        let Decision { grants, pinned, next_look, scarce, .. } = self.decide();
        for index in grants {
            self.admit(index);
            let (entry, turn) = (self.members[index].entry.clone(), self.members[index].turn);
            let costs = self.peers(&entry).next().map(|next| next.costs.clone());
            let round = costs.and_then(|costs| self.round(&costs));
            let next = self.turns.serve(entry.priority, self.share(&entry), turn, round);
            for member in self.peers(&entry) {
                member.turn = next;
            }
        }
        for (index, member) in self.members.iter_mut().enumerate() {
            member.pinned = pinned == Some(index);
        }
        if let Some(shortage) = scarce {
            self.budget.note_scarce(&self.settings.rates, shortage, self.now);
        }
        next_look
    }

    fn admit(&mut self, index: usize) {
        let taken = self.members.iter().flat_map(|member| &member.entry.slots);
        let slots = choose_slots(&self.settings.slots, taken, self.members[index].entry.weight);
        let (amounts, now) = (self.members[index].costs.amounts(&self.settings.rates), self.now);
        self.spend(index, |budget, rates, spender| budget.charge(rates, spender, &amounts, now));
        let member = &mut self.members[index];
        member.receipt = Receipt::new(&member.costs, now);
        (member.holds, member.since, member.entry.slots) = (true, Instant::now(), slots.clone());
        self.answers.insert(member.entry.ticket, Ok(slots));
        self.stats.admitted += 1;
    }

    /// Refuses a member, unless it has been admitted.
    fn stop_waiting(&mut self, index: usize, reason: Reason) {
        if let Standing::Waits(waits) = self.decide().standings[index] {
            let retry_after = waits.retry_after().filter(|_| reason == Reason::TimedOut);
            let refusal = Refusal::new(reason, false).with_key_limited(waits.key_limited());
            self.refuse(index, refusal.with_retry_after(retry_after));
        }
    }

    fn refuse(&mut self, index: usize, why: Refusal) {
        let Member { entry, queued, .. } = self.members.remove(index);
        self.answers.insert(entry.ticket, Err(why.with_queued(queued).into()));
        self.stats.add_refused(why.reason(), 1);
    }
}
