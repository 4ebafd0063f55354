//! Open a shared gate by its address, so that configuration decides where the limit is kept.
//!
//! ```
//! # let server = admit_testkit::Server::start();
//! # let address = server.url();
//! # pollster::block_on(async {
//! use std::time::Duration;
//!
//! // Such as "redis://cache:6379", "/run/gates" or "host".
//! let gate = admit_open::builder("vendor").limit(20).open(&address).await?;
//! let permit = gate.acquire_for("acme").timeout(Duration::from_secs(5)).await?;
//! gate.set_limit(8).await?;
//! # Ok::<(), admit_open::Error>(())
//! # })?;
//! # Ok::<(), admit_open::Error>(())
//! ```
//!
//! # Features
//!
//! | feature | default | what it adds |
//! |---|---|---|
//! | `host` | yes | gates in a directory, on Linux |
//! | `redis` | yes | gates on Redis or Valkey |
//! | `tls` | yes | `rediss://`, by the rustls provider that your program has installed |
//! | `ring` | no | installs ring as that provider, if there is none |

#![forbid(unsafe_code)]

mod address;
mod builder;
mod host;
mod redis;

#[doc(inline)]
pub use admit::scope::{Call, Error, Failure, FailureKind, SharedGate, Status, StorePermit};

pub use self::{
    address::Address,
    builder::{Builder, builder, names, release_all},
};
