//! Keyword arguments as a change of settings.

use std::time::Duration;

use admit::scope::{Change, KeyChange, Pause};
use pyo3::{prelude::*, types::PyDict};

use crate::arguments::{self, Value, bound, count, flag, optional, time, word};

/// Keyword arguments that the package's Python code has named, so none is misspelt.
pub(crate) struct Keywords<'a, 'py>(pub(crate) Option<&'a Bound<'py, PyDict>>);

type Parse<'py, T> = fn(&str, &Value<'py>) -> PyResult<T>;

impl<'py> Keywords<'_, 'py> {
    fn find(&self, name: &str) -> PyResult<Option<Value<'py>>> {
        self.0.map_or(Ok(None), |keywords| keywords.get_item(name))
    }

    /// Parses a keyword if it is there, even if it is `None`.
    pub(crate) fn given<T>(&self, name: &str, parse: Parse<'py, T>) -> PyResult<Option<T>> {
        self.find(name)?.map(|value| parse(name, &value)).transpose()
    }

    pub(crate) fn change(&self) -> PyResult<Change> {
        let length = |name: &str, value: &Value<'_>| {
            Ok(Pause::For(optional(name, Some(value), time)?.unwrap_or(Duration::MAX)))
        };
        let resume = self.given("resume", |_, _| Ok(Pause::Resume))?;
        let pause = self.given("seconds", length)?.or(resume);
        if let Some(key) = self.given("key", word)? {
            let limit = self.given("limit", |name, value| optional(name, Some(value), count))?;
            let share = self.given("share", count)?.map(|it| it.try_into().unwrap_or(u32::MAX));
            return Ok(KeyChange { key, limit, share, pause }.into());
        }
        Ok(Change {
            reset: self.given("reset", flag)?.unwrap_or(false),
            limit: self.given("limit", bound)?,
            per_key: self.given("per_key", bound)?,
            closed: self.given("closed", flag)?,
            fair: self.given("fair", flag)?,
            max_waiting: self.given("max_waiting", bound)?,
            slots: self.given("slots", arguments::slots)?,
            rates: arguments::rates(
                self.find("rates")?.as_ref(),
                self.find("key_rates")?.as_ref(),
            )?,
            pause,
            ..Change::default()
        })
    }
}
