//! Reading a gate in format 1 or 2, and making it ready for the current format.
//!
//! Pipes, notes and totals mean what they always did, so replacing `settings` is the one step that
//! migrates a gate. Whatever comes before that step leaves a whole gate in the older format.

use std::{fs::File, os::unix::fs::FileExt};

use admit::{
    UNLIMITED,
    scope::{Failure, KeyRule, Settings, check_slots},
};

use super::{
    GatePath, Header, Index, Listing, Note,
    dir::{GateDir, SLOTS},
    pipe,
    slots::{self, Assignments},
};

/// The bytes at the start of `lock` that are the same in every format.
const TOTALS_LENGTH: u64 = 11 * 8;
/// Where format 2 keeps the number of the waiter that stays in front.
const PINNED_OFFSET: u64 = 14 * 8;

/// Reads what follows the first line of `settings`.
pub(super) fn parse_settings(format: u32, text: &str) -> Option<Settings> {
    let mut lines = text.split_inclusive('\n');
    let mut field = |name: &str| lines.next()?.strip_prefix(name)?.strip_suffix('\n');
    let bound = |text: &str| if text == "unlimited" { Some(UNLIMITED) } else { text.parse().ok() };
    let (limit, per_key) = (bound(field("limit ")?)?, bound(field("per_key ")?)?);
    let closed = field("closed ")?.parse().ok()?;
    let mut settings = Settings { limit, per_key, closed, ..Settings::default() };
    if format == 1 {
        return Some(settings.migrated());
    }
    settings.fair = field("fair ")?.parse().ok()?;
    settings.max_waiting = bound(field("max_waiting ")?)?;
    settings.slots = field("slots ")?.split_terminator(',').map(String::from).collect();
    check_slots(&settings.slots).ok()?;
    for _ in 0..field("keys ")?.parse::<usize>().ok()? {
        let mut words = field("key ")?.splitn(3, ' ');
        let limit = match words.next()? {
            "-" => None,
            limit => Some(bound(limit)?),
        };
        let share = KeyRule::clamp_share(words.next()?.parse().ok()?);
        settings.keys.insert(words.next()?.into(), KeyRule { limit, share, ..KeyRule::default() });
    }
    (settings.slots.is_empty() || limit <= settings.slots.len()).then(|| settings.migrated())
}

/// Reads the totals, the live tickets and their slots, and writes nothing.
pub(crate) fn read(
    gate: &GatePath,
    dir: &GateDir,
    lock: &File,
) -> Result<(Header, Index, Assignments), Failure> {
    let mut header =
        Header::read_start(lock, TOTALS_LENGTH as usize).map_err(|error| gate.failure(error))?;
    let mut pinned = [0; 8];
    lock.read_at(&mut pinned, PINNED_OFFSET).map_err(|error| gate.failure(error))?;
    header.pinned = u64::from_le_bytes(pinned);
    let listed = Listing::read(gate, dir)?.undamaged(gate)?;
    let live = Index::from_iter(listed.iter().filter(|ticket| pipe::is_alive(dir, ticket)));
    header.stats.cancelled += (listed.waiters().count() - live.waiters().count()) as u64;
    let holders = live.iter().filter(|ticket| ticket.held);
    let slots = slots::parse(&dir.read(SLOTS).unwrap_or_default(), holders);
    Ok((header, live, slots))
}

/// Clears away what only the older format has. The caller holds the lock, and next writes the
/// settings. It fails while a ticket lives, since that ticket's owner could not go on afterwards.
pub(crate) fn prepare(gate: &GatePath, dir: &GateDir, lock: &File) -> Result<(), Failure> {
    let listed = Listing::read(gate, dir)?.undamaged(gate)?;
    if let Some(live) = listed.iter().find(|ticket| pipe::is_alive(dir, ticket)) {
        let note = Note::read(dir, &live).unwrap_or_default();
        let pid = note.pid_to_stop().or(note.pid()).map_or("?".into(), |pid| pid.to_string());
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        return Err(Failure::older_client(&gate.name, format_args!("pid {pid} on {host}")));
    }
    let cleared = lock.set_len(TOTALS_LENGTH).and_then(|()| dir.unlink(SLOTS));
    cleared.map_err(|error| gate.failure(error))
}
