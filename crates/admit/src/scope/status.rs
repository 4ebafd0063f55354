//! A reading of a gate that other processes share.

use std::{cmp::Reverse, fmt, time::Duration};

use super::{KeyBy, Settings, Unapplied, text::printable};
use crate::{
    KeySettings, Priority, Stats,
    policy::Ticket,
    rate::{Budget, RateUsage},
    vocabulary::{KeyRule, PausedUntil},
};

/// One consistent reading of a gate, with everyone in it.
///
/// With serde it has the form that `admit status --json` prints, without the gate's name.
///
/// ```
/// fn oldest_holder(status: &admit::scope::Status) -> Option<String> {
///     status.holders.iter().max_by_key(|entry| entry.age).map(ToString::to_string)
/// }
/// assert_eq!(oldest_holder(&Default::default()), None);
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Status {
    /// The limit and the counts.
    #[cfg_attr(feature = "serde", serde(flatten))]
    pub stats: Stats,
    /// The cap for each key, or [`UNLIMITED`](crate::UNLIMITED).
    #[cfg_attr(feature = "serde", serde(with = "crate::vocabulary::serde_forms::bound"))]
    pub per_key: usize,
    /// Whether the gate is closed.
    pub closed: bool,
    /// The format in which the gate is stored.
    pub format: u32,
    /// Whether keys are served by their shares. If not, waiters of one priority go in order of
    /// arrival.
    pub fair: bool,
    /// The most requests that may wait, or [`UNLIMITED`](crate::UNLIMITED).
    #[cfg_attr(feature = "serde", serde(with = "crate::vocabulary::serde_forms::bound"))]
    pub max_waiting: usize,
    /// The names of the gate's units, if they have any.
    pub slots: Vec<String>,
    /// The variable in which the command gives each job its slots.
    pub slot_env: Option<String>,
    /// The key that the command gives a request which has none.
    pub key_by: KeyBy,
    /// Whether the gate is paused. A limit of 0 is not a pause in this sense.
    pub paused: bool,
    /// How much is left of the pause, if it has an end.
    #[cfg_attr(feature = "serde", serde(rename = "paused_for_seconds"))]
    #[cfg_attr(
        feature = "serde",
        serde(with = "crate::vocabulary::serde_forms::optional_seconds")
    )]
    pub paused_for: Option<Duration>,
    /// The rates, each with what is used of it.
    pub rates: Vec<RateUsage>,
    /// The settings whose values in force are not the declared ones.
    pub unapplied: Vec<Unapplied>,
    /// The keys that have a cap, a share or a pause of their own, sorted by key.
    pub key_settings: Vec<KeySettings>,
    /// Those who hold units or have been granted them, in order of arrival.
    pub holders: Vec<Entry>,
    /// The queue, by priority and then in order of arrival.
    pub waiters: Vec<Entry>,
}

/// A holder or a waiter. Its texts are safe to print.
#[derive(Clone, Debug, Default)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize), serde(default))]
#[non_exhaustive]
pub struct Entry {
    /// Its number in the gate, by which it can be evicted.
    pub ticket: u64,
    /// Its units.
    pub weight: usize,
    /// Its priority.
    pub priority: Priority,
    /// The names of its units, once it has been admitted to a gate that has slots.
    pub slots: Vec<String>,
    /// Its key.
    pub key: Option<String>,
    /// Its label.
    pub label: Option<String>,
    /// The process that asked, as that process knows itself.
    pub pid: Option<u32>,
    /// On a host, the job that keeps the permit now that the process that asked has died.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub job_pid: Option<u32>,
    /// That process's host, on a cluster gate.
    pub host: Option<String>,
    /// That process's user, on a host gate. It is a number if the user has no name.
    pub user: Option<String>,
    /// How long it has held, or has waited.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "age_seconds", with = "crate::vocabulary::serde_forms::seconds")
    )]
    pub age: Duration,
    /// For a waiter that a rate has no room for, which of the status's `rates` that is, and for how
    /// long. A store need fill it in only for the first 200 waiters.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub rate_wait: Option<(usize, Option<Duration>)>,
    /// The ticket of the holder whose job made this request.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub parent: Option<u64>,
}

impl Default for Status {
    fn default() -> Self {
        Self::new(&Settings::default(), 1, 0)
    }
}

/// For a store that makes a status.
impl Status {
    /// A status that has these settings at the time `now`, with nobody in it and nothing spent.
    pub fn new(settings: &Settings, format: u32, now: u64) -> Self {
        let mut stats = Stats::default();
        stats.limit = settings.limit;
        let keys = settings.keys.iter();
        Self {
            stats,
            per_key: settings.per_key,
            closed: settings.closed,
            format,
            fair: settings.fair,
            max_waiting: settings.max_waiting,
            slots: settings.slots.clone(),
            slot_env: settings.slot_env.clone(),
            key_by: settings.key_by,
            paused: settings.paused_until.is_paused(now),
            paused_for: settings.paused_until.left(now),
            rates: Budget::default().usage(&settings.rates, now),
            unapplied: settings.unapplied(),
            key_settings: keys.filter_map(|(key, rule)| rule.of(key.clone(), now)).collect(),
            holders: Vec::new(),
            waiters: Vec::new(),
        }
    }

    /// The settings in force that it shows, by a clock that stands at 0. They have no history.
    pub fn settings(&self) -> Settings {
        let until = |paused: bool, left: Option<Duration>| match paused {
            true => PausedUntil::NOT_PAUSED.extended(0, left.unwrap_or(Duration::MAX)),
            false => PausedUntil::NOT_PAUSED,
        };
        let rule = |own: &KeySettings| KeyRule {
            limit: own.limit,
            share: own.share,
            paused_until: until(own.paused, own.paused_for),
        };
        Settings {
            limit: self.stats.limit,
            per_key: self.per_key,
            closed: self.closed,
            fair: self.fair,
            max_waiting: self.max_waiting,
            slots: self.slots.clone(),
            slot_env: self.slot_env.clone(),
            key_by: self.key_by,
            paused_until: until(self.paused, self.paused_for),
            keys: self.key_settings.iter().map(|own| (own.key.clone(), rule(own))).collect(),
            rates: self.rates.iter().map(RateUsage::rate).collect(),
            history: Default::default(),
        }
    }

    /// Cleans the texts, which anyone with access to the storage may have written, and fills in the
    /// figures that follow from the entries.
    #[must_use]
    pub fn completed(mut self) -> Self {
        for entry in self.holders.iter_mut().chain(&mut self.waiters) {
            let texts = [&mut entry.key, &mut entry.label, &mut entry.host, &mut entry.user];
            for text in texts.into_iter().flatten().chain(&mut entry.slots) {
                *text = printable(text);
            }
        }
        let keys = self.key_settings.iter_mut().map(|own| &mut own.key);
        let unapplied = self.unapplied.iter_mut();
        let unapplied = unapplied.flat_map(|one| [&mut one.declared, &mut one.in_force]);
        for text in keys.chain(&mut self.slots).chain(&mut self.slot_env).chain(unapplied) {
            *text = printable(text);
        }
        self.waiters.sort_by_key(|entry| Reverse(entry.priority));
        let keys = self.holders.iter().chain(&self.waiters).filter_map(|entry| entry.key.as_ref());
        self.stats.keys = keys.collect::<std::collections::BTreeSet<_>>().len();
        self.stats.in_use =
            self.holders.iter().fold(0, |sum, entry| entry.weight.saturating_add(sum));
        self.stats.waiting = self.waiters.len();
        self
    }
}

impl Entry {
    /// What the [policy](crate::policy) needs of it.
    pub fn for_policy(&self, holds: bool) -> Ticket<&[u8]> {
        Ticket {
            priority: self.priority,
            ..Ticket::new(self.weight, self.key.as_deref().map(str::as_bytes), holds)
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ticket {}", self.ticket)?;
        self.label.iter().try_for_each(|label| write!(f, " ({label})"))?;
        self.job_pid.or(self.pid).iter().try_for_each(|pid| write!(f, ", pid {pid}"))?;
        self.host.iter().try_for_each(|host| write!(f, " on {host}"))?;
        write!(f, ", weight {}, for {:.1?}", self.weight, self.age)
    }
}
