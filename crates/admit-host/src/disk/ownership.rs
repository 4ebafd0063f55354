//! Telling a gate's directory from one that belongs to something else.

use std::io;

use rustix::fs::FileType;

use super::{
    Record, budgets,
    dir::{DRAFT, GateDir, LOCK, MAGIC, SETTINGS, SLOTS},
    packed, receipt,
};

/// The name of an entry that admit has not written, if the directory has one.
pub(crate) fn find_foreign(dir: &GateDir) -> io::Result<Option<String>> {
    // Beside admit's own settings, a file with one of its names is its own, however damaged.
    let is_gate = dir.read(SETTINGS).is_ok_and(|text| text.starts_with(MAGIC));
    let is_own = |name: &str, kind: FileType| {
        let start = match name {
            _ if Record::is_pipe_name(name) && kind == FileType::Fifo => return true,
            DRAFT if kind == FileType::Fifo => return true,
            _ if kind != FileType::RegularFile => return false,
            SETTINGS | DRAFT => MAGIC,
            _ if Record::number_of_note(name).is_some() => "pid ",
            LOCK | SLOTS => "",
            _ if budgets::is_file_name(name) => packed::MAGIC,
            // A copy of a directory has empty files in place of its pipes.
            _ if Record::parse(name).is_some() => {
                return dir.read(name).is_ok_and(|t| t.is_empty());
            }
            _ => match receipt::parse_name(name) {
                Some((_, start)) => start,
                None => return false,
            },
        };
        is_gate || dir.read(name).is_ok_and(|text| could_be_own(name, &text, start))
    };
    let foreign = dir.list()?.into_iter().find(|(name, kind)| !is_own(name, *kind));
    Ok(foreign.map(|(name, _)| name))
}

/// Whether a file has what admit writes there, or what a power cut leaves of that.
fn could_be_own(name: &str, text: &str, start: &str) -> bool {
    let written = text.trim_end_matches('\0');
    match name {
        _ if start.starts_with(written) => true,
        // It starts with a 64-bit count, whose highest bytes are zero.
        LOCK => text.len() >= 80 && text.contains("\0\0"),
        DRAFT if written.starts_with(packed::MAGIC) => true,
        SLOTS if written.starts_with("crc32 ") => true,
        SLOTS => written.lines().all(|line| line.starts_with(|c: char| c.is_ascii_digit())),
        _ => written.starts_with(start),
    }
}
