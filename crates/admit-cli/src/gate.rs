//! A gate of any scope, as the subcommands see it.

use std::{
    os::unix::fs::MetadataExt,
    time::{Duration, Instant},
};

use admit::scope::{Change, Settings, Store, Terms};
use admit_host::{Drain, Error, Failure, HostGate, Status};
use admit_redis::ClusterGate;
use siphasher::sip::SipHasher13;

use crate::{leased, scope::Scope, screen::notice, waiting};

/// The least time that a server is given to answer, which is enough for one on another continent.
const LEAST_TIMEOUT: Duration = Duration::from_millis(750);
/// The time that a server is given for a reading that is only shown.
const BRIEF: Duration = Duration::from_millis(250);

#[derive(Clone)]
pub(crate) enum Gate {
    Host(HostGate),
    Cluster { gate: ClusterGate, url: String, timeout: Duration },
}

pub(crate) enum Permit {
    Host(admit_host::Permit),
    /// With the length of its lease.
    Cluster(admit_redis::Permit, Duration),
}

/// How to find a gate. With a limit or slots among the `settings`, one that does not exist is created.
#[derive(Clone, Default)]
pub(crate) struct Setup {
    pub(crate) settings: Change,
    pub(crate) lease: Option<Duration>,
    pub(crate) replicas: Option<usize>,
    /// The subcommand's own, which a silent server must not outlast.
    pub(crate) timeout: Option<Duration>,
}

/// Defines methods that are the same call on a gate of any scope.
macro_rules! calls {
    ($($method:ident($($argument:ident: $type:ty)?) -> $output:ty;)*) => {$(
        pub(crate) fn $method(&self, $($argument: $type)?) -> Result<$output, Failure> {
            match self {
                Self::Host(gate) => gate.$method($($argument)?),
                Self::Cluster { gate, timeout, .. } => {
                    gate.$method($($argument)?).silence_timeout(*timeout).blocking()
                }
            }
        }
    )*};
}

/// Calls a builder's method if there is a value for it.
fn with<B, T>(builder: B, value: Option<T>, method: impl FnOnce(B, T) -> B) -> B {
    match value {
        Some(value) => method(builder, value),
        None => builder,
    }
}

impl Gate {
    pub(crate) fn find(scope: &Scope, name: &str, setup: Setup) -> Result<Self, Failure> {
        let Some(url) = scope.redis() else {
            use admit_host::Builder;
            let builder = HostGate::builder(name).settings(setup.settings);
            return with(builder, scope.dir.as_ref(), Builder::dir).build().map(Self::Host);
        };
        use admit_redis::Builder;
        let builder = ClusterGate::builder(name).settings(setup.settings);
        let builder =
            with(with(builder, setup.lease, Builder::lease), setup.replicas, Builder::replicas);
        let timeout = setup.timeout.filter(|timeout| !timeout.is_zero()).unwrap_or(Duration::MAX);
        let timeout = timeout.clamp(LEAST_TIMEOUT, Duration::from_secs(3));
        let gate = leased::start(builder.connect(&url).silence_timeout(timeout))?;
        Ok(Self::Cluster { gate, url, timeout })
    }

    pub(crate) fn names(scope: &Scope) -> Result<Vec<String>, Failure> {
        match scope.redis() {
            Some(url) => leased::start(ClusterGate::names(url)),
            None => HostGate::names(scope.dir.as_deref()),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Host(gate) => gate.name(),
            Self::Cluster { gate, .. } => gate.name(),
        }
    }

    /// Tells this gate from others of its name. A cluster gate has one for each of its URLs.
    pub(crate) fn identity(&self) -> String {
        match self {
            Self::Host(gate) => {
                let file = std::fs::metadata(gate.path()).map(|found| (found.dev(), found.ino()));
                file.map(|(device, inode)| format!("{device}.{inode}")).unwrap_or_default()
            }
            Self::Cluster { gate, url, .. } => {
                format!("{}.{:x}", gate.name(), server_hash(url))
            }
        }
    }

    pub(crate) fn server_warnings(&self) -> Vec<&str> {
        match self {
            Self::Host(_) => Vec::new(),
            Self::Cluster { gate, .. } => gate.server_warnings().collect(),
        }
    }

    /// The permit keeps its own type, since a job is bound to it in a different way in each scope.
    pub(crate) async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        match self {
            Self::Host(gate) => Store::acquire(gate, terms).await.map(Permit::Host),
            Self::Cluster { gate, .. } => {
                let end = terms.end_of_wait();
                let result = Store::acquire(gate, terms).await;
                // An outage that outlasts the wait may be short. The ticket is withdrawn as a permit is
                // released, or it would hold up the queue for a lease after this process has gone.
                let is_wait_over = end.is_some_and(|end| end <= Instant::now());
                if is_wait_over && result.as_ref().is_err_and(Error::is_outage) {
                    let _ = gate.stats().await;
                }
                result.map(|permit| Permit::Cluster(permit, gate.lease()))
            }
        }
    }

    pub(crate) fn acquire_blocking(&self, terms: Terms) -> crate::Result<Permit> {
        Ok(match self {
            // If this process dies, so does its ticket.
            Self::Host(gate) => Permit::Host(gate.acquire_blocking(terms)?),
            Self::Cluster { .. } => waiting::until_signal(self.acquire(terms), || self.flush())??,
        })
    }

    /// Returns once the server has heard of the requests and permits that have been dropped.
    pub(crate) fn flush(&self) {
        if let Self::Cluster { gate, .. } = self {
            // Calls reach the server in order.
            let _ = gate.stats().silence_timeout(Duration::from_secs(1)).blocking();
        }
    }

    calls! {
        settings() -> Settings;
        status() -> Status;
        change(change: Change) -> ();
        upgrade() -> ();
        close() -> ();
        open() -> ();
        evict(ticket: u64) -> bool;
        remove() -> ();
    }

    /// A rough status, if it comes cheaply and soon enough to hold up nobody's timeout. It may lack
    /// the entries, or their details.
    pub(crate) fn glance(&self) -> Option<Status> {
        match self {
            Self::Host(gate) => gate.glance().ok(),
            Self::Cluster { gate, .. } => gate.glance().silence_timeout(BRIEF).blocking().ok(),
        }
    }

    pub(crate) fn drained(&self) -> Drain {
        match self {
            Self::Host(gate) => gate.drained(),
            Self::Cluster { gate, .. } => gate.drained(),
        }
    }
}

impl Permit {
    pub(crate) fn ticket(&self) -> u64 {
        match self {
            Self::Host(permit) => permit.ticket(),
            Self::Cluster(permit, _) => permit.ticket(),
        }
    }

    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Host(permit) => permit.weight(),
            Self::Cluster(permit, _) => permit.weight(),
        }
    }

    pub(crate) fn queued(&self) -> bool {
        match self {
            Self::Host(permit) => permit.queued(),
            Self::Cluster(permit, _) => permit.queued(),
        }
    }

    pub(crate) fn slots(&self) -> &[String] {
        match self {
            Self::Host(permit) => permit.slots(),
            Self::Cluster(permit, _) => permit.slots(),
        }
    }

    pub(crate) fn token(&self) -> Option<u64> {
        let Self::Cluster(permit, _) = self else { return None };
        Some(permit.token())
    }

    pub(crate) async fn lost(&self) {
        match self {
            Self::Host(_) => std::future::pending().await,
            Self::Cluster(permit, _) => permit.lost().await,
        }
    }

    pub(crate) fn why_lost(&self) -> String {
        let cause = if let Self::Cluster(permit, _) = self { permit.lost_cause() } else { None };
        cause.map_or("this process was paused; use a longer --lease".into(), |cause| {
            cause.to_string()
        })
    }

    /// Waits until it is done, since this process is about to exit.
    pub(crate) fn release(self) {
        match self {
            Self::Host(permit) => permit.release_before_exit(),
            Self::Cluster(permit, _) => {
                if let Err(failure) = permit.release().blocking() {
                    notice(format_args!("the slot stays taken until its lease ends: {failure}"));
                }
            }
        }
    }
}

/// A hash of the part of a URL that cannot hold a password. A nested run may be another build of
/// admit, so the algorithm and the bytes that it is given must never change.
fn server_hash(url: &str) -> u16 {
    let place =
        url.rsplit('@').next().and_then(|place| place.split('?').next()).unwrap_or_default();
    SipHasher13::new().hash(&[&1_u64.to_le_bytes(), place.as_bytes(), &[0xff]].concat()) as u16
}

#[test]
fn a_server_has_the_hash_that_the_first_release_gave_it() {
    assert_eq!(server_hash("redis://me:secret@127.0.0.1:6399/2?db=2"), 0x5077);
}
