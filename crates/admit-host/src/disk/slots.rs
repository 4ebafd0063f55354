//! The file `slots`, which says which names each holder has.
//!
//! It has a line `NUMBER NAME,NAME` for each. A line counts only while that ticket is held, so it
//! is written before the admission, and a release need not touch it. The name of a holder's pipe
//! shows that it has a line, so a lost line is never mistaken for free slots.

use std::{collections::BTreeMap, io};

use admit::scope::{Failure, FailureKind, choose_slots};

use super::{
    GatePath, Index, Record, checksum,
    dir::{GateDir, SLOTS},
};

/// The names that each ticket holds.
pub(crate) type Assignments = BTreeMap<u64, Vec<String>>;

/// The names of the holders in `index`, as far as they are known.
pub(crate) fn read(dir: &GateDir, index: &Index) -> io::Result<Assignments> {
    let mut holders = index.iter().filter(|ticket| ticket.has_slots).peekable();
    let text = match holders.peek().map(|_| dir.read(SLOTS)) {
        Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        text => text.and_then(Result::ok).unwrap_or_default(),
    };
    Ok(parse(checksum::unseal(&text).unwrap_or_default(), holders))
}

/// The lines of `text` that belong to the `holders`.
pub(super) fn parse<'a>(text: &str, holders: impl Iterator<Item = Record<'a>>) -> Assignments {
    let lines = text.lines().filter_map(|line| line.split_once(' '));
    let stored = BTreeMap::from_iter(lines.map(|(number, names)| (number.parse().ok(), names)));
    let names = |number| Some(stored.get(&Some(number))?.split(',').map(String::from).collect());
    holders.filter_map(|ticket| Some((ticket.number, names(ticket.number)?))).collect()
}

/// Stores free names of `list` for a waiter that is about to show as held.
///
/// There are enough: the holders have at most one name for each unit, and the limit is no higher
/// than the list is long.
pub(crate) fn assign(
    gate: &GatePath,
    dir: &GateDir,
    index: &Index,
    list: &[String],
    waiter: &Record<'_>,
) -> Result<Vec<String>, Failure> {
    if list.is_empty() {
        return Ok(Vec::new());
    }
    let mut all = read(dir, index).map_err(|error| gate.failure(error))?;
    if let Some(lost) = index.iter().find(|held| held.has_slots && !all.contains_key(&held.number))
    {
        let message = format!(
            "the gate {:?} is damaged: it has lost the slots of ticket {}, so it cannot tell which \
             are free; try again when its holders have finished",
            gate.name, lost.number
        );
        return Err(Failure::new(FailureKind::Unreadable, message));
    }
    let own = choose_slots(list, all.values().flatten(), waiter.weight);
    all.insert(waiter.number, own.clone());
    let lines = all.iter().map(|(number, names)| format!("{number} {}\n", names.join(",")));
    // It need not survive a power cut, since no holder does.
    let written = dir.replace(SLOTS, checksum::seal(&String::from_iter(lines)), false);
    written.map(|()| own).map_err(|error| gate.failure(error))
}
