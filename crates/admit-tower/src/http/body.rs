//! A response's body, which keeps the permit until it ends.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;

use crate::{SharedPermit, classify::DynError};

pin_project! {
    /// The body of an [`HttpService`](crate::HttpService)'s response: the inner service's, with its
    /// size hints and trailers, or a refusal's.
    ///
    /// Its error is the inner body's in a box, or the [`Failure`](admit::scope::Failure) of a lost
    /// lease.
    #[derive(Debug)]
    pub struct ResponseBody<B> {
        #[pin]
        inner: Option<B>,
        // Boxed, since the body of every admitted response is moved with it.
        refusal: Option<Box<Bytes>>,
        permit: Option<SharedPermit>,
    }
}

impl<B: Body> ResponseBody<B> {
    pub(super) fn admitted(inner: B, permit: Option<SharedPermit>) -> Self {
        // A server need never poll a body that has already ended.
        let permit = permit.filter(|_| !inner.is_end_stream());
        Self { inner: Some(inner), refusal: None, permit }
    }

    pub(super) fn refused(refusal: Bytes) -> Self {
        Self { inner: None, refusal: (!refusal.is_empty()).then(|| refusal.into()), permit: None }
    }
}

/// An empty body, which some middleware needs for responses of its own.
impl<B> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { inner: None, refusal: None, permit: None }
    }
}

impl<B: Body<Data = Bytes, Error: Into<Box<DynError>>>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = Box<DynError>;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let mut this = self.project();
        if let Some(cause) = this.permit.as_ref().and_then(|permit| permit.poll_stop(cx)) {
            this.inner.set(None);
            *this.permit = None;
            return Poll::Ready(Some(Err(cause.into())));
        }
        let Some(mut inner) = this.inner.as_pin_mut() else {
            return Poll::Ready(this.refusal.take().map(|text| Ok(Frame::data(*text))));
        };
        let frame = ready!(inner.as_mut().poll_frame(cx));
        if !matches!(&frame, Some(Ok(frame)) if frame.is_data()) || inner.is_end_stream() {
            *this.permit = None;
        }
        Poll::Ready(frame.map(|frame| frame.map_err(Into::into)))
    }

    fn is_end_stream(&self) -> bool {
        self.inner.as_ref().map_or(self.refusal.is_none(), B::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        let refusal =
            || SizeHint::with_exact(self.refusal.as_ref().map_or(0, |text| text.len() as u64));
        self.inner.as_ref().map_or_else(refusal, B::size_hint)
    }
}
