//! A reading of a gate.

use std::fmt;

use crate::Reason;

/// One consistent reading of a gate, from [`Gate::stats`](crate::Gate::stats).
///
/// Every request ends as exactly one of admitted, refused or cancelled. To make a reading of your
/// own, start from [`Stats::default`].
///
/// ```
/// use admit::{Gate, Reason};
///
/// let gate = Gate::new(1);
/// let permit = gate.try_acquire()?;
/// assert!(gate.try_acquire().is_err());
///
/// let stats = gate.stats();
/// assert_eq!((stats.in_use, stats.admitted, stats.refused(Reason::Full)), (1, 1, 1));
/// assert_eq!(
///     stats.to_string(),
///     "1 of 1 in use, 0 waiting; 1 admitted, 0 queued, 1 refused, 0 cancelled",
/// );
/// # Ok::<(), admit::Refusal>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Stats {
    /// The limit in force. With serde, [`UNLIMITED`](crate::UNLIMITED) is `null`.
    #[cfg_attr(feature = "serde", serde(with = "crate::vocabulary::serde_forms::bound"))]
    pub limit: usize,
    /// Units held by permits, and by grants that their waiters have yet to collect.
    pub in_use: usize,
    /// Requests in the queue that have no grant.
    pub waiting: usize,
    /// Keys with a holder or a waiter. Always 0 on a gate without keys.
    pub keys: usize,
    /// Permits handed out since the gate was made.
    pub admitted: u64,
    /// Requests that had to wait since the gate was made, however they ended.
    pub queued: u64,
    /// Requests dropped between their first poll and their answer, since the gate was made.
    pub cancelled: u64,
    #[cfg_attr(feature = "serde", serde(with = "by_reason"))]
    refused: [u64; Reason::ALL.len()],
}

impl Stats {
    /// Refusals for one reason since the gate was made.
    pub fn refused(&self, reason: Reason) -> u64 {
        self.refused[reason as usize]
    }

    /// Refusals for all reasons since the gate was made.
    pub fn refused_total(&self) -> u64 {
        self.refused.iter().fold(0, |total, &count| total.saturating_add(count))
    }

    /// Adds to the refusals for `reason`, for another kind of gate or for a test.
    #[inline]
    pub fn add_refused(&mut self, reason: Reason, count: u64) {
        self.refused[reason as usize] = self.refused(reason).saturating_add(count);
    }
}

impl fmt::Display for Stats {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { limit, in_use, waiting, admitted, queued, cancelled, .. } = self;
        match *limit {
            crate::UNLIMITED => write!(f, "{in_use} in use with no limit")?,
            _ => write!(f, "{in_use} of {limit} in use")?,
        }
        write!(
            f,
            ", {waiting} waiting; {admitted} admitted, {queued} queued, {} refused, \
             {cancelled} cancelled",
            self.refused_total()
        )
    }
}

/// The refusals as a map from each reason's name, so that a later version can add one.
#[cfg(feature = "serde")]
mod by_reason {
    use std::collections::BTreeMap;

    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Reason;

    type Counts = [u64; Reason::ALL.len()];

    pub(super) fn serialize<S: Serializer>(
        counts: &Counts,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_map(
            Reason::ALL.iter().map(|&reason| (reason.as_str(), counts[reason as usize])),
        )
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Counts, D::Error> {
        let map = BTreeMap::<String, u64>::deserialize(deserializer)?;
        let mut counts = Counts::default();
        for &reason in Reason::ALL {
            counts[reason as usize] = map.get(reason.as_str()).copied().unwrap_or(0);
        }
        Ok(counts)
    }
}

/// What a drain that timed out says, in every scope.
pub(crate) fn still_held(in_use: usize, closed: bool, holders: &[impl fmt::Display]) -> String {
    const LISTED: usize = 10;
    let units = if in_use == 1 { "unit" } else { "units" };
    let remedy = match closed {
        true => "wait longer or stop the work that holds them",
        false => "the gate is still open, so call `close` first",
    };
    let mut text = format!("the drain timed out with {in_use} {units} still held; {remedy}");
    text.extend(holders.iter().take(LISTED).map(|holder| format!("\n  {holder}")));
    text.extend(
        (holders.len() > LISTED).then(|| format!("\n  and {} more", holders.len() - LISTED)),
    );
    text
}
