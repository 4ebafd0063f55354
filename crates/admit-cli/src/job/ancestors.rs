//! The permits that a job's ancestors hold, by which a nested run finds its parent.

use std::os::unix::fs::MetadataExt;

use admit::scope::{Entry, Failure, SharedGate, printable};
use admit_host::HostGate;
use nix::unistd::{Pid, getsid};

use super::children;
use crate::gates::ask;

/// The permits of a job's ancestors, from the outermost, with spaces between. Each is written as
/// `GATE:TICKET:PID:SESSION:HOST`, with the details of its wrapper.
pub(super) const VARIABLE: &str = "ADMIT_HELD";

/// The variable's value for a job that holds `ticket`.
pub(super) fn with_ticket(gate: &SharedGate, ticket: u64) -> String {
    let inherited = std::env::var(VARIABLE).unwrap_or_default();
    let wrapper = format!("{}:{}:{}", std::process::id(), session(), host_word(&host()));
    format!("{inherited} {}:{ticket}:{wrapper}", identity(gate)).trim_start().into()
}

/// The ticket of the nearest ancestor that holds a permit of this gate, and may wait for this run.
pub(crate) fn find_parent(gate: &SharedGate) -> Result<Option<u64>, Failure> {
    let inherited = std::env::var(VARIABLE).unwrap_or_default();
    let mut ancestors = Vec::from_iter(inherited.rsplit(' ').filter_map(Ancestor::parse));
    ancestors.retain(|ancestor| ancestor.gate == identity(gate) && ancestor.has_this_session());
    if ancestors.is_empty() {
        return Ok(None);
    }
    let holders = ask(gate.status())?.holders;
    let parent = ancestors.iter().find(|ancestor| holders.iter().any(|holder| ancestor.is(holder)));
    Ok(parent.map(|parent| parent.ticket))
}

/// The ticket of the innermost job of this gate that this process is part of, and whether that job
/// is among the `holders`. An outer job of the gate never stands in for one that has ended.
pub(crate) fn enclosing_ticket(gate: &SharedGate, holders: &[Entry]) -> Option<(u64, bool)> {
    let (inherited, identity) = (std::env::var(VARIABLE).ok()?, identity(gate));
    let job = inherited.rsplit(' ').filter_map(Ancestor::parse).find(|job| job.gate == identity)?;
    Some((job.ticket, holders.iter().any(|holder| job.is(holder))))
}

/// A server has many URLs, so a cluster gate goes by its name, and its holders tell the rest.
fn identity(gate: &SharedGate) -> String {
    let dir = gate.downcast_ref::<HostGate>().and_then(|gate| gate.path().metadata().ok());
    dir.map_or_else(|| gate.name().into(), |dir| format!("{}.{}", dir.dev(), dir.ino()))
}

/// A word of [`VARIABLE`]: a permit, and the `admit run` that holds it.
struct Ancestor<'a> {
    gate: &'a str,
    ticket: u64,
    pid: i32,
    session: i32,
    host: &'a str,
}

impl<'a> Ancestor<'a> {
    fn parse(word: &'a str) -> Option<Self> {
        let [gate, ticket, pid, session, host] = Vec::from_iter(word.splitn(5, ':'))[..] else {
            return None;
        };
        let (pid, session) = (pid.parse().ok()?, session.parse().ok()?);
        Some(Self { gate, ticket: ticket.parse().ok()?, pid, session, host })
    }

    /// A wrapper has one permit, so the gate in which it holds is the ancestor's gate.
    fn is(&self, holder: &Entry) -> bool {
        (holder.ticket, holder.pid) == (self.ticket, u32::try_from(self.pid).ok())
            && holder.host.as_ref().is_none_or(|host| host_word(host) == self.host)
    }

    /// Whether this process is in the session of the wrapper's job. One that has left it is a
    /// daemon, for which the job does not wait.
    fn has_this_session(&self) -> bool {
        let own = session();
        // It is 0 in a PID namespace that has started no session of its own.
        if own == self.session || own == 0 {
            return true;
        }
        // The job may lead the session. It is the wrapper's first child or, on a cluster gate, the
        // first child of the guard. Later children are orphans that they have adopted.
        let first_child = |pid: Pid| children::children_of(pid).first().copied();
        let is_guard = |pid: Pid| {
            let arguments = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            arguments.starts_with(children::GUARD.as_bytes())
        };
        let child = first_child(Pid::from_raw(self.pid));
        let job =
            child.and_then(|child| if is_guard(child) { first_child(child) } else { Some(child) });
        job == Some(Pid::from_raw(own))
    }
}

fn session() -> i32 {
    getsid(None).map_or(0, Pid::as_raw)
}

/// This host's name, as a cluster gate records it.
fn host() -> String {
    printable(&gethostname::gethostname().to_string_lossy())
}

fn host_word(host: &str) -> String {
    host.replace(' ', "?")
}
