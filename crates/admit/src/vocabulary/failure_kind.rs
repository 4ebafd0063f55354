//! The ways in which a store can fail.

/// The class of a [`Failure`](crate::scope::Failure).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum FailureKind {
    /// A name, key, label or setting is not allowed.
    Invalid,
    /// The gate does not exist.
    NotFound,
    /// The gate's storage cannot be reached or written now.
    Unavailable,
    /// The gate's storage is damaged, or has a newer format.
    Unreadable,
    /// The call would harm work that is running: the gate to remove has tickets, the holder to
    /// evict cannot be stopped, or the gate to change is still being used by an older admit.
    InUse,
    /// A drain timed out.
    NotDrained,
    /// An operator evicted the request while it waited.
    Evicted,
    /// The store has no such operation.
    Unsupported,
}

impl FailureKind {
    #[cfg(feature = "metrics")]
    pub(crate) const ALL: [Self; 8] = {
        use FailureKind::*;
        [Invalid, NotFound, Unavailable, Unreadable, InUse, NotDrained, Evicted, Unsupported]
    };

    /// Its name, as in JSON and in a metric's label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Invalid => "invalid",
            Self::NotFound => "not_found",
            Self::Unavailable => "unavailable",
            Self::Unreadable => "unreadable",
            Self::InUse => "in_use",
            Self::NotDrained => "not_drained",
            Self::Evicted => "evicted",
            Self::Unsupported => "unsupported",
        }
    }
}
