//! What the operating system provides. Nothing here knows how a gate is stored.

pub(crate) mod clocks;
pub(crate) mod failure;
pub(crate) mod mounts;
pub(crate) mod process;
pub(crate) mod threads;
pub(crate) mod uninherited;
