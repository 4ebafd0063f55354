//! Getting a permit for `run` or `hold`, and telling the user how that goes.

use std::{process::ExitCode, time::Instant};

use admit::{
    Priority, Reason, Refusal,
    scope::{Change, Status, Terms},
};
use admit_host::{Error, FailureKind, MAX_TICKETS};

use crate::{
    REFUSED, Result,
    args::Request,
    creation,
    gate::{Gate, Permit, Setup},
    nesting,
    progress::{place_in_line, with_progress},
    scope::Scope,
    screen::{notice, say},
    settings,
    sizes::Scale,
    values::weight_advice,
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
    mut wait: impl FnMut(&Gate, Terms) -> Result<Option<Permit>>,
) -> Result<std::result::Result<(Gate, Permit), ExitCode>> {
    let &Request { ref name, lease, replicas, timeout, .. } = options;
    if scope.redis().is_none() && (lease.is_some() || replicas.is_some()) {
        return Err(
            "--lease and --replicas are for a cluster gate; add --redis URL, or leave them out"
                .into(),
        );
    }
    let asked = options.to_change(scope)?;
    let terms = terms(options, &purpose)?;
    // A gate without slots is of no use to `--slot-env`, so none is created for it.
    let lacks_slots = purpose.slot_env.is_some() && asked.slots.as_ref().is_none_or(Vec::is_empty);
    let initial = if lacks_slots { Change::default() } else { asked.clone() };
    let example = if lacks_slots { "--slots 0,1" } else { "--limit 4" };
    loop {
        let start = Instant::now();
        let setup = Setup { settings: initial.clone(), lease, replicas, timeout };
        let (gate, is_new) = creation::find_or_create(scope, name, setup, example)?;
        if is_new && let Some(advice) = asked.slots.as_deref().and_then(weight_advice) {
            notice(format_args!("{name} is a new gate with one unit, since {advice}"));
        }
        let error = match prepare(scope, &gate, options, &asked, &purpose, &terms).and_then(|()| {
            let mut terms = terms.clone();
            terms.parent = nesting::find_parent(&gate)?;
            terms.timeout = timeout.map(|timeout| timeout.saturating_sub(start.elapsed()));
            with_progress(
                || gate.glance(),
                |status| place_in_line(name, status),
                options.verbose,
                || wait(&gate, terms),
            )
        }) {
            Ok(None) => return Ok(Err(options.refused_exit_code.into())),
            Ok(Some(permit)) => {
                // The list may have been removed during the wait.
                require_slots(scope, name, &purpose, permit.slots())?;
                if options.verbose && permit.queued() {
                    say(format_args!("{name}: waited {:.1}s", start.elapsed().as_secs_f64()));
                }
                return Ok(Ok((gate, permit)));
            }
            Err(error) => error,
        };
        match error.downcast_ref::<Error>() {
            // Someone removed the gate just after it was found.
            Some(Error::Failed(failure))
                if failure.kind() == FailureKind::NotFound && creation::creates(&initial) => {}
            Some(Error::Refused(refusal)) => {
                if options.verbose && refusal.queued() {
                    say(format_args!("{name}: waited {:.1}s", start.elapsed().as_secs_f64()));
                }
                let status = gate.glance();
                let why = explain(*refusal, scope, status.as_ref(), options);
                let text = format!("{name}: refused: {why}");
                // The flags are for a gate that is busy. These last until a person acts.
                match is_paused(status.as_ref())
                    || matches!(refusal.reason(), Reason::TooLarge | Reason::Closed)
                {
                    true => say(text),
                    false => notice(text),
                }
                let is_too_large = refusal.reason() == Reason::TooLarge;
                return Ok(Err(
                    if is_too_large { REFUSED } else { options.refused_exit_code }.into()
                ));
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
    gate: &Gate,
    options: &Request,
    asked: &Change,
    purpose: &Purpose<'_>,
    terms: &Terms,
) -> Result<()> {
    let name = &options.name;
    gate.server_warnings().into_iter().for_each(notice);
    if *asked != Change::default()
        || purpose.slot_env.is_some()
        || terms.priority != Priority::Normal
    {
        let stored = gate.settings().map_err(Error::from)?;
        require_slots(scope, name, purpose, &stored.slots)?;
        settings::mention_stored(scope, name, &stored, asked);
        // The request would do this itself, but could not warn until its wait was over.
        if terms.priority != Priority::Normal && !stored.is_upgraded {
            gate.change(Change { upgrade: Some(Upgrade::IfNeverShared), ..Change::default() })
                .map_err(Error::from)?;
            if !gate.settings().map_err(Error::from)?.is_upgraded {
                notice(priority_warning(name, &scope.hint(format_args!("upgrade {name}"))));
            }
        }
    }
    Ok(())
}

fn require_slots(scope: &Scope, name: &str, purpose: &Purpose<'_>, slots: &[String]) -> Result<()> {
    let Some(variable) = purpose.slot_env.filter(|_| slots.is_empty()) else { return Ok(()) };
    let hint = scope.hint(format_args!("limit {name} --slots 0,1"));
    Err(format!("{name} has no slots to put in {variable}; name its units, as in {hint}").into())
}

fn is_paused(status: Option<&Status>) -> bool {
    status.is_some_and(|status| status.stats.limit == 0)
}

fn explain(
    refusal: Refusal,
    scope: &Scope,
    status: Option<&Status>,
    Request { name, weight, key, .. }: &Request,
) -> String {
    let settings = || status.map(admit::scope::Settings::of);
    let paused =
        || format!("the gate is paused; {} resumes it", scope.hint(format_args!("limit {name} N")));
    match refusal.reason() {
        Reason::Closed => {
            format!("the gate is closed; {} opens it", scope.hint(format_args!("open {name}")))
        }
        Reason::QueueFull => {
            let full = match settings()
                .map(|settings| settings.max_waiting)
                .filter(|&most| most < MAX_TICKETS)
            {
                Some(most) => format!(
                    "the line is full, with --max-waiting {most}; try again later, or use a higher --priority"
                ),
                None => format!(
                    "the gate has {MAX_TICKETS} holders and waiters, which is the most; start fewer jobs at once"
                ),
            };
            if is_paused(status) { format!("{full}; also, {}", paused()) } else { full }
        }
        Reason::TooLarge => {
            let settings = settings();
            let own_cap = settings
                .as_ref()
                .zip(key.as_ref())
                .and_then(|(settings, key)| settings.keys.get(key)?.limit);
            let (bound, units, command) = match refusal.key_limited() {
                true if own_cap.is_some() => ("cap of its key", own_cap, "key"),
                true => ("cap for each key", settings.map(|settings| settings.per_key), "limit"),
                false => ("limit", settings.map(|settings| settings.limit), "limit"),
            };
            let show = |units: usize| Scale::for_limit(units).show(units);
            let which =
                units.map(|units| format!(", which is {}", show(units))).unwrap_or_default();
            format!(
                "--weight {} is above the {bound}{which}; lower it, or see `admit {command} --help`",
                show(*weight)
            )
        }
        _ if is_paused(status) => paused(),
        Reason::Full => {
            let why = status.and_then(|status| why_free_units_do_not_help(status, *weight));
            why.map_or(refusal.to_string(), |why| format!("{why}; wait, or try again later"))
        }
        _ => refusal.to_string(),
    }
}

/// The reason `Full` also stands for a gate that has free units, but not for this job.
fn why_free_units_do_not_help(Status { stats, .. }: &Status, weight: usize) -> Option<String> {
    let free = stats.limit.checked_sub(stats.in_use).filter(|&free| free > 0)?;
    let scale = Scale::for_limit(stats.limit);
    let usage = format!("{} of {} are in use", scale.show(stats.in_use), scale.show(stats.limit));
    if weight > free {
        return Some(format!("it needs {} units, and {usage}", scale.show(weight)));
    }
    (stats.waiting > 0).then(|| format!("{usage}, but other jobs are ahead of it"))
}
