//! The count of the refusals that are given without the lock.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use crate::util::sync::AtomicU64;

/// Each is a cache line of every gate.
const SHARDS: usize = 4;

/// A full gate may refuse on many threads at once, so they count in different cache lines.
///
/// Relaxed throughout: no other figure of a gate depends on this one.
#[derive(Default)]
pub(crate) struct RefusalCount([Shard; SHARDS]);

#[derive(Default)]
#[repr(align(64))]
struct Shard(AtomicU64);

thread_local! {
    /// This thread's shard, or `SHARDS` until it has one.
    static OWN: Cell<usize> = const { Cell::new(SHARDS) };
}

impl RefusalCount {
    #[inline(always)]
    pub(crate) fn add_one(&self) {
        self.0.get(OWN.get()).unwrap_or_else(|| self.choose_shard()).0.fetch_add(1, Relaxed);
    }

    pub(crate) fn total(&self) -> u64 {
        self.0.iter().map(|shard| shard.0.load(Relaxed)).sum()
    }

    #[cold]
    fn choose_shard(&self) -> &Shard {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        // loom's threads share one real thread, and each of its runs must be the same.
        OWN.set(if cfg!(admit_loom) { 0 } else { NEXT.fetch_add(1, Relaxed) % SHARDS });
        &self.0[OWN.get()]
    }
}
