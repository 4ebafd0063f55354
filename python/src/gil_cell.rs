//! Shared state that the GIL guards.

use std::cell::{RefCell, RefMut};

use pyo3::Python;

/// A `Mutex` would do, but its atomics were a fifth of an uncontended `with`.
///
/// No borrow may last across a call to Python, which could pass the GIL to another thread. One that
/// did would panic, and not race.
#[derive(Default)]
pub(crate) struct GilCell<T>(RefCell<T>);

// SAFETY: a borrow takes a `Python` token, and cannot be sent into `detach`, since it is not
// `Send`. A stable-ABI module cannot be loaded into a Python that has no GIL.
unsafe impl<T: Send> Sync for GilCell<T> {}

impl<T> GilCell<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self(RefCell::new(value))
    }

    #[inline]
    pub(crate) fn borrow<'a>(&'a self, _py: Python<'a>) -> RefMut<'a, T> {
        self.0.borrow_mut()
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}
