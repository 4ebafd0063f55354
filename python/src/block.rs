//! The permit of a `with` or `async with` block.

use pyo3::{intern, prelude::*};

use crate::{
    arguments::Value,
    interpreter::{call, package},
    pending::{Pending, Work},
    permit::Permit,
};

pub(crate) struct Block {
    permit: Py<Permit>,
    /// The `Interruption` that cancels the body of an `async with` when the lease is lost.
    watch: Option<Py<PyAny>>,
}

impl Block {
    #[inline]
    pub(crate) fn enter(permit: &Bound<'_, Permit>, is_async: bool) -> PyResult<Self> {
        let py = permit.py();
        let is_watched = is_async && permit.get()._stops_when_lost();
        let watch = || {
            let lost = Pending::new(Work::Stop(permit.clone().unbind()));
            call(py, &package(py).interruption, (lost,))
        };
        match is_watched.then(watch).transpose() {
            Ok(watch) => Ok(Self { permit: permit.clone().unbind(), watch: watch.map(Into::into) }),
            Err(error) => permit.get().release(py).and(Err(error)),
        }
    }

    /// Releases the permit. A lost lease is raised unless the body raised an `error` of its own.
    #[inline]
    pub(crate) fn exit(self, error: &Value<'_>) -> PyResult<()> {
        let (py, permit) = (error.py(), self.permit.get());
        let mut is_own_error = !error.is_none();
        let released = permit._finish(py, is_own_error.then_some(error));
        if let Some(watch) = self.watch {
            let end = watch.getattr(py, intern!(py, "end"))?;
            is_own_error &= !call(py, &end, (error,))?.is_truthy()?;
        }
        if is_own_error { released } else { released.and(permit._check_lease(py)) }
    }
}
