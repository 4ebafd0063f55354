//! The stored settings of a host or cluster gate, and changes to them.

use std::collections::BTreeMap;

use super::{
    Failure, FailureKind,
    slots::check_slots,
    text::{MAX_KEY, check_text, show_bound},
};
use crate::{UNLIMITED, policy::Rules, vocabulary::KeyRule};

/// All that an operator can set on a shared gate. By default it bounds nothing.
///
/// ```
/// use admit::scope::{Change, Settings};
///
/// let change = Change { slots: Some(vec!["gpu0".into(), "gpu1".into()]), ..Change::default() };
/// assert_eq!(Settings::default().changed(&change)?.limit, 2);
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
    /// The keys that have a cap or a share of their own.
    pub keys: BTreeMap<String, KeyRule>,
}

/// New values for some [`Settings`], which are applied together or not at all. Make one with
/// `..Change::default()`, since later versions have more fields.
#[derive(Clone, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "`Settings` describes the fields")]
pub struct Change {
    pub limit: Option<usize>,
    pub per_key: Option<usize>,
    pub closed: Option<bool>,
    pub fair: Option<bool>,
    pub max_waiting: Option<usize>,
    pub slots: Option<Vec<String>>,
    pub key: Option<KeyChange>,
}

/// New values for a key's [`KeyRule`].
#[derive(Clone, Debug, PartialEq)]
#[expect(missing_docs, reason = "`KeySettings` describes the fields")]
pub struct KeyChange {
    pub key: String,
    pub limit: Option<Option<usize>>,
    pub share: Option<u32>,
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
            keys: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// The most keys that have settings of their own.
    pub const MAX_KEYS: usize = 1024;

    /// The settings of a gate that a builder creates, or `None` if it gave neither a limit nor
    /// slots.
    pub fn initial(asked: &Change) -> Result<Option<Self>, Failure> {
        let settings = Self::default().changed(asked)?;
        Ok((asked.limit.is_some() || !settings.slots.is_empty()).then_some(settings))
    }

    /// What these settings become.
    pub fn changed(&self, change: &Change) -> Result<Self, Failure> {
        change.check()?;
        let mut new = self.clone();
        if let Some(slots) = change.slots.as_ref().filter(|&slots| *slots != self.slots) {
            new.slots.clone_from(slots);
            if self.limit > 0 && !slots.is_empty() {
                new.limit = slots.len();
            }
        }
        new.limit = change.limit.unwrap_or(new.limit);
        if !new.slots.is_empty() && new.limit > new.slots.len() {
            let (limit, slots) = (show_bound(new.limit), new.slots.len());
            let message = format!(
                "a limit of {limit} is above the gate's {slots} slots; \
                 give at most {slots}, or change the list of slots"
            );
            return Err(Failure::new(FailureKind::Invalid, message));
        }
        new.per_key = change.per_key.unwrap_or(self.per_key);
        new.closed = change.closed.unwrap_or(self.closed);
        new.fair = change.fair.unwrap_or(self.fair);
        new.max_waiting = change.max_waiting.unwrap_or(self.max_waiting);
        if let Some(KeyChange { key, limit, share }) = &change.key {
            let old = new.keys.remove(key).unwrap_or_default();
            let rule = KeyRule {
                limit: limit.unwrap_or(old.limit),
                share: share.map_or(old.share, KeyRule::clamp_share),
            };
            new.keys.extend((!rule.is_default()).then(|| (key.clone(), rule)));
            if new.keys.len() > Self::MAX_KEYS {
                let message = format!(
                    "the key {key:?} cannot have settings, since {} other keys do; \
                     reset one of those first",
                    Self::MAX_KEYS
                );
                return Err(Failure::new(FailureKind::Invalid, message));
            }
        }
        Ok(new)
    }

    /// What the policy needs of them.
    pub fn rules(&self) -> Rules<&[u8]> {
        let keys = self.keys.iter().map(|(key, rule)| (key.as_bytes(), rule));
        Rules {
            key_limits: keys.clone().filter_map(|(key, rule)| Some((key, rule.limit?))).collect(),
            shares: keys.map(|(key, rule)| (key, rule.share)).collect(),
            fair: self.fair,
            max_waiting: self.max_waiting,
            ..Rules::in_order_of_arrival(self.limit, self.per_key, self.closed)
        }
    }

    /// What to tell someone whose builder asked for other settings than these stored ones.
    pub fn warning(&self, name: &str, asked: &Change) -> Option<String> {
        let (list, order) =
            (|slots: &Vec<String>| format!("{slots:?}"), |fair: bool| fair.to_string());
        let settings = [
            ("limit", "set_limit", show_bound(self.limit), asked.limit.map(show_bound)),
            (
                "cap for each key",
                "set_per_key",
                show_bound(self.per_key),
                asked.per_key.map(show_bound),
            ),
            ("`fair`", "set_fair", order(self.fair), asked.fair.map(order)),
            (
                "`max_waiting`",
                "set_max_waiting",
                show_bound(self.max_waiting),
                asked.max_waiting.map(show_bound),
            ),
            ("slots", "set_slots", list(&self.slots), asked.slots.as_ref().map(list)),
        ];
        let differences = Vec::from_iter(settings.into_iter().filter_map(|setting| {
            let (what, call, stored, asked) = setting;
            let asked = asked.filter(|asked| *asked != stored)?;
            Some(format!(
                "keeps its stored {what} of {stored}, not the builder's {asked} \
                 (to change it, call `{call}`)"
            ))
        }));
        (!differences.is_empty())
            .then(|| format!("the gate {name:?} {}", differences.join(", and ")))
    }
}

impl Change {
    /// Sets a key's cap, or takes it away.
    pub fn key_limit(key: String, limit: Option<usize>) -> Self {
        Self { key: Some(KeyChange { key, limit: Some(limit), share: None }), ..Self::default() }
    }

    /// Sets a key's share.
    pub fn key_share(key: String, share: u32) -> Self {
        Self { key: Some(KeyChange { key, limit: None, share: Some(share) }), ..Self::default() }
    }

    /// Checks that its texts can be stored.
    pub fn check(&self) -> Result<(), Failure> {
        check_slots(self.slots.as_deref().unwrap_or_default())?;
        check_text("key", self.key.as_ref().map_or("", |change| &change.key), MAX_KEY)
    }
}
