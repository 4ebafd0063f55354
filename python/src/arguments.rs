//! Python's values as the crates'. A wrong type is a `TypeError`, and a wrong value a `ValueError`.

use std::time::Duration;

use admit::{Outcome, Priority, Rate, rate::Costs, scope::printable};
use pyo3::{
    exceptions::{PyOverflowError, PyTypeError, PyValueError},
    prelude::*,
    types::{PyBool, PyFloat, PyInt, PyMapping, PyString},
};

pub(crate) type Value<'py> = Bound<'py, PyAny>;

fn wrong_type(name: &str, value: &Value<'_>, wanted: &str) -> PyErr {
    let given = value.get_type().name().map_or_else(|_| "that".into(), |name| name.to_string());
    PyTypeError::new_err(format!("{name} must be {wanted}, not {given}"))
}

fn wrong_value(name: &str, value: &Value<'_>, remedy: &str) -> PyErr {
    let given = value.repr().map_or_else(|_| "that".into(), |text| printable(&text.to_string()));
    PyValueError::new_err(format!("{name} cannot be {given}; {remedy}"))
}

pub(crate) fn invalid(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

pub(crate) fn optional<'py, T>(
    name: &str,
    value: Option<&Value<'py>>,
    parse: impl FnOnce(&str, &Value<'py>) -> PyResult<T>,
) -> PyResult<Option<T>> {
    value.filter(|value| !value.is_none()).map(|value| parse(name, value)).transpose()
}

pub(crate) fn flag(name: &str, value: &Value<'_>) -> PyResult<bool> {
    value.extract().map_err(|_| wrong_type(name, value, "True or False"))
}

pub(crate) fn text(name: &str, value: &Value<'_>) -> PyResult<String> {
    let text = value.cast::<PyString>().map_err(|_| wrong_type(name, value, "a str"))?;
    Ok(text.to_str()?.into())
}

pub(crate) fn count(name: &str, value: &Value<'_>) -> PyResult<usize> {
    match value.extract::<usize>() {
        Ok(count) if !value.is_instance_of::<PyBool>() => Ok(count),
        Err(error) if error.is_instance_of::<PyOverflowError>(value.py()) => {
            Err(wrong_value(name, value, &format!("give 0 to {}", usize::MAX)))
        }
        _ => Err(wrong_type(name, value, "an int")),
    }
}

/// A count, or `None` for no bound.
pub(crate) fn bound(name: &str, value: &Value<'_>) -> PyResult<usize> {
    Ok(optional(name, Some(value), count)?.unwrap_or(admit::UNLIMITED))
}

/// Seconds, or a `timedelta`.
pub(crate) fn time(name: &str, value: &Value<'_>) -> PyResult<Duration> {
    let is_number = value.is_instance_of::<PyFloat>()
        || value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>();
    let seconds: f64 = if is_number {
        value.extract().map_err(|_| wrong_value(name, value, "give fewer seconds"))?
    } else {
        let seconds = value.call_method0("total_seconds").and_then(|seconds| seconds.extract());
        seconds.map_err(|_| wrong_type(name, value, "a number of seconds or a timedelta"))?
    };
    match seconds >= 0.0 {
        true => Ok(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)),
        false => Err(wrong_value(name, value, "give 0 seconds or more")),
    }
}

/// A key or the name of a slot. An int stands for its digits, as it does in a shell.
pub(crate) fn word(name: &str, value: &Value<'_>) -> PyResult<String> {
    if value.is_instance_of::<PyString>() {
        text(name, value)
    } else if value.is_instance_of::<PyInt>() && !value.is_instance_of::<PyBool>() {
        let number = value.extract::<i128>().map(|number| number.to_string());
        number.or_else(|_| Ok(value.str()?.to_string()))
    } else {
        Err(wrong_type(name, value, "a str or an int"))
    }
}

pub(crate) fn slots(name: &str, value: &Value<'_>) -> PyResult<Vec<String>> {
    let is_list = !value.is_instance_of::<PyString>();
    let items = value.try_iter().ok().filter(|_| is_list);
    let items = items.ok_or_else(|| wrong_type(name, value, "a list such as [0, 1]"))?;
    items.map(|item| word("a slot", &item?)).collect()
}

fn rate_list(name: &str, value: &Value<'_>) -> PyResult<Vec<Rate>> {
    let parse = |item: &Value<'_>| text("a rate", item)?.parse().map_err(invalid);
    if value.is_instance_of::<PyString>() {
        return Ok(vec![parse(value)?]);
    }
    let wanted = "a list such as [\"500/min\"]";
    let items = value.try_iter().map_err(|_| wrong_type(name, value, wanted))?;
    items.map(|item| parse(&item?)).collect()
}

/// The two lists as one, or `None` if neither is given.
pub(crate) fn rates(
    of_gate: Option<&Value<'_>>,
    of_keys: Option<&Value<'_>>,
) -> PyResult<Option<Vec<Rate>>> {
    let mut rates = optional("rates", of_gate, rate_list)?;
    if let Some(of_keys) = optional("key_rates", of_keys, rate_list)? {
        rates.get_or_insert_default().extend(of_keys.into_iter().map(Rate::per_key));
    }
    Rate::check_all(rates.as_deref().unwrap_or_default()).map_err(invalid)?;
    Ok(rates)
}

pub(crate) fn costs(name: &str, value: &Value<'_>) -> PyResult<Costs> {
    let wanted = "a dict such as {\"tokens\": 1200}";
    let items = value.cast::<PyMapping>().map_err(|_| wrong_type(name, value, wanted))?.items()?;
    let mut costs = Costs::new();
    for item in items {
        let (unit, cost): (Value<'_>, Value<'_>) = item.extract()?;
        costs.set(&text("the name of a cost", &unit)?, count("a cost", &cost)? as u64);
        costs.check().map_err(invalid)?;
    }
    Ok(costs)
}

fn choice<T: Copy>(name: &str, value: &Value<'_>, choices: &[(&str, T)]) -> PyResult<T> {
    let given = text(name, value)?;
    let found = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(given.trim()));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let words = Vec::from_iter(choices.iter().map(|(word, _)| format!("'{word}'")));
        wrong_value(name, value, &format!("give {}", words.join(" or ")))
    })
}

pub(crate) fn priority(name: &str, value: &Value<'_>) -> PyResult<Priority> {
    choice(name, value, &Priority::ALL.map(|priority| (priority.as_str(), priority)))
}

pub(crate) fn outcome(name: &str, value: &Value<'_>) -> PyResult<Outcome> {
    use Outcome::{Abandoned, Overload, Success};
    choice(name, value, &[("success", Success), ("overload", Overload), ("abandoned", Abandoned)])
}

/// Whether a block stops when its lease is lost.
pub(crate) fn on_lost(name: &str, value: &Value<'_>) -> PyResult<bool> {
    choice(name, value, &[("raise", true), ("continue", false)])
}
