//! The handle that users hold.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::{Arc, atomic::Ordering::Relaxed},
};

use admit::scope::{Store, Terms, check_name};

use crate::{
    Drain, Entry, Error, Failure, Permit, Request, Stats, Status,
    failure::io_failure,
    gate_dir::LOCK,
    gate_path::GatePath,
    lock::{LOCK_TIMEOUT, lock, lock_timeout},
    pipe::{self, Life},
    root,
    status::{self, Detail},
    ticket::Ticket,
    transaction::{Probe, Transaction},
};

/// Bounds how many units of work run at once, among all the processes that use its name.
///
/// Waiters are served by priority, and then in order of arrival unless the gate is [fair](Self::set_fair).
/// Those whose key is at its cap are passed over. Each call
/// briefly locks the gate's directory, and fails if that is damaged or cannot be written.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let gate = admit_host::HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
/// gate.set_limit(2)?;
/// gate.close()?;
/// gate.drained().blocking()?;
/// gate.remove()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct HostGate {
    pub(crate) gate: Arc<GatePath>,
    pub(crate) warning: Option<Arc<str>>,
}

impl HostGate {
    /// The sorted names of the gates in `dir`, or in the directory that a builder would use.
    pub fn names(dir: Option<&Path>) -> Result<Vec<String>, Failure> {
        let dir = root::find(dir.map(PathBuf::from))?;
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| io_failure("read", &dir, error))?,
        };
        // A directory that this user may not enter is listed, so that reading it says why.
        let has = |entry: &fs::DirEntry, file: &str| match fs::symlink_metadata(
            entry.path().join(file),
        ) {
            Err(error) => {
                error.kind() == ErrorKind::PermissionDenied
                    && entry.file_type().is_ok_and(|kind| kind.is_dir())
            }
            Ok(_) => true,
        };
        let gates = entries.flatten().filter(|entry| has(entry, LOCK));
        let mut names: Vec<String> =
            gates.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| check_name(name).is_ok());
        names.sort();
        Ok(names)
    }

    /// The gate's name.
    pub fn name(&self) -> &str {
        &self.gate.name
    }

    /// The gate's own directory.
    pub fn path(&self) -> &Path {
        &self.gate.path
    }

    /// Says so if a request's priority has been ignored, or else if the builder gave a setting that differs
    /// from the stored one, which stands. Each goes to the `log` crate too.
    pub fn warning(&self) -> Option<&str> {
        self.gate.priority_warning.get().map(String::as_str).or(self.warning.as_deref())
    }

    /// Starts a request for one unit. It has no key, and so no cap.
    pub fn acquire(&self) -> Request {
        self.request(Terms::default())
    }

    /// Starts a request for one unit on behalf of `key`: at most 100 bytes, with no control characters.
    pub fn acquire_for(&self, key: impl Into<String>) -> Request {
        self.request(Terms::for_key(key.into()))
    }

    /// Takes one unit without waiting: short for `acquire().now()`.
    pub fn try_acquire(&self) -> Result<Permit, Error> {
        self.acquire().now()
    }

    /// The settings, the counts and everyone in the gate, at one instant.
    ///
    /// A user who may only read the gate gets it too, but may then see tickets whose owners have died.
    pub fn status(&self) -> Result<Status, Failure> {
        status::read(&self.gate, LOCK_TIMEOUT, Probe::Everyone, Detail::Full)
    }

    /// A rough status that takes no lock, for showing progress. Its entries have no label or age, and
    /// only this handle's latest waiter has a PID.
    #[doc(hidden)]
    pub fn glance(&self) -> Result<Status, Failure> {
        status::glance(&self.gate)
    }

    /// The counts of [`status`](Self::status). A waiter that dies counts as cancelled.
    pub fn stats(&self) -> Result<Stats, Failure> {
        Ok(status::read(&self.gate, LOCK_TIMEOUT, Probe::Everyone, Detail::TicketsOnly)?.stats)
    }

    /// The holders of [`status`](Self::status).
    pub fn holders(&self) -> Result<Vec<Entry>, Failure> {
        Ok(self.status()?.holders)
    }

    /// Waits until the gate is closed and nothing is held. It does not close the gate.
    pub fn drained(&self) -> Drain {
        let gate = Arc::clone(&self.gate);
        Drain::new(move |left| match left.is_zero() {
            // Only the last reading is shown.
            true => status::read(&gate, lock_timeout(left), Probe::Everyone, Detail::Full),
            false => status::read(&gate, lock_timeout(left), Probe::Batch, Detail::TicketsOnly),
        })
    }

    /// Takes a waiter out of the gate, and returns whether it was there. The waiter fails with
    /// [`Evicted`](crate::FailureKind::Evicted).
    ///
    /// # Errors
    ///
    /// [`InUse`](crate::FailureKind::InUse) for a holder, since its work would go on uncounted.
    pub fn evict(&self, ticket: u64) -> Result<bool, Failure> {
        self.take_out(ticket, false)
    }

    /// Evicts a holder too. It is not signalled, so more than the limit can then run.
    pub fn force_evict(&self, ticket: u64) -> Result<bool, Failure> {
        self.take_out(ticket, true)
    }

    fn take_out(&self, ticket: u64, force: bool) -> Result<bool, Failure> {
        let mut transaction = self.transaction()?;
        let found = transaction.index.get(ticket).map(Ticket::into_owned);
        let is_alive =
            |ticket: &Ticket<'_>| matches!(pipe::probe(transaction.dir(), ticket), Life::Alive(_));
        let Some(ticket) = found.filter(is_alive) else { return Ok(false) };
        if ticket.held && !force {
            let pid =
                crate::note::Note::read(transaction.dir(), &ticket).and_then(|n| n.pid_to_stop());
            let stop = pid.map_or("its process".into(), |pid| format!("it with `kill {pid}`"));
            let message = format!(
                "ticket {} of {:?} still runs, and would go on uncounted; stop {stop}",
                ticket.number,
                self.name()
            );
            return Err(Failure::new(crate::FailureKind::InUse, message));
        }
        if !ticket.held {
            transaction.header.stats.cancelled += 1;
            pipe::wake(transaction.dir(), &ticket);
        }
        transaction.remove(&ticket).map(|()| true)
    }

    /// Deletes the gate, even a damaged one.
    ///
    /// # Errors
    ///
    /// [`InUse`](crate::FailureKind::InUse) while it has a holder or a waiter.
    pub fn remove(&self) -> Result<(), Failure> {
        let dir = self.gate.open()?;
        self.gate.peek_settings()?;
        self.gate.check_own(&dir)?;
        // A gate that has lost its lock file needs one. If this fails, taking the lock says why.
        let _ = dir.create_file(LOCK, "");
        let mut transaction = Transaction::salvage(&self.gate, lock(&self.gate, LOCK_TIMEOUT)?)?;
        transaction.settle(None, Probe::Everyone, &[])?;
        if transaction.index.len() > 0 {
            return Err(Failure::not_empty(self.name()));
        }
        self.gate
            .remove(transaction.dir())
            .map_err(|error| io_failure("remove", self.path(), error))
    }

    fn request(&self, terms: Terms) -> Request {
        Request { gate: Arc::clone(&self.gate), terms }
    }

    pub(crate) fn transaction(&self) -> Result<Transaction<'_>, Failure> {
        let mut transaction = Transaction::begin(&self.gate, lock(&self.gate, LOCK_TIMEOUT)?)?;
        transaction.settle(None, Probe::Batch, &[])?;
        Ok(transaction)
    }
}

impl Store for HostGate {
    type Permit = Permit;

    async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        self.request(terms).await
    }

    fn acquire_blocking(&self, terms: Terms) -> Result<Permit, Error> {
        self.request(terms).blocking()
    }

    fn id(&self) -> Option<String> {
        let path = fs::canonicalize(self.path());
        Some(format!("host {:?}", path.as_deref().unwrap_or(self.path())))
    }

    fn last_limit(&self) -> Option<usize> {
        Some(self.gate.last_limit.load(Relaxed))
    }

    fn queued(permit: &Permit) -> bool {
        permit.queued()
    }

    fn slots(permit: &Permit) -> &[String] {
        permit.slots()
    }
}
