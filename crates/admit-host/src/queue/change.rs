//! Changing the settings of a gate, and evicting a ticket.

use std::sync::atomic::Ordering::Relaxed;

use admit::{
    policy::Standing,
    scope::{Change, Settings},
};

use super::transaction::Transaction;
use crate::{
    Failure, FailureKind,
    disk::{Note, Record, pipe, settings::Stored},
};

impl Transaction<'_> {
    /// One rename makes the whole change.
    pub(crate) fn change(&mut self, change: &Change) -> Result<(), Failure> {
        self.pass_barrier(None);
        // Most declarations repeat the last one, and need no clock.
        let old = &*self.stored.settings;
        if change.is_declaration && old.changed(change, self.now)? == *old {
            return Ok(());
        }
        let clock = match &self.budgets {
            Some(budgets) => budgets.clock.clone(),
            None => self.stored.clock.read(),
        };
        let mut new = Stored::new(old.changed(change, clock.time)?, clock);
        if *new.settings == *old {
            return Ok(());
        }
        if let Some((since, next)) = new.settings.deferred() {
            new.barrier = match old.deferred() {
                Some((old_since, _)) if old_since == since => self.stored.barrier,
                _ => self.index.iter().last().map_or(0, |ticket| ticket.number),
            };
            if new.barrier == 0 {
                new.settings = next.into();
            }
            new.pass_barrier(self.dir(), &self.index);
        }
        self.now = new.clock.time;
        self.uphold_refusals(&new.settings)?;
        let old = std::mem::replace(&mut self.stored, new);
        let old_budgets = self.budgets.clone();
        let written = self.follow_rates(&old.settings.rates).and_then(|()| {
            self.announce_settings(old.settings.fair, None);
            self.write_settings(&old.settings.rates)
        });
        if let Err(error) = written {
            (self.stored, self.budgets) = (old, old_budgets);
            return Err(self.gate.failure(error));
        }
        self.gate.last_limit.store(self.stored.settings.limit, Relaxed);
        Ok(())
    }

    /// Takes out the waiters that stand refused, and that the `new` settings would let stay only
    /// because they have not looked yet. Without this, a close and a quick open would refuse
    /// nobody.
    fn uphold_refusals(&mut self, new: &Settings) -> Result<(), Failure> {
        let rules = new.rules(self.now);
        let may_stay =
            |ticket: &Record<'_>| rules.refusal(&ticket.for_policy(&rules.rates)).is_none();
        let waiters = self.queue().whole().waiters.into_iter();
        let refused = Vec::from_iter(waiters.filter_map(|(ticket, standing)| match standing {
            Standing::Refused(refusal) if may_stay(&ticket) => Some((ticket.into_owned(), refusal)),
            _ => None,
        }));
        for (ticket, refusal) in &refused {
            self.turn_away(ticket, *refusal)?;
        }
        let numbers = Vec::from_iter(refused.iter().map(|(ticket, _)| ticket.number));
        self.index.remove(&numbers);
        for number in numbers {
            self.wake_behind(number);
        }
        Ok(())
    }

    /// Takes out the ticket `number`, and returns whether it was there.
    pub(crate) fn evict(&mut self, number: u64, force: bool) -> Result<bool, Failure> {
        let found = self.index.get(number).filter(|ticket| pipe::is_alive(self.dir(), ticket));
        let Some(ticket) = found.map(Record::into_owned) else { return Ok(false) };
        if ticket.held && !force {
            let pid = Note::read(self.dir(), &ticket).and_then(|note| note.pid_to_stop());
            let stop = pid.map_or("its process".into(), |pid| format!("it with `kill {pid}`"));
            let message = format!(
                "ticket {number} of {:?} still runs, and the next job would start beside it; \
                 stop {stop}",
                self.gate.name
            );
            return Err(Failure::new(FailureKind::InUse, message));
        }
        if !ticket.held {
            self.header.stats.cancelled += 1;
            pipe::wake(self.dir(), &ticket);
        }
        self.remove(&ticket).map(|()| true)
    }
}
