//! A gate's settings, as they go to and come from the script.
//!
//! A reply has the settings only if the caller's stamp is not the gate's. If more than 16 keys have
//! settings, it leaves out the keys that have not changed since that stamp, and has the SHA-1 of
//! the whole text. The handle fills in the rest from what it knows, and if the digest then differs,
//! it calls again for the whole text.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use admit::{
    UNLIMITED,
    scope::{Failure, FailureKind, Settings},
};
use redis::Script;

/// Lua counts exactly this far.
pub(super) const MOST: u64 = (1 << 53) - 1;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    /// The server's time of the last change, in microseconds, or 0 for a gate that is yet to be
    /// made.
    pub(crate) stamp: u64,
    pub(crate) settings: Arc<Settings>,
}

/// Checks that the script can count to each number in the settings.
pub(crate) fn check_bounds(settings: &Settings) -> Result<(), Failure> {
    if let Some((_, next)) = settings.deferred() {
        check_bounds(&next)?;
    }
    let own_caps = settings.keys.values().filter_map(|rule| rule.limit);
    let mut bounds =
        [settings.limit, settings.per_key, settings.max_waiting].into_iter().chain(own_caps);
    bounds.find(|&bound| bound != UNLIMITED && bound as u64 >= MOST).map_or(Ok(()), |bound| {
        let message =
            format!("a cluster gate cannot count to {bound}; stay below {MOST}, or use no limit");
        Err(Failure::new(FailureKind::Invalid, message))
    })
}

impl Stored {
    /// Offers these settings to a script that finds no gate, or an older one. The first line is how
    /// long a restored gate waits for its tickets. The settings may be long, so the script asks for
    /// them.
    pub(crate) fn to_offer(&self, recovery: Duration, is_whole: bool) -> String {
        let text = if is_whole { self.to_text() } else { String::new() };
        format!("\n{}\n{text}", recovery.as_millis())
    }

    /// The text of newer settings, from these and the script's `changes`. It returns `None` if the
    /// result has the wrong digest, as after a merge, which brings back keys with their old times.
    pub(super) fn updated(&self, digest: &str, changes: &str) -> Option<String> {
        fn key_of(line: &str) -> Option<(&str, &str)> {
            Some((line.strip_prefix("key\t")?.split('\t').next()?, line))
        }
        let (old, lines) = (self.settings.encode(), || changes.split_inclusive('\n'));
        let mut keys: BTreeMap<_, _> =
            old.split_inclusive('\n').chain(lines()).filter_map(key_of).collect();
        let (history, values): (Vec<_>, Vec<_>) =
            lines().filter(|line| key_of(line).is_none()).partition(|line| line.starts_with('@'));
        for (_, key) in history.iter().filter_map(|line| line.split_once("\tcleared\t")) {
            keys.remove(key.strip_suffix('\n')?);
        }
        let text = String::from_iter(values.into_iter().chain(keys.into_values()).chain(history));
        (Script::new(&text).get_hash() == digest).then_some(text)
    }

    /// The settings, and after a record separator those that wait to follow them.
    pub(super) fn to_text(&self) -> String {
        let deferred = self.settings.deferred().map(|(_, next)| format!("\x1e{}", next.encode()));
        self.settings.encode() + &deferred.unwrap_or_default()
    }
}
