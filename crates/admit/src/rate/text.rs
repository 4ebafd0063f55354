//! Rates and costs as people type them.

use std::{fmt, str::FromStr, time::Duration};

use super::value::{MAX_AMOUNT, Rate, RateError, check_unit};

/// Microseconds, the name that is shown, and the other names.
const PERIODS: [(u64, &str, &[&str]); 7] = [
    (604_800_000_000, "week", &["w", "wk"]),
    (86_400_000_000, "day", &["d"]),
    (3_600_000_000, "h", &["hr", "hour"]),
    (60_000_000, "min", &["m", "minute"]),
    (1_000_000, "s", &["sec", "second"]),
    (1000, "ms", &["msec", "millisecond"]),
    (1, "us", &[]),
];
const FACTORS: [(&str, u64); 9] = [
    ("", 1),
    ("k", 1000),
    ("m", 1_000_000),
    ("g", 1_000_000_000),
    ("t", 1_000_000_000_000),
    ("ki", 1 << 10),
    ("mi", 1 << 20),
    ("gi", 1 << 30),
    ("ti", 1 << 40),
];

/// A number that may have a fraction, as a numerator and a denominator, and the text after it.
fn split_number(text: &str) -> Option<(u128, u128, &str)> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"._".contains(c)).unwrap_or(text.len());
    let number = text[..end].replace('_', "");
    let (whole, fraction) = number.split_once('.').unwrap_or((&number, ""));
    let numerator: u64 = [whole, fraction].concat().parse().ok()?;
    Some((numerator.into(), 10_u128.checked_pow(fraction.len() as u32)?, text[end..].trim()))
}

/// The error says what is wrong with it.
fn amount(text: &str) -> Result<u64, String> {
    if text.contains(',') {
        return Err("has a comma; write 20000 or 20k, and 1.5k with a point".into());
    }
    let scaled = split_number(text).and_then(|(numerator, denominator, suffix)| {
        let suffix = suffix.strip_suffix('b').unwrap_or(suffix);
        Some((
            numerator * u128::from(FACTORS.iter().find(|(name, _)| *name == suffix)?.1),
            denominator,
        ))
    });
    match scaled.ok_or("has no amount such as 500, 20k or 1.5M")? {
        (numerator, denominator) if numerator % denominator != 0 => Err("has a fraction".into()),
        (numerator, denominator) => u64::try_from(numerator / denominator)
            .ok()
            .filter(|&amount| amount <= MAX_AMOUNT)
            .ok_or("has an amount above 10^15".into()),
    }
}

fn length(text: &str) -> Option<Duration> {
    let (numerator, denominator, name) = split_number(text).unwrap_or((1, 1, text));
    let is_named = |&&(_, shown, others): &&(u64, &str, &[&str])| {
        let singular = name.strip_suffix('s').filter(|singular| singular.len() > 1);
        [shown].iter().chain(others).any(|&known| known == name || Some(known) == singular)
    };
    let micros = numerator * u128::from(PERIODS.iter().find(is_named)?.0) / denominator;
    Some(Duration::from_micros(micros.try_into().ok()?))
}

fn show_length(micros: u64) -> (u64, &'static str) {
    let fits = PERIODS.iter().find(|(size, ..)| micros.is_multiple_of(*size));
    fits.map_or((micros, "us"), |(size, name, _)| (micros / size, name))
}

fn bad(what: &str, text: &str, problem: &str, example: &str) -> RateError {
    let shown: String = text.chars().take(60).collect();
    RateError(format!("the {what} {shown:?} {problem}; write it like {example}"))
}

/// Reads a cost such as `tokens=1.2k`.
///
/// ```
/// assert_eq!(admit::rate::parse_cost("Tokens = 1.2k"), Ok(("tokens".into(), 1200)));
/// ```
pub fn parse_cost(text: &str) -> Result<(String, u64), RateError> {
    let (lower, bad) =
        (text.to_ascii_lowercase(), |problem: &str| bad("cost", text, problem, "tokens=1200"));
    let (unit, number) = lower.split_once('=').ok_or_else(|| bad("has no name"))?;
    check_unit(unit.trim())?;
    Ok((unit.trim().into(), amount(number.trim()).map_err(|problem| bad(&problem))?))
}

/// Reads `[UNIT=]AMOUNT/PERIOD`, such as `500/min`, `100 per 15m` or `tokens=1.5M/day`. `k`, `M`
/// and `G` are powers of ten, and `Ki`, `Mi` and `Gi` powers of two. The words `per key`, `paced`
/// and `margin LENGTH` may follow, in that order.
impl FromStr for Rate {
    type Err = RateError;

    fn from_str(text: &str) -> Result<Self, RateError> {
        let example = "500/min or tokens=20k/min";
        let bad = |problem: &str, example: &str| bad("rate", text, problem, example);
        let lower = Vec::from_iter(text.split_whitespace()).join(" ").to_ascii_lowercase();
        let (unit, rest) =
            lower.split_once('=').map_or((None, &*lower), |(unit, rest)| (Some(unit), rest));
        let (rest, margin) =
            rest.split_once(" margin ").map_or((rest, None), |(rest, m)| (rest, Some(m)));
        let (is_paced, rest) = (rest.ends_with(" paced"), rest.trim_end_matches(" paced"));
        let (is_per_key, rest) = (rest.ends_with(" per key"), rest.trim_end_matches(" per key"));
        let (number, period) = (rest.split_once('/').or_else(|| rest.split_once(" per ")))
            .ok_or_else(|| bad("has no period", example))?;
        let amount = amount(number.trim()).map_err(|problem| match &*problem {
            "has a fraction" => bad(&problem, "1/2s or 30/min, with a longer period"),
            _ => bad(&problem, example),
        })?;
        let period = length(period.trim())
            .ok_or_else(|| bad("has no period such as s, min, h, day or 15m", example))?;
        let mut rate = Self { is_paced, is_per_key, ..Self::new(amount, period) };
        if let Some(unit) = unit {
            rate = rate.of(unit.trim());
        }
        if let Some(margin) = margin {
            rate = rate
                .margin(length(margin).ok_or_else(|| bad("has a bad margin", "10/s margin 50ms"))?);
        }
        rate.check().map(|()| rate)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(unit) = self.unit() {
            write!(f, "{}=", unit.escape_debug())?;
        }
        match show_length(self.period) {
            (1, name) => write!(f, "{}/{name}", self.amount)?,
            (count, name) => write!(f, "{}/{count}{name}", self.amount)?,
        }
        f.write_str(if self.is_per_key { " per key" } else { "" })?;
        f.write_str(if self.is_paced { " paced" } else { "" })?;
        match show_length(self.margin) {
            _ if self.margin == self.period / 100 => Ok(()),
            (0, _) => f.write_str(" margin 0s"),
            (count, name) => write!(f, " margin {count}{name}"),
        }
    }
}
