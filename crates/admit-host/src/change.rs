//! Changing a gate's settings, and its format.

use admit::{policy::Standing, scope::Change};

use crate::{
    Failure,
    note::Note,
    plan,
    settings::Settings,
    transaction::{Probe, Transaction},
};

impl Transaction<'_> {
    /// One rename makes the whole change, also when that moves the gate to format 2.
    pub(crate) fn change(&mut self, change: &Change) -> Result<(), Failure> {
        let mut new = self.settings.changed(change)?;
        if !self.settings.is_upgraded {
            if new.is_upgraded {
                self.older_client()?.map_or(Ok(()), Err)?;
            } else if change.upgrade == Some(Upgrade::IfNeverShared)
                && self.header.was_never_shared()
            {
                // The counters do not survive a power cut, so the tickets are checked too.
                new.is_upgraded = self.older_client()?.is_none();
            }
        }
        if new == self.settings {
            return Ok(());
        }
        self.uphold_refusals(&new)?;
        let old = std::mem::replace(&mut self.settings, new);
        self.wake_answered(&self.line().whole().answered(), None);
        if self.settings.fair && !old.fair {
            self.wake_first();
        }
        self.dir().write_settings(&self.settings).map_err(|error| {
            self.settings = old;
            self.gate.failure(error)
        })
    }

    /// The failure that names a live ticket of an admit that cannot read format 2, if there is one.
    fn older_client(&mut self) -> Result<Option<Failure>, Failure> {
        self.settle(None, Probe::Everyone, &[])?;
        let mut notes = self.index.iter().filter_map(|ticket| Note::read(self.dir(), &ticket));
        Ok(notes.find(|note| !note.knows_format_2()).map(|note| {
            let pid = note.pid().map_or("?".into(), |pid| pid.to_string());
            Failure::older_client(&self.gate.name, format_args!("pid {pid} on this host"))
        }))
    }

    /// Takes out the waiters that stand refused, and that the `new` settings would let stay only
    /// because they have not looked yet. Without this, a close and a quick open would refuse nobody.
    fn uphold_refusals(&mut self, new: &Settings) -> Result<(), Failure> {
        let rules = new.rules();
        let waiters = self.line().whole().waiters.into_iter();
        let refused = Vec::from_iter(waiters.filter_map(|(ticket, standing)| match standing {
            Standing::Refused(refusal) if plan::refusal(&rules, &ticket).is_none() => {
                Some((ticket.into_owned(), refusal))
            }
            _ => None,
        }));
        refused.iter().try_for_each(|(ticket, refusal)| self.turn_away(ticket, *refusal))?;
        let numbers = Vec::from_iter(refused.iter().map(|(ticket, _)| ticket.number));
        self.index.remove(&numbers);
        numbers.iter().for_each(|&number| self.wake_behind(number));
        Ok(())
    }
}
