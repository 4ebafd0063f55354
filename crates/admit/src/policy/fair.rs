//! The order among the keys of a fair gate.

use std::cmp::Reverse;

use crate::Priority;

/// A key's place among the keys that wait at one priority. The least goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn {
    /// The virtual time at which the key is due.
    pub due: u64,
    /// Orders the turns that are due together, by when they were given.
    pub serial: u64,
}

/// Gives keys their turns, as self-clocked fair queueing does.
///
/// Each priority has a virtual time, which is that of the latest turn that was served. A key's turn
/// is due one round later, divided by its share. So a key with three times the share is served
/// three times as often, and an idle key saves up nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Turns {
    /// By priority. They may go back to 0 while nobody waits.
    pub times: [u64; 4],
    /// The last turn's serial.
    pub serial: u64,
}

impl Turns {
    /// It is a multiple of every share up to 12, and within 2% of a multiple of any other.
    const ROUND: u64 = 55_440;

    /// The turn of a key that begins to wait at `priority`. `round` is [`Budget::round`] for its
    /// waiter.
    ///
    /// [`Budget::round`]: crate::rate::Budget::round
    #[inline]
    pub fn join(&mut self, priority: Priority, share: u32, round: Option<u64>) -> Turn {
        self.serial += 1;
        let round = round.unwrap_or(Self::ROUND);
        let round = if share == 1 { round } else { round / u64::from(share) };
        Turn { due: self.times[priority as usize] + round, serial: self.serial }
    }

    /// The next turn of a key, one of whose waiters is granted on `turn`. `round` is for the key's
    /// next waiter of that priority.
    #[inline]
    pub fn serve(
        &mut self,
        priority: Priority,
        share: u32,
        turn: Turn,
        round: Option<u64>,
    ) -> Turn {
        let time = &mut self.times[priority as usize];
        *time = turn.due.max(*time);
        self.join(priority, share, round)
    }
}

/// A key's claim to the next grant, for its first waiter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Offer {
    pub(crate) priority: Priority,
    pub(crate) held: usize,
    pub(crate) weight: usize,
    pub(crate) share: u32,
    pub(crate) turn: Turn,
}

impl Offer {
    /// The least leads: the highest priority, then the fewest units for its share, then the first
    /// turn.
    #[inline]
    pub(crate) fn rank(&self) -> (Reverse<Priority>, u128, Turn) {
        (Reverse(self.priority), load(self.held, self.share), self.turn)
    }

    /// The same as if it had been granted. Of the keys with a share above 1, the least challenges
    /// the leader.
    #[inline]
    pub(crate) fn rank_after(&self) -> (Reverse<Priority>, u128, Turn) {
        Self { held: self.held.saturating_add(self.weight), ..*self }.rank()
    }

    /// While a rate is [scarce](crate::rate::Budget::is_scarce), this ranks the keys, and nobody
    /// challenges.
    #[inline]
    pub(crate) fn rank_by_turn(&self) -> (Reverse<Priority>, u128, Turn) {
        (Reverse(self.priority), 0, self.turn)
    }

    /// Where keys outnumber the units, a key that holds nothing always leads, whatever its share.
    /// So a key with a larger share goes first if its turn does, and a grant would take the leader
    /// past it.
    pub(crate) fn overtakes(&self, leader: &Self) -> bool {
        self.priority == leader.priority
            && self.share > leader.share
            && self.turn < leader.turn
            && self.rank().1 < leader.rank_after().1
    }
}

/// A key's units for its share, as a number by which keys compare exactly: two unequal quotients
/// differ by at least a millionth, and this keeps 20 binary places.
#[inline]
fn load(held: usize, share: u32) -> u128 {
    let scaled = (held as u128) << 20;
    if share == 1 { scaled } else { scaled / u128::from(share) }
}

/// Whether the front waiter of a fair gate, which lacks only the gate's units, is pinned there.
/// Otherwise each freed unit would go to a key that holds nothing, and a heavy request would
/// starve.
#[inline]
pub(crate) fn stays_in_front(was_pinned: bool, free: usize) -> bool {
    was_pinned || free > 0
}
