//! The file `settings`, whose first line gives the format of the whole directory.

use std::io::{self, ErrorKind};

use admit::scope::{Failure, Settings};

use super::{
    GatePath, checksum,
    dir::{self, GateDir, MAGIC, SETTINGS},
    migration,
};

pub(crate) const FORMAT: u32 = 3;

/// What the file holds.
pub(crate) struct Stored {
    pub(crate) format: u32,
    pub(crate) settings: Settings,
}

pub(crate) fn to_text(settings: &Settings) -> String {
    // Earlier versions recognise a newer format only if its number ends the line.
    format!("{MAGIC}{FORMAT}\n{}", checksum::seal(&settings.encode()))
}

pub(crate) fn write(dir: &GateDir, settings: &Settings) -> io::Result<()> {
    dir.replace(SETTINGS, &to_text(settings), true)
}

/// Reads the settings, or says what is wrong with the directory.
pub(crate) fn read(gate: &GatePath, dir: &GateDir) -> Result<Stored, Failure> {
    let text = match dir.read(SETTINGS) {
        Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
        text => text.map_err(|error| gate.failure(error))?,
    };
    parse(&gate.name, &text)?.ok_or_else(|| {
        let damaged = || Failure::damaged(&gate.name, "its settings cannot be read");
        gate.check_own(dir).err().unwrap_or_else(damaged)
    })
}

/// The settings, or `None` if they cannot be read. The file is replaced in one step, so reading it
/// needs no lock.
pub(crate) fn peek(gate: &GatePath) -> Result<Option<Stored>, Failure> {
    let text = gate.peek(SETTINGS).map_err(io::Error::from).and_then(dir::read);
    parse(&gate.name, &text.unwrap_or_default())
}

/// Fails for a format that this version must not touch. Damaged text is `None`.
fn parse(name: &str, text: &str) -> Result<Option<Stored>, Failure> {
    let parts = text.strip_prefix(MAGIC).and_then(|text| text.split_once('\n'));
    let Some((Ok(format), rest)) = parts.map(|(format, rest)| (format.parse(), rest)) else {
        return Ok(None);
    };
    let settings = match format {
        0 => None,
        1..FORMAT => migration::parse_settings(format, rest),
        FORMAT => checksum::unseal(rest).and_then(Settings::decode),
        _ => return Err(Failure::newer_format(name, &format.to_string())),
    };
    Ok(settings.map(|settings| Stored { format, settings }))
}
