//! Declarations and overrides: which of them a setting follows, and why.

use std::fmt;

use super::value::{FIXED, Given, History, Setting, Settings};

/// A setting whose value in force is not the one that was last declared.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Unapplied {
    /// Its name, such as `limit`, `per_key` or `rate`.
    pub setting: String,
    /// The value that was last declared. A list has commas between its entries.
    pub declared: String,
    /// The value in force.
    pub in_force: String,
    /// Why they differ.
    pub cause: Cause,
}

/// Why a declaration is not in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Cause {
    /// An operator has overridden the setting. Resetting the settings would end that.
    Overridden,
    /// It is looser, and waits until the tickets that existed when it was made have gone.
    Deferred,
    /// The limit cannot be above the number of slots.
    TooFewSlots,
}

impl fmt::Display for Unapplied {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [declared, in_force] = [&self.declared, &self.in_force]
            .map(|text| if text.is_empty() { "empty" } else { text });
        let cause = match self.cause {
            Cause::Overridden => "since an operator has overridden it",
            Cause::Deferred => "until the earlier holders and waiters have gone",
            Cause::TooFewSlots => "since the gate has no more slots",
        };
        write!(f, "{} is {in_force} and not the declared {declared}, {cause}", self.setting)
    }
}

impl History {
    fn override_of(&self, setting: &Setting) -> Option<(&Given, &str)> {
        self.overridden.get(&*setting.name).and_then(|given| Some((given, given.value.as_deref()?)))
    }

    fn declaration_of(&self, setting: &Setting) -> Option<(&Given, &str)> {
        self.declared.get(&*setting.name).and_then(|given| Some((given, given.value.as_deref()?)))
    }

    /// The value that a setting has once no declaration waits, if anyone has given it one.
    pub(super) fn target(&self, setting: &Setting) -> Option<&str> {
        match (self.declaration_of(setting), self.override_of(setting)) {
            (Some((declaration, declared)), Some((overridden, value))) => {
                let is_owned = overridden.after == 0;
                let applies = !is_owned && declaration.at > overridden.at;
                Some(if applies && (setting.is_stricter)(declared, value) {
                    declared
                } else {
                    value
                })
            }
            (declared, overridden) => declared.or(overridden).map(|(_, value)| value),
        }
    }
}

impl Settings {
    pub(super) fn declare(&mut self, setting: &Setting, value: String, at: u64) {
        let (last, is_first) = match self.history.declaration_of(setting) {
            Some((_, last)) if last == value => return,
            Some((last, _)) => (last.at, false),
            None => (0, self.history.override_of(setting).is_none()),
        };
        self.history
            .declared
            .insert(setting.name.to_string(), Given { at, after: last, value: Some(value) });
        let (target, in_force) =
            (self.history.target(setting).unwrap_or_default(), setting.get(self));
        if is_first || (setting.is_stricter)(target, &in_force) {
            self.apply_target(setting);
        } else if target != in_force {
            self.history.deferred = at;
        }
    }

    pub(super) fn set_override(&mut self, setting: &Setting, value: String, at: u64) {
        let is_owned = self.history.override_of(setting).is_some_and(|(old, _)| old.after == 0);
        let after =
            self.history.declaration_of(setting).filter(|_| !is_owned).map_or(0, |(d, _)| d.at);
        self.history
            .overridden
            .insert(setting.name.to_string(), Given { at, after, value: Some(value) });
        self.apply_target(setting);
    }

    /// Ends each override that has a declaration on record. It is recorded even where there is no
    /// override, since a merge may bring back one that was lost.
    pub(super) fn reset(&mut self, at: u64) {
        for setting in &self.all() {
            if let Some(after) = self.history.declaration_of(setting).map(|(given, _)| given.at) {
                let was_overridden = self.history.override_of(setting).is_some();
                self.history
                    .overridden
                    .insert(setting.name.to_string(), Given { at, after, value: None });
                if was_overridden {
                    self.apply_target(setting);
                }
            }
        }
    }

    pub(super) fn apply_target(&mut self, setting: &Setting) {
        if let Some(target) = self.history.target(setting).map(String::from) {
            setting.set(self, &target);
        }
    }

    /// The settings that follow these, if a looser declaration waits.
    ///
    /// A store puts them in force once the tickets have gone that it had when it first saw the
    /// time that comes with them.
    pub fn deferred(&self) -> Option<(u64, Self)> {
        let waits = |s: &Setting| self.history.target(s).is_some_and(|value| value != s.get(self));
        let mut next = self.all().iter().any(waits).then(|| self.clone())?;
        for setting in &self.all() {
            next.apply_target(setting);
        }
        next.fit_limit_to_slots();
        (next != *self).then_some((self.history.deferred, next))
    }

    /// The settings whose values in force are not the declared ones.
    pub fn unapplied(&self) -> Vec<Unapplied> {
        let next = self.deferred();
        let unapplied = |setting: &Setting| {
            let (declared, in_force) = (self.history.declaration_of(setting)?.1, setting.get(self));
            let cause = match &next {
                _ if declared == in_force => return None,
                _ if self.history.target(setting) != Some(declared) => Cause::Overridden,
                Some((_, next)) if setting.get(next) != in_force => Cause::Deferred,
                _ => Cause::TooFewSlots,
            };
            Some(Unapplied {
                setting: setting.name.split(' ').next()?.into(),
                declared: setting.show(declared),
                in_force: setting.show(&in_force),
                cause,
            })
        };
        self.all().iter().filter_map(unapplied).collect()
    }

    /// Gives the operator every setting that an older format stored, since it is not known who set
    /// them. Declarations then change nothing until the settings are reset.
    #[must_use]
    pub fn migrated(mut self) -> Self {
        for setting in FIXED.iter().take_while(|setting| setting.name != "slot_env") {
            let value = setting.get(&self);
            self.set_override(setting, value, 1);
        }
        self.history.keys = self.keys.keys().map(|key| (key.clone(), 1)).collect();
        (self.history.created, self.history.changed) = (1, 1);
        self
    }
}
