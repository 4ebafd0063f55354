//! The `admit` command.

mod args;
mod arguments;
mod children;
mod completions;
mod control;
mod creation;
mod deadlock;
mod gate;
mod guard;
mod hold;
mod job;
mod leased;
#[cfg(test)]
mod manual;
mod nesting;
mod progress;
mod prometheus;
mod render;
mod request;
mod run;
mod scope;
mod screen;
mod settings;
mod signals;
mod sizes;
mod status;
mod stop;
mod usage;
mod values;
mod waiting;
mod watch;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::Parser;

use crate::args::{Action, Args, Run};

/// The gate said no, or a drain timed out. It is `EX_TEMPFAIL` of sysexits.h.
const REFUSED: u8 = 75;
/// admit itself failed, as with `env` and `timeout`.
const FAILED: u8 = 125;

type Result<T = ExitCode> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> ExitCode {
    arguments::hide_passwords();
    let mut arguments = arguments::GIVEN.iter().cloned();
    let is_guard = arguments.next().is_some_and(|name| name == guard::NAME);
    signals::exit_on_signals_if_first_process();
    signals::fail_writes_past_the_size_limit();
    let mut arguments = arguments.peekable();
    let result = match arguments.next_if(|first| first == completions::LIST_GATES) {
        Some(_) => completions::list_gates(arguments),
        None if is_guard => guard::main(arguments),
        None => command(),
    };
    result.unwrap_or_else(|error| {
        if error.downcast_ref::<io::Error>().is_none_or(|e| e.kind() != io::ErrorKind::BrokenPipe) {
            screen::say(screen::without_urls(&error.to_string()));
        }
        ExitCode::from(FAILED)
    })
}

fn command() -> Result {
    let Args { scope, action } =
        match Args::try_parse_from(values::join_slots(arguments::GIVEN.iter().cloned())) {
            Ok(args) => args,
            Err(error) => return Ok(usage::report(error)),
        };
    if let Action::Run(Run { request, .. }) | Action::Hold(request) = &action {
        screen::set_quiet(request.quiet);
    }
    if !matches!(action, Action::Completions { .. } | Action::Man | Action::Status { .. }) {
        scope.check()?;
    }
    match action {
        Action::Run(options) => run::run(&scope, options),
        Action::Hold(options) => hold::hold(&scope, &options),
        Action::Status { name, json, prometheus, watch } => {
            status::show(&scope, name.as_deref(), status::Form::of(json, prometheus), watch)
        }
        Action::Limit(options) => settings::limit(&scope, &options),
        Action::Key(options) => settings::key(&scope, options),
        Action::Upgrade { name } => settings::upgrade(&scope, &name),
        Action::Man => {
            Ok(io::stdout().write_all(include_bytes!("../admit.1")).map(|()| ExitCode::SUCCESS)?)
        }
        Action::Drain { name, timeout } => control::drain(&scope, &name, timeout),
        Action::Open { name } => control::open(&scope, &name),
        Action::Evict { name, ticket, force } => control::evict(&scope, &name, ticket, force),
        Action::Remove { name } => control::remove(&scope, &name),
        Action::Completions { shell } => completions::script(shell),
    }
}
