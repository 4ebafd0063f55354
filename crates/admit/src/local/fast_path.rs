//! The fast path: one atomic word in front of the lock, which serves callers while nobody waits.
//!
//! ```text
//!  63       62              61 ....... 48   47       46 ........... 0
//! | sealed | spent or full | admissions    | capped | free units     |
//! ```
//!
//! | state  | the rest                                     | acquire          | release        |
//! |--------|----------------------------------------------|------------------|----------------|
//! | open   | units lent by the machine; unflushed count   | compare-and-swap | addition       |
//! | spent  | as when open; the count carried into `spent` | takes the lock   | addition       |
//! | sealed | meaningless: the machine has everything      | takes the lock   | takes the lock |
//! | full   | as when sealed, and the machine has no unit  | locks, to wait   | takes the lock |
//!
//! A caller that cannot wait is refused without the lock if the word is full, or has no free units
//! and is not `capped`, which says that the machine had more than it could lend.
//!
//! The word holds free units, not units in use, so a caller never compares it with a limit that a
//! shrink may have just changed. Only the lock's holder seals or opens it. Every write is a
//! read-modify-write, since loom cannot order a plain store against a racing addition.
//!
//! The word is open while nobody waits, and the gate is open, is not paused, has no keys or rates,
//! is not watched and is within its limit. Whoever takes the lock seals it and moves its units and
//! its count back to the machine, so the machine's figures are exact.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::util::sync::AtomicU64;

const FREE_BITS: u32 = 47;
const FREE: u64 = (1 << FREE_BITS) - 1;
const CAPPED: u64 = 1 << FREE_BITS;
const COUNT_SHIFT: u32 = FREE_BITS + 1;
const ONE_ADMISSION: u64 = 1 << COUNT_SHIFT;
const SPENT: u64 = 1 << 62;
const SEALED: u64 = 1 << 63;
const FULL: u64 = SEALED | SPENT;
/// Each thread may have added this much to a sealed word, and all of that must stay below the seal.
const MAX_RELEASE: u64 = 1 << 36;

/// The most that is lent at once, and the most that may be in use besides: the field holds both.
pub(crate) const MAX_LOAN: usize = (FREE / 2) as usize;

#[repr(align(64))]
pub(crate) struct FastPath(AtomicU64);

/// The word as a caller found it, when it could not take its units.
#[derive(Clone, Copy)]
pub(crate) struct Declined(u64);

impl Declined {
    /// Whether the gate was open and had no unit free, for any key.
    #[inline(always)]
    pub(crate) fn is_full(self) -> bool {
        self.0 >= FULL || self.0 & (SEALED | CAPPED | FREE) == 0
    }
}

impl FastPath {
    pub(crate) fn sealed() -> Self {
        Self(AtomicU64::new(SEALED))
    }

    /// Takes `weight` units and counts an admission.
    #[inline]
    pub(crate) fn take(&self, weight: usize) -> Result<(), Declined> {
        let weight = weight as u64;
        // Acquire: pairs with `give` and `open`, so the last holder's work is visible.
        self.0
            .fetch_update(Acquire, Relaxed, |word| {
                (word < SPENT && weight <= word & FREE).then(|| word - weight + ONE_ADMISSION)
            })
            .map(drop)
            .map_err(Declined)
    }

    /// A hint, which may be out of date at once.
    #[inline]
    pub(crate) fn has(&self, weight: usize) -> bool {
        let word = self.0.load(Relaxed);
        word < SEALED && weight as u64 <= word & FREE
    }

    /// A hint, which may be out of date at once.
    #[inline]
    pub(crate) fn is_sealed(&self) -> bool {
        self.0.load(Relaxed) >= SEALED
    }

    /// Gives `weight` units back. On `false` the caller still has them: it owes the machine, whose
    /// visit ends by wiping what was added.
    ///
    /// It adds without looking first, so under contention it fetches the cache line once and never
    /// retries.
    #[inline]
    pub(crate) fn give(&self, weight: usize) -> bool {
        let weight = weight as u64;
        // Release: pairs with `take` and `seal`.
        weight <= MAX_RELEASE && self.0.fetch_add(weight, Release) < SEALED
    }

    /// Says whether a gate whose word stays sealed is full, and wipes what releases have added to
    /// it. The caller holds the lock.
    #[inline]
    pub(crate) fn keep_sealed(&self, is_full: bool) {
        let word = if is_full { FULL } else { SEALED };
        // Relaxed: a sealed word guards no data. Whoever has heard of this event sees this value or
        // a later one.
        if self.0.load(Relaxed) != word {
            self.0.swap(word, Relaxed);
        }
    }

    /// Seals an open or spent word, and returns its free units and its count of admissions.
    #[inline]
    pub(crate) fn seal(&self) -> (usize, u64) {
        // Acquire: pairs with `give`.
        let word = self.0.swap(SEALED, Acquire);
        ((word & FREE) as usize, word >> COUNT_SHIFT)
    }

    /// Opens a sealed word with at most [`MAX_LOAN`] units.
    #[inline]
    pub(crate) fn open(&self, free: usize) {
        let capped = if free == MAX_LOAN { CAPPED } else { 0 };
        // Release: pairs with `take`.
        self.0.swap(free as u64 | capped, Release);
    }
}
