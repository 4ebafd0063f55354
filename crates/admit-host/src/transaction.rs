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

use admit::{Refusal, policy::Standing, scope::Terms};

use crate::{
    Failure,
    gate_dir::{GateDir, SETTINGS},
    gate_path::GatePath,
    index::Index,
    listing::Listing,
    lock::Lock,
    lock_file::Header,
    note::Note,
    pipe::{self, Life},
    plan::Line,
    settings::{self, Settings},
    ticket::Ticket,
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
    pub(crate) fn begin(gate: &'a GatePath, lock: Lock) -> Result<Self, Failure> {
        let settings = read_settings(gate, &lock.dir)?;
        let settings = settings.ok_or_else(|| gate.unreadable(&lock.dir))?;
        gate.last_limit.store(settings.limit, Relaxed);
        let header = Header::read(&lock.file).map_err(|error| gate.failure(error))?;
        let stored = header.read_index(&lock.file);
        let is_index_stored = stored.is_some();
        let index = stored.map_or_else(|| list_undamaged(gate, &lock.dir), Ok)?;
        Ok(Self { gate, lock, settings, index, is_index_stored, header })
    }

    /// For removing a gate, which must work on a damaged one too.
    pub(crate) fn salvage(gate: &'a GatePath, lock: Lock) -> Result<Self, Failure> {
        let settings = read_settings(gate, &lock.dir)?;
        let settings =
            settings.unwrap_or(Settings { limit: 0, closed: true, ..Settings::default() });
        let header = Header::read(&lock.file).map_err(|error| gate.failure(error))?;
        let (index, _) = list(gate, &lock.dir)?;
        Ok(Self { gate, lock, settings, index, is_index_stored: false, header })
    }

    /// Whether a power cut may have left the stored index older than the directory. No ticket
    /// survives one, so a single live ticket shows that there has been none.
    pub(crate) fn may_be_stale(&self) -> bool {
        let is_alive = |ticket| matches!(pipe::probe(self.dir(), &ticket), Life::Alive(_));
        self.is_index_stored && !self.index.iter().any(is_alive)
    }

    /// Replaces the index with what the directory has.
    pub(crate) fn rebuild_index(&mut self) -> Result<(), Failure> {
        // If the listing fails, no index may be stored.
        (self.index, self.is_index_stored) = (Index::default(), false);
        self.index = list_undamaged(self.gate, self.dir())?;
        Ok(())
    }

    pub(crate) fn dir(&self) -> &GateDir {
        &self.lock.dir
    }

    pub(crate) fn line(&self) -> Line<'_> {
        Line { settings: &self.settings, index: &self.index, pinned: self.header.pinned }
    }

    /// Removes the dead, and wakes all who have an answer. It returns the standing of `own`.
    ///
    /// `own` is the caller's ticket, which needs neither a check nor a wake-up. The waiter ahead of
    /// it is always checked, and so are the `suspects`, whose numbers must be sorted.
    pub(crate) fn settle(
        &mut self,
        own: Option<&Ticket<'_>>,
        mut probe: Probe,
        suspects: &[u64],
    ) -> Result<Option<Standing>, Failure> {
        let own_number = own.map(|own| own.number);
        let mut probed = HashSet::<u64>::from_iter(own_number);
        let (mut gone, mut rounds) = (Vec::new(), 0);
        let (answered, standing) = loop {
            let plan =
                Line { settings: &self.settings, index: &self.index, pinned: self.header.pinned }
                    .front(own);
            let mut found = BTreeMap::new();
            let mut check = |ticket: &Ticket<'_>| match probed
                .insert(ticket.number)
                .then(|| pipe::probe(&self.lock.dir, ticket))
            {
                None | Some(Life::Alive(_)) => {}
                Some(life) => _ = found.insert(ticket.number, (ticket.clone().into_owned(), life)),
            };
            match probe {
                Probe::Everyone => self.index.iter().for_each(|ticket| check(&ticket)),
                Probe::InTheWay => plan.in_the_way().for_each(|ticket| check(&ticket)),
                Probe::Batch => {
                    let last = self.header.last_probed;
                    let later = plan.in_the_way().filter(|ticket| ticket.number > last);
                    let earlier = plan.in_the_way().filter(|ticket| ticket.number <= last);
                    for ticket in later.chain(earlier).take(PROBE_BATCH) {
                        check(&ticket);
                        self.header.last_probed = ticket.number;
                    }
                }
            }
            own_number.and_then(|own| self.index.waiter_before(own)).iter().for_each(&mut check);
            if rounds == 0 && !suspects.is_empty() {
                let is_suspect =
                    |ticket: &Ticket<'_>| suspects.binary_search(&ticket.number).is_ok();
                self.index.iter().filter(is_suspect).for_each(|ticket| check(&ticket));
            }
            if found.is_empty() {
                break (plan.answered(), own_number.and_then(|own| plan.standing(own)));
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

    /// Puts an arrival at the end of the line, in memory only. It must then be
    /// [created](Self::create), or taken out of the index again.
    pub(crate) fn consider(&mut self, terms: &Terms) -> Ticket<'static> {
        let last = self.index.iter().last().map_or(0, |ticket| ticket.number);
        let key = terms.key.as_deref().map(str::as_bytes);
        let turn = || {
            self.index
                .waiters()
                .find(|other| other.key.as_deref() == key)
                .map_or(self.header.next_turn(), |other| other.turn)
        };
        let (priority, turn) = (terms.priority, turn());
        let ticket = Ticket {
            number: last.max(self.header.last_ticket).saturating_add(1),
            weight: terms.weight,
            key: terms.key.clone().map(|key| key.into_bytes().into()),
            priority,
            held: false,
            turn,
        };
        self.index.push(&ticket);
        ticket
    }

    /// Writes the files of a ticket that was [considered](Self::consider), and returns its pipe.
    ///
    /// If that fails, it leaves none of its own files, and deletes none that were there before.
    pub(crate) fn create(&mut self, ticket: &Ticket<'_>, terms: &Terms) -> io::Result<OwnedFd> {
        self.header.note_ticket(ticket.number);
        // First, so that no crash lets a number be used twice, or hides a ticket from the index.
        self.header.write(&self.lock.file)?;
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
        waiter: &Ticket<'_>,
        holder: &Ticket<'_>,
    ) -> io::Result<()> {
        self.header.stats.admitted += 1;
        // The new count makes the stored index void. If that index outlived the rename, others
        // would look for the pipe under its old name, and take the holder for gone.
        self.header
            .write(&self.lock.file)
            .and_then(|()| self.dir().rename(&waiter.pipe_name(), &holder.pipe_name()))
            .inspect_err(|_| self.header.stats.admitted -= 1)
    }

    /// Makes a ticket a holder in memory, and wakes those whom that concerns. It returns the names of its
    /// units. The caller then makes the pipe show it.
    pub(crate) fn admit(
        &mut self,
        ticket: &Ticket<'_>,
        has_waited: bool,
    ) -> io::Result<Vec<String>> {
        let slots = self.assign_slots(ticket)?;
        // These must watch differently: the first in line, who watches every holder, and the one behind.
        let first =
            self.index.unwoken_waiters().next().filter(|first| first.number < ticket.number);
        first.iter().for_each(|first| pipe::wake(self.dir(), first));
        self.wake_behind(ticket.number);
        self.index.mark_held(ticket.number);
        if has_waited {
            self.index.set_turn(ticket.key.as_deref(), self.header.next_turn());
        }
        // Its key now ranks lower, so a grant that is out may go to someone else.
        self.wake_answered(&self.line().front(None).answered(), None);
        Ok(slots)
    }

    /// Deletes a waiter and tells it why. The caller takes it out of the index.
    pub(crate) fn turn_away(
        &mut self,
        waiter: &Ticket<'_>,
        refusal: Refusal,
    ) -> Result<(), Failure> {
        pipe::send_refusal(self.dir(), waiter, refusal);
        self.delete(waiter)?;
        self.header.stats.add_refused(refusal.reason(), 1);
        Ok(())
    }

    /// Takes a ticket out of the gate.
    pub(crate) fn remove(&mut self, ticket: &Ticket<'_>) -> Result<(), Failure> {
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
            None => self.wake_first(),
        }
    }

    /// In format 2 a waiter can hold up those who came before it, so the first in line watches the last.
    pub(crate) fn wake_first(&self) {
        self.index.unwoken_waiters().take(1).for_each(|first| pipe::wake(self.dir(), &first));
    }

    fn delete(&self, ticket: &Ticket<'_>) -> Result<(), Failure> {
        self.dir().delete(ticket).map_err(|error| self.gate.failure(error))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        self.header.pinned = if self.settings.fair { self.line().whole().pin() } else { 0 };
        // Whatever added a ticket or a holder has made the stored index void already, so a failure
        // here costs only counts and turns.
        let _ = self.header.commit(&self.lock.file, &self.index, true);
        if self.index.len() == 0 {
            self.lock.dir.touch_settings();
        }
    }
}

fn read_settings(gate: &GatePath, dir: &GateDir) -> Result<Option<Settings>, Failure> {
    match dir.read(SETTINGS) {
        Ok(text) => settings::parse(&gate.name, &text),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(gate.failure(error)),
    }
}

fn list_undamaged(gate: &GatePath, dir: &GateDir) -> Result<Index, Failure> {
    match list(gate, dir)? {
        (index, None) => Ok(index),
        (_, Some(name)) => Err(Failure::damaged(&gate.name, format!("{name:?} is no ticket"))),
    }
}

/// Lists the tickets and clears away what belongs to none. It also returns any name that is damaged.
fn list(gate: &GatePath, dir: &GateDir) -> Result<(Index, Option<String>), Failure> {
    let listing = Listing::read(dir).map_err(|error| gate.failure(error))?;
    listing.leftovers.iter().for_each(|name| _ = dir.unlink(name));
    Ok((listing.index, listing.damaged))
}
