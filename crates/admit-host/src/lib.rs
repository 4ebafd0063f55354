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
//! # Other systems
//!
//! This crate builds on Linux alone, and needs kernel 5.3 or later and `/proc`. It relies on `poll`
//! reporting that a named pipe has lost its last reader, and on process descriptors.

#[cfg(not(target_os = "linux"))]
compile_error!("admit-host supports Linux only; `admit` and `admit-redis` do not depend on it");

mod folder;
mod gate;
mod linux;
mod permit;
mod plan;
mod request;
mod root;
mod settings;
mod ticket;
mod totals;
mod visit;
mod waiter;

#[doc(inline)]
pub use admit::__scope::{Drain, Drained, Entry, Error, Failure, FailureKind, Status};
pub use admit::{Reason, Refusal, Stats, UNLIMITED};

pub use self::{
    gate::{Builder, HostGate},
    permit::Permit,
    request::{Acquire, Request},
};
