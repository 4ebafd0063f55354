//! Bringing back settings that a store has lost, after others have used the gate.

use super::value::{Given, Settings};

/// Whether `later` gives the value of `earlier` again, and was recorded only because the store had
/// lost that. It is then no new declaration, whether the store or a handle has it.
fn repeats(later: &Given, earlier: &Given) -> bool {
    later.value == earlier.value && later.after < earlier.at && earlier.at < later.at
}

impl Settings {
    /// These stored settings, with whatever `known` has that the store has lost.
    ///
    /// `known` is what a handle read earlier. For each setting, the later override and the later
    /// declaration stand, so what a person has set since the loss wins. If nothing was lost, the
    /// result equals `self`.
    #[must_use]
    pub fn merged(&self, known: &Self) -> Self {
        let is_predecessor = known.history.created != self.history.created;
        let mut new = self.clone();
        if is_predecessor && known.history.changed <= self.history.merged {
            return new;
        }
        for setting in &known.all() {
            let (name, history) = (&*setting.name, &mut new.history);
            let mut has_lost = false;
            if let Some(lost) = known.history.declared.get(name) {
                let stored = history.declared.get(name);
                let stands = stored.is_none_or(|stored| {
                    repeats(stored, lost) || lost.at > stored.at && !repeats(lost, stored)
                });
                if stands {
                    history.declared.insert(name.into(), lost.clone());
                    has_lost = true;
                }
            }
            let lost = known.history.overridden.get(name);
            let stored = history.overridden.get(name);
            if let Some(lost) = lost.filter(|lost| stored.is_none_or(|stored| lost.at > stored.at))
            {
                history.overridden.insert(name.into(), lost.clone());
                has_lost = true;
            }
            // An override on the new gate did not know that the setting had been declared.
            if let Some(stored) =
                history.overridden.get_mut(name).filter(|stored| stored.after == 0)
                && let Some(declared) = known.history.declared.get(name)
                && declared.at < stored.at
                && known.history.overridden.get(name).is_none_or(|lost| lost.after > 0)
            {
                stored.after = declared.at;
            }
            let target = new.history.target(setting).map(String::from);
            if has_lost && target.as_deref() != self.history.target(setting) {
                new.apply_target(setting);
            }
            // A looser declaration that was waiting goes on waiting.
            if has_lost && target.as_deref() == known.history.target(setting) {
                let is_overridden_since = |given: &Given| given.at > known.history.changed;
                if !new.history.overridden.get(name).is_some_and(is_overridden_since) {
                    setting.set(&mut new, &setting.get(known));
                }
            }
        }
        new.fit_limit_to_slots();
        new.rates.truncate(crate::rate::MAX_RATES);
        for (key, &at) in known.history.keys.iter().chain(&known.history.cleared) {
            let stored = self.history.keys.get(key).or(self.history.cleared.get(key));
            // A pause that has ended is dropped without a record.
            let rule =
                known.keys.get(key).map(|rule| rule.at(self.history.changed)).unwrap_or_default();
            let is_later = at > stored.copied().unwrap_or(self.history.forgotten);
            if is_later && (self.keys.contains_key(key) || !rule.is_default() || is_predecessor) {
                new.set_key(key, rule, at);
            }
        }
        if new != *self {
            let history = &mut new.history;
            history.merged = history.merged.max(known.history.changed);
            history.changed = history.changed.max(known.history.changed) + 1;
            history.deferred = history.changed;
        }
        new
    }
}
