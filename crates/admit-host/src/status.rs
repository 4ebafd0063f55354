//! Reading everyone in a gate.

use std::{
    collections::BTreeMap,
    fs::File,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use admit::{policy::Standing, scope::Detail};
use nix::unistd::User;
use rustix::fs::OFlags;

use crate::{
    Entry, Failure, Status,
    failure::is_denied,
    gate_dir::{GateDir, LOCK},
    gate_path::GatePath,
    index::Index,
    listing::Listing,
    lock::lock,
    lock_file::{FEW_TICKETS, Header},
    note::Note,
    plan::Line,
    settings::{self, Settings},
    slots::{self, Assignments},
    ticket::Ticket,
    transaction::{Probe, Transaction},
};

/// A gate at one instant.
pub(crate) struct Snapshot {
    settings: Settings,
    header: Header,
    index: Index,
    slots: Assignments,
}

/// Reads the status under the lock. For a user who may not write to the gate, it reads it without,
/// and then cannot leave out the dead.
pub(crate) fn read(
    gate: &Arc<GatePath>,
    detail: Detail,
    timeout: Duration,
) -> Result<Status, Failure> {
    let probe = match detail {
        Detail::Settings => match gate.peek_settings()? {
            Some(settings) => return Ok(Status::new(&settings, 2).completed()),
            // A transaction says what is wrong.
            None => Probe::Batch,
        },
        Detail::Glance => return glance(gate),
        Detail::Usage => Probe::Batch,
        Detail::Counts | Detail::Entries => Probe::Everyone,
    };
    let (snapshot, transaction) = match lock(gate, timeout) {
        Err(failure) if is_denied(&failure) => (Snapshot::peek(gate)?, None),
        lock => {
            let mut transaction = Transaction::begin(gate, lock?)?;
            transaction.settle(None, probe, &[])?;
            let Transaction { ref settings, header, ref index, .. } = transaction;
            let slots =
                slots::read(transaction.dir(), index).map_err(|error| gate.failure(error))?;
            (
                Snapshot { settings: settings.clone(), header, index: index.clone(), slots },
                Some(transaction),
            )
        }
    };
    // Reading thousands of notes must not hold up the gate. Whoever leaves meanwhile has no details.
    let _transaction = transaction.filter(|_| snapshot.index.len() <= FEW_TICKETS);
    let dir = (detail == Detail::Entries).then(|| gate.open()).transpose()?;
    let mut users = BTreeMap::new();
    Ok(snapshot.to_status(|ticket, entry| {
        dir.iter().for_each(|dir| add_details(dir, ticket, entry, &mut users))
    }))
}

/// A status that costs the gate nothing. Only this handle's latest waiter has a PID.
pub(crate) fn glance(gate: &GatePath) -> Result<Status, Failure> {
    let own = gate.last_queued.load(Relaxed);
    Ok(Snapshot::peek(gate)?
        .to_status(|ticket, entry| entry.pid = (ticket.number == own).then(std::process::id)))
}

impl Snapshot {
    /// Reads the gate without its lock, so the parts may be from slightly different times.
    fn peek(gate: &GatePath) -> Result<Self, Failure> {
        let dir = gate.open()?;
        let file = File::from(dir.open(LOCK, OFlags::RDONLY).map_err(|error| gate.failure(error))?);
        let settings = gate.peek_settings()?.ok_or_else(|| settings::unreadable(&gate.name))?;
        let header = Header::read(&file).map_err(|error| gate.failure(error))?;
        // A transaction that is being stored hides the index for a moment.
        let index = (0..3).find_map(|_| Header::read(&file).ok()?.read_index(&file));
        let index = index.map_or_else(|| Listing::read(&dir).map(|listing| listing.index), Ok);
        let index = index.map_err(|error| gate.failure(error))?;
        Ok(Self {
            slots: slots::read(&dir, &index).map_err(|error| gate.failure(error))?,
            settings,
            header,
            index,
        })
    }

    fn to_status(&self, mut complete: impl FnMut(&Ticket<'_>, &mut Entry)) -> Status {
        let mut status = Status::new(&self.settings, 2);
        status.stats = self.header.stats;
        status.stats.limit = self.settings.limit;
        let plan =
            Line { settings: &self.settings, index: &self.index, pinned: self.header.pinned }
                .whole();
        for ticket in self.index.iter() {
            let entries = match plan.standing(ticket.number).unwrap_or(Standing::Holds) {
                Standing::Holds | Standing::Granted => &mut status.holders,
                Standing::Waits(_) => &mut status.waiters,
                Standing::Refused(_) => continue,
            };
            let mut entry = Entry::default();
            (entry.ticket, entry.weight) = (ticket.number, ticket.weight);
            entry.priority = ticket.priority;
            entry.slots = self.slots.get(&ticket.number).cloned().unwrap_or_default();
            entry.key = ticket.key.as_ref().map(|key| String::from_utf8_lossy(key).into());
            complete(&ticket, &mut entry);
            entries.push(entry);
        }
        status.completed()
    }
}

/// `users` has the names that have been looked up so far.
fn add_details(
    dir: &GateDir,
    ticket: &Ticket<'_>,
    entry: &mut Entry,
    users: &mut BTreeMap<u32, String>,
) {
    let Some(note) = Note::read(dir, ticket) else { return };
    let name = |&id: &u32| {
        User::from_uid(id.into()).ok().flatten().map_or(id.to_string(), |user| user.name)
    };
    (entry.pid, entry.label) = (note.pid(), note.label().map(String::from));
    entry.parent = note.parent();
    entry.user = note.user().map(|id| users.entry(id).or_insert_with_key(name).clone());
    // A wake-up changes a waiter's pipe, and a job changes a holder's note.
    entry.age = dir.age(&if ticket.held { ticket.pipe_name() } else { ticket.note_name() });
}
