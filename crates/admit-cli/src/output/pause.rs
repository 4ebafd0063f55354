//! A pause, put into words.

use std::{fmt, time::Duration};

use admit::{KeySettings, scope::Status};

use crate::args::scope::Scope;

/// The pause of a gate or of one key.
#[derive(Clone, Copy)]
pub(crate) struct Paused<'a> {
    pub(crate) key: Option<&'a str>,
    /// `None` if it has no end.
    pub(crate) left: Option<Duration>,
}

impl<'a> Paused<'a> {
    pub(crate) fn gate(status: &Status) -> Option<Self> {
        status.paused.then_some(Self { key: None, left: status.paused_for })
    }

    pub(crate) fn of_key(own: &'a KeySettings) -> Option<Self> {
        own.paused.then_some(Self { key: Some(&own.key), left: own.paused_for })
    }

    pub(crate) fn key(status: &'a Status, key: &str) -> Option<Self> {
        status.key_settings.iter().find(|own| own.key == key).and_then(Self::of_key)
    }

    /// Of the pauses that hold up a request, the one that ends last.
    pub(crate) fn longest(status: &'a Status, key: Option<&str>) -> Option<Self> {
        let both = [key.and_then(|key| Self::key(status, key)), Self::gate(status)];
        both.into_iter().flatten().max_by_key(|paused| paused.left.unwrap_or(Duration::MAX))
    }

    /// "paused", and for how long if it has an end.
    pub(crate) fn state(self) -> String {
        let seconds = |left: Duration| left.as_secs() + u64::from(left.subsec_nanos() > 0);
        match self.left {
            Some(left) => format!("paused for another {}", show_seconds(seconds(left))),
            None => "paused".into(),
        }
    }

    /// The sentence, and how to end a pause that does not end by itself.
    pub(crate) fn with_remedy(self, scope: &Scope, name: &str) -> String {
        if self.left.is_some() {
            return self.to_string();
        }
        let flag = |key| format!(" --key={}", shlex::try_quote(key).unwrap_or_default());
        let flag = self.key.map(flag).unwrap_or_default();
        format!("{self}; {} resumes it", scope.hint(format_args!("resume {name}{flag}")))
    }
}

impl fmt::Display for Paused<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.key {
            Some(key) => write!(f, "the key \"{key}\" is {}", self.state()),
            None => write!(f, "the gate is {}", self.state()),
        }
    }
}

pub(crate) fn show_seconds(seconds: u64) -> String {
    match seconds {
        s @ ..60 => format!("{s}s"),
        s @ ..3600 => format!("{}m{:02}s", s / 60, s % 60),
        s => format!("{}h{:02}m", s / 3600, s / 60 % 60),
    }
}
