//! Telling a lock that is stuck from one that is only busy.

use std::{
    fs::File,
    sync::Arc,
    time::{Duration, Instant},
};

use admit::scope::printable;
use procfs_core::process::Stat;

use crate::{
    Failure, FailureKind,
    disk::{GatePath, Header, LOCK},
    sys::process,
};

/// How long a lock may be stuck before a call fails.
pub(crate) const LOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// What a caller has seen of the lock while it waits.
pub(super) struct Progress {
    gate: Arc<GatePath>,
    timeout: Duration,
    header: Option<Header>,
    /// When the lock was last seen to change hands.
    since: Instant,
    /// The PID that held the lock at the last check, if that found no progress.
    suspect: Option<Option<i32>>,
}

fn peek_header(gate: &GatePath) -> Option<Header> {
    Some(Header::read(&File::from(gate.peek(LOCK).ok()?)).ok()?.0)
}

impl Progress {
    pub(super) fn new(gate: Arc<GatePath>, timeout: Duration) -> Self {
        Self { header: peek_header(&gate), gate, timeout, since: Instant::now(), suspect: None }
    }

    /// Fails if one process has kept the lock for the whole timeout.
    pub(super) fn check(&mut self) -> Result<(), Failure> {
        let header = peek_header(&self.gate);
        if header != self.header {
            (self.header, self.since, self.suspect) = (header, Instant::now(), None);
        }
        let waited = self.since.elapsed();
        if waited < self.timeout {
            return Ok(());
        }
        let holder = self.gate.peek(LOCK).ok().and_then(process::lock_holder);
        // A call that fails or writes nothing leaves the header as it is, so ask twice.
        let pid = holder.as_ref().map(|holder| holder.pid);
        let is_same_holder = self.suspect.replace(pid) == Some(pid);
        let is_stuck = match holder.as_ref().map(|holder| holder.state) {
            Some('T' | 't') => true,
            // It waits for a core or for the disk, on a machine that is overloaded.
            Some('R' | 'D') => is_same_holder && waited > 6 * LOCK_TIMEOUT,
            _ => is_same_holder,
        };
        if is_stuck { Err(self.failure(holder)) } else { Ok(()) }
    }

    fn failure(&self, holder: Option<Stat>) -> Failure {
        let cause = match holder {
            Some(Stat { pid, comm, state: 'T' | 't', .. }) => format!(
                " by process {pid} ({}), which is stopped; \
                 let it go on with `kill -CONT {pid}`, or end it",
                printable(&comm)
            ),
            Some(Stat { pid, comm, .. }) => {
                format!(" by process {pid} ({}); have it let go, or end it", printable(&comm))
            }
            None => {
                "; look for a stopped process that has it open, perhaps in another container".into()
            }
        };
        let message = format!("{:?} stays locked{cause}", self.gate.path.join(LOCK));
        Failure::new(FailureKind::Unavailable, message)
    }
}
