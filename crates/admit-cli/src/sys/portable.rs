//! What takes the place of `mod.rs` on other systems than Linux, where signals keep their usual
//! effect. The ticket of a process that a signal ends stays until its lease runs out.

use std::{
    ffi::OsString,
    io::{self, Write, stdout},
    path::{Path, PathBuf},
    time::Duration,
};

use admit::scope::{Failure, FailureKind, block_on};

/// Only a host gate bounds its tickets.
pub(crate) const MAX_TICKETS: usize = usize::MAX;

pub(crate) fn find_dir(_: Option<&Path>) -> Result<PathBuf, Failure> {
    let message = "a host gate needs Linux; on this system, give --redis URL or set ADMIT_REDIS";
    Err(Failure::new(FailureKind::Unsupported, message))
}

pub(crate) fn prepare(_: &[OsString]) {}

pub(crate) fn user_name() -> Result<String, &'static str> {
    let name = ["USER", "USERNAME"].into_iter().find_map(|name| std::env::var(name).ok());
    name.ok_or("the gate has --key-by user, but neither USER nor USERNAME is set; give --key")
}

pub(crate) fn is_input_closed() -> bool {
    false
}

pub(crate) fn is_foreground<T>(_: T) -> bool {
    true
}

pub(crate) fn block_fatal() -> io::Result<()> {
    Ok(())
}

pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    work()
}

pub(crate) fn until_signal<F: Future>(future: F, _: impl FnOnce()) -> io::Result<F::Output> {
    Ok(block_on(future))
}

/// Prints each reading below the last.
pub(crate) struct Screen;

impl Screen {
    pub(crate) fn new() -> io::Result<Self> {
        Ok(Self)
    }

    pub(crate) fn show(&mut self, text: &str, time: Duration) -> io::Result<bool> {
        writeln!(stdout(), "{text}")?;
        std::thread::sleep(time);
        Ok(true)
    }
}
