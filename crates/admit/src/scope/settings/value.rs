//! The settings in force, and the table that names them.
//!
//! To add a setting that every gate has once:
//!
//! 1. Add a field to `Settings`, and its row to `FIXED`. The encoding, declarations, overrides and
//!    merges all follow from that row.
//! 2. Add a field to `Change`, and its place in `Change::values`.
//! 3. Add the setter, the builders' method and the field of `Status`, each once for all stores.
//! 4. If it bears on admission, add a field to `Rules`, and its effect to `decide`. The machine and
//!    the Lua scripts must then follow.
//! 5. In `admit-redis`, read the new line in `apply` of `store.lua`, and keep it in `STATE`. A host
//!    gate needs nothing, since its file holds the encoded text.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    Rate, UNLIMITED,
    policy::Rules,
    scope::text::show_bound,
    vocabulary::{KeyRule, PausedUntil},
};

/// All that can be set on a shared gate. By default it bounds nothing.
///
/// ```
/// use admit::scope::{Change, Settings};
///
/// let change = Change { slots: Some(vec!["gpu0".into(), "gpu1".into()]), ..Change::default() };
/// assert_eq!(Settings::default().changed(&change, 0)?.limit, 2);
/// # Ok::<(), admit::scope::Failure>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The most units that may be in use.
    pub limit: usize,
    /// The cap of each key that has none of its own.
    pub per_key: usize,
    /// Whether every request is refused.
    pub closed: bool,
    /// Whether keys are served by their shares.
    pub fair: bool,
    /// The most requests that may wait.
    pub max_waiting: usize,
    /// The names of the units, if they have any.
    pub slots: Vec<String>,
    /// The variable in which the command gives each job its slots.
    pub slot_env: Option<String>,
    /// The key that the command gives a request which has none.
    pub key_by: KeyBy,
    /// When the gate's pause ends.
    pub paused_until: PausedUntil,
    /// The keys that have a cap, a share or a pause of their own.
    pub keys: BTreeMap<String, KeyRule>,
    /// The rates.
    pub rates: Vec<Rate>,
    /// Who set what, and when.
    pub history: History,
}

/// Where a request that has no key gets one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum KeyBy {
    /// It gets none.
    #[default]
    None,
    /// It gets the name of its Unix user.
    User,
}

/// What was declared and overridden, from which the [`Settings`] in force follow.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    /// When the gate was created. It survives a restore, and so tells a gate from its successor.
    pub(super) created: u64,
    /// When the last change was made. Times rise with each change, whatever the clock does.
    pub(super) changed: u64,
    /// When the last declaration was made that had to wait.
    pub(super) deferred: u64,
    /// The `changed` of the newest lost settings that have been merged into these.
    pub(super) merged: u64,
    /// By the setting's name.
    pub(super) declared: BTreeMap<String, Given>,
    pub(super) overridden: BTreeMap<String, Given>,
    /// The latest keys whose settings were taken away, which no merge may bring back.
    pub(super) cleared: BTreeMap<String, u64>,
    /// When the last of those that are no longer remembered was taken away.
    pub(super) forgotten: u64,
    /// When the settings of each key that has some were last changed.
    pub(super) keys: BTreeMap<String, u64>,
}

/// A declaration or an override.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Given {
    pub(super) at: u64,
    /// For a declaration, when the one before it was made, or 0. For an override, when the last
    /// declaration before it was made, or 0 if the setting belongs to the operator.
    pub(super) after: u64,
    /// `None` is an override that has been reset.
    pub(super) value: Option<String>,
}

/// One setting, with its values as text.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) name: Cow<'static, str>,
    get: fn(&Settings, &str) -> String,
    set: fn(&mut Settings, &str, &str) -> Option<()>,
    /// Whether the first value allows less than the second.
    pub(super) is_stricter: fn(&str, &str) -> bool,
}

/// The value of a rate that the gate does not have.
pub(super) const NO_RATE: &str = "none";

impl Setting {
    /// Each rate is a setting, whose name has its unit, its period, and whether it is for each key.
    pub(super) fn of_rate(name: String) -> Self {
        Self {
            name: name.into(),
            get: |settings, name| {
                let mut all = settings.rates.iter().map(Rate::to_setting);
                all.find(|(own, _)| own == name).map_or(NO_RATE.into(), |(_, value)| value)
            },
            set: |settings, name, text| {
                let rate =
                    if text == NO_RATE { None } else { Some(Rate::from_setting(name, text)?) };
                settings.rates.retain(|old| old.to_setting().0 != name);
                settings.rates.extend(rate);
                settings.rates.sort_by_key(|rate| {
                    (rate.is_per_key(), rate.unit().map(String::from), rate.period())
                });
                Some(())
            },
            is_stricter: |new, old| {
                let amount = |text: &str| text.split(' ').next()?.parse::<u64>().ok();
                amount(new).is_some_and(|new| amount(old).is_none_or(|old| new < old))
            },
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        let fixed = FIXED.iter().find(|setting| setting.name == name).cloned();
        fixed.or_else(|| name.starts_with("rate ").then(|| Self::of_rate(name.into())))
    }

    pub(super) fn is_rate(&self) -> bool {
        matches!(self.name, Cow::Owned(_))
    }

    pub(super) fn get(&self, settings: &Settings) -> String {
        (self.get)(settings, &self.name)
    }

    /// Returns `None` if the text is no value of this setting.
    pub(super) fn set(&self, settings: &mut Settings, text: &str) -> Option<()> {
        (self.set)(settings, &self.name, text)
    }

    /// A value as people write it.
    pub(super) fn show(&self, text: &str) -> String {
        Rate::from_setting(&self.name, text).map_or(text.into(), |rate| rate.to_string())
    }
}

macro_rules! setting {
    ($field:ident, $show:expr, $read:expr, $is_stricter:expr) => {
        Setting {
            name: Cow::Borrowed(stringify!($field)),
            get: |settings, _| $show(&settings.$field),
            set: |settings, _, text| $read(text).map(|value| settings.$field = value),
            is_stricter: $is_stricter,
        }
    };
}

/// Every setting but the rates and those of single keys, in the order in which they are stored.
pub(super) static FIXED: [Setting; 9] = [
    setting!(limit, |&bound| show_bound(bound), read_bound, is_lower),
    setting!(per_key, |&bound| show_bound(bound), read_bound, is_lower),
    setting!(closed, bool::to_string, |text: &str| text.parse().ok(), |_, _| false),
    setting!(fair, bool::to_string, |text: &str| text.parse().ok(), |_, _| false),
    setting!(max_waiting, |&bound| show_bound(bound), read_bound, is_lower),
    setting!(slots, |list: &Vec<String>| list.join(","), read_list, only_drops_entries),
    setting!(
        slot_env,
        |name: &Option<String>| name.clone().unwrap_or_default(),
        read_name,
        |_, _| false
    ),
    setting!(key_by, |by: &KeyBy| by.as_str().to_owned(), KeyBy::read, |_, _| false),
    setting!(
        paused_until,
        PausedUntil::to_string,
        |text: &str| text.parse().ok().map(PausedUntil),
        |_, _| false
    ),
];

pub(super) fn read_bound(text: &str) -> Option<usize> {
    if text == "unlimited" { Some(UNLIMITED) } else { text.parse().ok() }
}

fn read_list(text: &str) -> Option<Vec<String>> {
    Some(text.split_terminator(',').map(String::from).collect())
}

fn read_name(text: &str) -> Option<Option<String>> {
    Some((!text.is_empty()).then(|| text.into()))
}

fn is_lower(new: &str, old: &str) -> bool {
    read_bound(new) < read_bound(old)
}

/// An empty list bounds nothing, so it is never the stricter.
fn only_drops_entries(new: &str, old: &str) -> bool {
    let mut old_entries = old.split(',');
    !new.is_empty() && new != old && new.split(',').all(|name| old_entries.any(|old| old == name))
}

impl KeyBy {
    /// Its name, as the command takes it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::None => "none",
            Self::User => "user",
        }
    }

    fn read(text: &str) -> Option<Self> {
        [Self::None, Self::User].into_iter().find(|by| by.as_str() == text)
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            limit: UNLIMITED,
            per_key: UNLIMITED,
            closed: false,
            fair: false,
            max_waiting: UNLIMITED,
            slots: Vec::new(),
            slot_env: None,
            key_by: KeyBy::None,
            paused_until: PausedUntil::NOT_PAUSED,
            keys: BTreeMap::new(),
            rates: Vec::new(),
            history: History::default(),
        }
    }
}

impl Settings {
    /// The most keys that have settings of their own.
    pub const MAX_KEYS: usize = 1024;

    /// What the policy needs of them at the time `now`.
    pub fn rules(&self, now: u64) -> Rules<&[u8]> {
        Rules {
            keys: self.keys.iter().map(|(key, &rule)| (key.as_bytes(), rule)).collect(),
            rates: self.rates.clone(),
            fair: self.fair,
            max_waiting: self.max_waiting,
            paused_until: self.paused_until,
            now,
            ..Rules::in_order_of_arrival(self.limit, self.per_key, self.closed)
        }
    }

    /// The fixed settings, and each rate that the gate has or has had.
    pub(super) fn all(&self) -> Vec<Setting> {
        let given = self.history.declared.keys().chain(self.history.overridden.keys());
        let mut names =
            BTreeSet::from_iter(given.filter(|name| name.starts_with("rate ")).cloned());
        names.extend(self.rates.iter().map(|rate| rate.to_setting().0));
        FIXED.iter().cloned().chain(names.into_iter().map(Setting::of_rate)).collect()
    }

    /// A gate never admits more units than it has names for.
    pub(super) fn fit_limit_to_slots(&mut self) {
        if !self.slots.is_empty() {
            self.limit = self.limit.min(self.slots.len());
        }
    }
}
