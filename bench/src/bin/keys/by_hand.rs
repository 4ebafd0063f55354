//! Two common ways to cap both a total and each key. Like the gate, both forget idle keys.

use std::{
    collections::{HashMap, hash_map::Entry},
    sync::{Arc, Mutex},
};

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

/// A `Mutex<HashMap>` of counters. It cannot wait.
pub(crate) struct Counters {
    limit: usize,
    cap: usize,
    counts: Mutex<(usize, HashMap<u64, usize>)>,
}

pub(crate) struct Count<'a>(&'a Counters, u64);

impl Counters {
    pub(crate) fn new(limit: usize, cap: usize) -> Self {
        Self { limit, cap, counts: Mutex::default() }
    }

    pub(crate) fn take(&self, key: u64) -> Option<Count<'_>> {
        let (total, by_key) = &mut *self.counts.lock().ok()?;
        if *total >= self.limit {
            return None;
        }
        let count = by_key.entry(key).or_default();
        (*count < self.cap).then(|| {
            (*count, *total) = (*count + 1, *total + 1);
            Count(self, key)
        })
    }
}

impl Drop for Count<'_> {
    fn drop(&mut self) {
        let (total, by_key) = &mut *self.0.counts.lock().expect("nothing panics");
        *total -= 1;
        if let Entry::Occupied(mut count) = by_key.entry(self.1) {
            *count.get_mut() -= 1;
            if *count.get() == 0 {
                count.remove();
            }
        }
    }
}

/// A tokio semaphore, and a `DashMap` of one more for each key.
pub(crate) struct Semaphores {
    total: Semaphore,
    cap: usize,
    by_key: DashMap<u64, Arc<Semaphore>>,
}

pub(crate) struct Permits<'a> {
    owner: &'a Semaphores,
    key: u64,
    of_key: Option<OwnedSemaphorePermit>,
    _of_total: SemaphorePermit<'a>,
}

impl Semaphores {
    pub(crate) fn new(limit: usize, cap: usize) -> Self {
        Self { total: Semaphore::new(limit), cap, by_key: DashMap::new() }
    }

    pub(crate) fn take(&self, key: u64) -> Option<Permits<'_>> {
        let _of_total = self.total.try_acquire().ok()?;
        let semaphore =
            self.by_key.entry(key).or_insert_with(|| Semaphore::new(self.cap).into()).clone();
        Some(Permits {
            owner: self,
            key,
            of_key: Some(semaphore.try_acquire_owned().ok()?),
            _of_total,
        })
    }
}

impl Drop for Permits<'_> {
    fn drop(&mut self) {
        self.of_key = None;
        self.owner.by_key.remove_if(&self.key, |_, semaphore| Arc::strong_count(semaphore) == 1);
    }
}
