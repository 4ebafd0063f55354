//! The values of `--rate`, `--key-rate` and `--cost`.

use admit::{
    Rate, RateError,
    rate::{Costs, parse_cost},
};

use crate::exit;

/// One value of `--rate` or `--key-rate`.
#[derive(Clone)]
pub(crate) enum Given {
    Rate(Rate),
    /// `none` or `UNIT=none`.
    NoRate {
        unit: Option<String>,
        is_per_key: bool,
    },
}

impl Given {
    pub(super) fn rate(&self) -> Option<Rate> {
        match self {
            Self::Rate(rate) => Some(rate.clone()),
            Self::NoRate { .. } => None,
        }
    }

    pub(super) fn removal(&self) -> Option<(Option<String>, bool)> {
        match self {
            Self::Rate(_) => None,
            Self::NoRate { unit, is_per_key } => Some((unit.clone(), *is_per_key)),
        }
    }
}

pub(super) fn for_gate(text: &str) -> Result<Given, RateError> {
    read(text, false)
}

pub(super) fn for_each_key(text: &str) -> Result<Given, RateError> {
    read(text, true)
}

fn read(text: &str, is_per_key: bool) -> Result<Given, RateError> {
    let (unit, value) = text.split_once('=').map_or((None, text), |(unit, v)| (Some(unit), v));
    if value.trim().eq_ignore_ascii_case("none") {
        let unit = unit.map(|unit| parse_cost(&format!("{unit}=0"))).transpose()?;
        return Ok(Given::NoRate { unit: unit.map(|(unit, _)| unit), is_per_key });
    }
    let rate: Rate = text.parse()?;
    Ok(Given::Rate(if is_per_key { rate.per_key() } else { rate }))
}

/// A name that comes twice is an error, since the user may have meant the sum or the last.
pub(crate) fn costs(given: &[(String, u64)]) -> exit::Result<Costs> {
    let mut costs = Costs::new();
    for (unit, cost) in given {
        if costs.get(unit).is_some() {
            let remedy = format!("give it once, as in {unit}={cost}");
            return Err(format!("the cost {unit} is given twice; {remedy}").into());
        }
        costs.set(unit, *cost);
    }
    costs.check()?;
    Ok(costs)
}
