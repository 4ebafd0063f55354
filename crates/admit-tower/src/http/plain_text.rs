//! The HTTP response to a request that gets no permit.

use std::time::Duration;

use admit::http::Rejection;
use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};

pub(super) fn respond(rejection: Rejection, retry_after: Duration) -> Response<Bytes> {
    let mut response = Response::new(Bytes::from_static(rejection.text().as_bytes()));
    *response.status_mut() = StatusCode::from_u16(rejection.status()).expect("it has three digits");
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    if let Some(seconds) = rejection.retry_after(retry_after) {
        headers.insert(RETRY_AFTER, seconds.into());
    }
    response
}
