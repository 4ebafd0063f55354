//! Reading everyone in a gate.

use std::{
    collections::BTreeMap,
    fs::File,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use admit::{
    policy::{Spent, Standing},
    rate::{Budget, Spender},
    scope::Detail,
};
use nix::unistd::User;
use rustix::fs::OFlags;

use super::{
    plan::Queue,
    transaction::{Probe, Transaction},
};
use crate::{
    Entry, Failure, Status,
    disk::{
        Budgets, GateDir, GatePath, Header, Index, LOCK, Listing, Note, Record, migration,
        settings::{self, FORMAT, Stored},
        slots::{self, Assignments},
    },
    lock::lock,
    sys::failure::is_denied,
};

/// With more tickets than this, their notes are read after the lock is released, so as not to hold
/// up the gate. Whoever leaves meanwhile has no details.
const FEW_TICKETS: usize = 64;

/// A gate at one instant.
struct Snapshot {
    stored: Stored,
    now: u64,
    header: Header,
    index: Index,
    slots: Assignments,
    budgets: Option<Budgets>,
}

/// Reads the status under the lock. For a user who may not write to the gate, it reads it without,
/// and then cannot leave out the dead.
pub(crate) fn read(
    gate: &Arc<GatePath>,
    detail: Detail,
    timeout: Duration,
) -> Result<Status, Failure> {
    let probe = match detail {
        Detail::Settings => match settings::peek(gate)? {
            Some(stored) if stored.barrier == 0 => {
                return Ok(Status::new(&stored.settings, stored.format, stored.now()).completed());
            }
            // Reading it under the lock says what is wrong, or whether a declaration still waits.
            _ => Probe::Batch,
        },
        Detail::Glance => return glance(gate),
        Detail::Usage => Probe::Batch,
        Detail::Counts | Detail::Entries => Probe::Everyone,
    };
    let lock = match lock(gate, timeout) {
        Err(failure) if is_denied(&failure) => return Snapshot::peek(gate)?.show(gate, detail),
        lock => lock?,
    };
    let stored = settings::read(gate, &lock.dir)?;
    gate.last_limit.store(stored.settings.limit, Relaxed);
    if stored.format < FORMAT {
        return Snapshot::peek(gate)?.show(gate, detail);
    }
    let mut transaction = Transaction::new(gate, lock, stored)?;
    transaction.settle(None, probe, &[])?;
    let (stored, now) = (transaction.stored.clone(), transaction.now);
    let (header, index) = (transaction.header, transaction.index.clone());
    let slots = slots::read(transaction.dir(), &index).map_err(|error| gate.failure(error))?;
    let budgets = transaction.budgets.clone();
    if index.len() > FEW_TICKETS {
        drop(transaction);
    }
    Snapshot { stored, now, header, index, slots, budgets }.show(gate, detail)
}

/// A status that takes no lock. Of the tickets in the current format, only this handle's latest
/// waiter has a PID.
fn glance(gate: &GatePath) -> Result<Status, Failure> {
    let (snapshot, own) = (Snapshot::peek(gate)?, gate.last_queued.load(Relaxed));
    if snapshot.stored.format < FORMAT {
        // Whoever waits for older clients to leave needs to know who they are.
        return snapshot.show(gate, Detail::Entries);
    }
    Ok(snapshot
        .to_status(|ticket, entry| entry.pid = (ticket.number == own).then(std::process::id)))
}

/// The settings in force, which differ from the `stored` ones if a declaration has waited for
/// tickets that have died since. It takes no lock.
pub(crate) fn in_force(gate: &GatePath, stored: Stored) -> Stored {
    let snapshot = (stored.barrier != 0).then(|| Snapshot::peek(gate).ok()).flatten();
    snapshot.map_or(stored, |snapshot| snapshot.stored)
}

impl Snapshot {
    /// Reads the gate and writes nothing. Unless the caller holds the lock, the parts may be from
    /// slightly different times.
    fn peek(gate: &GatePath) -> Result<Self, Failure> {
        let dir = gate.open()?;
        let file = File::from(dir.open(LOCK, OFlags::RDONLY).map_err(|error| gate.failure(error))?);
        let mut stored = settings::read(gate, &dir)?;
        if stored.format < FORMAT {
            let (header, index, slots) = migration::read(gate, &dir, &file)?;
            return Ok(Self { now: stored.now(), stored, header, index, slots, budgets: None });
        }
        let (header, index) = Header::read(&file).map_err(|error| gate.failure(error))?;
        // A transaction hides the index for a moment.
        let index = match index.or_else(|| (0..2).find_map(|_| Header::read(&file).ok()?.1)) {
            Some(index) => index,
            None => Listing::read(gate, &dir)?.index,
        };
        stored.pass_barrier(&dir, &index);
        let slots = slots::read(&dir, &index).map_err(|error| gate.failure(error))?;
        let budgets = stored.budgets(&dir).map_err(|error| gate.failure(error))?;
        let now = budgets.as_ref().map_or_else(|| stored.now(), |budgets| budgets.clock.time);
        Ok(Self { now, stored, header, index, slots, budgets })
    }

    /// The details of an entry cost a file, so only [`Detail::Entries`] has them.
    fn show(&self, gate: &GatePath, detail: Detail) -> Result<Status, Failure> {
        if detail != Detail::Entries {
            return Ok(self.to_status(|_, _| {}));
        }
        let (dir, mut users) = (gate.open()?, BTreeMap::new());
        Ok(self.to_status(|ticket, entry| add_details(&dir, ticket, entry, &mut users)))
    }

    fn to_status(&self, mut complete: impl FnMut(&Record<'_>, &mut Entry)) -> Status {
        let Stored { format, ref settings, .. } = self.stored;
        let mut status = Status::new(settings, format, self.now);
        status.stats = self.header.stats;
        status.stats.limit = settings.limit;
        let queue =
            Queue::new(settings, &self.index, &self.header, self.budgets.as_ref(), self.now);
        let (plan, waiters) = (queue.whole(), Vec::from_iter(self.index.waiters()));
        let (rates, mut spent) = (&settings.rates, queue.spent(&waiters));
        for granted in
            waiters.iter().filter(|one| plan.standing(one.number) == Some(Standing::Granted))
        {
            spent.gate.reserve(rates, Spender::Gate, &granted.amounts(rates));
        }
        status.rates = spent.gate.usage(rates, self.now);
        for ticket in self.index.iter() {
            let standing = plan.standing(ticket.number).unwrap_or(Standing::Holds);
            let entries = match standing {
                Standing::Holds | Standing::Granted => &mut status.holders,
                Standing::Waits(_) => &mut status.waiters,
                Standing::Refused(_) => continue,
            };
            let mut entry = Entry::default();
            (entry.ticket, entry.weight) = (ticket.number, ticket.weight);
            entry.priority = ticket.priority;
            entry.slots = self.slots.get(&ticket.number).cloned().unwrap_or_default();
            entry.key = ticket.key.as_ref().map(|key| String::from_utf8_lossy(key).into());
            if !standing.has_units() {
                entry.rate_wait = self.rate_wait(&spent, &ticket);
            }
            complete(&ticket, &mut entry);
            entries.push(entry);
        }
        status.completed()
    }

    /// The rate that has room for a waiter last, and how long that takes.
    fn rate_wait(
        &self,
        spent: &Spent<&[u8]>,
        waiter: &Record<'_>,
    ) -> Option<(usize, Option<Duration>)> {
        let rates = &self.stored.settings.rates;
        let amounts = waiter.amounts(rates);
        let lacks = |budget: &Budget, spender| budget.shortage(rates, spender, &amounts, self.now);
        let of_key = waiter
            .key
            .as_deref()
            .and_then(|key| lacks(spent.keys.get(key).unwrap_or(&Budget::default()), Spender::Key));
        let shortage = lacks(&spent.gate, Spender::Gate).max(of_key)?;
        Some((shortage.rate, shortage.left(self.now)))
    }
}

/// `users` has the names that have been looked up so far.
fn add_details(
    dir: &GateDir,
    ticket: &Record<'_>,
    entry: &mut Entry,
    users: &mut BTreeMap<u32, String>,
) {
    let Some(note) = Note::read(dir, ticket) else { return };
    let name = |&id: &u32| {
        User::from_uid(id.into()).ok().flatten().map_or(id.to_string(), |user| user.name)
    };
    (entry.pid, entry.label) = (note.pid(), note.label().map(String::from));
    if ticket.held {
        entry.job_pid = note.pid_to_stop().filter(|&pid| entry.pid != Some(pid));
    }
    entry.parent = note.parent();
    entry.user = note.user().map(|id| users.entry(id).or_insert_with_key(name).clone());
    // A wake-up changes a waiter's pipe, and a job changes a holder's note.
    entry.age = dir.age(&if ticket.held { ticket.pipe_name() } else { ticket.note_name() });
}
