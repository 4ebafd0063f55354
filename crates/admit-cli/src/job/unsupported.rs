//! What takes the place of `mod.rs` on other systems than Linux, where no job can be run.

use std::ffi::OsString;

use admit::scope::{Entry, Failure, SharedGate, StorePermit};

use crate::exit;

const NEEDS_LINUX: &str = "`admit run` needs Linux; on this system, use `admit hold --redis URL`";

pub(crate) fn check_system() -> exit::Result<()> {
    Err(NEEDS_LINUX.into())
}

pub(crate) fn run(_: &SharedGate, _: StorePermit, _: &[OsString], _: &[String]) -> exit::Result {
    Err(NEEDS_LINUX.into())
}

pub(crate) fn guard_if_asked(_: &[OsString]) -> Option<exit::Result> {
    None
}

pub(crate) fn ticket_dies_with_process(_: &SharedGate) -> bool {
    false
}

pub(crate) fn enclosing_ticket(_: &SharedGate, _: &[Entry]) -> Option<(u64, bool)> {
    None
}

pub(crate) fn find_parent(_: &SharedGate) -> Result<Option<u64>, Failure> {
    Ok(None)
}
