//! Collecting a grant without the lock.
//!
//! On a plain gate, a release that grants a waiter also posts that waiter's id in a mailbox. The
//! waiter collects it with one compare-and-swap, and leaves its record for the lock's next holder
//! to remove.
//!
//! | a mailbox holds    | meaning                                  | left by                  |
//! |--------------------|------------------------------------------|--------------------------|
//! | 0                  | nothing                                  | a post                   |
//! | an id              | that waiter is granted                   | its collection; a recall |
//! | an id and the flag | collected, but the machine has not heard | the next post; a recall  |
//!
//! To the machine, a posted grant is an uncollected one. So any event that reads the counts or may
//! take a grant back first recalls all the mail. A waiter whose mailbox is taken, or whose grant
//! was recalled, collects under the lock.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::{
    machine::{Machine, WaiterId},
    util::sync::AtomicU32,
};

/// The tests have few, so that waiters often share one.
const COUNT: usize = if cfg!(test) { 2 } else { 32 };
const COLLECTED: u32 = 1 << 31;

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Mailboxes([AtomicU32; COUNT]);

/// A bit for each mailbox that is not empty. Guarded by the gate's lock.
#[derive(Default)]
pub(crate) struct Posted(u32);

impl Posted {
    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.0 == 0
    }
}

/// Waiters that arrive one after another have different mailboxes.
#[inline(always)]
fn index(id: WaiterId) -> usize {
    (id.slot() + id.priority() as usize * 8) % COUNT
}

impl Mailboxes {
    /// Returns whether the waiter now has its permit. If so, it must not use its id again.
    #[inline(always)]
    pub(crate) fn collect(&self, id: WaiterId) -> bool {
        // Acquire: pairs with `post`, so the last holder's work is visible.
        self.0[index(id)]
            .compare_exchange(id.bits(), id.bits() | COLLECTED, Acquire, Relaxed)
            .is_ok()
    }

    /// Posts a grant, unless its mailbox has one that is yet to be collected.
    #[inline(always)]
    pub(crate) fn post(&self, id: WaiterId, posted: &mut Posted, machine: &mut Machine) {
        let mailbox = &self.0[index(id)];
        // Relaxed: a collector publishes nothing, and only the lock's holder changes a flagged id.
        let old = mailbox.load(Relaxed);
        if !(1..COLLECTED).contains(&old) {
            note_collection(old, machine);
            posted.0 |= 1 << index(id);
            // Release: pairs with `collect`.
            crate::util::sync::store(mailbox, id.bits(), Release);
        }
    }

    /// Empties the mailboxes, after which the machine is exact.
    #[inline(never)]
    pub(crate) fn recall(&self, posted: &mut Posted, machine: &mut Machine) {
        while !posted.is_empty() {
            self.recall_at(posted.0.trailing_zeros() as usize, posted, machine);
        }
    }

    /// Empties one waiter's mailbox, before it collects under the lock.
    #[inline(always)]
    pub(crate) fn recall_one(&self, id: WaiterId, posted: &mut Posted, machine: &mut Machine) {
        if self.0[index(id)].load(Relaxed) == id.bits() {
            self.recall_at(index(id), posted, machine);
        }
    }

    fn recall_at(&self, index: usize, posted: &mut Posted, machine: &mut Machine) {
        posted.0 &= !(1 << index);
        // Relaxed, as in `post`. It must be one step, since the waiter may be collecting right now.
        note_collection(self.0[index].swap(0, Relaxed), machine);
    }
}

#[inline(always)]
fn note_collection(mail: u32, machine: &mut Machine) {
    if let Some(id) = mail.checked_sub(COLLECTED).and_then(WaiterId::from_bits) {
        machine.note_collection(id);
    }
}
