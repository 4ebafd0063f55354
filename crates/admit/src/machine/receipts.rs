//! What permits have been charged, so that their real costs can replace the estimates.
//!
//! A permit has no room for a receipt. So its claim names one here in place of its lane, and the
//! receipt lasts until all of its units have been released.

use super::{Claim, LaneId};
use crate::{rate::Receipt, util::Arena};

#[derive(Default)]
pub(super) struct Entry {
    pub(super) lane: LaneId,
    /// The units of the permits that share it.
    pub(super) units: usize,
    pub(super) receipt: Receipt,
}

#[derive(Default)]
pub(super) struct Receipts {
    pub(super) all: Arena<Entry>,
    pub(super) count: usize,
}

impl Receipts {
    /// The same claim, with a receipt.
    pub(super) fn issue(&mut self, claim: Claim, receipt: Receipt) -> Claim {
        self.count += 1;
        let entry = Entry { lane: claim.lane(), units: claim.weight, receipt };
        claim.with_receipt(Some(self.all.insert(entry)))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.count == 0
    }
}
