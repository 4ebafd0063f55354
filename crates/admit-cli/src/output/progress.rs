//! A line on the terminal that follows a gate during a wait.

use std::{
    io::{IsTerminal, Write, stderr},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use admit::{
    policy::{Spent, Standing, Turns, decide},
    scope::{Entry, Settings, Status},
};

use super::{
    messages::{is_quiet, say},
    pause::Paused,
    rates,
};
use crate::{
    args::sizes::Scale,
    sys::{is_foreground, without_signals},
};

const INTERVAL: Duration = Duration::from_millis(300);
/// The interval grows with each so many waiters, so that together they read the gate at a fixed
/// rate.
const WAITERS_PER_INTERVAL: usize = 10;

/// Runs `wait`. If that takes a while and standard error is a terminal, a line there follows the
/// gate. If it is none and `is_verbose`, the line is printed once.
pub(crate) fn with_progress<T>(
    read: impl Fn() -> Option<Status> + Send,
    describe: impl Fn(&Status) -> Option<String> + Send,
    is_verbose: bool,
    wait: impl FnOnce() -> T,
) -> T {
    let is_terminal = stderr().is_terminal();
    if is_quiet() || !(is_terminal || is_verbose) {
        return wait();
    }
    let (done, waiting) = mpsc::channel::<()>();
    let follow = move || {
        let (mut shown, mut interval) = (false, INTERVAL);
        while waiting.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            // A job in the background must not write over the shell's prompt.
            let Some(status) = is_foreground(stderr()).then(&read).flatten() else { continue };
            interval =
                INTERVAL * (status.stats.waiting / WAITERS_PER_INTERVAL).clamp(1, 1000) as u32;
            if let Some(line) = describe(&status) {
                if !is_terminal {
                    return say(line);
                }
                // Wrapping is off while it is written, so that it stays one line.
                let _ =
                    stderr().write_all(format!("\r\x1b[K\x1b[?7ladmit: {line}\x1b[?7h").as_bytes());
                shown = true;
            }
        }
        if shown {
            let _ = stderr().write_all(b"\r\x1b[K");
        }
    };
    thread::scope(|scope| {
        // Without the thread there is no line, and nothing worse.
        let _ = without_signals(|| thread::Builder::new().spawn_scoped(scope, follow));
        let result = wait();
        drop(done);
        result
    })
}

/// This process's place in the queue of the gate `name`, and why it waits.
pub(crate) fn place_in_queue(name: &str, key: Option<&str>, status: &Status) -> Option<String> {
    let Status { stats, holders, waiters, .. } = status;
    let scale = Scale::for_limit(stats.limit);
    // The store has said who waits for a rate, so the policy is asked only about units.
    let settings = Settings { closed: false, rates: Vec::new(), ..status.settings() };
    let usage = format!("{} of {} in use", scale.show(stats.in_use), scale.show(stats.limit));
    let among = |count| match count {
        1 => "the only waiter".into(),
        count => format!("one of {count} waiters"),
    };
    let paused = Paused::longest(status, key).map(|paused| paused.to_string());
    let is_own = |&n: &usize| waiters[n].pid == Some(std::process::id());
    let place = match Vec::from_iter((0..waiters.len()).filter(is_own))[..] {
        [place] => place,
        [] if !waiters.is_empty() || stats.waiting == 0 => return None,
        // A long queue is not listed, and waiters on other hosts may have the same PID.
        _ => {
            let why = paused.map(|paused| format!("; {paused}")).unwrap_or_default();
            return Some(format!("waiting for {name}: {}, {usage}{why}", among(stats.waiting)));
        }
    };
    let entries = || holders.iter().chain(waiters).enumerate();
    let tickets = entries().map(|(n, entry)| entry.for_policy(n < holders.len()));
    let (rules, tickets) = (settings.rules(0), Vec::from_iter(tickets));
    let decision = decide(&rules, Turns::default(), Spent::default(), &tickets);
    let (own, index) = (&waiters[place], holders.len() + place);
    let front =
        decision.front.filter(|&front| front != index).map(|front| &waiters[front - holders.len()]);
    let free = stats.limit.saturating_sub(stats.in_use);
    // A key's own rate holds up nobody of another key.
    let holds_up_own = |other: &&Entry| {
        let rate = other.rate_wait.and_then(|(index, _)| status.rates.get(index));
        rate.is_some_and(|rate| !rate.per_key || other.key == own.key)
    };
    let ahead = if status.fair { &waiters[..] } else { &waiters[..place] };
    let rate_ahead = ahead.iter().find(holds_up_own).and_then(|it| rates::wait_of(it, status));
    let own_rate = rates::wait_of(own, status).map(|wait| format!("it {wait}"));
    let reason = match (decision.standings[index], front) {
        _ if stats.limit == 0 => "the limit is 0".into(),
        (Standing::Waits(refusal), _) if refusal.key_limited() => {
            format!("its key is at its cap of {}", scale.show(rules.cap(tickets[index].key)))
        }
        _ if free == 0 => "the gate is full".into(),
        _ if own.weight <= free && rate_ahead.is_some() => {
            format!("a job ahead {}", rate_ahead.unwrap_or_default())
        }
        // A status does not say whose turn it is on a fair gate.
        _ if status.fair && own.weight <= free => {
            "the free units are kept for a heavier job".into()
        }
        (_, Some(front)) if own.weight <= free => {
            format!("a job of weight {} is ahead", scale.show(front.weight))
        }
        _ => format!("it needs {} units", scale.show(own.weight)),
    };
    let reason = paused.or(own_rate.filter(|_| stats.limit > 0)).unwrap_or(reason);
    // On a fair gate, the order of arrival says little of who is next.
    let place = match status.fair {
        true => among(waiters.len()),
        false => format!("place {} of {} in the queue", place + 1, waiters.len()),
    };
    Some(format!("waiting for {name}: {place}, {usage}; {reason}"))
}
