//! Running a job under a permit, which is bound to it in a different way in each store. It needs
//! Linux, and `unsupported.rs` takes its place on other systems.

mod ancestors;
mod children;
mod guard;
mod leased;
mod running;
mod stop;

use std::{ffi::OsString, process::Command};

use admit::scope::{SharedGate, StorePermit};
use admit_host::HostGate;
use admit_redis::ClusterGate;

pub(crate) use self::ancestors::{enclosing_ticket, find_parent};
use self::running::Job;
use crate::{
    exit::Result,
    gates,
    sys::{
        signals::{Signals, end_like},
        vfork,
    },
};

/// Fails on a system that cannot run jobs.
pub(crate) fn check_system() -> Result<()> {
    Ok(())
}

/// Does a guard's work, if this process was started as one.
pub(crate) fn guard_if_asked(arguments: &[OsString]) -> Option<Result> {
    let (name, rest) = arguments.split_first()?;
    (name == children::GUARD).then(|| guard::main(rest.iter().cloned()))
}

/// Whether a ticket of this gate goes as soon as its process dies.
pub(crate) fn ticket_dies_with_process(gate: &SharedGate) -> bool {
    gate.downcast_ref::<HostGate>().is_some()
}

/// Runs `job`, releases the permit, and ends as the job did.
pub(crate) fn run(
    gate: &SharedGate,
    permit: StorePermit,
    job: &[OsString],
    slot_env: &[String],
) -> Result {
    let set_variables = |command: &mut Command| set_variables(command, gate, &permit, slot_env);
    let ending = if let Some(permit) = permit.downcast_ref::<admit_host::Permit>() {
        let mut command = Command::new(&job[0]);
        set_variables(command.args(&job[1..]));
        let (signals, restore) = Signals::take_over_for_child()?;
        let inherited = children::adopt_orphans()?;
        let started = permit.spawn_with(|keep_permit| {
            // SAFETY: both functions make only system calls, and each of this program's handlers
            // ends the process.
            unsafe { vfork::spawn(&command, || restore().and_then(|()| keep_permit())) }
        });
        let child = match started {
            Ok(child) => child,
            Err(error) => return Ok(running::not_started(&job[0], error).into()),
        };
        Job::new(child, inherited, &|pid| permit.keep_for(pid.as_raw())).wait(&signals)?
    } else {
        let cluster = gate.downcast_ref::<ClusterGate>().zip(permit.downcast_ref());
        let (cluster, lease) = cluster.ok_or("this gate's store cannot run jobs")?;
        leased::run(lease, cluster.lease(), job, set_variables)?.ok_or_else(|| {
            let why = gates::why_lost(&permit);
            format!("{}: the job was ended, since its lease was lost: {why}", gate.name())
        })?
    };
    gates::release(permit);
    Ok(end_like(ending).into())
}

/// One that does not apply is removed, since it may have come from an outer run.
fn set_variables(
    command: &mut Command,
    gate: &SharedGate,
    permit: &StorePermit,
    slot_env: &[String],
) {
    let slots = Some(permit.slots().join(",")).filter(|slots| !slots.is_empty());
    let ticket = permit.ticket().unwrap_or_default();
    let variables = [
        (ancestors::VARIABLE, Some(ancestors::with_ticket(gate, ticket))),
        ("ADMIT_TICKET", Some(ticket.to_string())),
        ("ADMIT_WEIGHT", Some(permit.weight().to_string())),
        ("ADMIT_TOKEN", permit.token().map(|token| token.to_string())),
        ("ADMIT_SLOTS", slots.clone()),
    ];
    let for_slots = slot_env.iter().map(|name| (name.as_str(), slots.clone()));
    for (name, value) in variables.into_iter().chain(for_slots) {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
}
