//! Finding a gate or creating it, and noticing a new gate that may be a slip of the finger.

use std::{
    io::{self, Read},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Command, Stdio},
    time::Duration,
};

use admit::scope::{Change, Settings};
use admit_host::FailureKind;

use crate::{
    Result, completions,
    gate::{Gate, Setup},
    scope::Scope,
    screen::notice,
};

/// How long a server is scanned for the names of its gates. That only serves a hint.
const SCAN_TIME: Duration = Duration::from_millis(500);
/// Shorter names are often one letter apart on purpose, as `ci` and `cd` are.
const SHORTEST_FOR_A_SLIP: usize = 4;

/// Whether these settings are enough to create a gate.
pub(crate) fn creates(asked: &Change) -> bool {
    Settings::initial(asked).is_ok_and(|initial| initial.is_some())
}

/// Also returns whether the gate was missing. `example` shows how the user could have created it.
pub(crate) fn find_or_create(
    scope: &Scope,
    name: &str,
    setup: Setup,
    example: &str,
) -> Result<(Gate, bool)> {
    let creates = Settings::initial(&setup.settings)?.is_some();
    match Gate::find(scope, name, Setup { settings: Change::default(), ..setup }) {
        Err(failure) if failure.kind() == FailureKind::NotFound && creates => {}
        Err(failure) if failure.kind() == FailureKind::NotFound => {
            return Err(format!("{failure}, as in `{example}`").into());
        }
        found => return Ok((found?, false)),
    }
    let gate = Gate::find(scope, name, setup)?;
    let similar = Vec::from_iter(names(scope).into_iter().filter(|other| is_slip(name, other)));
    if !similar.is_empty() {
        notice(format_args!(
            "{name} is a new gate; did you mean {}? If so, {} deletes the new one",
            similar.join(" or "),
            scope.hint(format_args!("remove {name}"))
        ));
    }
    Ok((gate, true))
}

/// The names of the gates, or none if they cannot be read at once.
fn names(scope: &Scope) -> Vec<String> {
    match scope.redis() {
        Some(url) => scan_briefly(&url).unwrap_or_default(),
        None => Gate::names(scope).unwrap_or_default(),
    }
}

/// A scan cannot be called off, and would load the server for as long as the job runs. So it runs
/// in a process of its own, which can be killed.
fn scan_briefly(url: &str) -> io::Result<Vec<String>> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.set_read_timeout(Some(SCAN_TIME))?;
    let mut child = Command::new("/proc/self/exe")
        .args([completions::LIST_GATES, "status"])
        .env("ADMIT_REDIS", url)
        .stdin(Stdio::null())
        .stdout(OwnedFd::from(theirs))
        .stderr(Stdio::null())
        .spawn()?;
    // It prints nothing until it has all the names, so the timeout of one read bounds the scan.
    let mut text = String::new();
    let read = ours.read_to_string(&mut text);
    if read.is_err() {
        let _ = child.kill();
    }
    let _ = child.wait();
    read.map(|_| text.lines().map(String::from).collect())
}

/// Whether two names differ only in letter case, in `-` for `_`, or by one slip: a letter that is
/// missing, added, wrong, or swapped with the next.
fn is_slip(new: &str, other: &str) -> bool {
    let plain = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let (a, b) = (plain(new), plain(other));
    // Names such as `gpu0` and `gpu1` are a series.
    let without_digits = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
    let is_near = a.len().max(b.len()) >= SHORTEST_FOR_A_SLIP
        && without_digits(&a) != without_digits(&b)
        && strsim::osa_distance(&a, &b) == 1;
    new != other && (a == b || is_near)
}
