//! Charging an admission to the budgets, and correcting that charge later.
//!
//! Each step is ordered so that a crash can only leave too much charged, and never too little.

use std::io;

use admit::{
    Rate,
    rate::{Adjustment, Receipt},
};

use super::transaction::{Probe, Transaction};
use crate::{
    Failure,
    disk::{
        Budgets, Record, budgets, pipe,
        receipt::{Account, Settlement},
    },
};

impl Transaction<'_> {
    /// Writes the charges of a ticket that is about to show as held, and its receipt.
    pub(crate) fn charge(&mut self, ticket: &Record<'_>) -> Result<(), Failure> {
        let (now, amounts) = (self.now, ticket.amounts(&self.stored.settings.rates));
        let Some(budgets) = &mut self.budgets else { return Ok(()) };
        let charged = budgets.update(ticket.key.as_deref(), |budget, rates, spender| {
            budget.charge(rates, spender, &amounts, now);
        });
        charged.map_err(|error| self.gate.failure(error))?;
        let written = budgets.save().and_then(|()| match ticket.costs.is_empty() {
            true => Ok(()),
            false => Account { receipt: Receipt::new(&ticket.costs().collect(), now), applied: 0 }
                .write(self.dir(), ticket.number),
        });
        written.map_err(|error| {
            self.undo_charge(ticket);
            self.gate.failure(error)
        })
    }

    /// Takes back what this transaction has charged for an admission that then failed.
    pub(crate) fn undo_charge(&mut self, ticket: &Record<'_>) {
        let at = self.now;
        let costs = ticket.costs().map(|(unit, cost)| (Some(unit), cost));
        for (unit, cost) in costs.chain([(None, 1)]) {
            let _ = self.adjust(ticket, unit, Adjustment::Refund { cost, at });
        }
    }

    fn adjust(
        &mut self,
        ticket: &Record<'_>,
        unit: Option<&str>,
        adjustment: Adjustment,
    ) -> io::Result<()> {
        let Some(budgets) = &mut self.budgets else { return Ok(()) };
        budgets.update(ticket.key.as_deref(), |budget, rates, spender| {
            budget.adjust(rates, spender, unit, adjustment);
        })
    }

    /// Settles a cost of the holder `number`, and returns whether there is such a holder.
    pub(crate) fn settle_ticket(
        &mut self,
        number: u64,
        settlement: Settlement,
    ) -> Result<bool, Failure> {
        let holds = |ticket: &Record<'_>| ticket.held && pipe::is_alive(self.dir(), ticket);
        let Some(holder) = self.index.get(number).filter(holds).map(Record::into_owned) else {
            return Ok(false);
        };
        self.settle_costs(&holder, Some(settlement))?;
        self.settle(None, Probe::Batch, &[]).map(|_| true)
    }

    /// Applies what a holder owes, and then the `latest` settlement.
    pub(crate) fn settle_costs(
        &mut self,
        holder: &Record<'_>,
        latest: Option<Settlement>,
    ) -> Result<(), Failure> {
        if self.budgets.is_none() || !holder.held {
            return Ok(());
        }
        let settled = Account::read(self.dir(), holder.number).and_then(|mut account| {
            for (settlement, end) in account.owed(self.dir(), holder.number)? {
                account.applied = end;
                self.apply(holder, &mut account, &settlement)?;
            }
            latest.map_or(Ok(()), |latest| self.apply(holder, &mut account, &latest))
        });
        settled.map_err(|error| self.gate.failure(error))
    }

    fn apply(
        &mut self,
        holder: &Record<'_>,
        account: &mut Account,
        settlement: &Settlement,
    ) -> io::Result<()> {
        let steps: Vec<(Option<Box<str>>, Adjustment)> = match settlement {
            Settlement::Cost(unit, cost) => {
                let steps = account.receipt.settle(unit, *cost, self.now).into_iter();
                steps.map(|step| (Some(unit.as_str().into()), step)).collect()
            }
            Settlement::Unclaimed(at) => {
                let costs = account.receipt.0.drain(..).map(|(unit, at, n)| (Some(unit), at, n));
                let all = costs.chain([(None, *at, 1)]);
                all.map(|(unit, at, cost)| (unit, Adjustment::Refund { cost, at })).collect()
            }
        };
        // A receipt that shows less than was charged is safe. One that shows more is not.
        let is_excess = matches!(steps[..], [(_, Adjustment::Charge { .. })]);
        if !is_excess {
            account.write(self.dir(), holder.number)?;
        }
        for (unit, step) in steps {
            self.adjust(holder, unit.as_deref(), step)?;
        }
        self.wake_answered(&self.queue().front(None).answered(), None);
        self.wake_timekeepers();
        self.budgets.as_mut().map_or(Ok(()), Budgets::save)?;
        if is_excess { account.write(self.dir(), holder.number) } else { Ok(()) }
    }

    /// Moves the budgets from the `old` rates to those of the settings, before these are written.
    pub(crate) fn follow_rates(&mut self, old: &[Rate]) -> io::Result<()> {
        let rates = &self.stored.settings.rates;
        match &mut self.budgets {
            _ if rates == old => {}
            _ if rates.is_empty() => self.budgets = None,
            Some(budgets) => budgets.follow(rates),
            None => {
                budgets::create(self.dir())?;
                let budgets = Budgets::read(self.dir(), rates, &self.stored.clock)?;
                (self.now, self.budgets) = (budgets.clock.time, Some(budgets));
            }
        }
        Ok(())
    }

    /// Writes the settings. If they have lost the last of the `old` rates, the budgets go too.
    pub(crate) fn write_settings(&self, old: &[Rate]) -> io::Result<()> {
        self.stored.write(self.dir())?;
        if self.stored.settings.rates.is_empty() && !old.is_empty() {
            // Files that stay do no harm, since the next first rate replaces them.
            let _ = budgets::delete(self.dir());
        }
        Ok(())
    }

    /// Notes which of the gate's rates holds up the front waiter, if one does.
    pub(crate) fn note_scarce(&mut self) {
        let scarce = self.budgets.as_ref().and_then(|_| self.queue().front(None).scarce);
        let (Some(budgets), Some(shortage)) = (&mut self.budgets, scarce) else { return };
        let was_scarce = budgets.gate().is_scarce(self.now);
        budgets.note_scarce(shortage);
        if self.stored.settings.fair && !was_scarce {
            // Keys now go by their turns alone, so another may be in front.
            self.wake_answered(&self.queue().whole().answered(), None);
        }
    }
}
