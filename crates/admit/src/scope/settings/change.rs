//! A change of settings, and what it makes of them.

use std::{collections::BTreeMap, time::Duration};

use super::{
    origin::Cause,
    value::{FIXED, KeyBy, NO_RATE, Setting, Settings},
};
use crate::{
    Rate,
    scope::{
        Failure, FailureKind,
        slots::check_slots,
        text::{MAX_KEY, check_text, show_bound},
    },
    vocabulary::{KeyRule, PausedUntil},
};

/// How many of the keys whose settings were taken away are remembered.
const MAX_CLEARED: usize = 64;

/// New values for some [`Settings`], which are applied together or not at all. Make one with
/// `..Change::default()`, since later versions have more fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "`Settings` describes the other fields")]
pub struct Change {
    /// Whether the values are *declared*, as by a builder. Otherwise they *override*, as an
    /// operator's do.
    pub is_declaration: bool,
    /// Whether to first end every override that has a declaration on record.
    pub reset: bool,
    pub limit: Option<usize>,
    pub per_key: Option<usize>,
    pub closed: Option<bool>,
    pub fair: Option<bool>,
    pub max_waiting: Option<usize>,
    pub slots: Option<Vec<String>>,
    /// An empty name removes the variable.
    pub slot_env: Option<String>,
    pub key_by: Option<KeyBy>,
    /// All the rates. Any other is removed, or for a declaration any other that was declared.
    pub rates: Option<Vec<Rate>>,
    /// Rates to add, or to [replace](Rate::replaces) others with.
    pub more_rates: Vec<Rate>,
    /// The rates to remove: those of a unit or of admissions, and that are for each key or not.
    pub fewer_rates: Vec<(Option<String>, bool)>,
    pub pause: Option<Pause>,
    pub key: Option<KeyChange>,
}

/// New values for a key's [`KeyRule`].
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "`KeySettings` describes the fields")]
pub struct KeyChange {
    pub key: String,
    pub limit: Option<Option<usize>>,
    pub share: Option<u32>,
    pub pause: Option<Pause>,
}

/// A change to the pause of a gate or a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// Pauses for this long, unless a pause that ends later stands. [`Duration::MAX`] has no end.
    For(Duration),
    /// Ends any pause.
    Resume,
}

impl Pause {
    fn applied_to(self, old: PausedUntil, now: u64) -> PausedUntil {
        match self {
            Self::For(length) => old.extended(now, length),
            Self::Resume => PausedUntil::NOT_PAUSED,
        }
    }
}

impl Change {
    /// Sets a key's cap, or takes it away.
    pub fn key_limit(key: String, limit: Option<usize>) -> Self {
        KeyChange { key, limit: Some(limit), ..KeyChange::default() }.into()
    }

    /// Sets a key's share.
    pub fn key_share(key: String, share: u32) -> Self {
        KeyChange { key, share: Some(share), ..KeyChange::default() }.into()
    }

    /// Pauses or resumes a key, or else the whole gate.
    pub fn pause(key: Option<String>, pause: Pause) -> Self {
        match key {
            Some(key) => KeyChange { key, pause: Some(pause), ..KeyChange::default() }.into(),
            None => Self { pause: Some(pause), ..Self::default() },
        }
    }

    /// Checks that its texts can be stored.
    pub fn check(&self) -> Result<(), Failure> {
        Rate::check_all(self.rates.as_deref().unwrap_or_default())?;
        Rate::check_all(&self.more_rates)?;
        check_slots(self.slots.as_deref().unwrap_or_default())?;
        check_text("variable", self.slot_env.as_deref().unwrap_or_default(), MAX_KEY)?;
        check_text("key", self.key.as_ref().map_or("", |change| &change.key), MAX_KEY)
    }

    /// The values that it gives, as the table of settings writes them.
    fn values(&self, old: &Settings, now: u64) -> Vec<(Setting, String)> {
        // A new list of slots sets the limit too, but an operator's does not end a limit of 0.
        let sets_limit = |slots: &&Vec<String>| {
            !slots.is_empty() && (self.is_declaration || **slots != old.slots && old.limit > 0)
        };
        let limit = self.limit.or(self.slots.as_ref().filter(sets_limit).map(Vec::len));
        let pause = self.pause.map(|pause| (pause, pause.applied_to(old.paused_until, now)));
        let pause =
            pause.filter(|&(pause, until)| pause == Pause::Resume || until != old.paused_until);
        let values: [_; FIXED.len()] = [
            limit.map(show_bound),
            self.per_key.map(show_bound),
            self.closed.map(|closed| closed.to_string()),
            self.fair.map(|fair| fair.to_string()),
            self.max_waiting.map(show_bound),
            self.slots.as_ref().map(|slots| slots.join(",")),
            self.slot_env.clone(),
            self.key_by.map(|by| by.as_str().into()),
            pause.map(|(_, until)| until.to_string()),
        ];
        let fixed =
            FIXED.iter().zip(values).filter_map(|(setting, value)| Some((setting.clone(), value?)));
        fixed.chain(self.rate_values(old)).collect()
    }

    fn rate_values(&self, old: &Settings) -> impl Iterator<Item = (Setting, String)> {
        let is_removed = |setting: &Setting| {
            let is_named = |rate: Rate| {
                self.fewer_rates.contains(&(rate.unit().map(String::from), rate.is_per_key()))
            };
            let was_given =
                !self.is_declaration || old.history.declared.contains_key(&*setting.name);
            Rate::from_setting(&setting.name, "0 0 0").is_some_and(is_named)
                || self.rates.is_some() && was_given
        };
        let removed = old.all().into_iter().filter(Setting::is_rate).filter(is_removed);
        let mut values =
            BTreeMap::from_iter(removed.map(|setting| (setting.name.into(), NO_RATE.into())));
        values.extend(self.rates.iter().flatten().chain(&self.more_rates).map(Rate::to_setting));
        values.into_iter().map(|(name, value)| (Setting::of_rate(name), value))
    }
}

impl From<KeyChange> for Change {
    fn from(key: KeyChange) -> Self {
        Self { key: Some(key), ..Self::default() }
    }
}

impl Settings {
    /// The settings of a gate that is created at the time `now`, or `None` if `asked` gives neither
    /// a limit nor slots.
    pub fn initial(asked: &Change, now: u64) -> Result<Option<Self>, Failure> {
        let mut settings = Self::default().changed(asked, now)?;
        settings.history.created = settings.history.changed;
        let has_bound =
            asked.limit.is_some() || !(settings.slots.is_empty() && settings.rates.is_empty());
        Ok(has_bound.then_some(settings))
    }

    /// What these settings become at the time `now`. If they are equal, nothing need be stored.
    pub fn changed(&self, change: &Change, now: u64) -> Result<Self, Failure> {
        change.check()?;
        let (mut new, at) = (self.clone(), now.max(self.history.changed + 1));
        if change.reset {
            new.reset(at);
        }
        for (setting, value) in change.values(self, now) {
            // Nobody declares a pause or a close.
            match change.is_declaration && !["closed", "paused_until"].contains(&&*setting.name) {
                true => new.declare(&setting, value, at),
                false => new.set_override(&setting, value, at),
            }
        }
        // A declared limit may be above the slots of an operator, but not above its own.
        let slots = if change.is_declaration { change.slots.as_ref() } else { Some(&new.slots) };
        let slots = slots.map(Vec::len).filter(|&slots| slots > 0);
        if let Some((limit, slots)) = change.limit.zip(slots).filter(|(limit, slots)| limit > slots)
        {
            let message = format!(
                "a limit of {} is above the gate's {slots} slots; \
                 give at most {slots}, or change the list of slots",
                show_bound(limit)
            );
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        new.fit_limit_to_slots();
        Rate::check_all(&new.rates)?;
        if let Some(key) = &change.key {
            new.change_key(key, now, at)?;
        }
        if new != *self {
            new.history.changed = at;
        }
        Ok(new)
    }

    fn change_key(&mut self, change: &KeyChange, now: u64, at: u64) -> Result<(), Failure> {
        let KeyChange { key, limit, share, pause } = change;
        self.keys.retain(|_, rule| {
            *rule = rule.at(now);
            !rule.is_default()
        });
        self.history.keys.retain(|key, _| self.keys.contains_key(key));
        let old = self.keys.get(key).copied().unwrap_or_default();
        let rule = KeyRule {
            limit: limit.unwrap_or(old.limit),
            share: share.map_or(old.share, KeyRule::clamp_share),
            paused_until: pause
                .map_or(old.paused_until, |pause| pause.applied_to(old.paused_until, now)),
        };
        // A pause that a longer one covers is no change, so that many workers can pass one on.
        let is_covered = rule == old && matches!(pause, Some(Pause::For(_)));
        if !is_covered && !self.set_key(key, rule, at) {
            let message = format!(
                "the key {key:?} cannot have settings or a pause, since {} other keys do; \
                 reset or resume one of those first",
                Self::MAX_KEYS
            );
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        Ok(())
    }

    /// Returns whether there is room for it.
    pub(super) fn set_key(&mut self, key: &str, rule: KeyRule, at: u64) -> bool {
        let history = &mut self.history;
        if rule.is_default() {
            self.keys.remove(key);
            history.keys.remove(key);
            history.cleared.insert(key.into(), at);
            if history.cleared.len() > MAX_CLEARED {
                history.forgotten = history.cleared.values().copied().min().unwrap_or_default();
                history.cleared.retain(|_, at| *at > history.forgotten);
            }
        } else if self.keys.len() < Self::MAX_KEYS || self.keys.contains_key(key) {
            self.keys.insert(key.into(), rule);
            history.keys.insert(key.into(), at);
            history.cleared.remove(key);
        } else {
            return false;
        }
        true
    }

    /// What to tell someone whose declaration `asked` is not in force. `reset` is how they can
    /// reset the settings.
    pub fn warning(&self, name: &str, asked: &Change, reset: &str) -> Option<String> {
        let values = asked.is_declaration.then(|| asked.values(self, 0))?;
        let mut unapplied = self.unapplied();
        unapplied.retain(|one| {
            values.iter().any(|(setting, _)| setting.name.split(' ').next() == Some(&one.setting))
        });
        let remedy = match unapplied.iter().any(|one| one.cause == Cause::Overridden) {
            true => format!("; {reset} ends the override"),
            false => String::new(),
        };
        let all = Vec::from_iter(unapplied.iter().map(ToString::to_string)).join(", and ");
        (!all.is_empty()).then(|| format!("on the gate {name:?}, {all}{remedy}"))
    }
}
