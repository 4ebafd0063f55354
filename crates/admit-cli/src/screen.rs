//! What admit itself writes to standard error.

use std::{
    fmt::Display,
    io::{Write, stderr},
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use nix::unistd::{getpgrp, tcgetpgrp};

/// Relaxed: it is set before any thread starts.
static IS_QUIET: AtomicBool = AtomicBool::new(false);

pub(crate) fn set_quiet(is_quiet: bool) {
    IS_QUIET.store(is_quiet, Relaxed);
}

pub(crate) fn is_quiet() -> bool {
    IS_QUIET.load(Relaxed)
}

/// Says something that is no failure, unless `--quiet` was given.
pub(crate) fn notice(message: impl Display) {
    if !is_quiet() {
        say(message);
    }
}

/// One line in one write, so that the lines of many wrappers do not mix. It never fails.
pub(crate) fn say(message: impl Display) {
    let _ = stderr().write_all(format!("admit: {message}\n").as_bytes());
}

/// Whether this process may use the terminal, or must leave it to the shell's foreground job.
pub(crate) fn is_foreground(terminal: impl AsFd) -> bool {
    tcgetpgrp(terminal).ok().is_none_or(|group| group == getpgrp())
}

/// An error may quote a misplaced argument, and a URL may hold a password.
pub(crate) fn without_urls(text: &str) -> String {
    let arguments =
        crate::arguments::GIVEN.iter().map(|argument| argument.to_string_lossy().into_owned());
    arguments.fold(text.into(), |text: String, argument| {
        let Some((_, secret)) =
            argument.split_once("://").filter(|_| argument.contains(['@', '?']))
        else {
            return text;
        };
        // A long one is quoted only in part.
        let starts = (1..=secret.len()).rev().filter_map(|length| secret.get(..length));
        let quoted = starts
            .take_while(|start| start.len() > 4)
            .find(|start| text.contains(&format!("://{start}")));
        quoted.map_or(text.clone(), |start| text.replace(&format!("://{start}"), "://***"))
    })
}
