//! A request as the directory records it: a named pipe, and a note beside it.

use std::fmt::Write;

/// Everything that a decision needs is in the pipe's name: `NUMBER-WEIGHT[-KEY_IN_HEX].wait|held`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Ticket {
    pub(crate) number: u64,
    pub(crate) weight: usize,
    pub(crate) key: Option<String>,
    pub(crate) held: bool,
}

impl Ticket {
    pub(crate) fn pipe_name(&self) -> String {
        let mut name = format!("{}-{}", self.number, self.weight);
        if let Some(key) = &self.key {
            name.push('-');
            key.bytes().for_each(|byte| _ = write!(name, "{byte:02x}"));
        }
        name + if self.held { ".held" } else { ".wait" }
    }

    /// The note has the PID, then the label, then a line for each job. No decision needs it while
    /// the pipe has a reader.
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
        let mut parts = stem.split('-');
        let (number, weight) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        let key = match parts.next() {
            Some(hex) => {
                let byte = |at: usize| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
                Some(
                    String::from_utf8((0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?)
                        .ok()?,
                )
            }
            None => None,
        };
        // Only the one spelling can be found again.
        Some(Self { number, weight, key, held: state == "held" }).filter(|t| t.pipe_name() == name)
    }
}
