//! One limit for the unrelated processes of a host, with no daemon.
//!
//! A [`HostGate`] is a directory. Any process that can write to it may hold a permit, wait in line
//! or change the limit. A process that dies, however it dies, gives up its place at once.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! use std::{process::Command, time::Duration};
//! use admit_host::HostGate;
//!
//! let gate = HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
//! let permit = gate.acquire().timeout(Duration::from_secs(30)).label("docs").blocking()?;
//!
//! // The child keeps the slot even if this process is killed.
//! permit.spawn(Command::new("true"))?.wait()?;
//! drop(permit);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A `HostGate` converts into an [`admit::AnyGate`], for code that should work with a gate of any scope.
//!
//! # Errors and status
//!
//! [`Error`] keeps a refusal apart from a [`Failure`]. Those two, [`FailureKind`], [`Status`],
//! [`Entry`] and [`Drain`] are the same types that `admit-redis` has, so one piece of code serves both.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! use admit_host::{Error, FailureKind, HostGate, Reason};
//!
//! let gate = HostGate::builder("builds").limit(1).dir(dir.path()).build()?;
//! let _permit = gate.acquire().label("docs").now()?;
//! match gate.try_acquire() {
//!     Err(Error::Refused(refusal)) => assert_eq!(refusal.reason(), Reason::Full),
//!     other => panic!("{other:?}"),
//! }
//! assert_eq!(gate.status()?.holders[0].label.as_deref(), Some("docs"));
//!
//! gate.close()?;
//! let failure = gate.drained().timeout(std::time::Duration::ZERO).blocking().unwrap_err();
//! assert_eq!(failure.kind(), FailureKind::NotDrained);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Other systems
//!
//! This crate builds on Linux alone, and needs kernel 5.3 or later and `/proc`. It relies on `epoll`
//! reporting that a named pipe has lost its last reader.

#[cfg(not(target_os = "linux"))]
compile_error!("admit-host supports Linux only; `admit` and `admit-redis` do not depend on it");

mod acquire;
mod builder;
mod change;
mod control;
mod failure;
mod gate;
mod gate_dir;
mod gate_path;
mod index;
mod linux;
mod listing;
mod lock;
mod lock_file;
#[cfg(test)]
mod model;
mod note;
mod owned_ticket;
mod ownership;
mod permit;
mod pipe;
mod plan;
mod request;
mod root;
mod settings;
mod slots;
mod status;
mod threads;
mod ticket;
mod transaction;
mod waiter;
mod watch;

#[doc(inline)]
pub use admit::scope::{Drain, Drained, Entry, Error, Failure, FailureKind, Status};
pub use admit::{KeySettings, Priority, Reason, Refusal, Stats, UNLIMITED};

pub use self::{
    acquire::Acquire, builder::Builder, gate::HostGate, permit::Permit, request::Request,
};

/// The most holders and waiters that a gate has together. One more is refused with
/// [`QueueFull`](Reason::QueueFull).
pub const MAX_TICKETS: usize = 10_000;
