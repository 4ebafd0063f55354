//! The atomic word in front of the lock, which serves callers while nobody waits.
//!
//! ```text
//!  63       62 ......... 48   47 ........... 0
//! | sealed | admissions      | free units     |
//! ```
//!
//! | state  | sealed | the rest                                      | acquire and release |
//! |--------|--------|-----------------------------------------------|---------------------|
//! | open   | 0      | units lent by the machine; unflushed count    | one swap each       |
//! | spent  | 1      | as when open; the count carried into `sealed` | take the lock       |
//! | sealed | 1      | zero: the machine has everything              | take the lock       |
//!
//! The word holds free units, not units in use, so a caller never compares it with a limit that a
//! shrink may have just changed. Only the lock's holder seals or opens it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::sync::AtomicU64;

const FREE_BITS: u32 = 48;
const FREE: u64 = (1 << FREE_BITS) - 1;
const ONE_ADMISSION: u64 = 1 << FREE_BITS;
const SEALED: u64 = 1 << 63;

/// The most that is lent at once. The other half of the field is room for releases.
pub(crate) const MAX_LOAN: usize = (FREE / 2) as usize;

pub(crate) struct Word(AtomicU64);

impl Word {
    pub(crate) fn sealed() -> Self {
        Self(AtomicU64::new(SEALED))
    }

    /// Takes `weight` units and counts an admission. `false` decides nothing: ask the machine.
    #[inline]
    pub(crate) fn take(&self, weight: usize) -> bool {
        let weight = weight as u64;
        // Acquire: pairs with `give` and `open`, so the last holder's work is visible.
        self.0
            .fetch_update(Acquire, Relaxed, |word| {
                (word < SEALED && weight <= word & FREE).then(|| word - weight + ONE_ADMISSION)
            })
            .is_ok()
    }

    /// Gives `weight` units back. On `false` the caller still has them, and owes the machine.
    #[inline]
    pub(crate) fn give(&self, weight: usize) -> bool {
        let weight = weight as u64;
        // Release: pairs with `take` and `seal`.
        self.0
            .fetch_update(Release, Relaxed, |word| {
                (word < SEALED && weight <= !word & FREE).then(|| word + weight)
            })
            .is_ok()
    }

    /// Seals an open or spent word, and returns its free units and its count of admissions.
    #[inline]
    pub(crate) fn seal(&self) -> (usize, u64) {
        // Acquire: pairs with `give`.
        let word = self.0.swap(SEALED, Acquire);
        ((word & FREE) as usize, word >> FREE_BITS)
    }

    /// Opens a sealed word, which nobody else writes, with at most [`MAX_LOAN`] units.
    #[inline]
    pub(crate) fn open(&self, free: usize) {
        // Release: pairs with `take`.
        self.0.store(free as u64, Release);
    }
}
