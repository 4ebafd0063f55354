//! The right to run.

use std::{
    fmt,
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::process::CommandExt,
    },
    process::{Child, Command},
    time::Duration,
};

use admit::rate::Costs;
use rustix::{
    fs::OFlags,
    io::{Errno, fcntl_dupfd_cloexec},
};

use super::owned_ticket::OwnedTicket;
use crate::{
    disk::receipt::Settlement,
    lock::lock,
    sys::{
        process,
        uninherited::{self, Uninherited},
    },
};

/// Units of a host gate, which go back when this is dropped or its process dies.
///
/// A drop never waits for another process. A child of `fork` does not keep the permit alive, and
/// dropping its copy does nothing. To hand a permit on, use [`spawn`](Self::spawn).
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let gate = admit_host::HostGate::builder("memory").limit(8).dir(dir.path()).build()?;
/// let permit = gate.acquire().weight(3).now()?;
/// assert_eq!((permit.weight(), gate.stats()?.in_use), (3, 3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a permit releases it at once, so the work runs with no bound"]
pub struct Permit {
    owned: OwnedTicket,
    queued: bool,
    slots: Vec<String>,
}

impl Permit {
    pub(crate) fn new(owned: OwnedTicket, queued: bool, slots: Vec<String>) -> Self {
        Self { owned, queued, slots }
    }

    /// The units held.
    pub fn weight(&self) -> usize {
        self.owned.ticket.weight
    }

    /// Whether the request had to wait.
    pub fn queued(&self) -> bool {
        self.queued
    }

    /// The names of its units, or none if the gate had no slots when it was admitted.
    pub fn slots(&self) -> &[String] {
        &self.slots
    }

    /// Its number in the gate's `status`.
    pub fn ticket(&self) -> u64 {
        self.owned.ticket.number
    }

    /// Replaces the estimate under the name `unit` with what the work really cost. The last call
    /// stands.
    ///
    /// It never waits for another process, and takes effect before the permit's release does, even
    /// if this process exits at once.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// let builder = admit_host::HostGate::builder("vendor").dir(dir.path());
    /// let gate = builder.rate("tokens=20k/min".parse()?).build()?;
    /// gate.acquire().cost("tokens", 1200).now()?.settle("tokens", 830);
    /// assert_eq!(gate.rates()?[0].used, Some(830));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn settle(&self, unit: &str, cost: u64) {
        // No rate counts a name that is not allowed.
        if Costs::from_iter([(unit, cost)]).check().is_ok() {
            self.owned.settle(Settlement::Cost(unit.into(), cost));
        }
    }

    /// Releases a permit that its caller never got, and gives back its charges.
    pub(crate) fn cancel(self) {
        if let Some(at) = self.owned.charged_at {
            self.owned.settle(Settlement::Unclaimed(at));
        }
    }

    /// Starts a child that keeps the permit if this process dies first.
    ///
    /// Wait for the child before you drop the permit: a drop frees the units whatever still runs,
    /// so that a daemon which the child leaves behind does not keep them.
    ///
    /// # Errors
    ///
    /// As [`Command::spawn`], or if the child cannot be recorded. It then never runs.
    pub fn spawn(&self, mut command: Command) -> io::Result<Child> {
        let OwnedTicket { dir, pipe, .. } = &self.owned;
        let note = match self.open_note() {
            // The ticket has been evicted, so there is no permit to keep.
            Err(Errno::NOENT) => return command.spawn(),
            note => note?,
        };
        let pipe = Uninherited::open(|| fcntl_dupfd_cloexec(pipe, 3))?;
        let fd = pipe.as_raw_fd();
        let bind = process::bind_to_ticket(pipe, dir.as_fd().try_clone_to_owned()?, note);
        // SAFETY: there is no safe way to run code between fork and exec. `bind` makes only system
        // calls.
        unsafe { command.pre_exec(bind) };
        uninherited::hand_on(fd, || command.spawn())
    }

    /// As [`spawn`](Self::spawn), for a caller that starts the child in its own way, as by `vfork`.
    ///
    /// `start` must make one child on this thread. That child must call the function that `start`
    /// is given before it calls `exec`, and must exit if the function fails. The function neither
    /// allocates nor locks.
    ///
    /// # Errors
    ///
    /// Those of `start`, or if the child could not be recorded. `start` is then not called.
    pub fn spawn_with<T>(
        &self,
        start: impl FnOnce(&mut dyn FnMut() -> io::Result<()>) -> io::Result<T>,
    ) -> io::Result<T> {
        let OwnedTicket { dir, pipe, .. } = &self.owned;
        let mut bind = match self.open_note() {
            Err(Errno::NOENT) => return start(&mut || Ok(())),
            note => process::bind_to_ticket(pipe, dir, note?),
        };
        uninherited::hand_on(pipe.as_raw_fd(), || start(&mut bind))
    }

    /// Has the running process `pid` keep the permit if this process dies first, as a child of
    /// [`spawn`](Self::spawn) does. It does nothing if that process cannot be recorded.
    pub fn keep_for(&self, pid: i32) {
        if let Ok(note) = self.open_note() {
            let _ = process::record_job(note, pid);
        }
    }

    fn open_note(&self) -> Result<File, Errno> {
        let OwnedTicket { dir, ticket, .. } = &self.owned;
        dir.open(&ticket.note_name(), OFlags::WRONLY | OFlags::APPEND).map(File::from)
    }

    /// Releases as a drop does, but waits for the gate's lock.
    pub(crate) fn release(self, patience: Duration) {
        let lock = lock(&self.owned.gate, patience);
        let _ = lock.and_then(|lock| self.owned.leave(lock));
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("ticket", &self.ticket())
            .field("weight", &self.weight())
            .field("queued", &self.queued)
            .field("slots", &self.slots)
            .finish()
    }
}
