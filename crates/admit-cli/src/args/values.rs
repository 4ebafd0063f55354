//! Numbers and durations, as people type them.

use std::{ffi::OsString, num::NonZero, thread::available_parallelism, time::Duration};

use admit::{
    UNLIMITED,
    policy::MAX_SHARE,
    scope::{KeyBy, check_slots},
};

use super::{scope::Scope, sizes};
use crate::exit;

/// A gate's limit, as it was typed.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    Units(usize),
    PercentOfCpus(f64),
}

impl Limit {
    pub(crate) fn resolve(self, scope: &Scope) -> exit::Result<usize> {
        match self {
            Self::Units(units) => Ok(units),
            Self::PercentOfCpus(_) if scope.redis().is_some() => {
                Err("a limit of \"auto\" or in percent counts this host's CPUs; \
                     give a number for a cluster gate"
                    .into())
            }
            Self::PercentOfCpus(percent) => {
                let cpus = available_parallelism().map_or(1, NonZero::get);
                Ok(((cpus as f64 * percent / 100.0) as usize).max(1))
            }
        }
    }
}

pub(crate) fn limit(text: &str) -> Result<Limit, String> {
    match text.trim().strip_suffix('%').map(|percent| percent.trim().parse::<f64>()) {
        Some(Ok(percent)) if percent > 0.0 && percent <= 1e6 => Ok(Limit::PercentOfCpus(percent)),
        Some(_) => Err("give a percentage of the CPUs that is above 0, such as 50%".into()),
        None if text.trim().eq_ignore_ascii_case("auto") => Ok(Limit::PercentOfCpus(100.0)),
        None => bound(text).map(Limit::Units),
    }
}

/// A limit or a cap.
pub(crate) fn bound(text: &str) -> Result<usize, String> {
    let text = text.trim();
    if text.eq_ignore_ascii_case("unlimited") {
        return Ok(UNLIMITED);
    }
    // Rust would read "+2" as 2, where the person meant two more.
    if text.starts_with(['+', '-']) {
        return Err(
            "give a whole number with no sign; it is the new value, not a change to the old one"
                .into(),
        );
    }
    sizes::parse(text).map_err(|remedy| remedy + ", or \"unlimited\"")
}

pub(crate) fn count(text: &str) -> Result<usize, String> {
    text.trim().parse().map_err(|_| "give a whole number, 0 or more".into())
}

pub(crate) fn share(text: &str) -> Result<u32, String> {
    let share = text.trim().parse().ok().filter(|share| (1..=MAX_SHARE).contains(share));
    share.ok_or(format!("give a whole number from 1 to {MAX_SHARE}"))
}

pub(crate) fn priority(text: &str) -> Result<admit::Priority, &'static str> {
    let found = admit::Priority::ALL
        .into_iter()
        .find(|priority| priority.as_str().eq_ignore_ascii_case(text.trim()));
    found.ok_or("give low, normal, high or critical")
}

/// One value that is a list. clap would take a `Vec` for a flag that may be repeated.
#[derive(Clone)]
pub(crate) struct Slots {
    pub(crate) names: Vec<String>,
    pub(crate) has_comma: bool,
}

pub(crate) const COMMAS: &str = "put commas between the names, as in --slots 0,1,2,3";

/// Makes one word of `--slots a, b, c`, which the shell has split at its spaces.
pub(crate) fn join_slots(words: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let (mut words, mut joined) = (words.peekable(), Vec::<OsString>::new());
    while let Some(mut word) = words.next_if(|word| word != "--") {
        let is_list = joined.last().is_some_and(|flag| flag == "--slots")
            || word.as_encoded_bytes().starts_with(b"--slots=");
        while is_list
            && word.as_encoded_bytes().ends_with(b",")
            && let Some(more) = words.next_if(|next| !next.as_encoded_bytes().starts_with(b"-"))
        {
            word.push(more);
        }
        joined.push(word);
    }
    joined.extend(words);
    joined
}

pub(crate) fn slots(text: &str) -> Result<Slots, String> {
    let is_number = |text: &str| text.parse::<u64>().is_ok();
    let is_range = text.trim().split_once('-').is_some_and(|(a, b)| is_number(a) && is_number(b));
    if is_range || !text.contains(',') && text.trim().contains(' ') {
        return Err(format!("{COMMAS}; if that is really one name, put a comma after it"));
    }
    let names =
        Vec::from_iter(text.trim().split_terminator(',').map(|name| name.trim().to_owned()));
    check_slots(&names).map_err(|failure| failure.to_string())?;
    Ok(Slots { names, has_comma: text.contains(',') })
}

pub(crate) fn is_variable(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.starts_with(|c: char| !c.is_ascii_digit()) && text.chars().all(is_allowed)
}

pub(crate) fn variable(text: &str) -> Result<String, &'static str> {
    match text {
        "ADMIT_HELD" | "ADMIT_TICKET" | "ADMIT_WEIGHT" | "ADMIT_TOKEN" => {
            Err("admit sets that variable itself; choose another")
        }
        _ if is_variable(text) => Ok(text.into()),
        _ => Err("give the name of a variable, such as CUDA_VISIBLE_DEVICES, with no '$' or '='"),
    }
}

/// A variable that a gate gives to the jobs of all its users, or "" for none. The best-known ones
/// that choose which code a job runs are not allowed.
pub(crate) fn stored_variable(text: &str) -> Result<String, &'static str> {
    let chooses_code = text.starts_with("LD_")
        || text.ends_with("PATH")
        || ["BASH_ENV", "ENV", "HOME", "NODE_OPTIONS", "PERL5LIB", "SHELL"].contains(&text);
    match text {
        "" => Ok(String::new()),
        _ if chooses_code => Err("that variable chooses which code a job runs; choose another"),
        _ => variable(text),
    }
}

pub(crate) fn key_by(text: &str) -> Result<KeyBy, &'static str> {
    let is_meant = |by: &KeyBy| by.as_str().eq_ignore_ascii_case(text.trim());
    [KeyBy::User, KeyBy::None].into_iter().find(is_meant).ok_or("give user or none")
}

pub(crate) fn exit_code(text: &str) -> Result<u8, String> {
    text.trim().parse().map_err(|_| "give a whole number from 0 to 255".into())
}

pub(crate) fn ticket(text: &str) -> Result<u64, String> {
    text.trim().parse().map_err(|_| "give a number from the TICKET column of `admit status`".into())
}

/// A bare number is seconds.
pub(crate) fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let parsed = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        // To humantime "M" is a month, where a person who types "5M" means minutes.
        Err(_) => humantime::parse_duration(&text.to_lowercase()).ok(),
    };
    parsed.ok_or("give a duration such as 30, 1.5s, 2m or 1h30m")
}

#[test]
fn durations_are_read_as_people_type_them() {
    let typed =
        ["30", "1.5s", "2m", "1h30m", "0", ".5", "250ms", " 1h 30m ", "5M", "2 minutes", "1.5h"];
    let seconds = [30.0, 1.5, 120.0, 5400.0, 0.0, 0.5, 0.25, 5400.0, 300.0, 120.0, 5400.0];
    assert_eq!(typed.map(|text| duration(text).unwrap().as_secs_f64()), seconds);
    for bad in ["", "-1", "soon", "1,5", "1h30", "NaN", "inf", "1e99", "99999999999999999999y"] {
        assert!(duration(bad).is_err(), "{bad}");
    }
}
