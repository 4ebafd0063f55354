//! The counters, kept in the file `lock` and rewritten by one system call.
//!
//! No decision rests on them, so a short or zeroed file after a power cut only resets the counts.

use std::{fs::File, io, os::unix::fs::FileExt};

use crate::{Reason, Stats};

/// The stored order, which stays as it is when a reason is added.
const REASONS: [Reason; 6] = [
    Reason::Closed,
    Reason::TooLarge,
    Reason::NoTime,
    Reason::Full,
    Reason::KeyFull,
    Reason::TimedOut,
];

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Totals {
    pub(crate) last_ticket: u64,
    pub(crate) stats: Stats,
}

impl Totals {
    pub(crate) fn read(file: &File) -> io::Result<Self> {
        let mut words = [[0; 8]; 4 + REASONS.len()];
        file.read_at(words.as_flattened_mut(), 0)?;
        // Garbage is cut down to a size that counting cannot overflow.
        let [last_ticket, admitted, queued, cancelled, refused @ ..] =
            words.map(|w| u64::from_le_bytes(w) << 2 >> 2);
        let mut stats = Stats::default();
        (stats.admitted, stats.queued, stats.cancelled) = (admitted, queued, cancelled);
        REASONS
            .into_iter()
            .zip(refused)
            .for_each(|(reason, count)| stats.add_refused(reason, count));
        Ok(Self { last_ticket, stats })
    }

    pub(crate) fn write(&self, file: &File) -> io::Result<()> {
        let Self { last_ticket, stats } = self;
        let words = [*last_ticket, stats.admitted, stats.queued, stats.cancelled].into_iter();
        let words = words.chain(REASONS.map(|reason| stats.refused(reason)));
        file.write_all_at(&words.flat_map(u64::to_le_bytes).collect::<Vec<u8>>(), 0)
    }
}
