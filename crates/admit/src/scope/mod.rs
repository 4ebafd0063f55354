//! What the host and cluster gates have in common. They re-export the types that users see.
//!
//! This module is no part of `admit`'s own interface: its sibling crates depend on an exact version.

mod background;
mod drain;
mod error;
mod status;
mod terms;
mod text;

pub use self::{
    background::Background,
    drain::{Drain, Drained},
    error::{Error, Failure, FailureKind},
    status::{Entry, Status},
    terms::Terms,
    text::{check_name, printable},
};
pub use crate::{
    foreign::contain,
    machine::{Time, exceeds},
};

/// Parks the thread until `future` is ready.
pub fn block_on<F: Future>(future: F) -> F::Output {
    let mut future = std::pin::pin!(future);
    crate::time::block_until(None, |waker| {
        future.as_mut().poll(&mut std::task::Context::from_waker(waker))
    })
}
