//! A refusal, kept apart from a failure.

use std::{
    fmt, io,
    panic::{RefUnwindSafe, UnwindSafe},
    sync::Arc,
};

use crate::{Refusal, vocabulary::FailureKind};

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

    /// Whether this is a failure that [is an outage](Failure::is_outage).
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Failed(failure) if failure.is_outage())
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

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        match self {
            Self::Refused(_) => None,
            Self::Failed(failure) => failure.source(),
        }
    }
}

/// The error wraps the [`Refusal`] or the [`Failure`].
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal.into(),
            Error::Failed(failure) => failure.into(),
        }
    }
}

/// A gate could not be asked, or could not answer. Its message names the value and the remedy.
///
/// ```
/// use std::{error::Error, io};
/// use admit::scope::{Failure, FailureKind};
///
/// let cause = io::Error::from(io::ErrorKind::ConnectionRefused);
/// let failure = Failure::new(FailureKind::Unavailable, "cannot reach the database; start it");
/// let failure = failure.with_source(cause);
/// assert!(failure.is_outage() && failure.source().is_some());
/// ```
#[derive(Clone)]
// Boxed, so that a `Result` of a permit stays small.
pub struct Failure(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: FailureKind,
    message: String,
    is_outage: bool,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

// The source is only ever read.
impl UnwindSafe for Failure {}
impl RefUnwindSafe for Failure {}

impl Failure {
    /// Makes a failure, for a [`Store`](super::Store) of your own or for a test.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        let is_outage = kind == FailureKind::Unavailable;
        Self(Box::new(Details { kind, message: message.into(), is_outage, source: None }))
    }

    /// Sets the error that caused this one, which `source()` then returns.
    #[must_use]
    pub fn with_source(mut self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        self.0.source = Some(Arc::new(source));
        self
    }

    /// Sets what [`is_outage`](Self::is_outage) returns. Pass `false` for a fault that will last
    /// until a person mends it.
    #[must_use]
    pub fn with_outage(mut self, is_outage: bool) -> Self {
        self.0.is_outage = is_outage;
        self
    }

    /// Its class.
    pub fn kind(&self) -> FailureKind {
        self.0.kind
    }

    /// Whether the gate is out of reach for now, so that trying again later may succeed.
    ///
    /// Every [`Unavailable`](FailureKind::Unavailable) failure is an outage, except those that need
    /// a person: a wrong login, a missing permission, a bad certificate, or a server that is too
    /// old.
    pub fn is_outage(&self) -> bool {
        self.0.is_outage
    }
}

impl From<crate::RateError> for Failure {
    fn from(error: crate::RateError) -> Self {
        Self::new(FailureKind::Invalid, error.to_string())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { kind, message, .. } = &*self.0;
        f.debug_struct("Failure").field("kind", kind).field("message", message).finish()
    }
}

impl std::error::Error for Failure {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

/// The error wraps the failure.
impl From<Failure> for io::Error {
    fn from(failure: Failure) -> Self {
        let kind = match failure.kind() {
            FailureKind::Invalid => io::ErrorKind::InvalidInput,
            FailureKind::NotFound => io::ErrorKind::NotFound,
            FailureKind::Unreadable => io::ErrorKind::InvalidData,
            FailureKind::InUse => io::ErrorKind::ResourceBusy,
            FailureKind::NotDrained => io::ErrorKind::TimedOut,
            FailureKind::Unsupported => io::ErrorKind::Unsupported,
            FailureKind::Unavailable | FailureKind::Evicted => io::ErrorKind::Other,
        };
        Self::new(kind, failure)
    }
}

/// The failures that all stores word alike. `name` is the gate's.
impl Failure {
    /// There is no such gate. `place` is a phrase such as "in /run/gates".
    pub fn not_found(name: &str, place: impl fmt::Display) -> Self {
        let message =
            format!("there is no gate {name:?} {place}; check the name, or create it with a limit");
        Self::new(FailureKind::NotFound, message)
    }

    pub(crate) fn lost_lease() -> Self {
        Self::new(FailureKind::Unavailable, "the lease could not be renewed in time; ask again")
    }

    /// The gate cannot be removed, since it has tickets.
    pub fn not_empty(name: &str) -> Self {
        let message = format!("the gate {name:?} has holders or waiters; drain it first");
        Self::new(FailureKind::InUse, message)
    }

    /// The gate cannot be migrated yet. `client` is the PID and the host of a ticket's owner.
    pub fn older_client(name: &str, client: impl fmt::Display) -> Self {
        let message = format!(
            "the gate {name:?} has an older format, and an older admit has a ticket there \
             ({client}); wait until that has finished, and upgrade admit wherever the gate is used"
        );
        Self::new(FailureKind::InUse, message)
    }

    /// An operator has evicted a waiter.
    pub fn evicted(name: &str) -> Self {
        let message = format!("an operator evicted this request from the queue of {name:?}");
        Self::new(FailureKind::Evicted, message)
    }

    /// A later release has stored the gate.
    pub fn newer_format(name: &str, format: &str) -> Self {
        let message = format!(
            "the gate {name:?} has format {format:?}, which is newer than this admit; upgrade it"
        );
        Self::new(FailureKind::Unreadable, message)
    }

    /// What is stored cannot be read. `what` says which part.
    pub fn damaged(name: &str, what: impl fmt::Display) -> Self {
        let message =
            format!("the gate {name:?} is damaged: {what}; remove it and create it again");
        Self::new(FailureKind::Unreadable, message)
    }
}
