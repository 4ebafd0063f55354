//! An awaitable that needs no wait.

use pyo3::{exceptions::PyStopIteration, prelude::*, sync::PyOnceLock, types::PyTuple};

/// It can be awaited many times, and then raises the same `StopIteration`.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Ready(Py<PyAny>);

impl Ready {
    /// How many references it has to its value: the exception's `args` and `value`.
    pub(crate) const REFERENCES: isize = 2;

    pub(crate) fn with<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, Self>> {
        let stop = value.py().get_type::<PyStopIteration>().call1((value,))?;
        Bound::new(value.py(), Self(stop.unbind()))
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
        Err(PyErr::from_value(self.0.bind(py).clone()))
    }
}

/// An awaitable that gives `None`, which takes no exception. It has an exhausted iterator.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Done(Py<PyAny>);

impl Done {
    #[inline]
    pub(crate) fn get(py: Python<'_>) -> PyResult<Py<Self>> {
        static DONE: PyOnceLock<Py<Done>> = PyOnceLock::new();
        let make = || Py::new(py, Self(PyTuple::empty(py).try_iter()?.into_any().unbind()));
        Ok(DONE.get_or_try_init(py, make)?.clone_ref(py))
    }
}

#[pymethods]
impl Done {
    fn __await__(&self, py: Python<'_>) -> Py<PyAny> {
        self.0.clone_ref(py)
    }
}
