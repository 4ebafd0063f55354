//! Getting a permit for `run` or `hold`, and telling the user how that goes.

mod deadlock;
mod declaration;
pub(crate) mod wait;

use std::{process::ExitCode, sync::Arc, time::Instant};

use admit::scope::{
    Change, Detail, Error, FailureKind, KeyBy, Settings, SharedGate, Status, Store, StorePermit,
    Terms, block_on,
};
use admit_open::Builder;

use crate::{
    args::{self, Request, scope::Scope, values},
    exit::Result,
    gates::{self, brief, patience},
    job,
    output::{
        messages::{notice, say},
        progress::{place_in_queue, with_progress},
        rates,
        refusal::{self, FORMAT, older_client},
    },
    sys,
};

pub(crate) struct Purpose<'a> {
    /// The label, unless the user gave one.
    pub(crate) label: String,
    /// The variable that needs the gate to have slots.
    pub(crate) slot_env: Option<&'a str>,
}

/// A request that has its permit.
pub(crate) struct Admitted {
    pub(crate) gate: SharedGate,
    pub(crate) permit: StorePermit,
    /// The gate's variable for slots, as it was before the request.
    slot_env: Option<String>,
}

impl Admitted {
    /// The variable in which the gate gives each job its slots, if this one has any.
    pub(crate) fn stored_slot_env(&self) -> Result<Option<String>> {
        if self.permit.slots().is_empty() {
            return Ok(None);
        }
        // An operator may have set it during the wait.
        let now = self.permit.queued().then(|| brief(self.gate.settings())).flatten();
        let Some(variable) = now.map_or(self.slot_env.clone(), |now| now.slot_env) else {
            return Ok(None);
        };
        // A program may have stored any text.
        let name = self.gate.name();
        let refuse = |why| format!("{name} has --slot-env {variable}, which is not allowed: {why}");
        Ok(Some(values::stored_variable(&variable).map_err(refuse)?))
    }
}

/// The inner error is the exit code, if the gate refuses or `wait` gives up.
pub(crate) fn admit(
    scope: &Scope,
    options: &Request,
    purpose: Purpose<'_>,
    mut wait: impl FnMut(&SharedGate, Terms) -> Result<Option<StorePermit>>,
) -> Result<std::result::Result<Admitted, ExitCode>> {
    let &Request { ref name, lease, replicas, timeout, .. } = options;
    if scope.redis().is_none() && (lease.is_some() || replicas.is_some()) {
        let remedy = "add --redis URL, or leave them out";
        return Err(format!("--lease and --replicas are for a cluster gate; {remedy}").into());
    }
    let asked = options.to_change(scope)?;
    let terms = terms(options, &purpose)?;
    // Such a job could never run, so it must not create a gate or change one.
    let own_rates = asked.rates.as_deref().unwrap_or_default();
    if let Some(why) = rates::missing_costs(own_rates, &terms.costs) {
        return Err(format!("{name}: {why}").into());
    }
    // A gate without slots is of no use to `--slot-env`, so none is created for it.
    let lacks_slots = purpose.slot_env.is_some() && asked.slots.as_ref().is_none_or(Vec::is_empty);
    let initial = if lacks_slots { Change::default() } else { asked.clone() };
    let example = if lacks_slots { "--slots 0,1" } else { "--limit 4" };
    let creates = Settings::initial(&initial, 0)?.is_some();
    let open = |builder: Builder| {
        let builder = lease.into_iter().fold(builder, Builder::lease);
        gates::open(scope, builder.replicas(replicas.unwrap_or(0)), patience(timeout))
    };
    loop {
        let start = Instant::now();
        let (gate, is_new) = gates::find_or_create(scope, name, &initial, example, open)?;
        if is_new && let Some(advice) = options.weight_advice() {
            notice(format_args!("{name} is a new gate with one unit, since {advice}"));
        }
        let (mut key, mut slot_env) = (terms.key.clone(), None);
        let answer = prepare(&gate, options).and_then(|stored| {
            let declared = declaration::to_make(options, &asked, &stored).map(Arc::new);
            let declared_slots = declared.as_ref().and_then(|change| change.slots.as_ref());
            if declared_slots.is_none_or(Vec::is_empty) {
                require_slots(scope, name, &purpose, &stored.slots)?;
            }
            if key.is_none() && stored.key_by == KeyBy::User {
                key = Some(sys::user_name()?);
            }
            slot_env.clone_from(&stored.slot_env);
            let mut terms = terms.clone();
            (terms.key, terms.declaration) = (key.clone(), declared.clone());
            terms.parent = job::find_parent(&gate)?;
            terms.timeout = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            let describe = |status: &Status| place_in_queue(name, key.as_deref(), status);
            let glance = || brief(gate.glance());
            let wait = || with_progress(glance, describe, options.verbose, || wait(&gate, terms));
            declaration::with_notice(scope, &gate, &stored, declared.as_deref(), wait)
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
                return Ok(Ok(Admitted { gate, permit, slot_env }));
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
                let code =
                    refusal::report(refusal, scope, status.as_ref(), options, key.as_deref());
                return Ok(Err(code.into()));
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
    terms.costs = args::rates::costs(&options.costs)?;
    terms.check()?;
    Ok(terms)
}

/// Reads the settings, and says what is worth saying before a wait.
fn prepare(gate: &SharedGate, options: &Request) -> Result<Status> {
    let (name, patience) = (&options.name, patience(options.timeout));
    for warning in gate.warnings() {
        notice(warning);
    }
    let stored = block_on(gate.read(Detail::Settings, patience)).map_err(Error::from)?;
    // Such a wait is in no queue, so `admit status` could not explain it.
    if stored.format < FORMAT
        && !options.no_wait
        && !stored.closed
        && (stored.stats.limit == 0 || options.weight <= stored.stats.limit)
        && let Ok(status) = gate.status().within(patience).blocking()
        && let Some(why) = older_client(&status)
    {
        notice(format_args!("waiting for {name}: {why}"));
    }
    Ok(stored)
}

fn require_slots(scope: &Scope, name: &str, purpose: &Purpose<'_>, slots: &[String]) -> Result<()> {
    let Some(variable) = purpose.slot_env.filter(|_| slots.is_empty()) else { return Ok(()) };
    let hint = scope.hint(format_args!("limit {name} --slots 0,1"));
    Err(format!("{name} has no slots to put in {variable}; name its units, as in {hint}").into())
}
