//! `admit settle`.

use admit::scope::SharedGate;

use crate::{
    args::{Settle, rates, scope::Scope},
    exit::Result,
    gates::{self, ask},
    job,
    output::messages::notice,
};

pub(super) fn settle(scope: &Scope, Settle { name, costs, ticket }: &Settle) -> Result {
    let costs = rates::costs(costs)?;
    if ticket.is_none() && std::env::var_os("ADMIT_TICKET").is_none() {
        return Err("`admit settle` works inside a job of `admit run`, and ADMIT_TICKET is not \
                    set; for a permit of `admit hold`, add --ticket N"
            .into());
    }
    let gate = gates::find(scope, name)?;
    let (ticket, rates) = match *ticket {
        Some(ticket) => (ticket, ask(gate.rates())?),
        None => own_ticket(&gate)?,
    };
    for (unit, cost) in costs.iter() {
        if !ask(gate.settle(ticket, unit, cost))? {
            return Err(too_late(name, ticket).into());
        }
        // An operator may have removed the rate, which must not fail the job.
        if !rates.iter().any(|rate| rate.unit.as_deref() == Some(unit)) {
            notice(format_args!("{name} has no rate of {unit}, so that cost counts for nothing"));
        }
    }
    Ok(0.into())
}

/// `ADMIT_TICKET` alone does not say which gate it is of, and each gate numbers its own tickets.
/// So the job's wrapper must be the holder of that ticket in this gate.
fn own_ticket(gate: &SharedGate) -> Result<(u64, Vec<admit::RateUsage>)> {
    let (name, status) = (gate.name(), ask(gate.status())?);
    match job::enclosing_ticket(gate, &status.holders) {
        Some((ticket, true)) => Ok((ticket, status.rates)),
        Some((ticket, false)) => Err(too_late(name, ticket).into()),
        None => Err(format!(
            "this is not a job of the gate {name}; check the name, and give the same --dir or \
             --redis as to `admit run`, or add --ticket N"
        )
        .into()),
    }
}

fn too_late(name: &str, ticket: u64) -> String {
    format!(
        "ticket {ticket} holds no permit of {name}, so its estimate stands; \
         settle before the job ends, with the same --dir or --redis as the job"
    )
}
