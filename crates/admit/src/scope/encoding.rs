//! The settings as the text that a store keeps.
//!
//! Each setting is a line of its name and its values, with tabs between them. No key or slot has a
//! control character, so nothing needs an escape.

use std::fmt::Write;

use super::{Settings, text::show_bound};
use crate::{UNLIMITED, vocabulary::KeyRule};

impl Settings {
    /// The settings as lines of text, for a store to keep.
    ///
    /// ```
    /// use admit::scope::Settings;
    ///
    /// let settings = Settings { limit: 4, ..Settings::default() };
    /// assert!(settings.encode().starts_with("limit\t4\n"));
    /// assert_eq!(Settings::decode(&settings.encode()), Some(settings));
    /// ```
    pub fn encode(&self) -> String {
        let Self { limit, per_key, closed, fair, max_waiting, slots, keys } = self;
        let [limit, per_key, max_waiting] = [*limit, *per_key, *max_waiting].map(show_bound);
        let mut text = format!(
            "limit\t{limit}\nper_key\t{per_key}\nclosed\t{closed}\nfair\t{fair}\n\
             max_waiting\t{max_waiting}\nslots\t{}\n",
            slots.join(",")
        );
        for (key, KeyRule { limit, share }) in keys {
            let _ = writeln!(text, "key\t{key}\t{}\t{share}", limit.map_or("-".into(), show_bound));
        }
        text
    }

    /// Reads what [`encode`](Self::encode) wrote. It returns `None` for any other text.
    pub fn decode(text: &str) -> Option<Self> {
        let mut lines = text.strip_suffix('\n')?.split('\n');
        let mut next = |name: &str| lines.next()?.strip_prefix(name)?.strip_prefix('\t');
        Some(Self {
            limit: bound(next("limit")?)?,
            per_key: bound(next("per_key")?)?,
            closed: next("closed")?.parse().ok()?,
            fair: next("fair")?.parse().ok()?,
            max_waiting: bound(next("max_waiting")?)?,
            slots: next("slots")?.split_terminator(',').map(String::from).collect(),
            keys: lines.map(key_rule).collect::<Option<_>>()?,
        })
    }
}

fn bound(word: &str) -> Option<usize> {
    if word == "unlimited" { Some(UNLIMITED) } else { word.parse().ok() }
}

fn key_rule(line: &str) -> Option<(String, KeyRule)> {
    let ["key", key, limit, share] = Vec::from_iter(line.split('\t'))[..] else { return None };
    let limit = if limit == "-" { None } else { Some(bound(limit)?) };
    Some((key.into(), KeyRule { limit, share: KeyRule::clamp_share(share.parse().ok()?) }))
}
