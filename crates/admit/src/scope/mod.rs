//! Gates that processes share: the handle [`StoreGate`], its errors and its status, and the trait
//! [`Store`] below it.
//!
//! A gate's *scope* is the set of callers that share its limit: one process
//! ([`Gate`](crate::Gate)), one host (the crate `admit-host`) or a cluster (`admit-redis`). Code
//! that should work with any of them takes an [`AnyGate`](crate::AnyGate).
//!
//! A gate outside the process can fail as well as refuse, so its requests return an [`Error`]:
//!
//! ```
//! use admit::{AnyGate, Gate, scope::Error};
//!
//! fn status_code(gate: &AnyGate) -> u16 {
//!     match gate.acquire().no_wait().blocking() {
//!         Ok(_permit) => 200,
//!         Err(Error::Refused(_)) => 429,
//!         Err(_) => 503,
//!     }
//! }
//! assert_eq!(status_code(&Gate::new(0).into()), 429);
//! ```
//!
//! To keep a gate somewhere else, such as in a database, implement [`Store`], and test it
//! with the module `conformance`.

mod acquire;
mod admission;
mod any_store;
mod background;
mod builder;
mod call;
#[cfg(feature = "conformance")]
pub mod conformance;
mod drain;
mod error;
mod gate;
mod mode;
mod request;
mod settings;
mod slots;
mod status;
mod store;
mod terms;
mod text;

pub(crate) use self::any_store::BoxFuture;
pub use self::{
    acquire::Acquire,
    any_store::{AnyStore, SharedGate, StorePermit},
    builder::{List, Open},
    call::{Call, Reply, Timeout},
    drain::{Drain, Drained},
    error::{Error, Failure},
    gate::StoreGate,
    mode::{Deferred, Immediate, Mode},
    request::Request,
    settings::{Cause, Change, History, KeyBy, KeyChange, Pause, Settings, Unapplied},
    slots::{check_slots, choose_slots},
    status::{Entry, Status},
    store::{Detail, Store},
    terms::Terms,
    text::{check_name, printable, show_bound},
};
pub use crate::{
    time::{Time, block_on},
    util::contain,
    vocabulary::{FailureKind, KeyRule, PausedUntil},
};
