//! What the index alone shows about a long queue, so that the policy need not rank every waiter.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap, HashSet},
};

use admit::{
    UNLIMITED,
    policy::{Rules, Ticket},
    scope::KeyRule,
};

use crate::disk::{Index, Record};

/// Whether the gate has room for all its waiters at once, and nothing else holds any of them up.
pub(super) fn all_fit(rules: &Rules<&[u8]>, index: &Index) -> bool {
    let units = index.iter().try_fold(0, |sum: usize, ticket| sum.checked_add(ticket.weight));
    let is_open = !rules.closed && !rules.paused_until.is_paused(rules.now);
    if !is_open || !rules.rates.is_empty() || units.is_none_or(|units| units > rules.limit) {
        return false;
    }
    if rules.per_key == UNLIMITED && rules.keys.is_empty() {
        return true;
    }
    let mut of_keys = HashMap::new();
    index.iter().all(|ticket| {
        let key = ticket.key.as_deref();
        let (cap, KeyRule { paused_until, .. }) = (rules.cap(key), rules.key(key));
        let is_within_cap = cap == UNLIMITED || {
            let units = of_keys.entry(ticket.key).or_insert(0);
            *units += ticket.weight;
            *units <= cap
        };
        is_within_cap && !paused_until.is_paused(rules.now)
    })
}

/// The waiters of a fair gate that may be refused, granted or left in front, in order of arrival.
/// The `named` ones are among them, with the first waiters of their keys.
///
/// The free units allow only so many picks. Among keys that hold nothing, and whose shares and first
/// weights are equal, the policy goes by priority and turn. So only the first few of those matter.
pub(super) fn contenders<'a>(
    rules: &Rules<&[u8]>,
    index: &'a Index,
    named: [u64; 2],
) -> Vec<Record<'a>> {
    let in_use = index.holders().map(|(_, units)| units).fold(0, usize::saturating_add);
    let lightest = index.waiters().map(|waiter| waiter.weight).min().unwrap_or(1).max(1);
    let is_paused = rules.paused_until.is_paused(rules.now);
    let free = if is_paused { 0 } else { rules.limit.saturating_sub(in_use) };
    let picks = (free / lightest).saturating_add(1);
    // With rates, any waiter may be the one whose key has room, or that sets the next look.
    if !rules.rates.is_empty() || index.len() <= picks {
        return index.waiters().collect();
    }
    let is_refused = |waiter: &Record<'_>| {
        // One unit is never too large, which saves looking up the key's cap.
        let ticket = Ticket::new(waiter.weight, waiter.key.as_deref(), false);
        (rules.closed || waiter.weight > 1) && rules.refusal(&ticket).is_some()
    };
    let is_named = |ticket: &Record<'_>| named.contains(&ticket.number);

    // For each key that matters, how many more of its waiters do.
    let unranked = index.iter().filter(|ticket| ticket.held || is_named(ticket));
    let mut wanted: HashMap<Option<Cow<'_, [u8]>>, usize> =
        unranked.map(|ticket| (ticket.key, picks)).collect();
    let mut seen = HashSet::with_capacity(index.len());
    seen.extend(wanted.keys().cloned());
    let mut groups = BTreeMap::<_, BinaryHeap<_>>::new();
    for waiter in index.by_rank().filter(|it| !is_refused(it) && seen.insert(it.key.clone())) {
        let key = waiter.key.as_deref();
        let rule = rules.key(key);
        let cap = key.map_or(UNLIMITED, |_| rule.limit.unwrap_or(rules.per_key));
        if cap == 0 || rule.paused_until.is_paused(rules.now) {
            continue;
        }
        let first = groups.entry((rule.share, waiter.weight)).or_default();
        let rank = (Reverse(waiter.priority), waiter.turn, waiter.number, waiter.key);
        if first.len() < picks {
            first.push(rank);
        } else if let Some(mut last) = first.peek_mut().filter(|last| rank < **last) {
            *last = rank;
        }
    }
    wanted.extend(groups.into_values().flatten().map(|(.., key)| (key, picks)));

    let mut shown = Vec::new();
    for waiter in index.by_rank() {
        if is_refused(&waiter) {
            shown.push(waiter);
        } else if let Some(left) = wanted.get_mut(&waiter.key)
            && (*left > 0 || is_named(&waiter))
        {
            *left = left.saturating_sub(1);
            shown.push(waiter);
        }
    }
    shown.sort_unstable_by_key(|waiter| waiter.number);
    shown
}
