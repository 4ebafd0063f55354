//! A request that a job makes on the gate whose permit it holds.
//!
//! Its ticket records that holder as its parent. While it waits, it reads the gate now and then,
//! and gives up if it is the one that must end a [deadlock](crate::deadlock).

use std::{
    io,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use admit::scope::{Entry, Status, Terms, printable};
use futures_lite::FutureExt;
use nix::{
    sys::signal::{SigSet, SigmaskHow},
    unistd::{Pid, getsid},
};

use crate::{
    Result, children,
    deadlock::{self, Deadlock},
    gate::{Gate, Permit},
    waiting::until_signal,
};

/// The permits of a job's ancestors, from the outermost, with spaces between.
///
/// Each stands twice: as `GATE:TICKET`, which is all that the first release writes and reads, and
/// then as `GATE:TICKET:PID:SESSION:HOST`, with the details of its wrapper.
pub(crate) const VARIABLE: &str = "ADMIT_HELD";

/// How long a deadlock must last. A job that starts a run in the background may be about to exit.
const PATIENCE: Duration = Duration::from_secs(1);
const INTERVAL: Duration = Duration::from_millis(250);
/// The interval grows with each so many tickets, so that a crowd of waiters reads the gate seldom.
const TICKETS_PER_INTERVAL: usize = 20;
/// The most holders that a message names.
const MAX_NAMED: usize = 3;

/// The variable's value for a job that holds `ticket`.
pub(crate) fn with_ticket(gate: &Gate, ticket: u64) -> String {
    let inherited = std::env::var(VARIABLE).unwrap_or_default();
    let permit = format!("{}:{ticket}", gate.identity());
    let wrapper = format!("{}:{}:{}", std::process::id(), session(), host_word(&host()));
    format!("{inherited} {permit} {permit}:{wrapper}").trim_start().into()
}

/// The ticket of the nearest ancestor that holds a permit of this gate, and may wait for this run.
pub(crate) fn find_parent(gate: &Gate) -> Result<Option<u64>> {
    let inherited = std::env::var(VARIABLE).unwrap_or_default();
    let mut ancestors = Vec::from_iter(inherited.rsplit(' ').filter_map(Ancestor::parse));
    ancestors.dedup_by(|short, full| {
        short.wrapper.is_none() && (short.gate, short.ticket) == (full.gate, full.ticket)
    });
    ancestors.retain(|ancestor| {
        ancestor.may_hold(gate) && ancestor.wrapper.as_ref().is_none_or(Wrapper::has_this_session)
    });
    if ancestors.is_empty() {
        return Ok(None);
    }
    let holders = gate.status()?.holders;
    let parent = ancestors.iter().find(|ancestor| holders.iter().any(|holder| ancestor.is(holder)));
    Ok(parent.map(|parent| parent.ticket))
}

/// As [`Gate::acquire`], but a nested request fails if it must end a deadlock.
pub(crate) async fn acquire(gate: &Gate, terms: Terms) -> Result<Permit> {
    let Some(parent) = parent_to_watch(&terms) else { return Ok(gate.acquire(terms).await?) };
    let (_watching, found) = watch(gate.clone(), parent)?;
    let deadlocked = async {
        match found.await {
            Ok(message) => Err(message),
            Err(_) => std::future::pending().await,
        }
    };
    match async { Ok(gate.acquire(terms).await) }.or(deadlocked).await {
        Ok(answer) => Ok(answer?),
        Err(message) => {
            gate.flush();
            Err(message.into())
        }
    }
}

/// As [`acquire`], for a caller that waits for nothing else.
pub(crate) fn acquire_blocking(gate: &Gate, terms: Terms) -> Result<Permit> {
    match parent_to_watch(&terms) {
        Some(_) => until_signal(acquire(gate, terms), || gate.flush())?,
        None => gate.acquire_blocking(terms),
    }
}

fn parent_to_watch(terms: &Terms) -> Option<u64> {
    terms.parent.filter(|_| !terms.no_wait && terms.timeout != Some(Duration::ZERO))
}

/// Reads the gate on a thread until the sender is dropped. The receiver gets the message for a
/// deadlock that has lasted.
fn watch(
    gate: Gate,
    parent: u64,
) -> io::Result<(mpsc::Sender<()>, oneshot::AsyncReceiver<String>)> {
    let ((watching, stopped), (report, found)) = (mpsc::channel(), oneshot::async_channel());
    let run = move || {
        let (mut interval, mut since) = (INTERVAL, None);
        while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            // The request itself deals with a gate that cannot be read.
            let status = gate.status().unwrap_or_default();
            let tickets = status.holders.len() + status.waiters.len();
            interval = INTERVAL * (1 + tickets / TICKETS_PER_INTERVAL) as u32;
            match explain_deadlock(gate.name(), &status, parent) {
                None => since = None,
                Some(message) if since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE => {
                    let _ = report.send(message);
                    return;
                }
                Some(_) => interval = interval.min(PATIENCE),
            }
        }
    };
    // The thread starts with every signal blocked, so that this one gets them all.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let spawned = thread::Builder::new().spawn(run);
    mask.thread_set_mask()?;
    spawned.map(|_| (watching, found))
}

/// The message with which this process's request must give up, if it must.
fn explain_deadlock(name: &str, status: &Status, parent: u64) -> Option<String> {
    let is_own =
        |waiter: &&Entry| (waiter.pid, waiter.parent) == (Some(std::process::id()), Some(parent));
    let problem = match deadlock::find(status, status.waiters.iter().find(is_own)?)? {
        Deadlock::Ancestor(parent) => format!("could only wait for its own ancestor, {parent}"),
        Deadlock::Circle(holders) => {
            let mut named = Vec::from_iter(holders.iter().take(MAX_NAMED).map(ToString::to_string));
            if holders.len() > MAX_NAMED {
                named.push(format!("and {} more", holders.len() - MAX_NAMED));
            }
            format!(
                "is the newest in a deadlock, in which each of these holders waits for a nested \
                 run that cannot fit: {}",
                named.join("; ")
            )
        }
    };
    Some(format!(
        "this run of {name} {problem}; use another gate or raise the limit, or start the run \
         with `setsid` if its job does not wait for it"
    ))
}

/// A word of [`VARIABLE`].
struct Ancestor<'a> {
    gate: &'a str,
    ticket: u64,
    wrapper: Option<Wrapper<'a>>,
}

/// The `admit run` that holds an ancestor's permit.
struct Wrapper<'a> {
    pid: i32,
    session: i32,
    host: &'a str,
}

impl<'a> Ancestor<'a> {
    fn parse(word: &'a str) -> Option<Self> {
        let (gate, ticket, wrapper) = match word.splitn(5, ':').collect::<Vec<_>>()[..] {
            [gate, ticket] => (gate, ticket, None),
            [gate, ticket, pid, session, host] => {
                let (pid, session) = (pid.parse().ok()?, session.parse().ok()?);
                (gate, ticket, Some(Wrapper { pid, session, host }))
            }
            _ => return None,
        };
        Some(Self { gate, ticket: ticket.parse().ok()?, wrapper })
    }

    /// A server has many URLs, so only its holders can tell whether a cluster gate is the same.
    fn may_hold(&self, gate: &Gate) -> bool {
        match (gate, &self.wrapper) {
            (Gate::Cluster { .. }, Some(_)) => {
                self.gate.rsplit_once('.').is_some_and(|(name, _)| name == gate.name())
            }
            _ => self.gate == gate.identity(),
        }
    }

    /// A wrapper has one permit, so the gate in which it holds is the ancestor's gate.
    fn is(&self, holder: &Entry) -> bool {
        let is_wrapper = |wrapper: &Wrapper<'_>| {
            holder.pid == u32::try_from(wrapper.pid).ok()
                && holder.host.as_ref().is_none_or(|host| host_word(host) == wrapper.host)
        };
        holder.ticket == self.ticket && self.wrapper.as_ref().is_none_or(is_wrapper)
    }
}

impl Wrapper<'_> {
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
            arguments.starts_with(crate::guard::NAME.as_bytes())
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
