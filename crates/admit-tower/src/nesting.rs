//! Counting a request once at each gate, however many of that gate's layers it passes.
//!
//! An HTTP request carries its permits in its extensions. A plain service's request cannot, so each
//! layer also keeps its permit in a thread-local while it calls or polls its inner service. That
//! service may make many calls at once, so such a permit is lent to only one of them at a time.

use std::cell::RefCell;

use admit::GateId;

use crate::{SharedPermit, permit::Outer};

thread_local! {
    /// The permits of the layers that this thread is inside of, outermost first.
    static ENCLOSING: RefCell<Vec<SharedPermit>> = const { RefCell::new(Vec::new()) };
}

impl SharedPermit {
    /// The permit of the innermost layer that is calling or polling the caller, if any has one.
    ///
    /// This is how a service behind a [`GateLayer`](crate::GateLayer) gets its permit. A spawned
    /// task is outside the layer, and so is a service behind tower's `Buffer`.
    ///
    /// ```
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower::BoxError> {
    /// use admit_tower::{GateLayer, SharedPermit};
    /// use tower::{ServiceBuilder, ServiceExt};
    ///
    /// let gate = admit::Gate::builder(20).rate("tokens=20k/min".parse()?).build()?;
    /// let vendor = ServiceBuilder::new()
    ///     .layer(GateLayer::new(gate.clone()).costs(|_: &&str| [("tokens", 1200)]))
    ///     .service_fn(async |_prompt: &str| {
    ///         SharedPermit::current().ok_or("no permit").map(|it| it.settle("tokens", 830))
    ///     });
    ///
    /// vendor.oneshot("hello").await?;
    /// assert_eq!(gate.rates()[0].used, Some(830));
    /// # Ok(()) }
    /// ```
    pub fn current() -> Option<Self> {
        ENCLOSING.try_with(|enclosing| enclosing.borrow().last().cloned()).ok()?
    }
}

/// Runs `inner` with `permit` on offer to the layers inside it.
#[inline(always)]
pub(crate) fn within<R>(permit: &mut Option<SharedPermit>, inner: impl FnOnce() -> R) -> R {
    struct TakeBack<'a>(&'a mut Option<SharedPermit>);

    impl Drop for TakeBack<'_> {
        #[inline]
        fn drop(&mut self) {
            *self.0 = ENCLOSING.with_borrow_mut(Vec::pop);
        }
    }

    // It is moved there and back, which is cheaper than a clone. A thread that is ending may have
    // lost its thread-locals.
    let is_offered = permit.is_some()
        && ENCLOSING.try_with(|enclosing| enclosing.borrow_mut().extend(permit.take())).is_ok();
    let _take_back = is_offered.then(|| TakeBack(permit));
    inner()
}

/// Finds the permits that a request has already, and which of the gates that it `needs` they cover.
#[inline(always)]
pub(crate) fn find_outer(
    in_extensions: Option<&SharedPermit>,
    needs: &[GateId],
) -> Option<(Box<Outer>, Vec<GateId>)> {
    (is_enclosed() || in_extensions.is_some()).then(|| gather(in_extensions, needs))
}

/// Whether this thread is inside another layer's call.
#[inline(always)]
pub(crate) fn is_enclosed() -> bool {
    ENCLOSING.try_with(|enclosing| !enclosing.borrow().is_empty()) == Ok(true)
}

#[inline(never)]
fn gather(in_extensions: Option<&SharedPermit>, needs: &[GateId]) -> (Box<Outer>, Vec<GateId>) {
    let mut held = in_extensions.map(SharedPermit::gates).unwrap_or_default();
    let mut outer = Outer { in_extensions: in_extensions.cloned(), loans: Vec::new() };
    let _ = ENCLOSING.try_with(|enclosing| {
        for permit in enclosing.borrow().iter().rev() {
            let gates = permit.gates();
            if gates.iter().any(|gate| needs.contains(gate) && !held.contains(gate))
                && let Some(loan) = permit.lend()
            {
                outer.loans.push(loan);
                held.extend(gates);
            }
        }
    });
    (Box::new(outer), held)
}
