//! A refusal as a response.

use std::{sync::Arc, time::Duration};

use admit::{Reason, Refusal};
use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
    request::Parts,
};

use super::grpc;

type Respond = dyn Fn(Refusal, &Parts) -> Response<Bytes> + Send + Sync;

#[derive(Clone)]
pub(super) enum Responder {
    Http { retry_after: Duration },
    Grpc,
    Custom(Arc<Respond>),
}

impl Responder {
    pub(super) fn respond(
        &self,
        refusal: Refusal,
        head: &Parts,
        deadline_first: bool,
    ) -> Response<Bytes> {
        match self {
            Self::Http { retry_after } => plain_text(refusal, *retry_after),
            Self::Grpc => grpc::status(refusal, deadline_first),
            Self::Custom(respond) => respond(refusal, head),
        }
    }
}

pub(super) const TOO_LARGE: &str = "this request is more than the server takes on at once";
pub(super) const KEY_LIMITED: &str = "too many of your requests are in progress; try again later";
pub(super) const BUSY: &str = "the server cannot take this request now; try again later";

fn plain_text(refusal: Refusal, retry_after: Duration) -> Response<Bytes> {
    let (status, text) = match refusal.reason() {
        Reason::TooLarge => (StatusCode::PAYLOAD_TOO_LARGE, TOO_LARGE),
        _ if refusal.key_limited() => (StatusCode::TOO_MANY_REQUESTS, KEY_LIMITED),
        _ => (StatusCode::SERVICE_UNAVAILABLE, BUSY),
    };
    let mut response = Response::new(Bytes::from_static(text.as_bytes()));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if refusal.reason() != Reason::TooLarge {
        let seconds =
            retry_after.as_secs().saturating_add(u64::from(retry_after.subsec_nanos() > 0));
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    response
}
