//! What the command prints.

pub(crate) mod messages;
pub(crate) mod pause;
pub(crate) mod progress;
pub(crate) mod prometheus;
pub(crate) mod rates;
pub(crate) mod refusal;
pub(crate) mod render;
pub(crate) mod settings;
pub(crate) mod usage;
