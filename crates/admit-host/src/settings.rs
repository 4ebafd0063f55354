//! The file `settings`, which also carries the directory's format version.

pub(crate) use admit::scope::Settings;
use admit::scope::{KeyRule, check_slots, show_bound};

use crate::{Failure, UNLIMITED};

pub(crate) const MAGIC: &str = "admit-host ";
const NEWEST_FORMAT: u32 = 2;
/// In place of the cap of a key that has only a share.
const NO_CAP: &str = "-";

pub(crate) fn unreadable(name: &str) -> Failure {
    Failure::damaged(name, "its settings cannot be read")
}

pub(crate) fn to_text(settings: &Settings) -> String {
    let Settings { limit, per_key, closed, fair, max_waiting, slots, keys } = settings;
    let [limit, per_key, max_waiting] = [*limit, *per_key, *max_waiting].map(show_bound);
    let format = NEWEST_FORMAT;
    let mut text = format!("{MAGIC}{format}\nlimit {limit}\nper_key {per_key}\nclosed {closed}\n");
    {
        text += &format!(
            "fair {fair}\nmax_waiting {max_waiting}\nslots {}\nkeys {}\n",
            slots.join(","),
            keys.len()
        );
        for (key, KeyRule { limit, share }) in keys {
            text += &format!("key {} {share} {key}\n", limit.map_or(NO_CAP.into(), show_bound));
        }
    }
    text
}

/// Fails for a format that this version must not touch. Damaged text is `None`.
pub(crate) fn parse(name: &str, text: &str) -> Result<Option<Settings>, Failure> {
    let mut lines = text.split_inclusive('\n');
    let mut field = |name: &str| lines.next()?.strip_prefix(name)?.strip_suffix('\n');
    match field(MAGIC).and_then(|format| format.parse::<u32>().ok()) {
        Some(format @ 1..=NEWEST_FORMAT) => Ok(parse_fields(format, field)),
        Some(0) | None => Ok(None),
        Some(format) => Err(Failure::newer_format(name, &format.to_string())),
    }
}

fn parse_fields<'a>(
    format: u32,
    mut field: impl FnMut(&str) -> Option<&'a str>,
) -> Option<Settings> {
    let bound = |text: &str| if text == "unlimited" { Some(UNLIMITED) } else { text.parse().ok() };
    let (limit, per_key) = (bound(field("limit ")?)?, bound(field("per_key ")?)?);
    let mut settings =
        Settings { limit, per_key, closed: field("closed ")?.parse().ok()?, ..Settings::default() };
    if format == 1 {
        return Some(settings);
    }
    settings.fair = field("fair ")?.parse().ok()?;
    settings.max_waiting = bound(field("max_waiting ")?)?;
    settings.slots = field("slots ")?.split_terminator(',').map(String::from).collect();
    check_slots(&settings.slots)
        .ok()
        .filter(|()| settings.slots.is_empty() || limit <= settings.slots.len())?;
    for _ in 0..field("keys ")?.parse::<usize>().ok()? {
        let mut words = field("key ")?.splitn(3, ' ');
        let limit = match words.next()? {
            NO_CAP => None,
            limit => Some(bound(limit)?),
        };
        let share = KeyRule::clamp_share(words.next()?.parse().ok()?);
        settings.keys.insert(words.next()?.into(), KeyRule { limit, share });
    }
    Some(settings)
}
