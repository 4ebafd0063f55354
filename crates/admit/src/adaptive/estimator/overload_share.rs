//! The thresholds for the share of a reading that is overloads.

/// Shares of the samples that are overloads: so few that chance explains them; enough to act on
/// together with other gates; most; and so many that there is next to no success to learn from.
pub(super) const FEW: f64 = 0.02;
pub(super) const SOME: f64 = 0.05;
pub(super) const MOST: f64 = 0.5;
pub(super) const OUTAGE: f64 = 0.95;
/// A cut that leaves less than this share of the overloads is having an effect on them.
pub(super) const FALLING: f64 = 0.7;
