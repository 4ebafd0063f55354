//! What the file `lock` holds: the counters and, if it is crowded or in format 2, its index.
//!
//! The file is a row of little-endian 64-bit words. Every release of admit reads and writes the first
//! ten and leaves the rest alone. No decision rests on a counter, and the index can be rebuilt from
//! the directory, so a short or zeroed file after a power cut only resets the counts.

use std::{fs::File, io, os::unix::fs::FileExt};

use crate::{Reason, Stats, index::Index};

/// The stored order, which stays as it is when a reason is added.
const REASONS: [Reason; 7] = [
    Reason::Closed,
    Reason::TooLarge,
    Reason::NoTime,
    Reason::Full,
    Reason::KeyFull,
    Reason::TimedOut,
    Reason::QueueFull,
];
const HEADER_WORDS: usize = 4 + REASONS.len() + 5;
pub(crate) const HEADER_LENGTH: u64 = 8 * HEADER_WORDS as u64;
/// More than the index of any gate takes. A greater length is garbage.
const MAX_INDEX_LENGTH: u64 = 16 << 20;

/// A gate in format 1 with at most this many tickets stores no index, since listing it is as quick.
pub(crate) const FEW_TICKETS: usize = 64;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Header {
    pub(crate) last_ticket: u64,
    pub(crate) stats: Stats,
    /// Rises with each transaction, so that a busy lock can be told from a stuck one.
    generation: u64,
    /// The ticket that was last checked for life. The next transaction goes on from there.
    pub(crate) last_probed: u64,
    /// The last ticket, until an older admit takes one. That leaves this behind for good.
    last_unshared: u64,
    /// On a fair gate, the waiter that stays in front while units gather for it, or 0.
    pub(crate) pinned: u64,
    index_length: u64,
}

impl Header {
    pub(crate) fn read(file: &File) -> io::Result<Self> {
        let mut words = [[0; 8]; HEADER_WORDS];
        file.read_at(words.as_flattened_mut(), 0)?;
        // Garbage is cut down to a size that counting cannot overflow.
        let words = words.map(|word| u64::from_le_bytes(word) << 2 >> 2);
        let [
            last_ticket,
            admitted,
            queued,
            cancelled,
            refused @ ..,
            generation,
            last_probed,
            last_unshared,
            pinned,
            index_length,
        ] = words;
        let mut stats = Stats::default();
        (stats.admitted, stats.queued, stats.cancelled) = (admitted, queued, cancelled);
        REASONS
            .into_iter()
            .zip(refused)
            .for_each(|(reason, count)| stats.add_refused(reason, count));
        Ok(Self {
            last_ticket,
            stats,
            generation,
            last_probed,
            last_unshared,
            pinned,
            index_length,
        })
    }

    pub(crate) fn note_ticket(&mut self, number: u64) {
        if self.was_never_shared() {
            self.last_unshared = number;
        }
        self.last_ticket = number;
    }

    /// Whether no older admit has ever taken a ticket.
    pub(crate) fn was_never_shared(&self) -> bool {
        self.last_unshared == self.last_ticket
    }

    /// A stamp for a key's turn. It rises with each arrival and each admission.
    pub(crate) fn next_turn(&self) -> u64 {
        self.last_ticket + self.stats.admitted + 1
    }

    /// The stored index, if it has every ticket of the directory in its present state. It may also
    /// have tickets that are gone, which then look like dead ones.
    pub(crate) fn read_index(&self, file: &File) -> Option<Index> {
        let length =
            Some(self.index_length).filter(|n| (1..=MAX_INDEX_LENGTH).contains(n))? as usize;
        let seal = self.seal();
        let mut bytes = vec![0; length + seal.as_flattened().len()];
        file.read_exact_at(&mut bytes, HEADER_LENGTH).ok()?;
        bytes.ends_with(seal.as_flattened()).then_some(())?;
        bytes.truncate(length);
        Index::from_bytes(bytes)
    }

    /// The words that follow the index, and that tell whether it can be trusted.
    ///
    /// A write that was cut short leaves another generation here. A client that knows of no index
    /// raises one of the other two whenever it adds a ticket or turns a waiter into a holder.
    fn seal(&self) -> [[u8; 8]; 3] {
        [self.generation, self.last_ticket, self.stats.admitted].map(u64::to_le_bytes)
    }

    /// Stores the counters alone. A new ticket or admission among them makes the stored index void.
    pub(crate) fn write(&self, file: &File) -> io::Result<()> {
        let Self {
            last_ticket,
            stats,
            generation,
            last_probed,
            last_unshared,
            pinned,
            index_length,
        } = *self;
        let words = [last_ticket, stats.admitted, stats.queued, stats.cancelled].into_iter();
        let words = words.chain(REASONS.map(|reason| stats.refused(reason)));
        let words = words.chain([generation, last_probed, last_unshared, pinned, index_length]);
        file.write_all_at(&Vec::from_iter(words.flat_map(u64::to_le_bytes)), 0)
    }

    /// Stores the result of a transaction. The seal goes last. Only the index has the turns, so with
    /// `has_turns` a short one is stored too.
    pub(crate) fn commit(&mut self, file: &File, index: &Index, has_turns: bool) -> io::Result<()> {
        let bytes = if has_turns || index.len() > FEW_TICKETS { index.as_bytes() } else { &[] };
        let old_length = std::mem::replace(&mut self.index_length, bytes.len() as u64);
        self.generation += 1;
        self.write(file)?;
        match (old_length, self.index_length) {
            (0, 0) => Ok(()),
            (_, 0) => file.set_len(HEADER_LENGTH),
            (_, length) => {
                file.write_all_at(bytes, HEADER_LENGTH)?;
                file.write_all_at(self.seal().as_flattened(), HEADER_LENGTH + length)
            }
        }
    }
}
