//! Hiding the passwords in the command's own arguments from `ps`.

use std::{ffi::OsString, fs::File, os::unix::fs::FileExt};

use procfs_core::{FromRead, process::Stat};

/// Overwrites the password of each URL in the copy of the arguments that other users can read.
///
/// That includes the job's arguments, which may be those of a nested `admit run`.
pub(super) fn hide_passwords(given: &[OsString]) {
    let mut words = Vec::from_iter(given.iter().map(|word| word.as_encoded_bytes().to_vec()));
    let mut has_changed = false;
    for word in &mut words {
        has_changed |= blank(word);
    }
    if has_changed
        && let Ok(Stat { arg_start: Some(start), arg_end: Some(end), .. }) =
            Stat::from_file("/proc/self/stat")
        && let Ok(memory) = File::options().write(true).open("/proc/self/mem")
    {
        // From the end, since a program that is started through its loader has more words in front.
        let text = words.join(&0);
        let at = end.saturating_sub(text.len() as u64 + 1);
        let _ = (at >= start).then(|| memory.write_all_at(&text, at));
    }
}

/// Replaces the passwords in `word` with stars, and returns whether it had any.
fn blank(word: &mut [u8]) -> bool {
    let find =
        |text: &[u8], part: &str| text.windows(part.len()).position(|w| w == part.as_bytes());
    let Some(scheme_end) = find(word, "://") else { return false };
    let (before, url) = word.split_at_mut(scheme_end + 3);
    // In a script the URL ends at a space. Otherwise it is the whole word, and may hold spaces.
    let is_script = before.trim_ascii_start().iter().any(u8::is_ascii_whitespace);
    let end = url.iter().position(|byte| is_script && byte.is_ascii_whitespace());
    let (url, rest) = url.split_at_mut(end.unwrap_or(url.len()));

    let option = find(url, "password=").map(|at| at + "password=".len());
    let (place, secret) = url.split_at_mut(option.unwrap_or(url.len()));
    secret.fill(b'*');
    let login_end = place.iter().rposition(|&byte| byte == b'@');
    if let Some(end) = login_end {
        let start = find(&place[..end], ":").map_or(0, |colon| colon + 1);
        place[start..end].fill(b'*');
    }
    blank(rest) || option.is_some() || login_end.is_some()
}

#[test]
fn every_password_of_a_url_is_blanked() {
    for (given, shown) in [
        ("--redis=redis://me:p @s:s@a/0", "--redis=redis://me:******@a/0"),
        ("redis://pw@a", "redis://**@a"),
        (
            "redis+sentinel://:x@a/m?sentinel_password=y@z",
            "redis+sentinel://:*@a/m?sentinel_password=***",
        ),
        (
            "a --redis redis://:x@a b me@c unix://:y@/s",
            "a --redis redis://:*@a b me@c unix://:*@/s",
        ),
        ("redis://a:1", "redis://a:1"),
    ] {
        let mut word = given.as_bytes().to_vec();
        assert_eq!((blank(&mut word), &*word), (given != shown, shown.as_bytes()));
    }
}
