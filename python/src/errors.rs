//! The crates' errors as the package's exceptions.

use admit::{
    Reason,
    scope::{Error, Failure, FailureKind},
};
use pyo3::{prelude::*, types::PyTuple};

use crate::interpreter::package;

/// The classes have no `__init__`, so this runs no Python code, and they pickle by default.
fn exception<'py>(
    class: &Bound<'py, PyAny>,
    message: String,
    describe: impl FnOnce(&Bound<'py, PyAny>) -> PyResult<()>,
) -> PyErr {
    let made = class.call1((message,)).and_then(|made| describe(&made).map(|()| made));
    made.map_or_else(|error| error, PyErr::from_value)
}

pub(crate) fn of(py: Python<'_>, error: Error) -> PyErr {
    let package = package(py);
    match error {
        Error::Refused(refusal) => {
            let is_timeout = refusal.reason() == Reason::TimedOut;
            let class = if is_timeout { &package.timed_out } else { &package.refused };
            exception(class.bind(py), refusal.to_string(), |made| {
                made.setattr("reason", refusal.reason().as_str())?;
                made.setattr("retry_after", refusal.retry_after().map(|wait| wait.as_secs_f64()))?;
                made.setattr("key_limited", refusal.key_limited())
            })
        }
        Error::Failed(failure) => {
            let class = match failure.kind() {
                FailureKind::Invalid => &package.invalid,
                FailureKind::NotDrained => &package.not_drained,
                _ => &package.failed,
            };
            exception(class.bind(py), failure.to_string(), |made| {
                made.setattr("kind", failure.kind().as_str())?;
                made.setattr("is_outage", failure.is_outage())
            })
        }
        error => plain(py, error),
    }
}

pub(crate) fn lease_lost(py: Python<'_>, cause: &Failure) -> PyErr {
    let message = format!("the permit was lost while the work ran: {cause}");
    exception(package(py).lease_lost.bind(py), message, |_| Ok(()))
}

pub(crate) fn plain(py: Python<'_>, message: impl ToString) -> PyErr {
    exception(package(py).error.bind(py), message.to_string(), |_| Ok(()))
}

/// The exception that the arguments of a coroutine's `throw` stand for.
pub(crate) fn thrown(arguments: &Bound<'_, PyTuple>) -> PyResult<PyErr> {
    let value = arguments.iter().nth(1).filter(|value| !value.is_none());
    value.map_or_else(|| arguments.get_item(0), Ok).map(PyErr::from_value)
}
