//! The little of gRPC's wire format that a limiter needs.

use std::time::{Duration, Instant};

use admit::http::Rejection;
use bytes::Bytes;
use http::{HeaderValue, Response, header::CONTENT_TYPE, request::Parts};

const INVALID_ARGUMENT: u16 = 3;
const DEADLINE_EXCEEDED: u16 = 4;
const RESOURCE_EXHAUSTED: u16 = 8;
const FAILED_PRECONDITION: u16 = 9;
const INTERNAL: u16 = 13;
const UNAVAILABLE: u16 = 14;

pub(super) fn respond(rejection: Rejection, retry_after: Option<Duration>) -> Response<Bytes> {
    let code = match rejection {
        Rejection::InvalidKey => INVALID_ARGUMENT,
        Rejection::TooLarge => FAILED_PRECONDITION,
        Rejection::KeyLimited | Rejection::KeyPaused | Rejection::RateLimited => RESOURCE_EXHAUSTED,
        Rejection::CostMissing => INTERNAL,
        _ => UNAVAILABLE,
    };
    trailers_only(code, rejection.text(), retry_after)
}

pub(super) fn past_deadline(retry_after: Option<Duration>) -> Response<Bytes> {
    let text = "too little of the deadline is left to start this request";
    trailers_only(DEADLINE_EXCEEDED, text, retry_after)
}

/// A response whose status is in its head, and that has no body.
fn trailers_only(code: u16, text: &'static str, retry_after: Option<Duration>) -> Response<Bytes> {
    let mut response = Response::new(Bytes::new());
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    headers.insert("grpc-status", code.into());
    headers.insert("grpc-message", HeaderValue::from_static(text));
    if let Some(wait) = retry_after {
        // This is gRPC's own form of `Retry-After`. Clients read it as a 32-bit number.
        let millis = i32::try_from(wait.as_millis()).unwrap_or(i32::MAX);
        headers.insert("grpc-retry-pushback-ms", millis.into());
    }
    response
}

#[derive(Clone)]
struct Deadline(Instant);

/// Fixes the deadline at the first layer, so that a wait there counts at the next. A malformed
/// `grpc-timeout` is ignored, as tonic ignores it.
pub(super) fn note_deadline(head: &mut Parts) {
    let timeout = head.headers.get("grpc-timeout").and_then(|text| parse_timeout(text.as_bytes()));
    if let Some(deadline) = timeout.and_then(|timeout| crate::timing::now().checked_add(timeout)) {
        head.extensions.get_or_insert(Deadline(deadline));
    }
}

pub(super) fn deadline(head: &Parts) -> Option<Instant> {
    head.extensions.get().map(|Deadline(deadline)| *deadline)
}

/// One to eight digits, then a unit.
fn parse_timeout(text: &[u8]) -> Option<Duration> {
    let (unit, digits) = text.split_last()?;
    if digits.len() > 8 || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    let count: u64 = std::str::from_utf8(digits).ok()?.parse().ok()?;
    match unit {
        b'H' => Some(Duration::from_secs(count * 3600)),
        b'M' => Some(Duration::from_secs(count * 60)),
        b'S' => Some(Duration::from_secs(count)),
        b'm' => Some(Duration::from_millis(count)),
        b'u' => Some(Duration::from_micros(count)),
        b'n' => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

#[test]
fn timeouts_are_read_in_every_unit_and_malformed_ones_are_ignored() {
    let nanos = |text: &str| parse_timeout(text.as_bytes()).map(|timeout| timeout.as_nanos());
    let each_unit = ["2H", "120M", "7200S", "7200000m"].map(nanos);
    assert_eq!(each_unit, [Some(7200 * 1_000_000_000); 4]);
    assert_eq!(["5u", "0n", "99999999n"].map(nanos), [Some(5000), Some(0), Some(99_999_999)]);
    assert_eq!(["", "S", "5", "5s", "+5S", "-5S", "1.5S", "123456789n"].map(nanos), [None; 8]);
}
