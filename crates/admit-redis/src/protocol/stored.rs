//! A gate's settings, in the form in which they go to and come from the script.
//!
//! The text is `CHANGED LIMIT CAP CLOSED`. In format 2 it goes on with ` v2`. The rest may be long, so it
//! travels only when the other side lacks it: a line `FAIR MAX_WAITING`, a line of slots, and a line
//! `=KEY CAP SHARE`, with tabs, for each key that has settings.

use std::{fmt::Write, sync::Arc};

use admit::scope::{Change, KeyRule, Settings};

use crate::{Failure, FailureKind, UNLIMITED};

/// Lua counts exactly this far. As a limit or a cap, it is [`UNLIMITED`].
pub(super) const MOST: u64 = (1 << 53) - 1;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Stored {
    /// The server's time of the last change, in microseconds, or 0 for a gate that is yet to be made.
    pub(crate) changed: u64,
    pub(crate) settings: Arc<Settings>,
}

/// Checks that the script can count to each number in a change.
pub(crate) fn check_bounds(change: &Change) -> Result<(), Failure> {
    let own_cap = change.key.as_ref().and_then(|key| key.limit.flatten());
    let mut bounds =
        [change.limit, change.per_key, change.max_waiting, own_cap].into_iter().flatten();
    bounds.find(|&bound| bound != UNLIMITED && bound as u64 >= MOST).map_or(Ok(()), |bound| {
        let message =
            format!("a cluster gate cannot count to {bound}; stay below {MOST}, or use no limit");
        Err(Failure::new(FailureKind::Invalid, message))
    })
}

pub(super) fn store_bound(bound: usize) -> u64 {
    if bound == UNLIMITED { MOST } else { bound as u64 }
}

/// A key's own cap, where `-` is none.
pub(super) fn store_own_cap(cap: Option<usize>) -> String {
    cap.map_or("-".into(), |cap| store_bound(cap).to_string())
}

fn read_bound(stored: &str) -> Option<usize> {
    let stored: u64 = stored.parse().ok()?;
    Some(usize::try_from(stored).ok().filter(|_| stored < MOST).unwrap_or(UNLIMITED))
}

pub(super) fn read_names(list: &str) -> Vec<String> {
    list.split_terminator(',').map(String::from).collect()
}

impl Stored {
    /// Says which settings a handle has, and asks for nothing to be restored.
    pub(crate) fn to_stamp(&self) -> String {
        if self.settings.is_upgraded { format!("{} v2", self.changed) } else { String::new() }
    }

    pub(crate) fn to_text(&self, is_whole: bool) -> String {
        let Settings { limit, per_key, closed, is_upgraded, fair, max_waiting, slots, keys } =
            &*self.settings;
        let mut text = format!(
            "{} {} {} {}",
            self.changed,
            store_bound(*limit),
            store_bound(*per_key),
            u8::from(*closed)
        );
        text.extend(is_upgraded.then_some(" v2"));
        if *is_upgraded && is_whole {
            let _ = write!(
                text,
                "\n{} {}\n{}",
                u8::from(*fair),
                store_bound(*max_waiting),
                slots.join(",")
            );
            for (key, rule) in keys {
                let _ = write!(text, "\n={key}\t{}\t{}", store_own_cap(rule.limit), rule.share);
            }
        }
        text
    }

    /// `known` is what the script was told that the handle has.
    pub(super) fn parse(text: &str, known: Option<&Self>) -> Option<Self> {
        let mut lines = text.split('\n');
        let mut words = lines.next()?.split(' ');
        let changed = words.next()?.parse().ok()?;
        let mut settings = Settings::new(
            read_bound(words.next()?)?,
            read_bound(words.next()?)?,
            words.next()? == "1",
        );
        settings.is_upgraded = words.next().is_some();
        match (lines.next(), known) {
            (Some(order), _) => {
                let (fair, max_waiting) = order.split_once(' ')?;
                (settings.fair, settings.max_waiting) = (fair == "1", read_bound(max_waiting)?);
                settings.slots = read_names(lines.next()?);
                settings.keys = lines.map(key_rule).collect::<Option<_>>()?;
            }
            (None, Some(known)) if settings.is_upgraded || settings == *known.settings => {
                return Some(Self { changed, settings: Arc::clone(&known.settings) });
            }
            (None, _) => {}
        }
        Some(Self { changed, settings: settings.into() })
    }
}

fn key_rule(line: &str) -> Option<(String, KeyRule)> {
    let mut words = line.strip_prefix('=')?.split('\t');
    let (key, limit) = (words.next()?, read_bound(words.next()?));
    Some((key.into(), KeyRule { limit, share: KeyRule::clamp_share(words.next()?.parse().ok()?) }))
}
