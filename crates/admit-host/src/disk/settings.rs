//! The file `settings`, whose first line gives the format of the whole directory.

use std::{
    io::{self, ErrorKind},
    sync::Arc,
};

use admit::scope::{Failure, Settings};

use super::{
    Budgets, Clock, GatePath, Index, Record, checksum,
    dir::{self, GateDir, MAGIC, SETTINGS},
    migration, pipe,
};

pub(crate) const FORMAT: u32 = 3;

/// What the file holds.
#[derive(Clone)]
pub(crate) struct Stored {
    pub(crate) format: u32,
    pub(crate) settings: Arc<Settings>,
    /// The gate's clock when the file was written.
    pub(crate) clock: Clock,
    /// While a looser declaration waits, the last ticket that it waits for, and otherwise 0. It is
    /// in this file so that it cannot be lost while the declaration is kept.
    pub(crate) barrier: u64,
}

impl Stored {
    pub(crate) fn new(settings: Settings, clock: Clock) -> Self {
        Self { format: FORMAT, settings: settings.into(), clock, barrier: 0 }
    }

    /// Whether a pause that has an end lasts at the time `now`.
    pub(crate) fn has_timed_pause(&self, now: u64) -> bool {
        let of_keys = self.settings.keys.values().map(|rule| rule.paused_until);
        of_keys.chain([self.settings.paused_until]).any(|until| until.left(now).is_some())
    }

    /// The gate's clock, if any decision depends on it.
    pub(crate) fn read_clock(&self) -> Option<Clock> {
        self.has_timed_pause(self.clock.time).then(|| self.clock.read())
    }

    /// Reads what has been spent, if the gate has a rate.
    pub(crate) fn budgets(&self, dir: &GateDir) -> io::Result<Option<Budgets>> {
        let rates = &self.settings.rates;
        (!rates.is_empty()).then(|| Budgets::read(dir, rates, &self.clock)).transpose()
    }

    /// The time at which to decide, on a gate that has no rate.
    pub(crate) fn now(&self) -> u64 {
        self.read_clock().map_or(self.clock.time, |clock| clock.time)
    }

    /// Puts a declaration in force, in memory, if all the tickets that it waited for have gone. It
    /// returns whether it did.
    pub(crate) fn pass_barrier(&mut self, dir: &GateDir, index: &Index) -> bool {
        // A reader that has no lock may see a waiter just as that becomes a holder.
        let is_alive = |ticket: Record<'_>| {
            let holder = |has_slots| Record { held: true, has_slots, ..ticket.clone() };
            pipe::is_alive(dir, &ticket)
                || !ticket.held && [false, true].iter().any(|&s| pipe::is_alive(dir, &holder(s)))
        };
        let mut earlier = index.iter().take_while(|ticket| ticket.number <= self.barrier);
        if self.barrier == 0 || earlier.any(is_alive) {
            return false;
        }
        if let Some((_, next)) = self.settings.deferred() {
            self.settings = next.into();
        }
        self.barrier = 0;
        true
    }

    pub(crate) fn to_text(&self) -> String {
        let (settings, clock) = (self.settings.encode(), self.clock.encode());
        let text = format!("clock\t{clock}\nbarrier\t{}\n{settings}", self.barrier);
        // Clients of formats 1 and 2 recognise a newer format only if its number ends the line.
        format!("{MAGIC}{FORMAT}\n{}", checksum::seal(&text))
    }

    fn decode(gate: &GatePath, text: &str) -> Option<Self> {
        let (clock, text) = text.strip_prefix("clock\t")?.split_once('\n')?;
        let (barrier, text) = text.strip_prefix("barrier\t")?.split_once('\n')?;
        let (settings, clock) = (gate.last_settings.decode(text)?, Clock::decode(clock)?);
        Some(Self { format: FORMAT, settings, clock, barrier: barrier.parse().ok()? })
    }

    pub(crate) fn write(&self, dir: &GateDir) -> io::Result<()> {
        dir.replace(SETTINGS, self.to_text(), true)
    }
}

/// Reads the settings, or says what is wrong with the directory.
pub(crate) fn read(gate: &GatePath, dir: &GateDir) -> Result<Stored, Failure> {
    let text = match dir.read(SETTINGS) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.map_err(|error| gate.failure(error))?,
    };
    parse(gate, &text)?.ok_or_else(|| {
        let damaged = || Failure::damaged(&gate.name, "its settings cannot be read");
        gate.check_own(dir).err().unwrap_or_else(damaged)
    })
}

/// The settings, or `None` if they cannot be read. The file is replaced in one step, so reading it
/// needs no lock.
pub(crate) fn peek(gate: &GatePath) -> Result<Option<Stored>, Failure> {
    let text = gate.peek(SETTINGS).map_err(io::Error::from).and_then(dir::read);
    parse(gate, &text.unwrap_or_default())
}

/// Fails for a format that this version must not touch. Damaged text is `None`.
fn parse(gate: &GatePath, text: &str) -> Result<Option<Stored>, Failure> {
    let parts = text.strip_prefix(MAGIC).and_then(|text| text.split_once('\n'));
    let Some((Ok(format), rest)) = parts.map(|(format, rest)| (format.parse(), rest)) else {
        return Ok(None);
    };
    let stored = match format {
        0 => None,
        1..FORMAT => migration::parse_settings(format, rest)
            .map(|settings| Stored { format, ..Stored::new(settings, Clock::default()) }),
        FORMAT => checksum::unseal(rest).and_then(|text| Stored::decode(gate, text)),
        _ => return Err(Failure::newer_format(&gate.name, &format.to_string())),
    };
    Ok(stored)
}
