//! One limit for a fleet, on Redis or Valkey 7.0 or later.
//!
//! A [`ClusterGate`] serves its waiters in order, and the server wakes them. A [`Permit`] is a lease
//! that renews itself, so a process that dies gives up its units within one lease.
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
//! Everything works on any executor, and on a plain thread by `blocking()`. A `ClusterGate` converts
//! into an [`admit::AnyGate`], for code that should work with a gate of any scope.
//!
//! # The promise
//!
//! As long as the server keeps its data, no request is admitted above the limit. Permits that are
//! [lost](Permit::lost) do not count.
//!
//! If the server restarts with no data, the handles restore the gate, and it admits nobody until their
//! permits and places are back. If a failover loses the latest writes, the gate can pass its limit until the forgotten holders reach the
//! server again, and for one lease at most. If clients can still reach a primary that has been replaced, it
//! acts as a second gate. [`Builder::replicas`] prevents that.
//!
//! # Errors and status
//!
//! [`Error`] keeps a refusal apart from a [`Failure`], and an outage is always the second. Those two,
//! [`FailureKind`], [`Status`], [`Entry`] and [`Drain`] are the same types that `admit-host` has, so
//! one piece of code serves both.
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
mod call;
mod config;
mod connection;
mod connector;
mod control;
mod credentials;
mod driver;
mod gate;
mod handle;
mod lease;
mod permit;
mod protocol;
mod request;
mod runtime;
mod server;
mod session;
mod url;

#[doc(inline)]
pub use admit::scope::{Drain, Drained, Entry, Error, Failure, FailureKind, Status};
pub use admit::{KeySettings, Priority, Reason, Refusal, Stats, UNLIMITED};

#[doc(hidden)]
pub use self::url::without_passwords;
pub use self::{
    builder::Builder,
    call::{Call, Reply},
    gate::ClusterGate,
    permit::Permit,
    request::{Acquire, Request},
};

/// The most permits and requests that one handle and its clones have open together. One more request
/// is refused with [`QueueFull`](Reason::QueueFull).
pub const MAX_TICKETS: usize = 200_000;
