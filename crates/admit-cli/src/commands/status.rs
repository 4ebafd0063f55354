//! `admit status`.

use std::{
    io::{ErrorKind, IsTerminal, Write, stdout},
    process::ExitCode,
    thread,
    time::Duration,
};

use admit::scope::{Failure, FailureKind, SharedGate, Status, Store};
use serde_json::Value;

use crate::{
    args::scope::{Location, Scope},
    exit::{FAILED, Result},
    gates::{self, ask},
    output::{
        messages::say,
        prometheus::to_prometheus,
        render::{to_json, to_text},
    },
    sys::Screen,
};

const INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    Text,
    Json,
    Prometheus,
}

/// What to print, and the failures of the gates that could not be read.
type Reading = (String, Vec<Failure>);

pub(super) fn show(scope: &Scope, name: Option<&str>, form: Form, watch: bool) -> Result {
    let shown = scope.check().and_then(|()| try_to_show(scope, name, form, watch));
    if shown.is_err() && form == Form::Prometheus {
        // With no output, the series would vanish and no alert would fire.
        stdout().write_all(to_prometheus(&[], &[name.unwrap_or_default().into()]).as_bytes())?;
    }
    shown
}

fn try_to_show(scope: &Scope, name: Option<&str>, form: Form, watch: bool) -> Result {
    let one = name.map(|name| gates::find(scope, name)).transpose()?;
    for warning in one.iter().flat_map(Store::warnings) {
        say(warning);
    }
    let read = || read(scope, name.zip(one.as_ref()), form);
    let mut reading = read()?;
    let mut screen =
        (watch && form == Form::Text && stdout().is_terminal()).then(Screen::new).transpose()?;
    loop {
        let (text, failures) = reading;
        let code = ExitCode::from(if failures.is_empty() { 0 } else { FAILED });
        if let Some(screen) = &mut screen {
            let failures = String::from_iter(failures.iter().map(|why| format!("admit: {why}\n")));
            if !screen.show(&(failures + &text), INTERVAL)? {
                return Ok(code);
            }
        } else {
            for failure in failures {
                say(failure);
            }
            match stdout().write_all(text.as_bytes()) {
                // Its reader has seen enough.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(code),
                written => written?,
            }
            if !watch {
                return Ok(code);
            }
            thread::sleep(INTERVAL);
        }
        reading = match read() {
            // An outage is when an operator watches.
            Err(failure) if failure.kind() == FailureKind::Unavailable => {
                (String::new(), vec![failure])
            }
            reading => reading?,
        };
    }
}

fn read(
    scope: &Scope,
    one: Option<(&str, &SharedGate)>,
    form: Form,
) -> std::result::Result<Reading, Failure> {
    let location = scope.location()?;
    if let Some((name, gate)) = one {
        let status = ask(gate.status())?;
        let text = match form {
            Form::Text => to_text(scope, name, &status),
            Form::Json => format!("{}\n", to_json(name, &status, &location)),
            Form::Prometheus => to_prometheus(&[(name.into(), status)], &[]),
        };
        return Ok((text + &footer(form, &location), Vec::new()));
    }
    // One damaged gate hides no other.
    let (mut gates, mut failures) = (Vec::<(String, Status)>::new(), Vec::new());
    let mut unreadable = Vec::new();
    for name in gates::names(scope)? {
        match gates::find(scope, &name).and_then(|gate| ask(gate.status())) {
            Ok(status) => gates.push((name, status)),
            Err(failure) if failure.kind() == FailureKind::NotFound => {}
            Err(failure) => {
                failures.push(failure);
                unreadable.push(name);
            }
        }
    }
    let text = if form == Form::Prometheus {
        to_prometheus(&gates, &unreadable)
    } else if form == Form::Json {
        let objects = gates.iter().map(|(name, status)| to_json(name, status, &location));
        format!("{}\n", Value::from_iter(objects))
    } else if gates.is_empty() && failures.is_empty() {
        let create = format!("`admit run NAME --limit N{} -- COMMAND`", scope.flags());
        return Ok((format!("no gates {location}; {create} creates one\n"), failures));
    } else {
        Vec::from_iter(gates.iter().map(|(name, status)| to_text(scope, name, status))).join("\n")
    };
    Ok((text + &footer(form, &location), failures))
}

/// The last line, which says where the gates were read. In JSON each gate says that itself.
fn footer(form: Form, location: &Location) -> String {
    match form {
        Form::Text => format!("stored {location}\n"),
        Form::Prometheus => format!("# The gates are stored {location}\n"),
        Form::Json => String::new(),
    }
}
