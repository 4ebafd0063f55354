//! One limit for a fleet, on Redis or Valkey 7.0 or later.
//!
//! A [`ClusterGate`] serves its waiters in order, and the server wakes them. A [`Permit`] is a
//! lease that renews itself, so a process that dies gives up its units within one lease.
//!
//! ```
//! # let server = admit_testkit::Server::start();
//! # let url = server.url();
//! # async fn call_vendor() {}
//! # tokio::runtime::Builder::new_current_thread().build()?.block_on(async {
//! use std::time::Duration;
//! use admit_redis::ClusterGate;
//!
//! let gate = ClusterGate::builder("vendor").limit(20).per_key(3).connect(&url).await?;
//! let permit = gate.acquire_for("acme").timeout(Duration::from_secs(5)).await?;
//! tokio::select! {
//!     () = call_vendor() => {}
//!     () = permit.lost() => eprintln!("the lease is lost, so the call was stopped"),
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! # })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Everything works on any executor, and on a plain thread by `blocking()`. A `ClusterGate`
//! converts into an [`admit::AnyGate`], for code that should work with a gate of any scope.
//!
//! As long as the server keeps its data, no request is admitted above the limit. Permits that are
//! [lost](Permit::lost) do not count. `docs/promises.md` in the repository has the whole list.
//!
//! # Errors and status
//!
//! [`Error`] keeps a refusal apart from a [`Failure`], and an outage is always the second. Those
//! two, [`FailureKind`], [`Status`], [`Entry`] and [`Drain`] are the same types that `admit-host`
//! has, so one piece of code serves both.
//!
//! ```
//! # let mut server = admit_testkit::Server::start();
//! # let url = server.url();
//! use std::time::Duration;
//! use admit_redis::{ClusterGate, Error, FailureKind};
//!
//! let gate = ClusterGate::builder("vendor").limit(20).connect(&url).blocking()?;
//! # server.kill();
//! // ... the server goes down ...
//! match gate.acquire().timeout(Duration::from_millis(100)).blocking() {
//!     Err(Error::Failed(failure)) => assert_eq!(failure.kind(), FailureKind::Unavailable),
//!     other => panic!("{other:?}"),
//! }
//! # Ok::<(), admit_redis::Failure>(())
//! ```
//!
//! # Features
//!
//! | feature | default | what it adds |
//! |---|---|---|
//! | `tls` | yes | `rediss://`, by the rustls provider that your program has installed |
//! | `ring` | no | installs ring as that provider, if there is none at the first such connection |
//! | `serde` | no | `Serialize` and `Deserialize` for [`Status`] and [`Stats`] |

#![forbid(unsafe_code)]

mod builder;
mod driver;
mod permit;
mod protocol;
mod server;
mod session;
mod store;
mod url;

use admit::scope::{self, Deferred};
#[doc(inline)]
pub use admit::scope::{Call, Drain, Drained, Entry, Error, Failure, FailureKind, Reply, Status};
pub use admit::{KeySettings, Priority, Reason, Refusal, Stats, UNLIMITED};

pub use self::{
    builder::Builder, driver::release_all, permit::Permit, session::MAX_TICKETS,
    store::ClusterStore, url::without_passwords,
};

/// Bounds how many units of work run at once, among all the processes that use its name on a
/// server. [`StoreGate`](scope::StoreGate) describes its methods, whose calls each return a
/// [`Call`].
///
/// Clones share one connection, so connect once and clone. All the gates of a process share one
/// background thread. A handle cannot be used in a child of `fork`, which must connect again.
///
/// Dropping the last clone, permits included, blocks while releases are still being sent: for up to
/// 250 ms, or with [`replicas`](Builder::replicas) for up to half of the response timeout more.
/// [`wait_on_drop`](Builder::wait_on_drop) turns that off.
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// let gate = admit_redis::ClusterGate::builder("gpus").limit(1).connect(&url).blocking()?;
/// gate.set_slots(["0", "1", "2", "3"]).blocking()?;
/// let (one, two) = (gate.acquire().blocking()?, gate.acquire().weight(2).blocking()?);
/// assert_eq!([one.slots(), two.slots()], [&["0"][..], &["1", "2"]]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub type ClusterGate = scope::StoreGate<ClusterStore, Deferred>;

/// A request for a permit.
///
/// When its wait ends it asks the server once more, and allows 250 ms or four round trips for that.
/// If the server cannot be used it fails, at the end of its wait or sooner: after the [response
/// timeout](Builder::response_timeout) if it is new, and after a lease if it is in the queue.
pub type Request = scope::Request<ClusterStore, Deferred>;

/// The future of a [`Request`]. A background thread takes the permit when its turn comes.
pub type Acquire = scope::Acquire<Permit>;
