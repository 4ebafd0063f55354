//! The settings as the text that a store keeps.
//!
//! Each setting is a line of its name and its values, with tabs between them. No key or slot has a
//! control character, so nothing needs an escape. Each line of the history starts with `@` and a
//! time.

use std::fmt::Write;

use super::value::{FIXED, Given, Setting, Settings, read_bound};
use crate::{
    scope::text::show_bound,
    vocabulary::{KeyRule, PausedUntil},
};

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
        let (mut text, history) = (String::new(), &self.history);
        let rates = self.rates.iter().map(|rate| Setting::of_rate(rate.to_setting().0));
        for setting in FIXED.iter().cloned().chain(rates) {
            let _ = writeln!(text, "{}\t{}", setting.name, setting.get(self));
        }
        for (key, KeyRule { limit, share, paused_until }) in &self.keys {
            let limit = limit.map_or("-".into(), show_bound);
            let at = history.keys.get(key).map_or(String::new(), |at| format!("\t{at}"));
            let _ = writeln!(text, "key\t{key}\t{limit}\t{share}\t{paused_until}{at}");
        }
        for (key, at) in &history.cleared {
            let _ = writeln!(text, "@{at}\tcleared\t{key}");
        }
        if history.forgotten > 0 {
            let _ = writeln!(text, "@{}\tforgotten", history.forgotten);
        }
        let times = [history.created, history.changed, history.deferred, history.merged];
        for (at, event) in times.into_iter().zip(["created", "changed", "deferred", "merged"]) {
            let _ = writeln!(text, "@{at}\t{event}");
        }
        for (event, all) in [("declared", &history.declared), ("overridden", &history.overridden)] {
            for (name, Given { at, after, value }) in all {
                let value = value.as_ref().map_or(String::new(), |value| format!("\t{value}"));
                let _ = writeln!(text, "@{at}\t{event}\t{name}\t{after}{value}");
            }
        }
        text
    }

    /// Reads what [`encode`](Self::encode) wrote. A setting that has no line keeps its default, but
    /// the limit must be there. It returns `None` for any other text.
    pub fn decode(text: &str) -> Option<Self> {
        let mut settings = text.starts_with("limit\t").then(Self::default)?;
        for line in text.strip_suffix('\n')?.split('\n') {
            settings.decode_line(&Vec::from_iter(line.split('\t')))?;
        }
        (settings.rates.len() <= crate::rate::MAX_RATES).then_some(settings)
    }

    fn decode_line(&mut self, words: &[&str]) -> Option<()> {
        let history = &mut self.history;
        let Some(at) = words[0].strip_prefix('@') else {
            match *words {
                ["key", key, limit, share, paused_until, ref at @ ..] => {
                    if let Some(at) = at.first() {
                        history.keys.insert(key.into(), at.parse().ok()?);
                    }
                    let rule = KeyRule {
                        limit: if limit == "-" { None } else { Some(read_bound(limit)?) },
                        share: KeyRule::clamp_share(share.parse().ok()?),
                        paused_until: PausedUntil(paused_until.parse().ok()?),
                    };
                    self.keys.insert(key.into(), rule);
                }
                [name, value] => Setting::named(name)?.set(self, value)?,
                _ => return None,
            }
            return Some(());
        };
        let at = at.parse().ok().filter(|&at| at < PausedUntil::FOR_EVER.0)?;
        match words[1..] {
            ["created"] => history.created = at,
            ["changed"] => history.changed = at,
            ["deferred"] => history.deferred = at,
            ["merged"] => history.merged = at,
            ["forgotten"] => history.forgotten = at,
            ["cleared", key] => _ = history.cleared.insert(key.into(), at),
            [event @ ("declared" | "overridden"), name, after, ref value @ ..] => {
                let all = if event == "declared" {
                    &mut history.declared
                } else {
                    &mut history.overridden
                };
                let value = value.first().map(|&value| value.into());
                all.insert(name.into(), Given { at, after: after.parse().ok()?, value });
            }
            _ => return None,
        }
        Some(())
    }
}
