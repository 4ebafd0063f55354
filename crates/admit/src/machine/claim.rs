//! What an admitted request holds, and gives back on release.

use std::num::NonZeroU64;

use super::{LaneId, SOLE_LANE};
use crate::util::Id;

/// It is two whole words so that it travels in registers. Narrow fields that are then copied as a
/// whole stall the processor, which cost an owned permit a quarter of its time.
#[derive(Clone, Copy)]
pub(crate) struct Claim {
    pub(crate) weight: usize,
    /// The flags are the lowest bits. Above them is either the key's hash, or a watched gate's
    /// record and then, in the high half, the lane or the receipt.
    bits: NonZeroU64,
}

const QUEUED: u64 = 1;
/// Always set, which leaves zero for an [`Answer`](super::Answer) to mean a refusal.
const PRESENT: NonZeroU64 = NonZeroU64::new(2).unwrap();
const BY_HASH: u64 = 4;
/// The high half is a receipt, which knows the lane. If it is zero, the lane is the sole one.
const BY_RECEIPT: u64 = 8;
const FLAG_BITS: u32 = 4;
const RECORD: u64 = (u32::MAX >> FLAG_BITS << FLAG_BITS) as u64;

/// A key's hash. Its lowest bits are zero, so that flags can share its word.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct KeyHash(u64);

impl KeyHash {
    #[inline(always)]
    pub(crate) fn new(bits: u64) -> Self {
        Self(bits >> FLAG_BITS << FLAG_BITS)
    }

    #[inline(always)]
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// A table uses the lowest and the highest bits, so the zeros go between them.
    #[inline(always)]
    pub(crate) fn for_table(self) -> u64 {
        self.0.rotate_right(16)
    }
}

impl Claim {
    #[inline]
    pub(crate) fn new(weight: usize, lane: LaneId, queued: bool) -> Self {
        Self { weight, bits: PRESENT | u64::from(Id::to_bits(lane)) << 32 | u64::from(queued) }
    }

    /// For a key that has no lane. The machine must never be given such a claim.
    #[inline]
    pub(crate) fn by_hash(weight: usize, hash: KeyHash) -> Self {
        Self { weight, bits: PRESENT | BY_HASH | hash.0 }
    }

    #[inline]
    pub(crate) fn hash(self) -> Option<KeyHash> {
        (self.bits.get() & BY_HASH != 0).then(|| KeyHash::new(self.bits.get()))
    }

    #[inline]
    pub(crate) fn lane(self) -> LaneId {
        debug_assert!(self.hash().is_none() && self.receipt().is_none());
        Id::from_bits((self.bits.get() >> 32) as u32)
    }

    /// Without a receipt, this only tells the release of a claim on the sole lane that the fast
    /// path is likely to be sealed.
    #[inline]
    pub(crate) fn with_receipt(self, receipt: Option<Id>) -> Self {
        let high = u64::from(Id::to_bits(receipt)) << 32;
        Self { bits: PRESENT | BY_RECEIPT | high | (self.bits.get() & QUEUED), ..self }
    }

    #[inline]
    pub(crate) fn receipt(self) -> Option<Id> {
        Id::from_bits((self.bits.get() >> 32) as u32).filter(|_| self.bits.get() & BY_RECEIPT != 0)
    }

    pub(crate) fn with_weight(self, weight: usize) -> Self {
        Self { weight, ..self }
    }

    pub(crate) fn with_record(self, record: Id) -> Self {
        let record = Id::to_bits(Some(record)).checked_mul(1 << FLAG_BITS);
        let record = record.expect("a watched gate has room for 250 million holders");
        Self { bits: PRESENT | (self.bits.get() & !RECORD) | u64::from(record), ..self }
    }

    pub(crate) fn record(self) -> Option<Id> {
        Id::from_bits(self.bits.get() as u32 >> FLAG_BITS)
    }

    /// Whether both name one key in the same way. One by its hash and one by its lane never do.
    pub(crate) fn has_same_key(self, other: Self) -> bool {
        let key = |claim: Self| {
            claim.hash().map_or_else(|| (None, claim.lane()), |hash| (Some(hash), SOLE_LANE))
        };
        key(self) == key(other)
    }

    /// Whether it has no key and no record, and did not wait.
    #[inline]
    pub(crate) fn is_plain(self) -> bool {
        self.bits == PRESENT
    }

    #[inline]
    pub(crate) fn queued(self) -> bool {
        self.bits.get() & QUEUED != 0
    }
}
