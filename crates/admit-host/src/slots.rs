//! The file `slots`, which says which names each holder has.
//!
//! It has a line `NUMBER NAME,NAME` for each. A line counts only while that ticket is held, so it is
//! written before the admission, and a release need not touch it.

use std::{collections::BTreeMap, io};

use admit::scope::free_slots;

use crate::{
    gate_dir::{GateDir, SLOTS},
    index::Index,
    ticket::Ticket,
    transaction::Transaction,
};

pub(crate) type Assignments = BTreeMap<u64, Vec<String>>;

/// The names of the holders in `index`.
pub(crate) fn read(dir: &GateDir, index: &Index) -> io::Result<Assignments> {
    let text = match dir.read(SLOTS) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Assignments::new()),
        text => text?,
    };
    let line = |line| {
        let (number, names) = str::split_once(line, ' ')?;
        Some((number.parse().ok()?, names))
    };
    let stored = BTreeMap::<u64, &str>::from_iter(text.lines().filter_map(line));
    let holders = index.iter().filter(|ticket| ticket.held);
    let names = |ticket: Ticket<'_>| {
        Some((ticket.number, stored.get(&ticket.number)?.split(',').map(String::from).collect()))
    };
    Ok(holders.filter_map(names).collect())
}

impl Transaction<'_> {
    /// Stores the names for a ticket that is about to show as held.
    ///
    /// There are enough: the holders have at most one name for each unit, and the limit is no higher than
    /// the list is long.
    pub(crate) fn assign_slots(&self, ticket: &Ticket<'_>) -> io::Result<Vec<String>> {
        if self.settings.slots.is_empty() {
            return Ok(Vec::new());
        }
        let mut all = read(self.dir(), &self.index)?;
        all.remove(&ticket.number);
        let own = Vec::from_iter(
            free_slots(&self.settings.slots, all.values().flatten()).take(ticket.weight).cloned(),
        );
        all.insert(ticket.number, own.clone());
        let lines = all.iter().map(|(number, names)| format!("{number} {}\n", names.join(",")));
        self.dir().write_slots(&String::from_iter(lines)).map(|()| own)
    }
}
