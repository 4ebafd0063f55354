//! Names for the units of a host or cluster gate.

use std::collections::HashMap;

use super::{Failure, FailureKind, text::check_text};

const MAX_SLOTS: usize = 1024;
/// The longest name, in bytes.
const MAX_NAME: usize = 64;

/// Checks that a list can be stored, and can be given to a job with commas between its names.
pub fn check_slots(slots: &[String]) -> Result<(), Failure> {
    let invalid = |message: String| Err(Failure::new(FailureKind::Invalid, message));
    if slots.len() > MAX_SLOTS {
        return invalid(format!(
            "a list of {} slots is too long; give at most {MAX_SLOTS}",
            slots.len()
        ));
    }
    for (index, name) in slots.iter().enumerate() {
        check_text("slot", name, MAX_NAME)?;
        if name.is_empty() {
            return invalid(format!(
                "slot number {} has an empty name; give it one, or take it out",
                index + 1
            ));
        } else if name.contains(',') {
            return invalid(format!(
                "the slot {name:?} has a comma; give each name as an item of its own"
            ));
        }
    }
    Ok(())
}

/// The entries of `list` that are free, in order. A name is taken as often as it is in `out`.
pub fn free_slots<'a>(
    list: &'a [String],
    out: impl IntoIterator<Item = &'a String>,
) -> impl Iterator<Item = &'a String> {
    let mut taken = HashMap::<&String, usize>::new();
    for name in out {
        *taken.entry(name).or_default() += 1;
    }
    list.iter().filter(move |name| {
        taken.get_mut(name).filter(|count| **count > 0).map(|count| *count -= 1).is_none()
    })
}
