//! Calling the user's code, such as a waker, in a way that keeps its panic from harming the gate.

use std::{
    any::Any,
    panic::{AssertUnwindSafe, catch_unwind},
};

/// Runs a waker, an observer or a destructor on behalf of a caller who has nothing to do with it.
///
/// A panic stops here, after the panic hook has reported it. Passing it on would fail a release,
/// abort a thread that is already unwinding, or lose units that were just counted.
#[inline(always)]
pub fn contain(code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(code)) {
        discard(payload);
    }
}

/// The payload's destructor is the user's code too.
#[cold]
fn discard(payload: Box<dyn Any + Send>) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(std::mem::forget);
}
