//! What a caller is told when its request gets no permit.

use std::time::Duration;

use admit::{
    Reason,
    scope::{Error, FailureKind},
};
use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

/// As much of a refusal or a failure as a caller may know.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rejection {
    InvalidKey,
    TooLarge,
    /// Only gRPC has a status for this.
    NoTime,
    KeyLimited,
    KeyPaused,
    RateLimited,
    /// The layer gives no cost for one of the gate's rates.
    CostMissing,
    Busy,
    /// It was admitted, and then lost its lease.
    Interrupted,
}

impl Rejection {
    pub(super) fn of(error: &Error, grpc: bool, deadline_first: bool) -> Self {
        match error {
            Error::Refused(refusal) => match refusal.reason() {
                Reason::TooLarge => Self::TooLarge,
                Reason::CostMissing => Self::CostMissing,
                Reason::RateLimited => Self::RateLimited,
                Reason::NoTime if grpc => Self::NoTime,
                Reason::TimedOut if grpc && deadline_first => Self::NoTime,
                Reason::Paused if refusal.key_limited() => Self::KeyPaused,
                _ if refusal.key_limited() => Self::KeyLimited,
                _ => Self::Busy,
            },
            Error::Failed(failure) if failure.kind() == FailureKind::Invalid => Self::InvalidKey,
            _ => Self::Busy,
        }
    }

    pub(super) fn text(self) -> &'static str {
        match self {
            Self::InvalidKey => {
                "the key of this request is too long or has a control character; send another"
            }
            Self::TooLarge => "this request is more than the server takes on at once",
            Self::NoTime => "too little of the deadline is left to start this request",
            Self::KeyLimited => "too many of your requests are in progress; try again later",
            Self::KeyPaused => "your requests are paused; try again later",
            Self::RateLimited => "the rate of requests is too high; try again later",
            Self::CostMissing => "the server is not set up to count the cost of this request",
            Self::Busy => "the server cannot take this request now; try again later",
            Self::Interrupted => "the server had to stop this request before it was finished",
        }
    }

    pub(super) fn as_plain_text(self, retry_after: Duration) -> Response<Bytes> {
        let (status, may_retry) = match self {
            Self::InvalidKey => (StatusCode::BAD_REQUEST, false),
            Self::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, false),
            Self::CostMissing => (StatusCode::INTERNAL_SERVER_ERROR, false),
            Self::KeyLimited | Self::KeyPaused | Self::RateLimited => {
                (StatusCode::TOO_MANY_REQUESTS, true)
            }
            Self::NoTime | Self::Busy | Self::Interrupted => {
                (StatusCode::SERVICE_UNAVAILABLE, true)
            }
        };
        let mut response = Response::new(Bytes::from_static(self.text().as_bytes()));
        *response.status_mut() = status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        if may_retry {
            let seconds =
                retry_after.as_secs().saturating_add(u64::from(retry_after.subsec_nanos() > 0));
            headers.insert(RETRY_AFTER, seconds.into());
        }
        response
    }
}
