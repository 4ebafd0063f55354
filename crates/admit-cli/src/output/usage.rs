//! What to say when the command line cannot be read.

use std::{
    io::{Write, stderr},
    process::ExitCode,
};

use clap::error::{ContextKind, ContextValue, ErrorKind};

use super::messages;
use crate::exit::FAILED;

/// Prints an error of clap's, or the help or the version.
pub(crate) fn report(mut error: clap::Error) -> ExitCode {
    let has = |word: &str| std::env::args_os().any(|argument| argument == word);
    let lacks_dashes = error.use_stderr() && has("run") && !has("--");
    let invalid =
        [ContextKind::InvalidArg, ContextKind::InvalidSubcommand].into_iter().find_map(|kind| {
            match error.get(kind)? {
                ContextValue::String(word) => Some(word.clone()),
                _ => None,
            }
        });
    let hint = match invalid.as_deref() {
        _ if lacks_dashes => {
            Some("put `--` before the command, as in `admit run builds -j 4 -- make`")
        }
        Some("-j" | "--limit") if has("limit") => {
            Some("give the limit after the gate's name, as in `admit limit builds 2`")
        }
        Some("list" | "ls") if error.kind() == ErrorKind::InvalidSubcommand => {
            Some("`admit status` lists the gates")
        }
        _ => None,
    };
    let is_unknown = error.kind() == ErrorKind::UnknownArgument;
    if hint.is_some() && (is_unknown || !lacks_dashes) {
        // clap would suggest a `--` before the flag, or a subcommand of a similar name.
        error.remove(ContextKind::Suggested);
        error.remove(ContextKind::SuggestedSubcommand);
        if invalid.is_some_and(|word| !word.starts_with('-')) {
            error.remove(ContextKind::SuggestedArg);
        }
    }
    let text = error.to_string();
    let _ = match messages::without_urls(&text) {
        clean if clean == text => error.print(),
        clean => stderr().write_all(clean.as_bytes()),
    };
    if let Some(hint) = hint {
        messages::say(hint);
    }
    // clap's 2 could be taken for the job's own status.
    ExitCode::from(if error.use_stderr() { FAILED } else { 0 })
}
