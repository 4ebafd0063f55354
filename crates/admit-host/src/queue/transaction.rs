//! One turn under a gate's lock: read it, clear away the dead, change it.
//!
//! Whoever a change concerns is woken *before* it is made. They then wait for the lock, so they see
//! the change even if its maker dies the instant after.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, ErrorKind},
    sync::atomic::Ordering::Relaxed,
    time::Duration,
};

use admit::{Refusal, policy::Standing, scope::Terms};

use super::plan::Queue;
use crate::{
    Failure,
    disk::{
        Budgets, GateDir, GatePath, Header, Index, Listing, Note, Record, migration,
        pipe::{self, Life},
        receipt,
        settings::{self, FORMAT, Stored},
        slots,
    },
    lock::Lock,
    sys::uninherited::Uninherited,
};

/// How many tickets a transaction checks for life, unless it has a reason to check more.
pub(crate) const PROBE_BATCH: usize = 32;
/// After this many batches in a row that each had a death, it is quicker to check everyone.
const MAX_BATCHES: usize = 4;

/// How many waiters, from the first to arrive, hold a timer for when a pause ends or a rate has
/// room. All but the first are there in case that one is stopped, and each looks a little later than
/// the one before.
const TIMEKEEPERS: usize = 3;
const TIMER_STAGGER: Duration = Duration::from_millis(10);

/// Which tickets to check for life.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Probe {
    /// The next batch of those who are in someone's way. The waiters watch for other deaths.
    Batch,
    /// All who are in someone's way, since the caller will not stay to watch them.
    InTheWay,
    Everyone,
}

pub(crate) struct Transaction<'a> {
    pub(crate) gate: &'a GatePath,
    lock: Lock,
    pub(crate) stored: Stored,
    /// The time on the gate's clock. It stands still unless a rate or a timed pause needs it.
    pub(crate) now: u64,
    /// What has been spent, if the gate has a rate.
    pub(crate) budgets: Option<Budgets>,
    pub(crate) index: Index,
    /// Whether the index was read from the lock file, and not from the directory.
    is_index_stored: bool,
    pub(crate) header: Header,
}

impl<'a> Transaction<'a> {
    /// Begins a transaction, and first migrates a gate that has an older format.
    pub(crate) fn begin(gate: &'a GatePath, lock: Lock) -> Result<Self, Failure> {
        let mut stored = settings::read(gate, &lock.dir)?;
        gate.last_limit.store(stored.settings.limit, Relaxed);
        if stored.format < FORMAT {
            migration::prepare(gate, &lock.dir, &lock.file)?;
            stored.format = FORMAT;
            stored.write(&lock.dir).map_err(|error| gate.failure(error))?;
        }
        Self::new(gate, lock, stored)
    }

    /// Begins a transaction on a gate in the current format, whose settings the caller has read.
    pub(crate) fn new(gate: &'a GatePath, lock: Lock, mut stored: Stored) -> Result<Self, Failure> {
        let (header, index) = Header::read(&lock.file).map_err(|error| gate.failure(error))?;
        let is_index_stored = index.is_some();
        let index = index.map_or_else(|| list(gate, &lock.dir), Ok)?;
        let mut now = stored.clock.time;
        let mut budgets = stored.budgets(&lock.dir).map_err(|error| gate.failure(error))?;
        if let Some(budgets) = &mut budgets {
            budgets.forget_some();
        }
        if let Some(clock) =
            budgets.as_ref().map(|it| it.clock.clone()).or_else(|| stored.read_clock())
        {
            now = clock.time;
            // Once a time after the last pause is stored, nobody needs to read the clock. That
            // write is slow, so it is not made while anyone waits.
            let is_over = budgets.is_none()
                && !stored.has_timed_pause(now)
                && index.waiters().next().is_none();
            if is_over || clock.has_rebooted_since(&stored.clock) {
                stored.clock = clock;
                let _ = stored.write(&lock.dir);
            }
        }
        Ok(Self { gate, lock, stored, now, budgets, index, is_index_stored, header })
    }

    /// Whether a power cut may have left the stored index older than the directory. No ticket
    /// survives one, so a single live ticket shows that there has been none.
    pub(crate) fn may_be_stale(&self) -> bool {
        self.is_index_stored && !self.index.iter().any(|ticket| pipe::is_alive(self.dir(), &ticket))
    }

    /// Replaces the index with what the directory has.
    pub(crate) fn rebuild_index(&mut self) -> Result<(), Failure> {
        // A holder that has left without the lock is only in the index, and may owe a settlement.
        let holders = self.index.iter().filter(|ticket| ticket.held && self.budgets.is_some());
        for holder in Vec::from_iter(holders.map(Record::into_owned)) {
            self.settle_costs(&holder, None)?;
        }
        // If the listing fails, no index may be stored.
        (self.index, self.is_index_stored) = (Index::default(), false);
        self.index = list(self.gate, self.dir())?;
        Ok(())
    }

    pub(crate) fn dir(&self) -> &GateDir {
        &self.lock.dir
    }

    pub(crate) fn queue(&self) -> Queue<'_> {
        Queue::new(
            &self.stored.settings,
            &self.index,
            &self.header,
            self.budgets.as_ref(),
            self.now,
        )
    }

    /// Removes the dead, and wakes all who have an answer. It returns the standing of `own`.
    ///
    /// `own` is the caller's ticket, which needs neither a check nor a wake-up. The waiter ahead of
    /// it is always checked, and so are the `suspects`, whose numbers must be sorted.
    pub(crate) fn settle(
        &mut self,
        own: Option<&Record<'_>>,
        probe: Probe,
        suspects: &[u64],
    ) -> Result<Option<Standing>, Failure> {
        let standing = self.sweep(own, probe, suspects)?;
        match self.pass_barrier(own.map(|own| own.number)) {
            true => self.sweep(own, probe, suspects),
            false => Ok(standing),
        }
    }

    /// Puts a declaration in force if the tickets that it waited for have gone, and returns whether
    /// it did.
    pub(crate) fn pass_barrier(&mut self, own: Option<u64>) -> bool {
        let Some(old) = (self.stored.barrier != 0).then(|| self.stored.clone()) else {
            return false;
        };
        if !self.stored.pass_barrier(&self.lock.dir, &self.index) {
            return false;
        }
        if let Some(budgets) = &self.budgets {
            // If the last rate goes, so does the file that has the latest time.
            self.stored.clock = budgets.clock.clone();
        }
        if self.follow_rates(&old.settings.rates).is_err() {
            self.stored = old;
            return false;
        }
        self.announce_settings(old.settings.fair, own);
        self.gate.last_limit.store(self.stored.settings.limit, Relaxed);
        // If this fails, every later transaction comes to the same settings by itself.
        let _ = self.write_settings(&old.settings.rates);
        true
    }

    /// Wakes those whom new settings concern, before these are written.
    pub(crate) fn announce_settings(&mut self, was_fair: bool, own: Option<u64>) {
        self.wake_answered(&self.queue().whole().answered(), own);
        if self.stored.settings.fair && !was_fair {
            self.wake_first();
        }
        self.wake_timekeepers();
    }

    /// Settles the queue under the settings that are in force.
    fn sweep(
        &mut self,
        own: Option<&Record<'_>>,
        mut probe: Probe,
        suspects: &[u64],
    ) -> Result<Option<Standing>, Failure> {
        let own_number = own.map(|own| own.number);
        let mut probed = HashSet::<u64>::from_iter(own_number);
        let (mut gone, mut rounds) = (Vec::new(), 0);
        let (answered, standing) = loop {
            let plan = self.queue().front(own);
            let (mut found, mut last_probed) = (BTreeMap::new(), self.header.last_probed);
            let mut to_check = match probe {
                Probe::Everyone => Vec::from_iter(self.index.iter()),
                Probe::InTheWay => Vec::from_iter(plan.in_the_way()),
                Probe::Batch => {
                    let later = plan.in_the_way().filter(|ticket| ticket.number > last_probed);
                    let earlier = plan.in_the_way().filter(|ticket| ticket.number <= last_probed);
                    let batch = Vec::from_iter(later.chain(earlier).take(PROBE_BATCH));
                    last_probed = batch.last().map_or(last_probed, |ticket| ticket.number);
                    batch
                }
            };
            to_check.extend(own_number.and_then(|own| self.index.waiter_before(own)));
            if rounds == 0 && !suspects.is_empty() {
                let is_suspect =
                    |ticket: &Record<'_>| suspects.binary_search(&ticket.number).is_ok();
                to_check.extend(self.index.iter().filter(is_suspect));
            }
            for ticket in to_check.into_iter().filter(|ticket| probed.insert(ticket.number)) {
                if let life @ (Life::Dead | Life::Removed) = pipe::probe(self.dir(), &ticket) {
                    found.insert(ticket.number, (ticket.into_owned(), life));
                }
            }
            let answers = (plan.answered(), own_number.and_then(|own| plan.standing(own)));
            self.header.last_probed = last_probed;
            if found.is_empty() {
                break answers;
            }
            for (ticket, _) in found.values() {
                self.settle_costs(ticket, None)?;
            }
            self.index.remove(&Vec::from_iter(found.keys().copied()));
            gone.extend(found.into_values());
            rounds += 1;
            probe = if rounds < MAX_BATCHES { probe } else { Probe::Everyone };
        };
        self.wake_answered(&answered, own_number);
        for (ticket, life) in gone {
            self.header.stats.cancelled += u64::from(!ticket.held && matches!(life, Life::Dead));
            self.delete(&ticket)?;
        }
        Ok(standing)
    }

    /// Puts an arrival at the end of the queue, in memory only. It must then be
    /// [created](Self::create), or taken out of the index again.
    pub(crate) fn consider(&mut self, terms: &Terms) -> Record<'static> {
        let last = self.index.iter().last().map_or(0, |ticket| ticket.number);
        let key = terms.key.as_deref().map(str::as_bytes);
        let share = self.share(terms.key.as_deref());
        let turn = self.index.turn(key, terms.priority);
        let rates = &self.stored.settings.rates;
        let round = self
            .budgets
            .as_ref()
            .and_then(|it| it.gate().round(rates, &terms.costs.amounts(rates)));
        let ticket = Record {
            number: last.max(self.header.last_ticket).max(self.stored.barrier).saturating_add(1),
            weight: terms.weight,
            key: terms.key.clone().map(|key| key.into_bytes().into()),
            priority: terms.priority,
            held: false,
            has_slots: false,
            turn: turn.unwrap_or_else(|| self.header.turns.join(terms.priority, share, round)),
            costs: Record::costs_text(&terms.costs).into_bytes().into(),
        };
        self.index.push(&ticket);
        ticket
    }

    fn share(&self, key: Option<&str>) -> u32 {
        key.and_then(|key| self.stored.settings.keys.get(key)).map_or(1, |rule| rule.share)
    }

    /// Writes the files of a ticket that was [considered](Self::consider), and returns its pipe.
    ///
    /// If that fails, it leaves none of its own files, and deletes none that were there before.
    pub(crate) fn create(&mut self, ticket: &Record<'_>, terms: &Terms) -> io::Result<Uninherited> {
        self.header.last_ticket = ticket.number;
        // First, so that no crash lets a number be used twice, or hides a ticket from the index.
        self.header.void_index(&self.lock.file)?;
        let (dir, note, pipe) = (self.dir(), ticket.note_name(), ticket.pipe_name());
        let undo = |name: &str, error: &io::Error| {
            if error.kind() != ErrorKind::AlreadyExists {
                let _ = dir.unlink(name);
            }
        };
        dir.create_file(&note, Note::text_for(terms)).inspect_err(|error| undo(&note, error))?;
        dir.create_pipe(&pipe).inspect_err(|error| {
            undo(&pipe, error);
            let _ = dir.unlink(&note);
        })
    }

    /// Counts the admission of a waiter, and makes its pipe show that it holds.
    pub(crate) fn rename_to_held(
        &mut self,
        waiter: &Record<'_>,
        holder: &Record<'_>,
    ) -> io::Result<()> {
        self.header.stats.admitted += 1;
        // If the stored index outlived the rename, others would look for the pipe under its old
        // name, and take the holder for gone.
        self.header
            .void_index(&self.lock.file)
            .and_then(|()| self.dir().rename(&waiter.pipe_name(), &holder.pipe_name()))
            .inspect_err(|_| self.header.stats.admitted -= 1)
    }

    /// Writes a ticket's charges, makes it a holder in memory, and wakes those whom that concerns. It
    /// returns the holder and its slots. The caller then makes the pipe show it.
    pub(crate) fn admit(
        &mut self,
        ticket: &Record<'static>,
        has_waited: bool,
    ) -> Result<(Record<'static>, Vec<String>), Failure> {
        let slots =
            slots::assign(self.gate, self.dir(), &self.index, &self.stored.settings.slots, ticket)?;
        let holder = Record { held: true, has_slots: !slots.is_empty(), ..ticket.clone() };
        // The first waiter must watch this new holder, and the one behind must watch someone else.
        if self.index.unwoken_waiters().next().is_some_and(|first| first.number < ticket.number) {
            self.wake_first();
        }
        self.wake_behind(ticket.number);
        self.charge(ticket)?;
        let (key, priority) = (ticket.key.as_deref(), ticket.priority);
        if let Some(turn) = has_waited.then(|| self.index.turn(key, priority)).flatten() {
            let share = self.share(key.and_then(|key| str::from_utf8(key).ok()));
            let round = self.budgets.as_ref().and_then(|budgets| {
                let rates = &self.stored.settings.rates;
                let next = self.index.waiters().find(|other| {
                    (other.key.as_deref(), other.priority) == (key, priority)
                        && other.number != ticket.number
                });
                budgets.gate().round(rates, &next.as_ref().unwrap_or(ticket).amounts(rates))
            });
            let next_turn = self.header.turns.serve(priority, share, turn, round);
            self.index.set_turn(key, priority, next_turn);
        }
        self.index.set_state(&holder);
        if self.stored.settings.fair && !self.queue().is_all_granted(None) {
            // Its key now ranks lower, so a grant that is out may go to someone else.
            self.wake_answered(&self.queue().front(None).answered(), None);
        }
        Ok((holder, slots))
    }

    /// Deletes a waiter and tells it why. The caller takes it out of the index.
    pub(crate) fn turn_away(
        &mut self,
        waiter: &Record<'_>,
        refusal: Refusal,
    ) -> Result<(), Failure> {
        pipe::send_refusal(self.dir(), waiter, refusal);
        self.delete(waiter)?;
        self.header.stats.add_refused(refusal.reason(), 1);
        Ok(())
    }

    /// Takes a ticket out of the gate.
    pub(crate) fn remove(&mut self, ticket: &Record<'_>) -> Result<(), Failure> {
        self.settle_costs(ticket, None)?;
        self.index.remove(&[ticket.number]);
        if !ticket.held {
            // The pipe that it watches may stay open, as when a stopped waiter is evicted.
            self.wake_behind(ticket.number);
        }
        let barrier = self.stored.barrier;
        if ticket.number <= barrier && self.index.iter().next().is_some_and(|t| t.number > barrier)
        {
            // A declaration may apply only once the ticket has gone. If this process dies just
            // then, the first waiter applies it.
            self.wake_first();
        }
        // If the ticket stays, no index may be stored without it.
        let removed = self.sweep(None, Probe::Batch, &[]).and_then(|_| self.delete(ticket));
        removed.inspect_err(|_| self.index = Index::default())?;
        if self.pass_barrier(None) {
            self.sweep(None, Probe::Batch, &[])?;
        }
        Ok(())
    }

    /// Wakes them in the order given, so that keys tend to take their grants in turn.
    pub(crate) fn wake_answered(&mut self, answered: &[u64], own: Option<u64>) {
        let (mut sorted, mut asleep) = (answered.to_vec(), BTreeMap::new());
        sorted.sort_unstable();
        self.index.mark_woken(&sorted, |ticket| {
            if own != Some(ticket.number) {
                asleep.insert(ticket.number, ticket.clone().into_owned());
            }
        });
        for ticket in answered.iter().filter_map(|number| asleep.get(number)) {
            pipe::wake(self.dir(), ticket);
        }
    }

    /// How long the waiter `own` may sleep, if it holds a timer.
    pub(crate) fn timer_of(&self, own: u64) -> Option<Duration> {
        let place = self.index.waiters().take(TIMEKEEPERS).position(|one| one.number == own)?;
        let left = Duration::from_micros(self.alarm()?.saturating_sub(self.now));
        Some(left + TIMER_STAGGER * place as u32)
    }

    /// The time for which timers are set. One that is still to come is never put off: while a grant
    /// is out, the next look moves with the clock, and the waiters would wake each other without end.
    fn alarm(&self) -> Option<u64> {
        let (next, set) = (self.queue().next_look()?, self.header.alarm);
        Some(if set > self.now { next.min(set) } else { next })
    }

    /// Wakes the waiters that should hold a timer, and have none for the right time.
    pub(crate) fn wake_timekeepers(&mut self) {
        let alarm = self.alarm().unwrap_or(0);
        let told = if alarm == self.header.alarm { self.header.last_alarmed } else { 0 };
        self.header.alarm = alarm;
        for waiter in self.index.waiters().take(if alarm == 0 { 0 } else { TIMEKEEPERS }) {
            if waiter.number > told {
                pipe::wake(&self.lock.dir, &waiter);
            }
            self.header.last_alarmed = waiter.number;
        }
    }

    /// Wakes whoever watches the waiter `number`.
    pub(crate) fn wake_behind(&self, number: u64) {
        let behind = self.index.unwoken_waiters().find(|waiter| waiter.number > number);
        match behind {
            Some(behind) => pipe::wake(self.dir(), &behind),
            None if self.queue().may_overtake() => self.wake_first(),
            None => {}
        }
    }

    /// Where a waiter can hold up those who came before it, the first one watches the last.
    pub(crate) fn wake_first(&self) {
        if let Some(first) = self.index.unwoken_waiters().next() {
            pipe::wake(self.dir(), &first);
        }
    }

    fn delete(&self, ticket: &Record<'_>) -> Result<(), Failure> {
        let deleted = self.dir().delete(ticket).and_then(|()| match self.budgets {
            Some(_) => receipt::delete(self.dir(), ticket.number),
            None => Ok(()),
        });
        deleted.map_err(|error| self.gate.failure(error))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.header.pinned = self.queue().pin();
        self.note_scarce();
        self.wake_timekeepers();
        // Every charge has been written already.
        let _ = self.budgets.as_mut().map(Budgets::save);
        // Whatever added a ticket or a holder has made the stored index void already, so a failure
        // here costs only counts and turns.
        let _ = self.header.commit(&self.lock.file, &self.index);
        if self.index.len() == 0 {
            self.lock.dir.touch_settings();
        }
    }
}

/// Lists the tickets, and clears away the files that belong to none.
fn list(gate: &GatePath, dir: &GateDir) -> Result<Index, Failure> {
    let listing = Listing::read(gate, dir)?;
    for name in &listing.leftovers {
        let _ = dir.unlink(name);
    }
    listing.undamaged(gate)
}
