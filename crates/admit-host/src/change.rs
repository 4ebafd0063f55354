//! Changing a gate's settings, and its format.

use admit::{policy::Standing, scope::Change};

use crate::{Failure, plan, settings::Settings, transaction::Transaction};

impl Transaction<'_> {
    /// One rename makes the whole change, also when that moves the gate to format 2.
    pub(crate) fn change(&mut self, change: &Change) -> Result<(), Failure> {
        let new = self.settings.changed(change)?;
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
