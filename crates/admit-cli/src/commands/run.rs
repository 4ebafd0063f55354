//! `admit run`.

use std::{ffi::OsStr, path::Path, process::ExitCode};

use admit::scope::{SharedGate, printable};

use crate::{
    args::{Run, scope::Scope, values},
    exit::Result,
    gates, job,
    output::messages::say,
    request::{self, Purpose, wait},
};

pub(crate) fn run(scope: &Scope, Run { request, slot_env, command }: Run) -> Result {
    job::check_system()?;
    if let Some(variable) = assigned_variable(&command[0]) {
        say(format_args!(
            "the command starts by setting {variable}, which only a shell can do; \
             put `env` before it, as in `-- env {variable}=... COMMAND`"
        ));
        return Ok(ExitCode::from(127));
    }
    let purpose = Purpose { label: label(&command[0]), slot_env: slot_env.as_deref() };
    let wait = |gate: &SharedGate, terms| wait::acquire_blocking(gate, terms).map(Some);
    match request::admit(scope, &request, purpose, wait)? {
        Ok(admitted) => {
            let variables = match admitted.stored_slot_env() {
                Ok(stored) => Vec::from_iter(stored.into_iter().chain(slot_env)),
                Err(error) => {
                    gates::release(admitted.permit);
                    return Err(error);
                }
            };
            job::run(&admitted.gate, admitted.permit, &command, &variables)
        }
        Err(code) => Ok(code),
    }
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
