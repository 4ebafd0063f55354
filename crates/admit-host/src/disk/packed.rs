//! The binary files that rates need, each of which shows whether it has been damaged.
//!
//! Such a file has [`MAGIC`], the length of its content, the CRC-32 of the content, and the
//! content. Whatever follows is left from a longer version of the file.

use std::{
    fs::File,
    io::{self, Read},
    os::unix::fs::FileExt,
};

use rustix::{fs::OFlags, io::Errno};

use super::GateDir;

pub(super) const MAGIC: &str = "admit-rates\n";
/// A signal cannot cut short a write that stays within one page.
const PAGE: usize = 4096;
/// More than the budgets of all keys take together.
const MAX_LENGTH: u64 = 256 << 20;

pub(super) enum Found<T> {
    Whole(T),
    Missing,
    Damaged,
}

/// Content that is being put together, from little-endian words and from texts with their lengths.
#[derive(Default)]
pub(super) struct Packer(Vec<u8>);

/// Content that is being taken apart.
pub(super) struct Unpacker<'a>(&'a [u8]);

impl Packer {
    pub(super) fn words(&mut self, words: impl IntoIterator<Item = u64>) {
        for word in words {
            self.0.extend_from_slice(&word.to_le_bytes());
        }
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.words([bytes.len() as u64]);
        self.0.extend_from_slice(bytes);
    }

    /// The whole file.
    pub(super) fn seal(&self) -> Vec<u8> {
        let mut file = Self(MAGIC.into());
        file.words([self.0.len() as u64, crc32fast::hash(&self.0).into()]);
        file.0.extend_from_slice(&self.0);
        file.0
    }

    /// Replaces a file in one step. A small one is written in place, which is much quicker.
    pub(super) fn write(&self, dir: &GateDir, name: &str) -> io::Result<()> {
        let bytes = self.seal();
        match (bytes.len() <= PAGE).then(|| dir.open(name, OFlags::WRONLY)) {
            Some(Ok(file)) => File::from(file).write_all_at(&bytes, 0),
            _ => dir.replace(name, &bytes, false),
        }
    }
}

impl<'a> Unpacker<'a> {
    pub(super) fn word(&mut self) -> Option<u64> {
        Some(u64::from_le_bytes(self.0.split_off(..8)?.try_into().ok()?))
    }

    pub(super) fn bytes(&mut self) -> Option<&'a [u8]> {
        let length = usize::try_from(self.word()?).ok()?;
        self.0.split_off(..length)
    }

    pub(super) fn text(&mut self) -> Option<&'a str> {
        str::from_utf8(self.bytes()?).ok()
    }

    /// Reads a count, and then that many items.
    pub(super) fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Option<T>,
    ) -> Option<C> {
        (0..self.word()?).map(|_| item(self)).collect()
    }
}

fn unseal(file: &[u8]) -> Option<Unpacker<'_>> {
    let mut rest = Unpacker(file.strip_prefix(MAGIC.as_bytes())?);
    let (length, sum) = (usize::try_from(rest.word()?).ok()?, rest.word()?);
    rest.0.get(..length).filter(|content| u64::from(crc32fast::hash(content)) == sum).map(Unpacker)
}

pub(super) fn read<T>(
    dir: &GateDir,
    name: &str,
    unpack: impl Fn(&mut Unpacker<'_>) -> Option<T>,
) -> io::Result<Found<T>> {
    // A reader that has no lock may see half of a write.
    for _ in 0..2 {
        let file = match dir.open(name, OFlags::RDONLY) {
            Err(Errno::NOENT) => return Ok(Found::Missing),
            file => File::from(file?),
        };
        let mut bytes = Vec::with_capacity(2 * PAGE);
        file.take(MAX_LENGTH).read_to_end(&mut bytes)?;
        if let Some(value) = unseal(&bytes).and_then(|mut content| unpack(&mut content)) {
            return Ok(Found::Whole(value));
        }
    }
    Ok(Found::Damaged)
}
