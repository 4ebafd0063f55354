//! Finding the nested requests that can never be admitted, from a gate's status.
//!
//! A holder is *blocked* while a request that is nested in it waits, at any depth. Every other
//! holder finishes in time. Each nested waiter applies the same rule, so they agree on who gives
//! up.

use std::collections::{BTreeSet, HashMap, HashSet};

use admit::{
    UNLIMITED,
    policy::{Rules, Spent, Standing, Turns, decide},
    scope::{Entry, PausedUntil, Status},
};

/// Why a nested request must give up.
pub(crate) enum Deadlock<'a> {
    /// It could only wait for its own ancestors, of which this is the nearest.
    Ancestor(&'a Entry),
    /// It is the newest request in a circle of these holders, who all wait for one.
    Circle(Vec<&'a Entry>),
}

/// The deadlock that the waiter `own` must end by giving up, if there is one.
pub(crate) fn find<'a>(status: &'a Status, own: &Entry) -> Option<Deadlock<'a>> {
    let mut settings = status.settings();
    // Time or an operator ends a pause or a limit of 0, so a wait for that is no deadlock.
    settings.limit = if settings.limit == 0 { UNLIMITED } else { settings.limit };
    settings.paused_until = PausedUntil::NOT_PAUSED;
    // Nor is a wait for a rate, since no holder has to finish for it to end.
    settings.rates.clear();
    let rules = settings.rules(0);
    let is_paused = |waiter: &Entry| {
        // A waiter whose key has spent its own rate holds up no other key, as in a key's pause.
        let rate = waiter.rate_wait.and_then(|(index, _)| status.rates.get(index));
        let own = waiter.key.as_ref().and_then(|key| settings.keys.get(key));
        rules.cap(waiter.for_policy(false).key) == 0
            || rate.is_some_and(|rate| rate.per_key)
            || own.is_some_and(|own| own.paused_until.is_paused(0))
    };
    let gate = Waits {
        holders: status.holders.iter().map(|holder| (holder.ticket, holder)).collect(),
        waiters: status.waiters.iter().filter(|waiter| !is_paused(waiter)).collect(),
        rules: &rules,
    };
    let has_own = |waiters: &[&Entry]| waiters.iter().any(|waiter| waiter.ticket == own.ticket);
    let (blocked, stuck) = gate.settle(gate.ancestors(&gate.waiters));
    if !has_own(&stuck) {
        return None;
    }
    let parent = gate.holders.get(&own.parent?)?;
    let needs_ancestors = |waiter: &Entry| {
        gate.stuck(&gate.ancestors(&[waiter])).iter().any(|w| w.ticket == waiter.ticket)
    };
    if needs_ancestors(own) {
        return Some(Deadlock::Ancestor(parent));
    }
    // Those give up in any case, which may be enough.
    if stuck.iter().any(|waiter| needs_ancestors(waiter)) {
        return None;
    }
    // A request may be stuck behind a circle without being part of it. It is part of one if the
    // end of its own job would, in time, have made room for it.
    let is_in_circle = |waiter: &Entry| {
        let (_, rest) = gate.settle(&blocked - &gate.ancestors(&[waiter]));
        rest.iter().all(|other| other.ticket != waiter.ticket)
    };
    let mut newest_first = stuck.clone();
    newest_first.sort_by_key(|waiter| std::cmp::Reverse(waiter.ticket));
    let victim = newest_first.iter().find(|waiter| is_in_circle(waiter)).or(newest_first.first())?;
    let circle = blocked.iter().map(|ticket| gate.holders[ticket]);
    (victim.ticket == own.ticket).then(|| Deadlock::Circle(circle.collect()))
}

/// Who holds and who waits in a gate.
struct Waits<'a, 'r> {
    holders: HashMap<u64, &'a Entry>,
    /// In the order of the queue.
    waiters: Vec<&'a Entry>,
    rules: &'r Rules<&'r [u8]>,
}

impl<'a> Waits<'a, '_> {
    /// The tickets of the holders in which any of `waiters` is nested.
    fn ancestors(&self, waiters: &[&Entry]) -> BTreeSet<u64> {
        let mut found = BTreeSet::new();
        for waiter in waiters {
            let mut parent = waiter.parent;
            while let Some(holder) = parent.and_then(|ticket| self.holders.get(&ticket))
                && found.insert(holder.ticket)
            {
                parent = holder.parent;
            }
        }
        found
    }

    /// Lets everyone finish who can. It returns the holders and the nested waiters that are left.
    fn settle(&self, mut blocked: BTreeSet<u64>) -> (BTreeSet<u64>, Vec<&'a Entry>) {
        loop {
            let stuck = self.stuck(&blocked);
            let still_blocked = &self.ancestors(&stuck) & &blocked;
            if still_blocked == blocked {
                return (blocked, stuck);
            }
            blocked = still_blocked;
        }
    }

    /// The nested waiters that are never admitted while the `blocked` holders keep their units.
    fn stuck(&self, blocked: &BTreeSet<u64>) -> Vec<&'a Entry> {
        let held =
            Vec::from_iter(blocked.iter().map(|ticket| self.holders[ticket].for_policy(true)));
        let waits_behind = |ahead: &[&Entry], waiter: &Entry| {
            let queue = ahead.iter().chain([&waiter]).map(|entry| entry.for_policy(false));
            let tickets = Vec::from_iter(held.iter().copied().chain(queue));
            let decision = decide(self.rules, Turns::default(), Spent::default(), &tickets);
            matches!(decision.standings.last(), Some(Standing::Waits(_)))
        };
        // A waiter that fits beside the holders comes and goes, so only the others hold anyone up.
        // One of each kind stands for all, which keeps a long queue cheap.
        let (mut too_large, mut kinds, mut stuck) = (Vec::new(), HashSet::new(), Vec::new());
        for &waiter in &self.waiters {
            let is_nested = waiter.parent.is_some_and(|parent| self.holders.contains_key(&parent));
            if is_nested && waits_behind(&too_large, waiter) {
                stuck.push(waiter);
            }
            if kinds.insert((waiter.weight, &waiter.key)) && waits_behind(&[], waiter) {
                too_large.push(waiter);
            }
        }
        stuck
    }
}
