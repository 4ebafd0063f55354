//! Reading and changing a gate's rates.

use crate::{Gate, Rate, RateError, RateUsage};

/// The gate's rates.
impl<K> Gate<K> {
    /// Replaces all of the gate's [rates](crate::Builder::rate).
    ///
    /// A rate with the unit and the period of an old one takes over what has been spent of that,
    /// and any other starts empty. A waiter gets [`TooLarge`](crate::Reason::TooLarge) if one of
    /// its costs is above a new amount, and [`CostMissing`](crate::Reason::CostMissing) if it gave
    /// no cost for a new unit. A waiter that has been woken but has not run yet is judged again.
    ///
    /// It takes time in proportion to the number of waiters and of keys that have a budget.
    ///
    /// ```
    /// let gate = admit::Gate::builder(8).rate("500/min".parse()?).build()?;
    /// drop(gate.try_acquire()?);
    /// gate.set_rates(["600/min".parse()?])?;
    /// assert_eq!((gate.rates()[0].amount, gate.rates()[0].used), (600, Some(1)));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If a rate is out of bounds, two count the same thing, or there are more than 8. Nothing has
    /// changed then.
    pub fn set_rates(&self, rates: impl IntoIterator<Item = Rate>) -> Result<(), RateError> {
        let rates = Vec::from_iter(rates);
        Rate::check_all(&rates)?;
        self.engine.set_rates(rates);
        Ok(())
    }

    /// Each rate, with what is used of it now. That includes the costs of uncollected grants.
    pub fn rates(&self) -> Vec<RateUsage> {
        self.engine.with(|state| state.machine.rates())
    }
}
