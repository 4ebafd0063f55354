//! Rates: how much may start in a period, and the record of what has.
//!
//! A [`Rate`] is a setting. A [`Budget`] is what a gate, or one key, has spent of its rates. All of
//! it is pure: the caller supplies the time, in microseconds of the gate's clock. Only the author
//! of a [`Store`](crate::scope::Store) needs more of this module than `Rate`.

mod budget;
mod costs;
mod receipt;
mod text;
mod value;
mod window;

pub use self::{
    budget::{Budget, RateUsage, Shortage, Spender},
    costs::{Amounts, Costs},
    receipt::{Adjustment, Receipt},
    text::parse_cost,
    value::{MAX_AMOUNT, MAX_RATES, NEVER, Rate, RateError},
    window::{Charge, Window},
};
