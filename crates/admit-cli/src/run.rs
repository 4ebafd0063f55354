//! `admit run`.

use std::{
    ffi::OsStr,
    path::Path,
    process::{Command, ExitCode},
};

use admit::scope::printable;

use crate::{
    Result,
    args::Run,
    children,
    gate::{Gate, Permit},
    job::{self, Job},
    leased, nesting,
    request::{self, Purpose},
    scope::Scope,
    screen::say,
    signals::{Signals, end_like},
    values,
};

pub(crate) fn run(scope: &Scope, Run { request, slot_env, command: job }: Run) -> Result {
    if let Some(variable) = assigned_variable(&job[0]) {
        say(format_args!(
            "the command starts by setting {variable}, which only a shell can do; \
             put `env` before it, as in `-- env {variable}=... COMMAND`"
        ));
        return Ok(ExitCode::from(127));
    }
    let purpose = Purpose { label: label(&job[0]), slot_env: slot_env.as_deref() };
    let wait = |gate: &Gate, terms| nesting::acquire_blocking(gate, terms).map(Some);
    let (gate, permit) = match request::admit(scope, &request, purpose, wait)? {
        Ok(admitted) => admitted,
        Err(code) => return Ok(code),
    };
    let set_variables =
        |command: &mut Command| set_variables(command, &gate, &permit, slot_env.as_deref());
    let ending = match &permit {
        Permit::Host(permit) => {
            let mut command = Command::new(&job[0]);
            set_variables(command.args(&job[1..]));
            let signals = Signals::take_over(&mut command)?;
            let inherited = children::adopt_orphans()?;
            match permit.spawn(command) {
                Ok(child) => Job::new(&child, inherited, &|pid| permit.keep_for(pid.as_raw()))
                    .wait(&signals)?,
                Err(error) => return Ok(job::not_started(&job[0], error).into()),
            }
        }
        Permit::Cluster(leased, lease) => leased::run(leased, *lease, &job, set_variables)?
            .ok_or_else(|| {
                format!(
                    "{}: the job was ended, since its lease was lost: {}",
                    request.name,
                    permit.why_lost()
                )
            })?,
    };
    permit.release();
    Ok(end_like(ending).into())
}

/// The `NAME` of a program that is written as `NAME=VALUE`.
fn assigned_variable(program: &OsStr) -> Option<String> {
    let text = program.to_string_lossy();
    let (name, _) = text.trim_start().split_once('=')?;
    values::is_variable(name).then(|| name.into())
}

/// The program's name alone, since arguments may hold secrets. So may a whole command that was
/// given as one word by mistake.
fn label(program: &OsStr) -> String {
    let text = program.to_string_lossy();
    let path = match text.split_whitespace().next() {
        Some(first) if first != text && !Path::new(program).exists() => first,
        _ => &text,
    };
    printable(&Path::new(path).file_name().unwrap_or_default().to_string_lossy())
}

/// One that does not apply is removed, since it may have come from an outer run.
fn set_variables(command: &mut Command, gate: &Gate, permit: &Permit, slot_env: Option<&str>) {
    let slots = Some(permit.slots().join(",")).filter(|slots| !slots.is_empty());
    let variables = [
        (nesting::VARIABLE, Some(nesting::with_ticket(gate, permit.ticket()))),
        ("ADMIT_TICKET", Some(permit.ticket().to_string())),
        ("ADMIT_WEIGHT", Some(permit.weight().to_string())),
        ("ADMIT_TOKEN", permit.token().map(|token| token.to_string())),
        ("ADMIT_SLOTS", slots.clone()),
    ];
    for (name, value) in variables.into_iter().chain(slot_env.map(|name| (name, slots))) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}
