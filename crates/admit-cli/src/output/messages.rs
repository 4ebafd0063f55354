//! What admit itself tells the user.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write, stderr, stdout},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::args::GIVEN;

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

pub(crate) fn is_watched() -> bool {
    stdout().is_terminal() || stderr().is_terminal()
}

/// Tells a person what has been done. A script gets only the exit status.
pub(crate) fn confirm(text: String) -> io::Result<()> {
    if stdout().is_terminal() {
        writeln!(stdout(), "{text}")?;
    } else if stderr().is_terminal() {
        say(text);
    }
    Ok(())
}

/// An error may quote a misplaced argument, and a URL may hold a password.
pub(crate) fn without_urls(text: &str) -> String {
    let arguments = GIVEN.iter().map(|argument| argument.to_string_lossy().into_owned());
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
