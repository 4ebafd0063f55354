//! Changing the size of a permit. None of this is a request, so none of it is counted.

use super::Engine;
use crate::{Refusal, machine::Claim, util::sync::lock};

impl Engine {
    /// `weight` must be at least 1 and less than the claim's.
    pub(crate) fn shrink(&self, claim: &mut Claim, weight: usize) {
        let excess = std::mem::replace(&mut claim.weight, weight) - weight;
        if self.watch.is_none() {
            return self.release(claim.with_weight(excess));
        }
        self.with(|state| {
            if let Some(records) = &mut state.records {
                records.resized(*claim);
            }
            state.machine.release(claim.with_weight(excess));
        });
    }

    pub(crate) fn grow(&self, claim: &mut Claim, more: usize) -> Result<(), Refusal> {
        *claim = self.with_a_lane(*claim);
        self.with(|state| {
            state.machine.grow(claim, more)?;
            if let Some(records) = &mut state.records {
                records.resized(*claim);
            }
            Ok(())
        })
    }

    /// `weight` must be at least 1 and less than the claim's. No units move, so nobody is woken.
    pub(crate) fn split(&self, claim: &mut Claim, weight: usize) -> Claim {
        claim.weight -= weight;
        let part = claim.with_weight(weight);
        if self.watch.is_none() {
            return part;
        }
        lock(&self.state).records.as_mut().map_or(part, |records| records.split(*claim, part))
    }

    /// Returns whether the two have the same key, in which case `claim` now stands for both.
    pub(crate) fn merge(&self, claim: &mut Claim, other: Claim) -> bool {
        let in_lanes = || [*claim, other].map(|claim| self.with_a_lane(claim));
        let has_same_key = if claim.receipt().or(other.receipt()).is_some() {
            let [own, other] = in_lanes();
            self.with(|state| state.machine.merge(own, other))
        } else {
            claim.has_same_key(other)
                || matches!(in_lanes(), [own, other] if own.has_same_key(other))
        };
        if !has_same_key {
            return false;
        }
        claim.weight += other.weight;
        if let Some(now) = self.watch_time() {
            self.with(|state| {
                if let Some(records) = &mut state.records {
                    records.merged(*claim, other, now);
                }
            });
        }
        true
    }
}
