//! A refusal, kept apart from a failure.

use std::fmt;

use crate::Refusal;

/// Why a request got no permit. Either way, its work never started.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Error {
    /// The gate said no.
    Refused(Refusal),
    /// The gate could not be asked, or could not answer.
    Failed(Failure),
}

impl Error {
    /// The refusal, if this is one.
    pub fn refusal(&self) -> Option<Refusal> {
        match self {
            Self::Refused(refusal) => Some(*refusal),
            Self::Failed(_) => None,
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(refusal) => refusal.fmt(f),
            Self::Failed(failure) => failure.fmt(f),
        }
    }
}

impl std::error::Error for Error {}

/// Something went wrong. Its message names the value and the remedy.
#[derive(Clone, Debug)]
pub struct Failure {
    kind: FailureKind,
    message: String,
}

/// The class of a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
    /// A gate that has holders or waiters was to be removed.
    InUse,
    /// A drain timed out.
    NotDrained,
    /// An operator evicted the request while it waited.
    Evicted,
}

impl Failure {
    #[doc(hidden)]
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// Its class.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Failure {}

/// The failures that both scopes word alike.
#[doc(hidden)]
impl Failure {
    pub fn not_found(name: &str, place: impl fmt::Display) -> Self {
        let message =
            format!("there is no gate {name:?} {place}; check the name, or create it with a limit");
        Self::new(FailureKind::NotFound, message)
    }

    pub fn not_empty(name: &str) -> Self {
        let message = format!("the gate {name:?} has holders or waiters; drain it first");
        Self::new(FailureKind::InUse, message)
    }

    pub fn evicted(name: &str) -> Self {
        let message = format!("an operator evicted this request from the line of {name:?}");
        Self::new(FailureKind::Evicted, message)
    }

    pub fn newer_format(name: &str, format: &str) -> Self {
        let message = format!(
            "the gate {name:?} has format {format:?}, which is newer than this admit; upgrade it"
        );
        Self::new(FailureKind::Unreadable, message)
    }

    pub fn damaged(name: &str, what: impl fmt::Display) -> Self {
        let message =
            format!("the gate {name:?} is damaged: {what}; remove it and create it again");
        Self::new(FailureKind::Unreadable, message)
    }
}
