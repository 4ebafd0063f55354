//! Getting a permit for `run` or `hold`, and telling the user how that goes.

mod deadlock;
pub(crate) mod wait;

use std::{process::ExitCode, time::Instant};

use admit::scope::{
    Change, Detail, Error, FailureKind, Settings, SharedGate, SharedPermit, Status, Store, Terms,
    block_on,
};
use admit_open::Builder;

use crate::{
    args::{Request, scope::Scope, values::weight_advice},
    exit::Result,
    gates::{self, brief, patience},
    job,
    output::{
        messages::{notice, say},
        progress::{place_in_queue, with_progress},
        refusal::{self, FORMAT, older_client},
        settings,
    },
};

pub(crate) struct Purpose<'a> {
    /// The label, unless the user gave one.
    pub(crate) label: String,
    /// The variable that needs the gate to have slots.
    pub(crate) slot_env: Option<&'a str>,
}

/// The inner error is the exit code, if the gate refuses or `wait` gives up.
pub(crate) fn admit(
    scope: &Scope,
    options: &Request,
    purpose: Purpose<'_>,
    mut wait: impl FnMut(&SharedGate, Terms) -> Result<Option<SharedPermit>>,
) -> Result<std::result::Result<(SharedGate, SharedPermit), ExitCode>> {
    let &Request { ref name, lease, replicas, timeout, .. } = options;
    if scope.redis().is_none() && (lease.is_some() || replicas.is_some()) {
        let remedy = "add --redis URL, or leave them out";
        return Err(format!("--lease and --replicas are for a cluster gate; {remedy}").into());
    }
    let asked = options.to_change(scope)?;
    let terms = terms(options, &purpose)?;
    // A gate without slots is of no use to `--slot-env`, so none is created for it.
    let lacks_slots = purpose.slot_env.is_some() && asked.slots.as_ref().is_none_or(Vec::is_empty);
    let initial = if lacks_slots { Change::default() } else { asked.clone() };
    let example = if lacks_slots { "--slots 0,1" } else { "--limit 4" };
    let creates = Settings::initial(&initial)?.is_some();
    let open = |builder: Builder| {
        let builder = lease.into_iter().fold(builder, Builder::lease);
        gates::open(scope, builder.replicas(replicas.unwrap_or(0)), patience(timeout))
    };
    loop {
        let start = Instant::now();
        let (gate, is_new) = gates::find_or_create(scope, name, &initial, example, open)?;
        if is_new && let Some(advice) = asked.slots.as_deref().and_then(weight_advice) {
            notice(format_args!("{name} is a new gate with one unit, since {advice}"));
        }
        let answer = prepare(scope, &gate, options, &asked, &purpose).and_then(|()| {
            let mut terms = terms.clone();
            terms.parent = job::find_parent(&gate)?;
            terms.timeout = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            let describe = |status: &Status| place_in_queue(name, status);
            with_progress(|| brief(gate.glance()), describe, options.verbose, || wait(&gate, terms))
        });
        let tell_wait = |has_queued: bool| {
            if options.verbose && has_queued {
                say(format_args!("{name}: waited {:.1}s", start.elapsed().as_secs_f64()));
            }
        };
        let error = match answer {
            Ok(None) => return Ok(Err(options.refused_exit_code.into())),
            Ok(Some(permit)) => {
                // The list may have been removed during the wait.
                require_slots(scope, name, &purpose, permit.slots())?;
                tell_wait(permit.queued());
                return Ok(Ok((gate, permit)));
            }
            Err(error) => error,
        };
        match error.downcast_ref::<Error>() {
            // Someone removed the gate just after it was found.
            Some(Error::Failed(failure)) if failure.kind() == FailureKind::NotFound && creates => {}
            Some(&Error::Refused(refusal)) => {
                tell_wait(refusal.queued());
                // A glance at an older gate may not say whose its tickets are.
                let status = brief(gate.glance()).and_then(|status| match status.format {
                    ..FORMAT => brief(gate.status()),
                    _ => Some(status),
                });
                return Ok(Err(refusal::report(refusal, scope, status.as_ref(), options).into()));
            }
            _ => return Err(error),
        }
    }
}

fn terms(options: &Request, purpose: &Purpose<'_>) -> Result<Terms> {
    let mut terms = Terms::default();
    (terms.weight, terms.key, terms.priority) =
        (options.weight.max(1), options.key.clone(), options.priority);
    (terms.label, terms.no_wait) =
        (Some(options.label.as_ref().unwrap_or(&purpose.label).clone()), options.no_wait);
    terms.check()?;
    Ok(terms)
}

/// Says what is worth saying before a wait, and fails if the wait would be in vain.
fn prepare(
    scope: &Scope,
    gate: &SharedGate,
    options: &Request,
    asked: &Change,
    purpose: &Purpose<'_>,
) -> Result<()> {
    let (name, patience) = (&options.name, patience(options.timeout));
    for warning in gate.warnings() {
        notice(warning);
    }
    let stored = block_on(gate.read(Detail::Settings, patience)).map_err(Error::from)?;
    require_slots(scope, name, purpose, &stored.slots)?;
    settings::mention_stored(scope, name, &stored.settings(), asked);
    // Such a wait is in no queue, so `admit status` could not explain it.
    if stored.format < FORMAT
        && !options.no_wait
        && let Ok(status) = gate.status().within(patience).blocking()
        && let Some(why) = older_client(&status)
    {
        notice(format_args!("waiting for {name}: {why}"));
    }
    Ok(())
}

fn require_slots(scope: &Scope, name: &str, purpose: &Purpose<'_>, slots: &[String]) -> Result<()> {
    let Some(variable) = purpose.slot_env.filter(|_| slots.is_empty()) else { return Ok(()) };
    let hint = scope.hint(format_args!("limit {name} --slots 0,1"));
    Err(format!("{name} has no slots to put in {variable}; name its units, as in {hint}").into())
}
