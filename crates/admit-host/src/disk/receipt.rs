//! The files by which a holder's costs are settled.
//!
//! `NUMBER.receipt` says what the holder has been charged. `NUMBER.owed` has a line for each
//! settlement that its owner made while the lock was busy. It is only ever added to, so that needs
//! no lock, and the receipt says how much of it has been applied.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
};

use admit::rate::Receipt;
use rustix::{fs::OFlags, io::Errno};

use super::{
    GateDir,
    packed::{self, Found, Packer},
};

const RECEIPT: &str = ".receipt";
const OWED: &str = ".owed";
/// How each line of `NUMBER.owed` starts.
const LINE: &str = "crc32 ";

/// A correction to what a holder has been charged.
#[derive(Clone)]
pub(crate) enum Settlement {
    /// The real cost under the name of a unit.
    Cost(String, u64),
    /// Nobody took the permit that was admitted at this time, so it costs nothing.
    Unclaimed(u64),
}

/// What `NUMBER.receipt` holds.
#[derive(Default)]
pub(crate) struct Account {
    pub(crate) receipt: Receipt,
    /// How many bytes of `NUMBER.owed` have been applied.
    pub(crate) applied: u64,
}

/// For the name of one of these files, its ticket's number and how the file starts.
pub(super) fn parse_name(name: &str) -> Option<(u64, &'static str)> {
    let kinds = [(RECEIPT, packed::MAGIC), (OWED, LINE)];
    kinds.into_iter().find_map(|(end, start)| Some((name.strip_suffix(end)?.parse().ok()?, start)))
}

pub(crate) fn delete(dir: &GateDir, ticket: u64) -> io::Result<()> {
    dir.unlink(&format!("{ticket}{OWED}"))?;
    dir.unlink(&format!("{ticket}{RECEIPT}"))
}

impl Account {
    /// One that cannot be read is empty. Nothing is then given back, and a cost is charged in full.
    pub(crate) fn read(dir: &GateDir, ticket: u64) -> io::Result<Self> {
        let found = packed::read(dir, &format!("{ticket}{RECEIPT}"), |content| {
            let applied = content.word()?;
            let parts =
                content.list(|part| Some((part.text()?.into(), part.word()?, part.word()?)));
            Some(Self { receipt: Receipt(parts?), applied })
        })?;
        Ok(if let Found::Whole(account) = found { account } else { Self::default() })
    }

    fn pack(&self) -> Packer {
        let mut content = Packer::default();
        content.words([self.applied, self.receipt.0.len() as u64]);
        for (unit, at, cost) in &self.receipt.0 {
            content.bytes(unit.as_bytes());
            content.words([*at, *cost]);
        }
        content
    }

    pub(crate) fn write(&self, dir: &GateDir, ticket: u64) -> io::Result<()> {
        self.pack().write(dir, &format!("{ticket}{RECEIPT}"))
    }

    /// The settlements that have not been applied, each with the offset at which its line ends.
    pub(crate) fn owed(&self, dir: &GateDir, ticket: u64) -> io::Result<Vec<(Settlement, u64)>> {
        let mut file = match dir.open(&format!("{ticket}{OWED}"), OFlags::RDONLY) {
            Err(Errno::NOENT) => return Ok(Vec::new()),
            file => File::from(file?),
        };
        let (mut bytes, mut end) = (Vec::new(), file.seek(SeekFrom::Start(self.applied))?);
        file.read_to_end(&mut bytes)?;
        let lines = bytes.split_inclusive(|&byte| byte == b'\n');
        let settlements = lines.filter_map(|line| {
            end += line.len() as u64;
            Some((Settlement::from_line(str::from_utf8(line).ok()?)?, end))
        });
        Ok(settlements.collect())
    }
}

impl Settlement {
    /// Leaves it for whoever next has the lock and deals with this ticket.
    pub(crate) fn owe(&self, dir: &GateDir, ticket: u64) -> io::Result<()> {
        dir.append(&format!("{ticket}{OWED}"), &self.to_line())
    }

    fn to_line(&self) -> String {
        let text = match self {
            Self::Cost(unit, cost) => format!("{unit} {cost}"),
            Self::Unclaimed(at) => format!("* {at}"),
        };
        format!("{LINE}{:08x} {text}\n", crc32fast::hash(text.as_bytes()))
    }

    fn from_line(line: &str) -> Option<Self> {
        let mut words = line.split_whitespace().skip(2);
        let settlement = match (words.next()?, words.next()?.parse().ok()?) {
            ("*", at) => Self::Unclaimed(at),
            (unit, cost) => Self::Cost(unit.into(), cost),
        };
        (settlement.to_line() == line).then_some(settlement)
    }
}
