//! Pauses of the gate and of its keys.
//!
//! Admission sees a pause only as a gate or a key with no room. The ends of timed pauses are kept
//! apart, in a [`Schedule`] that exists only while there are some. While it does, the machine must
//! be told the time before an event, and again at [`Machine::next_look`].
//!
//! To an adaptive limit, those whom a pause keeps out are neither demand nor a stall.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::{Duration, Instant},
};

use super::{LaneId, Machine};
use crate::{KeySettings, vocabulary::PausedUntil};

/// What a pause stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Target {
    Gate,
    Key(LaneId),
}

/// When the timed pauses end. It is never empty.
pub(super) struct Schedule {
    /// The time that the machine was last told.
    now: Instant,
    pub(super) ends: BTreeMap<Target, Instant>,
    pub(super) in_order: BTreeSet<(Instant, Target)>,
}

impl Machine {
    #[inline(always)]
    pub(crate) fn is_paused(&self, target: Target) -> bool {
        match target {
            Target::Gate => self.paused,
            Target::Key(lane) => self.key_rule(lane).is_paused(),
        }
    }

    /// What is left of a pause that has an end.
    pub(crate) fn paused_for(&self, target: Target) -> Option<Duration> {
        let schedule = self.schedule.as_ref()?;
        Some(schedule.ends.get(&target)?.saturating_duration_since(schedule.now))
    }

    /// When the machine must next be told the time, although nothing else has happened.
    pub(crate) fn next_look(&self) -> Option<Instant> {
        let pause = self.schedule.as_ref().and_then(|schedule| schedule.in_order.first());
        pause.map(|&(end, _)| end).into_iter().chain(self.next_room()).min()
    }

    #[inline(always)]
    pub(crate) fn needs_time(&self) -> bool {
        self.schedule.is_some() || self.has_rates()
    }

    /// Pauses for `span`, or with no end, unless a pause that ends later stands. Returns whether
    /// this one does.
    pub(crate) fn pause(&mut self, target: Target, span: Option<Range<Instant>>) -> bool {
        let old_end = self.schedule.as_ref().and_then(|schedule| schedule.ends.get(&target));
        let is_later = |old: &Instant| span.as_ref().is_none_or(|span| span.end > *old);
        if self.is_paused(target) && !old_end.is_some_and(is_later) {
            return false;
        }
        self.unschedule(target);
        if let Some(Range { start: now, end }) = span {
            let (ends, in_order) = Default::default();
            let schedule = self.schedule.get_or_insert(Box::new(Schedule { now, ends, in_order }));
            schedule.ends.insert(target, end);
            schedule.in_order.insert((end, target));
        }
        self.set_paused(target, true);
        self.settle();
        true
    }

    /// Returns whether there was a pause.
    pub(crate) fn resume(&mut self, target: Target) -> bool {
        let was_paused = self.is_paused(target);
        self.unschedule(target);
        self.set_paused(target, false);
        self.settle();
        was_paused
    }

    /// Ends the pauses and the charges that are over at `now`. They end together, so that the order
    /// of admission decides among their waiters.
    pub(crate) fn advance(&mut self, now: Instant) {
        if let Some(budgets) = &mut self.queue.budgets {
            budgets.set_time(now);
            self.queue.follow_time();
        }
        while let Some(schedule) = &mut self.schedule {
            schedule.now = now;
            let Some(&(_, target)) = schedule.in_order.first().filter(|(end, _)| *end <= now)
            else {
                break;
            };
            self.unschedule(target);
            self.set_paused(target, false);
        }
        self.settle();
    }

    /// What to show of the key of `lane`, if it has settings of its own.
    pub(crate) fn key_settings<K: Clone>(&self, lane: LaneId, key: &K) -> Option<KeySettings<K>> {
        let rule = self.key_rule(lane);
        (!rule.is_default()).then(|| KeySettings {
            key: key.clone(),
            limit: rule.limit,
            share: rule.share,
            paused: rule.is_paused(),
            paused_for: self.paused_for(Target::Key(lane)),
        })
    }

    #[inline(always)]
    pub(super) fn pause_blocks(&self, lane: LaneId) -> bool {
        self.paused || self.is_paused(Target::Key(lane))
    }

    /// The time until neither the gate nor the key is paused, if that is known.
    #[cold]
    pub(super) fn retry_after(&self, lane: LaneId) -> Option<Duration> {
        let paused = [Target::Gate, Target::Key(lane)].into_iter().filter(|&t| self.is_paused(t));
        paused.map(|t| self.paused_for(t)).try_fold(Duration::ZERO, |a, b| Some(a.max(b?)))
    }

    fn unschedule(&mut self, target: Target) {
        if let Some(schedule) = &mut self.schedule
            && let Some(end) = schedule.ends.remove(&target)
        {
            schedule.in_order.remove(&(end, target));
            self.schedule.take_if(|schedule| schedule.ends.is_empty());
        }
    }

    /// The machine must settle after this.
    fn set_paused(&mut self, target: Target, paused: bool) {
        match target {
            Target::Gate => {
                self.paused = paused;
                self.update_room();
            }
            Target::Key(lane) => {
                let mut rule = self.key_rule(lane);
                rule.paused_until =
                    if paused { PausedUntil::FOR_EVER } else { PausedUntil::NOT_PAUSED };
                self.store_key_rule(lane, rule);
                self.withdraw_above_cap(lane);
                self.queue.refile(lane);
            }
        }
    }
}
