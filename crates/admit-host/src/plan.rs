//! Who may enter: a pure function of the settings and the live tickets.
//!
//! Nothing records a grant. A waiter that the plan lets in admits itself, so a shrink or a close
//! withdraws its grant just by changing the plan.

use std::collections::{HashMap, HashSet};

use admit::__scope::exceeds;

use crate::{Reason, Refusal, settings::Settings, ticket::Ticket};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Holds,
    /// Its units are set aside for it.
    Granted,
    /// With the refusal that it would get if it could not wait.
    Waits(Refusal),
    Refused(Refusal),
}

impl Standing {
    pub(crate) fn has_units(self) -> bool {
        matches!(self, Self::Holds | Self::Granted)
    }

    /// Whether its owner must be woken to hear this.
    pub(crate) fn is_news(self) -> bool {
        matches!(self, Self::Granted | Self::Refused(_))
    }
}

/// The standing of each ticket. They must be in order of arrival.
pub(crate) fn plan(settings: Settings, tickets: &[Ticket]) -> Vec<Standing> {
    let mut free = settings.limit;
    let mut key_free: HashMap<&str, usize> = HashMap::new();
    for holder in tickets.iter().filter(|ticket| ticket.held) {
        free = free.saturating_sub(holder.weight);
        if let Some(key) = &holder.key {
            let free = key_free.entry(key).or_insert(settings.per_key);
            *free = free.saturating_sub(holder.weight);
        }
    }
    let (mut gate_blocked, mut blocked_keys) = (false, HashSet::new());
    let mut standings = Vec::with_capacity(tickets.len());
    for Ticket { weight, key, held, .. } in tickets {
        let key = key.as_deref();
        let above_cap = key.is_some() && exceeds(*weight, settings.per_key);
        let key_free = key.map(|key| key_free.entry(key).or_insert(settings.per_key));
        let capped =
            key_free.as_ref().is_some_and(|free| weight > free) || blocked_keys.contains(&key);
        let full = gate_blocked || *weight > free;
        standings.push(if *held {
            Standing::Holds
        } else if settings.closed {
            Standing::Refused(Refusal::new(Reason::Closed, false))
        } else if above_cap || exceeds(*weight, settings.limit) {
            Standing::Refused(Refusal::new(Reason::TooLarge, false).with_key_limited(above_cap))
        } else if capped || full {
            // A waiter at its key's cap holds up that key alone. Any other holds up everyone.
            blocked_keys.extend(capped.then_some(key));
            gate_blocked |= !capped;
            let reason = if full { Reason::Full } else { Reason::KeyFull };
            Standing::Waits(Refusal::new(reason, false).with_key_limited(capped))
        } else {
            free -= weight;
            key_free.into_iter().for_each(|free| *free -= weight);
            Standing::Granted
        });
    }
    standings
}
