//! The in-process gate: its public calls, and the engine that locks the machine for them.

mod acquire;
mod attached;
mod builder;
mod config;
mod details;
mod drain;
pub(crate) mod engine;
pub(crate) mod fast_path;
mod gate;
mod keys;
mod mailboxes;
mod pause;
mod permit;
mod rates;
mod refusal_count;
mod request;

pub use self::{
    acquire::Acquire,
    attached::Attached,
    builder::{Builder, ConfigError},
    drain::{Drain, DrainError, Drained},
    gate::Gate,
    keys::{Key, KeyStats},
    permit::Permit,
    request::Request,
};
