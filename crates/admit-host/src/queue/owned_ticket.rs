//! A ticket as its owner has it.

use std::sync::Arc;

use admit::scope::Terms;
use rustix::fs::fstat;

use super::transaction::Transaction;
use crate::{
    Failure,
    disk::{GateDir, GatePath, Record, receipt::Settlement},
    lock::{Lock, callers, try_lock},
    sys::uninherited::Uninherited,
};

/// Dropping it takes the ticket out of the gate, and never waits for the lock.
pub(crate) struct OwnedTicket {
    pub(crate) gate: Arc<GatePath>,
    pub(crate) dir: Arc<GateDir>,
    pub(crate) ticket: Record<'static>,
    /// While this is open in any process, the ticket lives.
    pub(crate) pipe: Uninherited,
    /// When its admission was charged, if the gate had a rate then.
    pub(crate) charged_at: Option<u64>,
    /// The process that made it. A child of `fork` has a copy, which is not the child's to release.
    pid: u32,
}

impl OwnedTicket {
    pub(crate) fn create(
        gate: &Arc<GatePath>,
        transaction: &mut Transaction<'_>,
        ticket: Record<'static>,
        terms: &Terms,
    ) -> Result<Self, Failure> {
        let created = gate
            .protect(transaction.dir())
            .and_then(|dir| Ok((dir, transaction.create(&ticket, terms)?)));
        let (dir, pipe) = created.map_err(|error| {
            if ticket.held {
                transaction.undo_charge(&ticket);
            }
            gate.failure(error)
        })?;
        let charged_at = (ticket.held && transaction.budgets.is_some()).then_some(transaction.now);
        Ok(Self { gate: Arc::clone(gate), dir, ticket, pipe, charged_at, pid: std::process::id() })
    }

    /// Whether the ticket is still in a directory. Once it has been evicted, and the gate removed
    /// and made again, its name may be someone else's.
    pub(crate) fn is_listed(&self) -> bool {
        fstat(&self.pipe).is_ok_and(|stat| stat.st_nlink > 0)
    }

    /// Turns a waiter that is granted into a holder, and returns the names of its units.
    pub(crate) fn admit(
        &mut self,
        transaction: &mut Transaction<'_>,
    ) -> Result<Vec<String>, Failure> {
        let (holder, slots) = transaction.admit(&self.ticket, true)?;
        if let Err(error) = transaction.rename_to_held(&self.ticket, &holder) {
            transaction.index.set_state(&self.ticket);
            transaction.undo_charge(&holder);
            return Err(self.gate.failure(error));
        }
        self.ticket = holder;
        self.charged_at = transaction.budgets.is_some().then_some(transaction.now);
        Ok(slots)
    }

    /// Corrects a holder's charges, and never waits for the lock.
    pub(crate) fn settle(&self, settlement: Settlement) {
        if !self.is_listed() {
            return;
        }
        if let Ok(Some(lock)) = try_lock(&self.gate)
            && settle(&self.gate, &self.dir, &self.ticket, Some(settlement.clone()), lock).is_ok()
        {
            return;
        }
        // Whoever takes the ticket out applies this first, in case this process ends before the lock
        // is free. If it cannot be written, only this process can apply it.
        let unwritten = settlement.owe(&self.dir, self.ticket.number).err().map(|_| settlement);
        let (gate, dir, ticket) =
            (Arc::clone(&self.gate), Arc::clone(&self.dir), self.ticket.clone());
        callers::push(&self.gate, move |lock| {
            _ = lock.and_then(|lock| settle(&gate, &dir, &ticket, unwritten, lock))
        });
    }

    /// Takes the ticket out with the lock in hand.
    pub(crate) fn leave(&self, lock: Lock) -> Result<(), Failure> {
        if self.is_listed() { leave(&self.gate, &self.dir, &self.ticket, lock) } else { Ok(()) }
    }
}

fn settle(
    gate: &GatePath,
    dir: &GateDir,
    ticket: &Record<'_>,
    latest: Option<Settlement>,
    lock: Lock,
) -> Result<(), Failure> {
    if !lock.dir.is_same_as(dir) {
        return Ok(());
    }
    let mut transaction = Transaction::begin(gate, lock)?;
    match transaction.index.get(ticket.number) {
        Some(_) => transaction.settle_costs(ticket, latest),
        None => Ok(()),
    }
}

fn leave(gate: &GatePath, dir: &GateDir, ticket: &Record<'_>, lock: Lock) -> Result<(), Failure> {
    if !lock.dir.is_same_as(dir) {
        return dir.delete(ticket).map_err(|error| gate.failure(error));
    }
    let mut transaction = Transaction::begin(gate, lock)?;
    transaction.remove(ticket)?;
    transaction.header.stats.cancelled += u64::from(!ticket.held);
    Ok(())
}

impl Drop for OwnedTicket {
    fn drop(&mut self) {
        if self.pid != std::process::id() || !self.is_listed() {
            return;
        }
        if let Ok(Some(lock)) = try_lock(&self.gate)
            && self.leave(lock).is_ok()
        {
            return;
        }
        // This frees the units at once, and whoever watches the pipe sees it close. Only the count
        // needs the lock, and a wake-up in case a daemon has inherited the pipe.
        let _ = self.dir.delete(&self.ticket);
        let (gate, dir, ticket) =
            (Arc::clone(&self.gate), Arc::clone(&self.dir), self.ticket.clone());
        callers::push(&self.gate, move |lock| {
            _ = lock.and_then(|lock| leave(&gate, &dir, &ticket, lock))
        });
    }
}
