//! What the gate takes from the system, swapped for loom's models under `--cfg admit_loom`.

#[cfg(not(all(test, admit_loom)))]
pub(crate) use std::{
    sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, AtomicU64},
    },
    thread,
};

#[cfg(not(all(test, admit_loom)))]
pub(crate) use super::delay::Delay;

#[cfg(not(all(test, admit_loom)))]
pub(crate) fn system_now() -> std::time::Instant {
    std::time::Instant::now()
}

#[cfg(all(test, admit_loom))]
pub(crate) use {
    crate::tests::loom::{Delay, system_now, thread},
    loom::sync::{
        Mutex, MutexGuard,
        atomic::{AtomicU32, AtomicU64},
    },
};

/// A plain store. loom cannot order one against a racing compare-and-swap, so it is given a swap.
#[inline(always)]
pub(crate) fn store(atomic: &AtomicU32, value: u32, order: std::sync::atomic::Ordering) {
    if cfg!(admit_loom) {
        atomic.swap(value, order);
    } else {
        atomic.store(value, order);
    }
}

/// Locks through poison. Foreign code runs under a lock only before a change, so a panic there
/// leaves nothing half done.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
