//! What an HTTP server makes of a gate's answers, whichever framework it uses.
//!
//! `admit-tower` and the Python package are built on this, so they answer alike.

use std::time::Duration;

use crate::{
    Outcome, Reason,
    scope::{Error, FailureKind},
};

/// The usual longest wait: enough to ride out a burst, and too short for a client to give up.
pub const TIMEOUT: Duration = Duration::from_millis(500);

/// The usual `Retry-After`, for when the gate does not know how long to wait.
pub const RETRY_AFTER: Duration = Duration::from_secs(1);

/// As much of a refusal or a failure as a caller may know.
///
/// ```
/// use admit::{Gate, http::Rejection};
///
/// let refusal = Gate::new(0).try_acquire().unwrap_err();
/// assert_eq!(Rejection::of(&refusal.into()).status(), 503);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// A shared gate cannot store the request's key.
    InvalidKey,
    /// The request can never fit.
    TooLarge,
    /// The caller's own key is the cause.
    KeyLimited,
    /// The caller's key is paused.
    KeyPaused,
    /// A rate is used up.
    RateLimited,
    /// The server gives no cost for one of the gate's rates.
    CostMissing,
    /// Any other refusal or failure.
    Busy,
    /// The request was admitted, and then lost its lease.
    Interrupted,
}

impl Rejection {
    /// What to tell a caller whose request ended with `error`.
    pub fn of(error: &Error) -> Self {
        match error {
            Error::Refused(refusal) => match refusal.reason() {
                Reason::TooLarge => Self::TooLarge,
                Reason::CostMissing => Self::CostMissing,
                Reason::RateLimited => Self::RateLimited,
                Reason::Paused if refusal.key_limited() => Self::KeyPaused,
                _ if refusal.key_limited() => Self::KeyLimited,
                _ => Self::Busy,
            },
            Error::Failed(failure) if failure.kind() == FailureKind::Invalid => Self::InvalidKey,
            Error::Failed(_) => Self::Busy,
        }
    }

    /// The response's status.
    pub fn status(self) -> u16 {
        match self {
            Self::InvalidKey => 400,
            Self::TooLarge => 413,
            Self::KeyLimited | Self::KeyPaused | Self::RateLimited => 429,
            Self::CostMissing => 500,
            Self::Busy | Self::Interrupted => 503,
        }
    }

    /// The response's body, as plain text.
    pub fn text(self) -> &'static str {
        match self {
            Self::InvalidKey => {
                "the key of this request is too long or has a control character; send another"
            }
            Self::TooLarge => "this request is more than the server takes on at once",
            Self::KeyLimited => "too many of your requests are in progress; try again later",
            Self::KeyPaused => "your requests are paused; try again later",
            Self::RateLimited => "the rate of requests is too high; try again later",
            Self::CostMissing => "the server is not set up to count the cost of this request",
            Self::Busy => "the server cannot take this request now; try again later",
            Self::Interrupted => "the server had to stop this request before it was finished",
        }
    }

    /// The seconds to put in `Retry-After` for a wait, or `None` if trying again would not help.
    pub fn retry_after(self, wait: Duration) -> Option<u64> {
        let seconds = wait.as_secs().saturating_add(u64::from(wait.subsec_nanos() > 0));
        matches!(self.status(), 429 | 503).then_some(seconds)
    }
}

/// What a response's status says of the server's load, for an adaptive gate.
///
/// A 429 says nothing, because a server gives it for one caller's excess.
pub fn outcome(status: u16) -> Option<Outcome> {
    match status {
        ..400 => Some(Outcome::Success),
        408 | 503 | 504 => Some(Outcome::Overload),
        _ => None,
    }
}
