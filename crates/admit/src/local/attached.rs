//! A value that carries a permit.

use std::{
    ops::{Deref, DerefMut},
    pin::Pin,
    task::{Context, Poll, ready},
};

pin_project_lite::pin_project! {
    /// A value that keeps a permit for as long as it runs, from
    /// [`Permit::attach`](crate::Permit::attach).
    ///
    /// It dereferences to the value. If that is a future, so is this, and it releases the permit
    /// when the future completes. With the feature `stream`, the same goes for a stream and its
    /// end. In any case a drop releases the permit, after it has dropped the value.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// let gate = admit::Gate::new(1);
    /// let permit = gate.acquire().into_owned().await?;
    /// let task = tokio::spawn(permit.attach(async { 6 * 7 }));
    /// assert_eq!((task.await?, gate.available()), (42, 1));
    /// # Ok(()) }
    /// ```
    #[derive(Debug)]
    #[must_use = "dropping this releases its permit at once"]
    pub struct Attached<T, P> {
        // Fields are dropped in order, so the value's own clean-up is still counted.
        #[pin]
        value: T,
        permit: Option<P>,
    }
}

impl<T, P> Attached<T, P> {
    pub(crate) fn new(value: T, permit: P) -> Self {
        Self { value, permit: Some(permit) }
    }
}

impl<T, P> Deref for Attached<T, P> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T, P> DerefMut for Attached<T, P> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.value
    }
}

impl<T: Future, P> Future for Attached<T, P> {
    type Output = T::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T::Output> {
        let this = self.project();
        let output = ready!(this.value.poll(cx));
        *this.permit = None;
        Poll::Ready(output)
    }
}

#[cfg(feature = "stream")]
impl<T: futures_core::Stream, P> futures_core::Stream for Attached<T, P> {
    type Item = T::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T::Item>> {
        let this = self.project();
        let item = ready!(this.value.poll_next(cx));
        if item.is_none() {
            *this.permit = None;
        }
        Poll::Ready(item)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.value.size_hint()
    }
}
