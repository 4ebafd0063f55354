//! An awaitable that needs no wait.

use pyo3::{exceptions::PyStopIteration, prelude::*, sync::PyOnceLock};

#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Ready(Option<Py<PyAny>>);

impl Ready {
    #[inline]
    pub(crate) fn with<'py>(value: Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        Ok(Bound::new(value.py(), Self(Some(value.unbind())))?.into_any())
    }

    #[inline]
    pub(crate) fn none(py: Python<'_>) -> PyResult<Py<Self>> {
        static NONE: PyOnceLock<Py<Ready>> = PyOnceLock::new();
        Ok(NONE.get_or_try_init(py, || Py::new(py, Self(None)))?.clone_ref(py))
    }
}

#[pymethods]
impl Ready {
    fn __await__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<()>> {
        match &self.0 {
            Some(value) => Err(PyStopIteration::new_err((value.clone_ref(py),))),
            None => Ok(None),
        }
    }
}
