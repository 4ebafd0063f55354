//! Reading a gate's tickets from the names in its directory.

use rustix::fs::FileType;

use super::{GateDir, GatePath, Index, Note, Record, receipt};
use crate::Failure;

pub(crate) struct Listing {
    pub(crate) index: Index,
    /// The files that a crash, or a copy of the directory, has left with no owner.
    pub(crate) leftovers: Vec<String>,
    /// A name that looks like a ticket's, but is not one.
    damaged: Option<String>,
}

impl Listing {
    pub(crate) fn read(gate: &GatePath, dir: &GateDir) -> Result<Self, Failure> {
        let (mut tickets, mut notes) = (Vec::new(), Vec::new());
        let (mut leftovers, mut damaged) = (Vec::new(), None);
        let is_empty = |name: &str| dir.read(name).is_ok_and(|text| text.is_empty());
        for (name, kind) in dir.list().map_err(|error| gate.failure(error))? {
            let of_receipt = || receipt::parse_name(&name).map(|(number, _)| number);
            if let Some(number) = Record::number_of_note(&name).or_else(of_receipt) {
                notes.push((number, name));
            } else if Record::is_pipe_name(&name) {
                match Record::parse(&name) {
                    // A copy of a directory has empty files in place of its pipes.
                    Some(_) if kind == FileType::RegularFile && is_empty(&name) => {
                        leftovers.push(name);
                    }
                    _ if kind != FileType::Fifo => {}
                    Some(ticket) => tickets.push(ticket),
                    None => damaged = Some(name),
                }
            }
        }
        tickets.sort_unstable_by_key(|ticket| ticket.number);
        for waiter in tickets.iter_mut().filter(|ticket| !ticket.held) {
            let note = Note::read(dir, waiter).unwrap_or_default();
            waiter.costs = note.costs().as_bytes().to_vec().into();
        }
        notes.retain(|(number, _)| tickets.binary_search_by_key(number, |t| t.number).is_err());
        leftovers.extend(notes.into_iter().map(|(_, name)| name));
        Ok(Self { index: tickets.into_iter().collect(), leftovers, damaged })
    }

    /// The tickets, if every one of them could be read.
    pub(crate) fn undamaged(self, gate: &GatePath) -> Result<Index, Failure> {
        match self.damaged {
            Some(name) => Err(Failure::damaged(&gate.name, format!("{name:?} is no ticket"))),
            None => Ok(self.index),
        }
    }
}
