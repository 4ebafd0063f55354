//! The `admit` command. It is a library only so that the Python package can depend on it, and has
//! no stable interface.
//!
//! From the bottom up, its layers are `sys`, `args`, `output`, `gates`, `job`, `request` and
//! `commands`. Only `sys` and `job` differ between systems.

mod args;
mod commands;
mod exit;
mod gates;
#[cfg_attr(not(target_os = "linux"), path = "job/unsupported.rs")]
mod job;
mod output;
mod request;
#[cfg_attr(not(target_os = "linux"), path = "sys/portable.rs")]
mod sys;

use std::{io, process::ExitCode};

use crate::{
    args::{Args, GIVEN, values::join_slots},
    commands::completions,
    output::{messages, usage},
};

#[doc(hidden)]
pub fn main() -> ExitCode {
    sys::prepare(&GIVEN);
    let result = job::guard_if_asked(&GIVEN).unwrap_or_else(|| match GIVEN.get(1) {
        Some(first) if first == completions::LIST_GATES => completions::list_gates(&GIVEN[2..]),
        _ => Args::read(&join_slots(GIVEN.iter().cloned()))
            .map_or_else(|error| Ok(usage::report(error)), commands::execute),
    });
    result.unwrap_or_else(|error| {
        let kind = error.downcast_ref::<io::Error>().map(io::Error::kind);
        if kind != Some(io::ErrorKind::BrokenPipe) {
            messages::say(messages::without_urls(&error.to_string()));
        }
        ExitCode::from(exit::FAILED)
    })
}
