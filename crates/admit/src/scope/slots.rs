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

/// The names for a permit of `weight` units, while the names in `out` are taken. It has fewer if
/// too few are free.
///
/// It gets no name twice while another has a free entry. Beyond that, it gets those that are least
/// in use, and then the first in the list.
///
/// ```
/// let list = ["0", "0", "1", "1"].map(String::from);
/// assert_eq!(admit::scope::choose_slots(&list, [], 2), ["0", "1"]);
/// assert_eq!(admit::scope::choose_slots(&list, &list[..1], 1), ["1"]);
/// ```
pub fn choose_slots<'a>(
    list: &'a [String],
    out: impl IntoIterator<Item = &'a String>,
    weight: usize,
) -> Vec<String> {
    // For each name: how often it is out, how often it has stood in the list so far, and where
    // first.
    let mut names = HashMap::<&String, (usize, usize, Option<usize>)>::new();
    for name in out {
        names.entry(name).or_default().0 += 1;
    }
    let mut free = Vec::new();
    for (index, name) in list.iter().enumerate() {
        let (out, seen, first) = names.entry(name).or_default();
        let first = *first.get_or_insert(index);
        free.extend(seen.checked_sub(*out).map(|repeats| (repeats, *out, first)));
        *seen += 1;
    }
    free.sort_unstable();
    free.into_iter().take(weight).map(|(.., first)| list[first].clone()).collect()
}
