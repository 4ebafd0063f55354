//! One turn under a gate's lock: read it, clear away the dead, change it.
//!
//! Whoever a change concerns is woken *before* it is made. They then wait for the lock, so they see
//! the change even if its maker dies the instant after.

use std::{
    collections::{BTreeMap, HashSet},
    io::{self, ErrorKind},
    os::fd::OwnedFd,
    sync::atomic::Ordering::Relaxed,
};

use admit::{
    Refusal,
    policy::Standing,
    scope::{Settings, Terms},
};

use super::plan::Queue;
use crate::{
    Failure,
    disk::{
        GateDir, GatePath, Header, Index, Listing, Note, Record, migration,
        pipe::{self, Life},
        settings::{self, FORMAT, Stored},
        slots,
    },
    lock::Lock,
};

/// How many tickets a transaction checks for life, unless it has a reason to check more.
pub(crate) const PROBE_BATCH: usize = 32;
/// After this many batches in a row that each had a death, it is quicker to check everyone.
const MAX_BATCHES: usize = 4;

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
    pub(crate) settings: Settings,
    pub(crate) index: Index,
    /// Whether the index was read from the lock file, and not from the directory.
    is_index_stored: bool,
    pub(crate) header: Header,
}

impl<'a> Transaction<'a> {
    /// Begins a transaction, and first migrates a gate that has an older format.
    pub(crate) fn begin(gate: &'a GatePath, lock: Lock) -> Result<Self, Failure> {
        let Stored { format, settings } = settings::read(gate, &lock.dir)?;
        gate.last_limit.store(settings.limit, Relaxed);
        if format < FORMAT {
            migration::prepare(gate, &lock.dir, &lock.file)?;
            settings::write(&lock.dir, &settings).map_err(|error| gate.failure(error))?;
        }
        Self::new(gate, lock, settings)
    }

    /// Begins a transaction on a gate in the current format, whose settings the caller has read.
    pub(crate) fn new(gate: &'a GatePath, lock: Lock, settings: Settings) -> Result<Self, Failure> {
        let (header, stored) = Header::read(&lock.file).map_err(|error| gate.failure(error))?;
        let is_index_stored = stored.is_some();
        let index = stored.map_or_else(|| list(gate, &lock.dir), Ok)?;
        Ok(Self { gate, lock, settings, index, is_index_stored, header })
    }

    /// Whether a power cut may have left the stored index older than the directory. No ticket
    /// survives one, so a single live ticket shows that there has been none.
    pub(crate) fn may_be_stale(&self) -> bool {
        self.is_index_stored && !self.index.iter().any(|ticket| pipe::is_alive(self.dir(), &ticket))
    }

    /// Replaces the index with what the directory has.
    pub(crate) fn rebuild_index(&mut self) -> Result<(), Failure> {
        // If the listing fails, no index may be stored.
        (self.index, self.is_index_stored) = (Index::default(), false);
        self.index = list(self.gate, self.dir())?;
        Ok(())
    }

    pub(crate) fn dir(&self) -> &GateDir {
        &self.lock.dir
    }

    pub(crate) fn queue(&self) -> Queue<'_> {
        Queue { settings: &self.settings, index: &self.index, pinned: self.header.pinned }
    }

    /// Removes the dead, and wakes all who have an answer. It returns the standing of `own`.
    ///
    /// `own` is the caller's ticket, which needs neither a check nor a wake-up. The waiter ahead of
    /// it is always checked, and so are the `suspects`, whose numbers must be sorted.
    pub(crate) fn settle(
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
        let of_key = self.index.waiters().find(|other| other.key.as_deref() == key);
        let ticket = Record {
            number: last.max(self.header.last_ticket).saturating_add(1),
            weight: terms.weight,
            key: terms.key.clone().map(|key| key.into_bytes().into()),
            priority: terms.priority,
            held: false,
            has_slots: false,
            turn: of_key.map_or(self.header.next_turn(), |other| other.turn),
        };
        self.index.push(&ticket);
        ticket
    }

    /// Writes the files of a ticket that was [considered](Self::consider), and returns its pipe.
    ///
    /// If that fails, it leaves none of its own files, and deletes none that were there before.
    pub(crate) fn create(&mut self, ticket: &Record<'_>, terms: &Terms) -> io::Result<OwnedFd> {
        self.header.last_ticket = ticket.number;
        // First, so that no crash lets a number be used twice, or hides a ticket from the index.
        self.header.void_index(&self.lock.file)?;
        let (dir, note, pipe) = (self.dir(), ticket.note_name(), ticket.pipe_name());
        let undo = |name: &str, error: &io::Error| {
            if error.kind() != ErrorKind::AlreadyExists {
                let _ = dir.unlink(name);
            }
        };
        dir.create_file(&note, &Note::text_for(terms)).inspect_err(|error| undo(&note, error))?;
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

    /// Makes a ticket a holder in memory, and wakes those whom that concerns. It returns the holder
    /// and its slots. The caller then makes the pipe show it.
    pub(crate) fn admit(
        &mut self,
        ticket: &Record<'static>,
        has_waited: bool,
    ) -> Result<(Record<'static>, Vec<String>), Failure> {
        let slots =
            slots::assign(self.gate, self.dir(), &self.index, &self.settings.slots, ticket)?;
        let holder = Record { held: true, has_slots: !slots.is_empty(), ..ticket.clone() };
        // The first waiter must watch this new holder, and the one behind must watch someone else.
        if self.index.unwoken_waiters().next().is_some_and(|first| first.number < ticket.number) {
            self.wake_first();
        }
        self.wake_behind(ticket.number);
        self.index.set_state(&holder);
        if has_waited {
            self.index.set_turn(ticket.key.as_deref(), self.header.next_turn());
        }
        if self.settings.fair {
            // Its key now ranks lower, so a grant that is out may go to someone else.
            self.wake_answered(&self.queue().whole().answered(), None);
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
        self.index.remove(&[ticket.number]);
        if !ticket.held {
            // The pipe that it watches may stay open, as when a stopped waiter is evicted.
            self.wake_behind(ticket.number);
        }
        // If the ticket stays, no index may be stored without it.
        let removed = self.settle(None, Probe::Batch, &[]).and_then(|_| self.delete(ticket));
        removed.inspect_err(|_| self.index = Index::default())
    }

    pub(crate) fn wake_answered(&mut self, answered: &[u64], own: Option<u64>) {
        self.index.mark_woken(answered, |ticket| {
            if own != Some(ticket.number) {
                pipe::wake(&self.lock.dir, ticket);
            }
        });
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
        self.dir().delete(ticket).map_err(|error| self.gate.failure(error))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.header.pinned = if self.settings.fair { self.queue().whole().pin() } else { 0 };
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
