//! The middleware's responses, which are those of `admit-tower`.

use std::time::Duration;

use admit::{
    Reason, Refusal,
    http::{RETRY_AFTER, Rejection},
    scope::{Error, Failure, FailureKind},
};
use pyo3::prelude::*;

use crate::{
    arguments::{Value, optional, time},
    interpreter::package,
};

/// It has the `Retry-After` for when the gate does not know how long to wait.
#[pyclass(frozen, module = "admit._native")]
pub(crate) struct Rejections(Duration);

#[pymethods]
impl Rejections {
    #[new]
    fn new(retry_after: &Value<'_>) -> PyResult<Self> {
        Ok(Self(optional("retry_after", Some(retry_after), time)?.unwrap_or(RETRY_AFTER)))
    }

    /// The status, the text and the `Retry-After` for one of the package's exceptions.
    fn response(&self, error: &Value<'_>) -> PyResult<(u16, &'static str, Option<u64>)> {
        let package = package(error.py());
        let is = |class: &Py<PyAny>| error.is_instance(class.bind(error.py()));
        let mut wait = None;
        let rejection = if is(&package.refused)? {
            let name: String = error.getattr("reason")?.extract()?;
            let reason = Reason::ALL.iter().find(|reason| reason.as_str() == name);
            let refusal = Refusal::new(*reason.unwrap_or(&Reason::Full), false);
            let is_key_limited = error.getattr("key_limited")?.extract()?;
            wait = optional("retry_after", Some(&error.getattr("retry_after")?), time)?;
            Rejection::of(&refusal.with_key_limited(is_key_limited).into())
        } else if is(&package.lease_lost)? {
            Rejection::Interrupted
        } else {
            let is_invalid = is(&package.invalid)?;
            let kind = if is_invalid { FailureKind::Invalid } else { FailureKind::Unavailable };
            Rejection::of(&Error::Failed(Failure::new(kind, "")))
        };
        Ok((rejection.status(), rejection.text(), rejection.retry_after(wait.unwrap_or(self.0))))
    }
}
