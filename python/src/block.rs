//! The permit of a `with` or `async with` block.

use admit::AnyPermit;
use pyo3::{intern, prelude::*};

use crate::{
    arguments::Value,
    interpreter::{call, package, references},
    pending::{Pending, Work},
    permit::Permit,
    ready::Ready,
};

pub(crate) struct Block {
    permit: Py<Permit>,
    /// The `Interruption` that cancels the body of an `async with` when the lease is lost.
    watch: Option<Py<PyAny>>,
    /// If it holds one unit of an in-process gate that it did not wait for, an awaitable that gives
    /// the permit. All such blocks are alike, so the next one can use the same objects.
    ready: Option<Py<Ready>>,
}

impl Block {
    pub(crate) fn enter(permit: &Bound<'_, Permit>, is_async: bool) -> PyResult<Self> {
        let py = permit.py();
        let watch = || {
            let lost = Pending::new(Work::Stop(permit.clone().unbind()));
            call(py, &package(py).interruption, (lost,)).map(Bound::unbind)
        };
        match (is_async && permit.get()._stops_when_lost()).then(watch).transpose() {
            Ok(watch) => Ok(Self { permit: permit.clone().unbind(), watch, ready: None }),
            Err(error) => permit.get().release(py).and(Err(error)),
        }
    }

    /// Enters with one unit of an in-process gate, in the objects of an `ended` block if it can.
    #[inline]
    pub(crate) fn uncontended(
        py: Python<'_>,
        held: AnyPermit,
        ended: Option<Self>,
    ) -> PyResult<Self> {
        if let Some(block) = ended.filter(|block| block.is_unshared(py)) {
            block.permit.get().refill(py, held);
            return Ok(block);
        }
        let permit = Bound::new(py, Permit::new(held, false))?;
        let ready = Some(Ready::with(&permit)?.unbind());
        Ok(Self { permit: permit.unbind(), watch: None, ready })
    }

    /// Whether no Python code has kept its permit, as `with gate as permit` does.
    #[inline]
    fn is_unshared(&self, py: Python<'_>) -> bool {
        self.ready.as_ref().is_some_and(|ready| references(ready.bind(py)) == 1)
            && references(self.permit.bind(py)) == 1 + Ready::REFERENCES
    }

    #[inline]
    pub(crate) fn permit<'py>(&self, py: Python<'py>) -> Bound<'py, Permit> {
        self.permit.bind(py).clone()
    }

    /// The awaitable of an [`uncontended`](Self::uncontended) block.
    #[inline]
    pub(crate) fn ready<'py>(&self, py: Python<'py>) -> Option<Value<'py>> {
        self.ready.as_ref().map(|ready| ready.bind(py).clone().into_any())
    }

    #[inline]
    pub(crate) fn is_uncontended(&self) -> bool {
        self.ready.is_some()
    }

    /// Releases the permit. A lost lease is raised unless the body raised an `error` of its own.
    #[inline]
    pub(crate) fn exit(&self, error: &Value<'_>, is_async: bool) -> PyResult<()> {
        let (py, permit) = (error.py(), self.permit.get());
        let mut is_own_error = !error.is_none();
        let released = permit.finish(py, is_own_error.then_some(error), is_async);
        if let Some(watch) = &self.watch {
            let end = watch.getattr(py, intern!(py, "end"))?;
            is_own_error &= !call(py, &end, (error,))?.is_truthy()?;
        }
        if is_own_error { released } else { released.and(permit._check_lease(py)) }
    }
}
