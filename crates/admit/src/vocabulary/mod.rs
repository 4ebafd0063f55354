//! The values that gates of every scope take and return.

mod failure_kind;
mod key_settings;
mod outcome;
mod pause;
mod priority;
mod refusal;
#[cfg(feature = "serde")]
pub(crate) mod serde_forms;
mod stats;

pub(crate) use self::stats::still_held;
pub use self::{
    failure_kind::FailureKind,
    key_settings::{KeyRule, KeySettings, MAX_SHARE},
    outcome::Outcome,
    pause::PausedUntil,
    priority::Priority,
    refusal::{Reason, Refusal},
    stats::Stats,
};
