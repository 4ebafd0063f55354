//! The store under a [`HostGate`](crate::HostGate).

use std::{
    fs,
    io::ErrorKind,
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use admit::scope::{Call, Change, Detail, List, Store, Terms, Timeout, check_name};

use crate::{
    Error, Failure, Permit, Status,
    disk::{GatePath, LOCK, Listing, pipe, receipt::Settlement, root, settings},
    lock::{LOCK_TIMEOUT, lock, lock_timeout},
    queue::{
        acquire::acquire,
        status,
        transaction::{Probe, Transaction},
        waiter::Waiter,
    },
    sys::failure::io_failure,
};

/// The directory in which a [`HostGate`](crate::HostGate) keeps its settings and its queue.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let gate = admit_host::HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
/// assert_eq!(gate.path(), dir.path().join("builds"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct HostStore {
    pub(crate) gate: Arc<GatePath>,
    pub(crate) warning: Option<String>,
}

/// How long a call waits for a lock that is stuck.
fn patience(timeout: Timeout) -> Duration {
    match timeout {
        Timeout::Usual => LOCK_TIMEOUT,
        Timeout::Silence(time) => lock_timeout(time),
        Timeout::Total(time) => time,
    }
}

impl HostStore {
    /// The gate's own directory.
    pub fn path(&self) -> &Path {
        &self.gate.path
    }

    fn transaction(&self, timeout: Timeout) -> Result<Transaction<'_>, Failure> {
        let mut transaction = Transaction::begin(&self.gate, lock(&self.gate, patience(timeout))?)?;
        transaction.settle(None, Probe::Batch, &[])?;
        Ok(transaction)
    }
}

impl Store for HostStore {
    type Permit = Permit;

    async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        acquire(Waiter::new(Arc::clone(&self.gate), terms)?).await
    }

    fn acquire_blocking(&self, terms: Terms) -> Result<Permit, Error> {
        Waiter::new(Arc::clone(&self.gate), terms)?.blocking()
    }

    async fn read(&self, detail: Detail, timeout: Timeout) -> Result<Status, Failure> {
        status::read(&self.gate, detail, patience(timeout))
    }

    async fn change(&self, change: Change, timeout: Timeout) -> Result<(), Failure> {
        self.transaction(timeout)?.change(&change)
    }

    async fn evict(&self, ticket: u64, force: bool, timeout: Timeout) -> Result<bool, Failure> {
        self.transaction(timeout)?.evict(ticket, force)
    }

    async fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> Result<bool, Failure> {
        self.transaction(timeout)?.settle_ticket(ticket, Settlement::Cost(unit, cost))
    }

    async fn remove(&self, timeout: Timeout) -> Result<(), Failure> {
        let dir = self.gate.open()?;
        // This fails for a newer format, which must be left alone.
        settings::peek(&self.gate)?;
        self.gate.check_own(&dir)?;
        // A gate that has lost its lock file needs one. If this fails, taking the lock says why.
        let _ = dir.create_file(LOCK, "");
        let lock = lock(&self.gate, patience(timeout))?;
        // A newer version may have migrated it meanwhile.
        settings::peek(&self.gate)?;
        let listed = Listing::read(&self.gate, &lock.dir)?.index;
        if listed.iter().any(|ticket| pipe::is_alive(&lock.dir, &ticket)) {
            return Err(Failure::not_empty(self.name()));
        }
        self.gate.remove(&lock.dir).map_err(|error| io_failure("remove", self.path(), error))
    }

    fn may_block(&self) -> bool {
        true
    }

    fn name(&self) -> &str {
        &self.gate.name
    }

    fn settings_warning(&self) -> Option<&str> {
        self.warning.as_deref()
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

    fn settle(permit: &Permit, unit: &str, cost: u64) {
        permit.settle(unit, cost);
    }

    fn slots(permit: &Permit) -> &[String] {
        permit.slots()
    }

    fn ticket(permit: &Permit) -> Option<u64> {
        Some(permit.ticket())
    }

    /// Waits for the gate's lock, since a process that is about to exit cannot leave any of the
    /// work to a background thread.
    async fn release(permit: Permit, timeout: Timeout) -> Result<(), Failure> {
        permit.release(match timeout {
            // The units are freed even without the lock, so the wait for it is short.
            Timeout::Usual => lock_timeout(Duration::ZERO),
            timeout => patience(timeout),
        });
        Ok(())
    }
}

/// The place is the directory of gates, or `None` for the one that a builder would use.
impl List<Option<&Path>> for HostStore {
    fn names(dir: Option<&Path>) -> Call<Vec<String>> {
        let dir = root::find_dir(dir);
        Call::new(async |_| names_in(&dir?)).may_block(true)
    }
}

fn names_in(dir: &Path) -> Result<Vec<String>, Failure> {
    let entries = match fs::read_dir(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.map_err(|error| io_failure("read", dir, error))?,
    };
    // A directory that this user may not enter is listed, so that reading it says why.
    let is_gate = |entry: &fs::DirEntry| match fs::symlink_metadata(entry.path().join(LOCK)) {
        Err(error) => {
            error.kind() == ErrorKind::PermissionDenied
                && entry.file_type().is_ok_and(|kind| kind.is_dir())
        }
        Ok(_) => true,
    };
    let gates = entries.flatten().filter(is_gate);
    let mut names = Vec::from_iter(gates.filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| check_name(name).is_ok());
    names.sort();
    Ok(names)
}
