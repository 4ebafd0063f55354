//! A ticket as the directory records it: a named pipe, and a note beside it.

use std::{borrow::Cow, cmp::Reverse};

use admit::{
    Priority, Rate,
    policy::{Ticket, Turn},
    rate::{Amounts, Costs},
};

/// A holder or a waiter. All but its turn and its costs is in the pipe's name, which is
/// `NUMBER-WEIGHT[-KEY_IN_HEX][+PRIORITY][+s]` and then `.wait` or `.held`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record<'a> {
    pub(crate) number: u64,
    pub(crate) weight: usize,
    pub(crate) key: Option<Cow<'a, [u8]>>,
    pub(crate) priority: Priority,
    pub(crate) held: bool,
    /// Whether it holds names that the file `slots` must have.
    pub(crate) has_slots: bool,
    /// The turn of its key at its priority. Only the index has this, so a crash may make it 0.
    pub(crate) turn: Turn,
    /// `NAME=COST,` for each of its costs. The index and the note have this.
    pub(crate) costs: Cow<'a, [u8]>,
}

impl Record<'_> {
    pub(crate) fn into_owned(self) -> Record<'static> {
        let Self { number, weight, priority, held, has_slots, turn, .. } = self;
        let key = self.key.map(|key| key.into_owned().into());
        let costs = self.costs.into_owned().into();
        Record { number, weight, key, priority, held, has_slots, turn, costs }
    }

    pub(crate) fn costs_text(costs: &Costs) -> String {
        costs.iter().map(|(unit, cost)| format!("{unit}={cost},")).collect()
    }

    /// Each name with its cost.
    pub(crate) fn costs(&self) -> impl Iterator<Item = (&str, u64)> {
        let parts = str::from_utf8(&self.costs).unwrap_or_default().split_terminator(',');
        let parts = parts.filter_map(|part| part.split_once('='));
        parts.filter_map(|(unit, cost)| Some((unit, cost.parse().ok()?)))
    }

    /// What it costs under each of the rates.
    pub(crate) fn amounts(&self, rates: &[Rate]) -> Amounts {
        match rates {
            [] => Amounts::default(),
            _ => Costs::from_iter(self.costs()).amounts(rates),
        }
    }

    /// What the policy needs of it. It is not pinned.
    pub(crate) fn for_policy(&self, rates: &[Rate]) -> Ticket<&[u8]> {
        let Self { weight, priority, held, turn, .. } = *self;
        let ticket = Ticket::new(weight, self.key.as_deref(), held);
        Ticket { amounts: self.amounts(rates), priority, turn, ..ticket }
    }

    /// Its place in the order of service, on a gate that is not fair.
    pub(crate) fn rank(&self) -> (Reverse<Priority>, u64) {
        (Reverse(self.priority), self.number)
    }

    pub(crate) fn pipe_name(&self) -> String {
        let key = self.key.as_ref().map_or(String::new(), |key| format!("-{}", hex::encode(key)));
        let state = if self.held { "held" } else { "wait" };
        let priority = match self.priority {
            Priority::Normal => String::new(),
            priority => format!("+{}", priority as u8),
        };
        let slots = if self.has_slots { "+s" } else { "" };
        format!("{}-{}{key}{priority}{slots}.{state}", self.number, self.weight)
    }

    /// See [`Note`](super::note::Note).
    pub(crate) fn note_name(&self) -> String {
        format!("{}.note", self.number)
    }

    pub(crate) fn is_pipe_name(name: &str) -> bool {
        name.ends_with(".held") || name.ends_with(".wait")
    }

    pub(crate) fn number_of_note(name: &str) -> Option<u64> {
        name.strip_suffix(".note")?.parse().ok()
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let (stem, state) = name.rsplit_once('.')?;
        let (stem, has_slots) = stem.strip_suffix("+s").map_or((stem, false), |stem| (stem, true));
        let (stem, priority) = match stem.split_once('+') {
            Some((stem, rank)) => (stem, *Priority::ALL.get(rank.parse::<usize>().ok()?)?),
            None => (stem, Priority::Normal),
        };
        let mut parts = stem.split('-');
        let (number, weight) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let key = parts.next().map(hex::decode).transpose().ok()?.map(Cow::from);
        let (held, turn) = (state == "held", Turn::default());
        // Only the one spelling can be found again.
        Some(Self { number, weight, key, priority, held, has_slots, turn, costs: Cow::default() })
            .filter(|record| record.pipe_name() == name && (record.held || !has_slots))
    }
}
