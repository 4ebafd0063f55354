//! One limit for the unrelated processes of a host, with no daemon.
//!
//! A [`HostGate`] is a directory. Any process that can write to it may hold a permit, wait in the
//! queue or change the limit. A process that dies, however it dies, gives up its place at once.
//!
//! ```
//! # let dir = tempfile::tempdir()?;
//! use std::{process::Command, time::Duration};
//! use admit_host::HostGate;
//!
//! let gate = HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
//! let permit = gate.acquire().timeout(Duration::from_secs(30)).label("docs").blocking()?;
//!
//! // The child keeps the permit even if this process is killed.
//! permit.spawn(Command::new("true"))?.wait()?;
//! drop(permit);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A `HostGate` converts into an [`admit::AnyGate`], for code that should work with a gate of any
//! scope.
//!
//! # Errors and status
//!
//! [`Error`] keeps a refusal apart from a [`Failure`]. Those two, [`FailureKind`], [`Status`],
//! [`Entry`] and [`Drain`] are the same types that `admit-redis` has, so one piece of code serves
//! both.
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
//! This crate builds on Linux alone, and needs kernel 5.3 or later and `/proc`. It relies on
//! `epoll` reporting that a named pipe has lost its last reader.

#[cfg(not(target_os = "linux"))]
compile_error!("admit-host supports Linux only; `admit` and `admit-redis` do not depend on it");

// From the bottom up, each of which uses only those before it: `sys`, `disk`, `lock`, `queue`,
// `store` and `builder`.
mod builder;
mod disk;
mod lock;
mod queue;
mod store;
mod sys;

#[doc(inline)]
pub use admit::scope::{Drain, Drained, Entry, Error, Failure, FailureKind, Status};
pub use admit::{KeySettings, Priority, Reason, Refusal, Stats, UNLIMITED};

pub use self::{builder::Builder, disk::root::find_dir, queue::permit::Permit, store::HostStore};

/// Bounds how many units of work run at once, among all the processes that use its name.
///
/// Its methods are those of [`StoreGate`](admit::scope::StoreGate), and each returns its `Result`
/// at once. A call briefly locks the gate's directory, and fails if that is damaged or cannot be
/// written.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let gate = admit_host::HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
/// gate.set_limit(2)?;
/// gate.close()?;
/// gate.drained().blocking()?;
/// gate.remove()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type HostGate = admit::scope::StoreGate<HostStore, admit::scope::Immediate>;

/// A request for a permit: options, then `.await`, `blocking()` or `now()`.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let builder = admit_host::HostGate::builder("sync").dir(dir.path());
/// let gate = builder.limit(8).per_key(1).build()?;
/// let _first = gate.acquire_for("acme").label("nightly").blocking()?;
///
/// let error = gate.acquire_for("acme").now().unwrap_err();
/// assert_eq!(error.refusal().unwrap().reason(), admit_host::Reason::KeyFull);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type Request = admit::scope::Request<HostStore, admit::scope::Immediate>;

/// The future of an awaited [`Request`], on any executor.
///
/// It never waits on the executor's thread. If the gate's lock is free, the first poll asks the
/// gate, which takes about as long as creating two files. Any waiting is done on one background
/// thread that all requests share, which takes the permit when its turn comes. A request that waits
/// keeps three file descriptors open.
///
/// # Cancel safety
///
/// Dropping it gives up its place in the queue, or a permit that it has not yet returned.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let gate = admit_host::HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
/// let permit = smol::block_on(async { gate.acquire().await })?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type Acquire = admit::scope::Acquire<Permit>;

/// The most holders and waiters that a gate has together. One more is refused with
/// [`QueueFull`](Reason::QueueFull).
pub const MAX_TICKETS: usize = 10_000;

/// The most keys for which a gate keeps what they have spent of its rates for each key. One more
/// key waits until the budget of another is empty.
pub const MAX_KEY_BUDGETS: usize = 10_000;
