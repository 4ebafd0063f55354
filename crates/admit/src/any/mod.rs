//! One type for a gate of any scope.
//!
//! An in-process gate is held as it is, so its requests allocate nothing. Every other kind is a
//! [`Node`](node::Node), whose requests and permits are boxed.

mod acquire;
mod ask;
mod both;
mod fallback;
mod gate;
mod id;
#[cfg(feature = "metrics")]
mod metered;
#[cfg(feature = "metrics")]
mod meters;
mod node;
mod permit;
mod request;
mod route;
mod routed;

pub use self::{
    acquire::AnyAcquire, gate::AnyGate, id::GateId, permit::AnyPermit, request::AnyRequest,
};

use crate::scope::BoxFuture;

type Answer = Result<AnyPermit, crate::scope::Error>;
