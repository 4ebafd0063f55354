//! The values behind the gauges. Gates that share a name share a series, which shows their sum.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        atomic::{AtomicI64, Ordering::AcqRel},
    },
};

use super::Level;
use crate::fork::PerProcess;

/// A gauge is a float, so it is exact only up to about here.
const LARGEST: i64 = 1_000_000_000_000_000;

/// The address of a recorder, and the name of a gate.
type Name = (usize, String);

pub(super) struct Levels {
    name: Name,
    values: [AtomicI64; Level::ALL.len()],
}

fn registry() -> MutexGuard<'static, BTreeMap<Name, Weak<Levels>>> {
    static REGISTRY: PerProcess<Mutex<BTreeMap<Name, Weak<Levels>>>> = PerProcess::new();
    REGISTRY.get().lock().unwrap_or_else(PoisonError::into_inner)
}

impl Levels {
    pub(super) fn of(recorder: usize, gate: &str) -> Arc<Self> {
        let (name, mut registry) = ((recorder, gate.to_owned()), registry());
        let known = registry.entry(name.clone()).or_default();
        known.upgrade().unwrap_or_else(|| {
            let levels = Arc::new(Self { name, values: Default::default() });
            *known = Arc::downgrade(&levels);
            levels
        })
    }

    /// Returns the new value.
    #[inline]
    pub(super) fn shift(&self, level: Level, old: usize, new: usize) -> f64 {
        let exact = |units: usize| i64::try_from(units).unwrap_or(LARGEST).min(LARGEST);
        // AcqRel: pairs with `read`.
        let change = exact(new) - exact(old);
        self.values[level as usize].fetch_add(change, AcqRel).wrapping_add(change).max(0) as f64
    }

    /// A fall can be reported just before the rise that it undoes, so the sum may be below zero.
    #[inline]
    pub(super) fn read(&self, level: Level) -> f64 {
        // A write, where a load would do to get the value: either this sees a later `shift`, or
        // that `shift` comes after the gauge that this thread has just set.
        self.values[level as usize].fetch_add(0, AcqRel).max(0) as f64
    }
}

impl Drop for Levels {
    fn drop(&mut self) {
        let mut registry = registry();
        // A new gate may have taken the name already.
        if registry.get(&self.name).is_some_and(|known| known.strong_count() == 0) {
            registry.remove(&self.name);
        }
    }
}
