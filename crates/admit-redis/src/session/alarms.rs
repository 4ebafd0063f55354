//! The one time at which each ticket next needs attention.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

#[derive(Default)]
pub(super) struct Alarms {
    by_serial: HashMap<u64, Instant>,
    by_time: BTreeSet<(Instant, u64)>,
}

impl Alarms {
    pub(super) fn set(&mut self, serial: u64, alarm: Option<Instant>) {
        let old = match alarm {
            Some(at) => self.by_serial.insert(serial, at),
            None => self.by_serial.remove(&serial),
        };
        if old != alarm {
            if let Some(old) = old {
                self.by_time.remove(&(old, serial));
            }
            self.by_time.extend(alarm.map(|at| (at, serial)));
        }
    }

    pub(super) fn next(&self) -> Option<Instant> {
        self.by_time.first().map(|&(at, _)| at)
    }

    /// Takes out the earliest alarm, if its time has come.
    pub(super) fn pop(&mut self, now: Instant) -> Option<u64> {
        let (_, serial) = *self.by_time.first().filter(|&&(at, _)| at <= now)?;
        self.set(serial, None);
        Some(serial)
    }
}
