//! Text that shows whether it has been damaged.

/// Puts a line with the checksum of `text` in front of it.
pub(super) fn seal(text: &str) -> String {
    first_line(text) + text
}

/// The text that was sealed, unless any of it has been changed or lost.
pub(super) fn unseal(sealed: &str) -> Option<&str> {
    let (line, text) = sealed.split_at(sealed.find('\n')? + 1);
    (line == first_line(text)).then_some(text)
}

fn first_line(text: &str) -> String {
    format!("crc32 {:08x}\n", crc32fast::hash(text.as_bytes()))
}
