//! A gate's holders and waiters: who enters next, and how the others wait.
//!
//! A request is a [`waiter`]. Each of its steps is a [`transaction`] under the gate's lock, which
//! asks the policy for a [`plan`]. Between steps it sleeps on a [`watch`].

pub(crate) mod acquire;
mod change;
mod charges;
#[cfg(test)]
mod model;
mod owned_ticket;
pub(crate) mod permit;
mod plan;
mod shortcuts;
pub(crate) mod status;
pub(crate) mod transaction;
pub(crate) mod waiter;
mod watch;
