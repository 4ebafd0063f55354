//! A gate's tickets, packed into bytes.
//!
//! The directory is the truth, but listing thousands of names takes milliseconds. These bytes are
//! stored and loaded with one system call each, and are used as they are.

use std::borrow::Cow;

use admit::{Priority, policy::Turn};

use super::Record;

/// A record is its state, the length of its key, its number, its weight, its turn, its priority
/// and the length of its costs, and then the key and the costs.
const FIXED_LENGTH: usize = COSTS_LENGTH + 2;
const COSTS_LENGTH: usize = PRIORITY + 1;
const TURN: usize = 1 + 1 + 8 + 8;
const PRIORITY: usize = TURN + 8 + 8;
/// The length of the key of a ticket that has none. A file name is too short for so long a key.
const NO_KEY: u8 = u8::MAX;

const WAITS: u8 = 0;
/// A waiter that has been told to look at the gate, and need not be told again.
const WOKEN: u8 = 1;
const HOLDS: u8 = 2;
const HOLDS_SLOTS: u8 = 3;

/// The tickets in order of arrival.
#[derive(Clone, Default)]
pub(crate) struct Index {
    bytes: Vec<u8>,
    count: usize,
    /// A bit for each priority that a waiter has, or had since the index was loaded.
    priorities: u8,
}

/// The length of the record at the start of `bytes`.
#[inline]
fn record_length(bytes: &[u8]) -> Option<usize> {
    let fixed = bytes.first_chunk::<FIXED_LENGTH>()?;
    let costs = u16::from_le_bytes([fixed[COSTS_LENGTH], fixed[COSTS_LENGTH + 1]]);
    let length = end_of_key(fixed) + usize::from(costs);
    (length <= bytes.len()).then_some(length)
}

#[inline]
fn end_of_key(record: &[u8]) -> usize {
    FIXED_LENGTH + usize::from(if record[1] == NO_KEY { 0 } else { record[1] })
}

#[inline]
fn key_of(record: &[u8]) -> Option<&[u8]> {
    (record[1] != NO_KEY).then(|| &record[FIXED_LENGTH..end_of_key(record)])
}

#[inline]
fn decode(record: &[u8]) -> Record<'_> {
    let word = |at: usize| u64::from_le_bytes(*record[at..].first_chunk().expect("a whole record"));
    Record {
        number: word(2),
        weight: word(10).try_into().unwrap_or(usize::MAX),
        key: key_of(record).map(Cow::from),
        priority: Priority::ALL[usize::from(record[PRIORITY]) % Priority::ALL.len()],
        held: record[0] >= HOLDS,
        has_slots: record[0] == HOLDS_SLOTS,
        turn: Turn { due: word(TURN), serial: word(TURN + 8) },
        costs: Cow::from(&record[end_of_key(record)..]),
    }
}

fn encode_turn(turn: Turn) -> [u8; 16] {
    (u128::from(turn.serial) << 64 | u128::from(turn.due)).to_le_bytes()
}

fn state_of(ticket: &Record<'_>) -> u8 {
    match (ticket.held, ticket.has_slots) {
        (false, _) => WAITS,
        (true, false) => HOLDS,
        (true, true) => HOLDS_SLOTS,
    }
}

/// Drops the sorted `numbers` that are below `number`, and returns whether that is the next.
#[inline]
fn skip_to(numbers: &mut &[u64], number: u64) -> bool {
    while numbers.first().is_some_and(|&first| first < number) {
        *numbers = &numbers[1..];
    }
    numbers.first() == Some(&number)
}

fn records(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    std::iter::from_fn(move || bytes.split_off(..record_length(bytes)?))
}

impl Index {
    /// Returns `None` unless `bytes` are whole records.
    pub(crate) fn from_bytes(bytes: Vec<u8>) -> Option<Self> {
        let (mut count, mut length, mut priorities) = (0, 0, 0);
        for record in records(&bytes) {
            let ticket = decode(record);
            priorities |= u8::from(!ticket.held) << ticket.priority as u8;
            (count, length) = (count + 1, length + record.len());
        }
        (length == bytes.len()).then_some(Self { bytes, count, priorities })
    }

    /// The priorities that waiters may have, from the highest to the lowest.
    pub(crate) fn priorities(&self) -> impl Iterator<Item = Priority> {
        let is_present = |&priority: &Priority| self.priorities & (1 << priority as u8) != 0;
        Priority::ALL.into_iter().rev().filter(is_present)
    }

    pub(crate) fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn len(&self) -> usize {
        self.count
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        records(&self.bytes).map(decode)
    }

    pub(crate) fn waiters(&self) -> impl Iterator<Item = Record<'_>> + Clone {
        self.iter().filter(|ticket| !ticket.held)
    }

    /// The waiters from the highest priority to the lowest, and then in order of arrival.
    pub(crate) fn by_rank(&self) -> impl Iterator<Item = Record<'_>> {
        let of = |priority| self.waiters().filter(move |ticket| ticket.priority == priority);
        self.priorities().flat_map(of)
    }

    /// The key and the weight of each.
    pub(crate) fn holders(&self) -> impl Iterator<Item = (Option<&[u8]>, usize)> {
        records(&self.bytes)
            .filter(|record| record[0] >= HOLDS)
            .map(|record| (key_of(record), decode(record).weight))
    }

    /// The waiters that will not look at the gate unless they are woken.
    pub(crate) fn unwoken_waiters(&self) -> impl Iterator<Item = Record<'_>> {
        records(&self.bytes).filter(|record| record[0] == WAITS).map(decode)
    }

    pub(crate) fn get(&self, number: u64) -> Option<Record<'_>> {
        self.iter().find(|ticket| ticket.number == number)
    }

    /// The last waiter that arrived before the ticket `number`.
    pub(crate) fn waiter_before(&self, number: u64) -> Option<Record<'_>> {
        self.waiters().take_while(|ticket| ticket.number < number).last()
    }

    pub(crate) fn push(&mut self, ticket: &Record<'_>) {
        let key = ticket.key.as_deref();
        self.bytes.extend([state_of(ticket), key.map_or(NO_KEY, |key| key.len() as u8)]);
        self.bytes.extend(ticket.number.to_le_bytes());
        self.bytes.extend((ticket.weight as u64).to_le_bytes());
        self.bytes.extend(encode_turn(ticket.turn));
        self.bytes.push(ticket.priority as u8);
        self.bytes.extend((ticket.costs.len() as u16).to_le_bytes());
        self.bytes.extend(key.unwrap_or_default());
        self.bytes.extend_from_slice(&ticket.costs);
        self.count += 1;
        self.priorities |= u8::from(!ticket.held) << ticket.priority as u8;
    }

    /// Removes the tickets that have these numbers, which must be sorted.
    pub(crate) fn remove(&mut self, numbers: &[u64]) {
        // The records from `run` to `read` stay, and are moved together.
        let (mut kept, mut run, mut read, mut numbers) = (0, 0, 0, numbers);
        while let Some(length) = record_length(&self.bytes[read..]).filter(|_| !numbers.is_empty())
        {
            if skip_to(&mut numbers, decode(&self.bytes[read..read + length]).number) {
                self.bytes.copy_within(run..read, kept);
                (kept, run, self.count) = (kept + read - run, read + length, self.count - 1);
            }
            read += length;
        }
        self.bytes.drain(kept..run);
    }

    /// Gives a waiter the costs that its owner knows, since a damaged note may have given it others.
    pub(crate) fn restore_costs(&mut self, own: &Record<'_>) {
        if self.get(own.number).is_some_and(|stored| stored.costs != own.costs) {
            let restored = self.iter().map(|ticket| match ticket.number == own.number {
                true => Record { costs: Cow::from(&*own.costs), ..ticket },
                false => ticket,
            });
            *self = restored.collect();
        }
    }

    /// Records whether a ticket waits or holds.
    pub(crate) fn set_state(&mut self, new: &Record<'_>) {
        self.set_states(|old, state| if old.number == new.number { state_of(new) } else { state });
    }

    /// Marks as woken exactly the waiters that have these sorted numbers, and calls `wake` for each
    /// that was not marked before.
    pub(crate) fn mark_woken(&mut self, mut numbers: &[u64], mut wake: impl FnMut(&Record<'_>)) {
        self.set_states(|ticket, state| match state {
            HOLDS.. => state,
            _ if !skip_to(&mut numbers, ticket.number) => WAITS,
            WOKEN => WOKEN,
            _ => {
                wake(ticket);
                WOKEN
            }
        });
    }

    /// The turn of a key that has a waiter at this priority.
    pub(crate) fn turn(&self, key: Option<&[u8]>, priority: Priority) -> Option<Turn> {
        let mut of_key = self.waiters().filter(|ticket| ticket.key.as_deref() == key);
        of_key.find(|ticket| ticket.priority == priority).map(|ticket| ticket.turn)
    }

    pub(crate) fn set_turn(&mut self, key: Option<&[u8]>, priority: Priority, turn: Turn) {
        self.update(|record| {
            if key_of(record) == key && record[PRIORITY] == priority as u8 {
                record[TURN..PRIORITY].copy_from_slice(&encode_turn(turn));
            }
        });
    }

    fn set_states(&mut self, mut state_of: impl FnMut(&Record<'_>, u8) -> u8) {
        self.update(|record| record[0] = state_of(&decode(record), record[0]));
    }

    fn update(&mut self, mut update: impl FnMut(&mut [u8])) {
        let mut rest = &mut self.bytes[..];
        while let Some(record) = record_length(rest).and_then(|n| rest.split_off_mut(..n)) {
            update(record);
        }
    }
}

impl<'a> FromIterator<Record<'a>> for Index {
    fn from_iter<I: IntoIterator<Item = Record<'a>>>(tickets: I) -> Self {
        let mut index = Self::default();
        for ticket in tickets {
            index.push(&ticket);
        }
        index
    }
}
