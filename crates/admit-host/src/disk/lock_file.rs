//! What the file `lock` holds: a header of little-endian 64-bit words, and then the index.
//!
//! No admission rests on a word of the header, and an index whose checksum fails is rebuilt from
//! the directory. So damage to this file costs only totals and turns.

use std::{fs::File, io, os::unix::fs::FileExt};

use admit::{Reason, Stats, policy::Turns};

use super::Index;

/// The stored order, which stays as it is when a reason is added.
const REASONS: [Reason; 10] = [
    Reason::Closed,
    Reason::TooLarge,
    Reason::NoTime,
    Reason::Full,
    Reason::KeyFull,
    Reason::TimedOut,
    Reason::QueueFull,
    Reason::Paused,
    Reason::RateLimited,
    Reason::CostMissing,
];
const HEADER_WORDS: usize = 4 + REASONS.len() + 12;
const HEADER_LENGTH: usize = 8 * HEADER_WORDS;
/// The checksum is the header's last word, and covers the rest of the header and the index.
const CHECKSUM: usize = HEADER_LENGTH - 8;
/// More than the index of any gate takes. A greater length is garbage.
const MAX_INDEX_LENGTH: u64 = 16 << 20;
/// The file is longer than this only while the gate has many tickets.
pub(crate) const CROWDED_LENGTH: usize = 2048;
/// Room for the header and any one ticket.
const IDLE_LENGTH: usize = 400;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Header {
    pub(crate) last_ticket: u64,
    pub(crate) stats: Stats,
    /// Rises with each transaction, so that a busy lock can be told from a stuck one.
    generation: u64,
    /// The ticket that was last checked for life. The next transaction goes on from there.
    pub(crate) last_probed: u64,
    /// On a fair gate, the waiter that stays in front while units gather for it, or 0.
    pub(crate) pinned: u64,
    pub(crate) turns: Turns,
    /// The time for which the first waiters have been told to set their timers, or 0.
    pub(crate) alarm: u64,
    /// The last of those waiters.
    pub(crate) last_alarmed: u64,
    /// The length of the file when it was read, up to just above [`CROWDED_LENGTH`].
    file_length: usize,
}

impl Header {
    /// Also returns the stored index, if it is whole and not empty. That has every ticket of the
    /// directory in its present state. It may also have some that are gone, which look dead.
    pub(crate) fn read(file: &File) -> io::Result<(Self, Option<Index>)> {
        let mut bytes = vec![0; CROWDED_LENGTH + 1];
        let count = file.read_at(&mut bytes, 0)?;
        let words = words_of(&bytes);
        let header = Self { file_length: count, ..Self::decode(words) };
        let [.., index_length, sum] = words;
        if !(1..=MAX_INDEX_LENGTH).contains(&index_length) {
            return Ok((header, None));
        }
        bytes.resize(HEADER_LENGTH + index_length as usize, 0);
        let rest = bytes.get_mut(count..).unwrap_or_default();
        let is_whole = file.read_exact_at(rest, count as u64).is_ok() && checksum(&bytes) == sum;
        bytes.drain(..HEADER_LENGTH);
        Ok((header, is_whole.then_some(bytes).and_then(Index::from_bytes)))
    }

    /// Reads only the first `length` bytes, and takes the other words as 0.
    pub(super) fn read_start(file: &File, length: usize) -> io::Result<Self> {
        let mut bytes = [0; HEADER_LENGTH];
        file.read_at(&mut bytes[..length], 0)?;
        Ok(Self::decode(words_of(&bytes)))
    }

    fn decode(words: [u64; HEADER_WORDS]) -> Self {
        let [last_ticket, admitted, queued, cancelled, rest @ .., _, _] = words;
        let [rest @ .., low, normal, high, critical, serial] = rest;
        let [refused @ .., generation, last_probed, pinned, alarm, last_alarmed] = rest;
        let mut stats = Stats::default();
        (stats.admitted, stats.queued, stats.cancelled) = (admitted, queued, cancelled);
        for (reason, count) in REASONS.into_iter().zip(refused) {
            stats.add_refused(reason, count);
        }
        let turns = Turns { times: [low, normal, high, critical], serial };
        Self {
            last_ticket,
            stats,
            generation,
            last_probed,
            pinned,
            turns,
            alarm,
            last_alarmed,
            file_length: 0,
        }
    }

    /// Stores the header with no index, so that the directory is listed until the next commit.
    pub(crate) fn void_index(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.encode(&[]), 0)
    }

    /// Stores the result of a transaction.
    pub(crate) fn commit(&mut self, file: &File, index: &Index) -> io::Result<()> {
        self.generation += 1;
        let bytes = self.encode(index.as_bytes());
        file.write_all_at(&bytes, 0)?;
        // Bytes after the index do no harm, so the file is cut only when a crowd or a queue has
        // gone.
        let most = if index.len() == 0 { IDLE_LENGTH } else { CROWDED_LENGTH };
        if self.file_length > most && bytes.len() <= most {
            file.set_len(bytes.len() as u64)?;
        }
        Ok(())
    }

    fn encode(&self, index: &[u8]) -> Vec<u8> {
        let Self { last_ticket, stats, generation, last_probed, pinned, turns, .. } = *self;
        let words = [last_ticket, stats.admitted, stats.queued, stats.cancelled].into_iter();
        let words = words.chain(REASONS.map(|reason| stats.refused(reason)));
        let words = words.chain([generation, last_probed, pinned, self.alarm, self.last_alarmed]);
        let words = words.chain(turns.times).chain([turns.serial, index.len() as u64, 0]);
        let mut bytes = Vec::from_iter(words.flat_map(u64::to_le_bytes));
        bytes.extend_from_slice(index);
        let sum = checksum(&bytes);
        bytes[CHECKSUM..HEADER_LENGTH].copy_from_slice(&sum.to_le_bytes());
        bytes
    }
}

fn words_of(bytes: &[u8]) -> [u64; HEADER_WORDS] {
    // Garbage is cut down to a size that counting cannot overflow.
    std::array::from_fn(|at| u64::from_le_bytes(bytes.as_chunks().0[at]) << 2 >> 2)
}

fn checksum(file: &[u8]) -> u64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&file[..CHECKSUM]);
    hasher.update(&file[HEADER_LENGTH..]);
    hasher.finalize().into()
}
