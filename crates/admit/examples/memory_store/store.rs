//! The store keeps the settings and the tickets, and asks `policy::decide` who may enter.

use std::{
    collections::HashMap,
    future::poll_fn,
    pin::Pin,
    sync::{Arc, Mutex},
    task::{Poll, Waker},
    time::Instant,
};

use admit::{
    Reason, Refusal, Stats,
    policy::{self, Decision, Standing, Ticket},
    scope::{
        Change, Detail, Entry, Error, Failure, FailureKind, Settings, Status, Store, Terms, Time,
        Timeout, free_slots,
    },
};
use futures_timer::Delay;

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
    /// The last number that was given to a ticket or a turn.
    serial: u64,
}

struct Member {
    entry: Entry,
    since: Instant,
    holds: bool,
    queued: bool,
    turn: u64,
    pinned: bool,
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
        let result = change(&mut state);
        state.settle();
        let State { answers, wakers, .. } = &mut *state;
        let woken = Vec::from_iter(answers.keys().filter_map(|ticket| wakers.remove(ticket)));
        drop(state);
        for waker in woken {
            waker.wake();
        }
        result
    }
}

impl Store for MemoryStore {
    type Permit = Permit;

    async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        let (end, now) = (terms.end_of_wait(), Instant::now());
        let (ticket, queued) =
            self.update(|state| Ok(state.arrive(&terms, terms.time(end, now))))?;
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
            let mut status = Status::new(&state.settings, 1);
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
        self.update(|state| state.settings.changed(&change).map(|new| state.settings = new))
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
            turn: member.turn,
            pinned: member.pinned,
            ..member.entry.for_policy(member.holds)
        }))
    }

    fn decide(&self) -> Decision {
        policy::decide(&self.settings.rules(), &self.tickets())
    }

    /// Returns the request's ticket, and whether it has to wait.
    fn arrive(&mut self, terms: &Terms, time: Time) -> (u64, bool) {
        self.serial += 1;
        let (ticket, index, mut entry) = (self.serial, self.members.len(), Entry::default());
        (entry.ticket, entry.weight, entry.priority) = (ticket, terms.weight, terms.priority);
        (entry.key, entry.label) = (terms.key.clone(), terms.label.clone());
        // A key that has waiters keeps its turn. Any other goes last.
        let waiter = self.members.iter().find(|other| !other.holds && other.entry.key == entry.key);
        let (turn, since) = (waiter.map_or(ticket, |other| other.turn), Instant::now());
        self.members.push(Member {
            entry,
            since,
            holds: false,
            queued: false,
            turn,
            pinned: false,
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
                let victim = policy::shed(&self.settings.rules(), &self.tickets(), &standings);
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

    /// Carries out what the policy decides.
    fn settle(&mut self) {
        for (index, standing) in self.decide().standings.into_iter().enumerate().rev() {
            if let Standing::Refused(refusal) = standing {
                self.refuse(index, refusal);
            }
        }
        let Decision { grants, pinned, .. } = self.decide();
        for index in grants {
            self.admit(index);
            self.serial += 1;
            let key = self.members[index].entry.key.clone();
            for member in self.members.iter_mut().filter(|member| member.entry.key == key) {
                member.turn = self.serial;
            }
        }
        for (index, member) in self.members.iter_mut().enumerate() {
            member.pinned = pinned == Some(index);
        }
    }

    fn admit(&mut self, index: usize) {
        let taken = self.members.iter().flat_map(|member| &member.entry.slots);
        let free = free_slots(&self.settings.slots, taken);
        let slots = Vec::from_iter(free.take(self.members[index].entry.weight).cloned());
        let member = &mut self.members[index];
        (member.holds, member.since, member.entry.slots) = (true, Instant::now(), slots.clone());
        self.answers.insert(member.entry.ticket, Ok(slots));
        self.stats.admitted += 1;
    }

    /// Refuses a member, unless it has been admitted.
    fn stop_waiting(&mut self, index: usize, reason: Reason) {
        if let Standing::Waits(waits) = self.decide().standings[index] {
            self.refuse(index, Refusal::new(reason, false).with_key_limited(waits.key_limited()));
        }
    }

    fn refuse(&mut self, index: usize, why: Refusal) {
        let Member { entry, queued, .. } = self.members.remove(index);
        let refusal = Refusal::new(why.reason(), queued).with_key_limited(why.key_limited());
        self.answers.insert(entry.ticket, Err(refusal.into()));
        self.stats.add_refused(why.reason(), 1);
    }
}
