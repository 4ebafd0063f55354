//! The rule for who enters next, as one pure function.
//!
//! A host gate calls [`decide`] itself. The in-process machine and the cluster gate's script keep
//! indexes that give the same answers sooner, and property tests hold them to this function.

mod decide;
mod fair;
mod rules;

pub use self::{
    decide::{Decision, Standing, decide, shed},
    fair::{Turn, Turns},
    rules::{Rules, Spent, Ticket},
};
pub(crate) use self::{
    fair::{Offer, stays_in_front},
    rules::exceeds,
};
pub use crate::vocabulary::MAX_SHARE;
