//! Calling the package's Python code, and the parts of CPython that PyO3 does not wrap.

use std::{hint::black_box, mem, thread};

use pyo3::{
    exceptions::PyRuntimeError,
    ffi::{self, PyObject},
    prelude::*,
    sync::PyOnceLock,
    types::PyTuple,
};

macro_rules! package {
    ($($name:ident = $module:literal $attribute:literal,)*) => {
        /// What this module needs from Python. It is all imported at the start, since an import
        /// takes locks that a later `fork` could leave held.
        pub(crate) struct Package {
            $(pub(crate) $name: Py<PyAny>,)*
        }

        fn import(py: Python<'_>) -> PyResult<Package> {
            Ok(Package { $($name: py.import($module)?.getattr($attribute)?.unbind(),)* })
        }
    };
}

package! {
    error = "admit._errors" "Error",
    failed = "admit._errors" "Failed",
    invalid = "admit._errors" "Invalid",
    lease_lost = "admit._errors" "LeaseLost",
    not_drained = "admit._errors" "NotDrained",
    refused = "admit._errors" "Refused",
    timed_out = "admit._errors" "TimedOut",
    outcome_of = "admit._errors" "outcome_of",
    cooperative_wait = "admit._waiting" "cooperative_wait",
    interruption = "admit._waiting" "interruption",
    release_at_worker_exit = "admit._workers" "release_at_exit",
    current_task = "admit._waiting" "current_task",
    runs_event_loop = "admit._waiting" "runs_event_loop",
    asyncio_inbox = "admit._waiting" "asyncio_inbox",
    trio_wait = "admit._waiting" "trio_wait",
    modules = "sys" "modules",
    warn = "warnings" "warn",
}

static PACKAGE: PyOnceLock<Package> = PyOnceLock::new();

pub(crate) fn start(py: Python<'_>, at_exit: extern "C" fn()) -> PyResult<()> {
    PACKAGE.get_or_try_init(py, || import(py))?;
    // SAFETY: this thread has the GIL, and `at_exit` does not use Python.
    match unsafe { ffi::Py_AtExit(Some(at_exit)) } {
        0 => Ok(()),
        _ => Err(PyRuntimeError::new_err("Python has no room for admit's exit function")),
    }
}

pub(crate) fn package(py: Python<'_>) -> &'static Package {
    PACKAGE.get(py).expect("the module has been initialised")
}

/// Calls a function that may run Python code.
///
/// Such code can pass the GIL to another thread. If Python is exiting when a daemon thread asks for
/// it back, versions before 3.14 call `pthread_exit`, and unwinding through PyO3 aborts the
/// process. This parks the thread instead, as later versions do.
pub(crate) fn call<'py>(
    py: Python<'py>,
    function: &Py<PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error: Into<PyErr>>,
) -> PyResult<Bound<'py, PyAny>> {
    struct ParkOnUnwind;
    impl Drop for ParkOnUnwind {
        fn drop(&mut self) {
            loop {
                thread::park();
            }
        }
    }
    type Declared = unsafe extern "C" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;
    type Unwinding = unsafe extern "C-unwind" fn(*mut PyObject, *mut PyObject) -> *mut PyObject;

    let arguments = arguments.into_pyobject(py).map_err(Into::into)?;
    // SAFETY: the two ABIs differ only in whether the function may unwind, and this one may. Both
    // objects are alive, this thread has the GIL, and the result is a new reference or null.
    unsafe {
        // `black_box` hides the declaration, which promises that there is no unwinding.
        let call = black_box(mem::transmute::<Declared, Unwinding>(ffi::PyObject_CallObject));
        let guard = ParkOnUnwind;
        let result = call(function.as_ptr(), arguments.as_ptr());
        mem::forget(guard);
        Bound::from_owned_ptr_or_err(py, result)
    }
}

/// The address of the caller's frame, and its code object.
pub(crate) fn caller(py: Python<'_>) -> Option<(usize, Bound<'_, PyAny>)> {
    // SAFETY: this thread has the GIL. The frame is borrowed, and the code is a new reference.
    unsafe {
        let frame = ffi::PyEval_GetFrame();
        let code = || Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame).cast());
        (!frame.is_null()).then(|| (frame.addr(), code()))
    }
}

#[inline]
pub(crate) fn references(object: &Bound<'_, PyAny>) -> isize {
    // SAFETY: the object is alive, and this thread has the GIL.
    unsafe { ffi::Py_REFCNT(object.as_ptr()) }
}

/// Warns from a destructor, which must leave alone any exception that is on its way.
pub(crate) fn warn_on_drop<W: pyo3::PyTypeInfo>(message: &str) {
    Python::try_attach(|py| {
        let raised = PyErr::take(py);
        if let Err(error) = call(py, &package(py).warn, (message, py.get_type::<W>())) {
            error.write_unraisable(py, None);
        }
        if let Some(raised) = raised {
            raised.restore(py);
        }
    });
}
