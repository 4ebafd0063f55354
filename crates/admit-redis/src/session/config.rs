//! What a handle was built with, and what it has learnt of its gate.

use std::{
    sync::{
        Mutex, OnceLock, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use admit::scope::{Change, printable};

use crate::{Failure, FailureKind, protocol::Stored, url::Node};

pub(crate) const RESPONSE_TIMEOUT: Duration = Duration::from_secs(3);
/// What a wait that has ended allows for the server's last word, unless four round trips are
/// longer.
pub(crate) const GRACE: Duration = Duration::from_millis(250);

/// How long a restored gate admits nobody. Holders try to reconnect five times in that period.
pub(crate) const RECOVERY: Duration = Duration::from_secs(1);

pub(crate) struct Config {
    pub(crate) name: String,
    /// The seeds, to show.
    pub(crate) servers: String,
    /// Tells the URL's database from others.
    pub(crate) database: String,
    /// Random. A ticket's id is this and a serial number.
    pub(crate) client: String,
    /// The PID and the host, as a ticket's record has them.
    pub(crate) process: String,
    /// What to make the gate from, if the builder had a limit.
    pub(crate) initial: Option<Stored>,
    pub(crate) lease: Duration,
    pub(crate) response_timeout: Duration,
    /// [`RECOVERY`], or zero if the URL turns that wait off.
    pub(crate) recovery: Duration,
    pub(crate) replicas: usize,
    pub(crate) waits_on_drop: bool,
    /// The settings that the builder gave.
    pub(crate) asked: Change,
    pub(crate) learnt: Learnt,
}

#[derive(Default)]
pub(crate) struct Learnt {
    pub(crate) eviction_warning: OnceLock<String>,
    pub(crate) polling_warning: OnceLock<String>,
    /// Set once the builder's settings are declared, to how those in force differ from them.
    pub(crate) settings_warning: OnceLock<Option<String>>,
    /// The newest settings that a reply has had.
    stored: Mutex<Option<Stored>>,
    /// Whether `release_all` has ended the handle. Relaxed: only the session's own view must be
    /// exact, and the driver's lock orders that.
    is_released: AtomicBool,
}

impl Config {
    pub(crate) fn silence(&self) -> Failure {
        let message = format!(
            "Redis at {} did not answer in time; check that it runs and can be reached",
            self.servers
        );
        Failure::new(FailureKind::Unavailable, message)
    }

    /// A call's own timeout has passed while the server was busy with this handle's other callers.
    pub(crate) fn backlog(&self) -> Failure {
        let message = format!(
            "a call to the gate {:?} timed out behind this handle's other calls; give it a longer \
             timeout",
            self.name
        );
        Failure::new(FailureKind::Unavailable, message).with_outage(false)
    }

    pub(crate) fn too_far(&self) -> Failure {
        let message = format!(
            "Redis at {} takes longer to answer than a lease of {:?} allows; use a longer lease",
            self.servers, self.lease
        );
        Failure::new(FailureKind::Unavailable, message)
    }

    pub(crate) fn moving(&self) -> Failure {
        let message = format!(
            "the nodes of the Redis Cluster at {} disagree on which has the gate; try again soon",
            self.servers
        );
        Failure::new(FailureKind::Unavailable, message)
    }

    pub(crate) fn revoked(&self) -> Failure {
        let message = format!(
            "an operator evicted this holder of {:?}, or Redis forgot it in a restart or a \
             failover",
            self.name
        );
        Failure::new(FailureKind::Evicted, message)
    }

    /// It is no outage, so that no fallback starts work in a process that is ending.
    pub(crate) fn released(&self) -> Failure {
        let message = format!(
            "this process has called `release_all`, which ended its handle to the gate {:?}; \
             connect again",
            self.name
        );
        Failure::new(FailureKind::Unavailable, message).with_outage(false)
    }

    pub(crate) fn is_released(&self) -> bool {
        self.learnt.is_released.load(Relaxed)
    }

    pub(super) fn note_released(&self) {
        self.learnt.is_released.store(true, Relaxed);
    }

    pub(crate) fn renewal_too_late(&self) -> Failure {
        let message = format!(
            "no renewal came back from Redis at {} in time, since it was slow or this process was \
             paused; use a longer lease",
            self.servers
        );
        Failure::new(FailureKind::Unavailable, message)
    }

    /// How long one reply may take. That leaves time for a second try on a new connection, before a
    /// call or a lease is given up.
    pub(crate) fn reply_timeout(&self, has_leases: bool) -> Duration {
        let usual = self.response_timeout / 2;
        if has_leases { usual.min(GRACE.max(self.lease / 4)) } else { usual }
    }

    pub(crate) fn warn_of_polling(&self, node: &Node, problem: &str) {
        self.learnt.polling_warning.get_or_init(|| {
            let warning = format!(
                "Redis at {node} {}, so waiters ask ten times a second instead of being woken; \
                 allow SSUBSCRIBE and SPUBLISH there, and check that it has memory to spare",
                printable(problem)
            );
            log::warn!("{warning}");
            warning
        });
    }

    /// Takes note of the settings in a reply.
    pub(crate) fn learn(&self, stored: &Stored) {
        *self.learnt.stored.lock().unwrap_or_else(PoisonError::into_inner) = Some(stored.clone());
    }

    pub(crate) fn last_stored(&self) -> Option<Stored> {
        self.learnt.stored.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The builder's declaration, unless it has been made.
    pub(crate) fn undeclared(&self) -> Option<&Change> {
        (self.asked.is_declaration && self.learnt.settings_warning.get().is_none())
            .then_some(&self.asked)
    }

    pub(crate) fn note_declared(&self) {
        self.learnt.settings_warning.get_or_init(|| {
            let warning =
                self.last_stored()?.settings.warning(&self.name, &self.asked, "`reset_settings`");
            warning.inspect(|warning| log::warn!("{warning}"))
        });
    }

    pub(crate) fn warn_of_eviction(&self, node: &Node, policy: &str) {
        self.learnt.eviction_warning.get_or_init(|| {
            let warning = format!(
                "Redis at {node} has maxmemory-policy {}, so it may evict the gate and forget its \
                 holders; use noeviction or a volatile policy",
                printable(policy)
            );
            log::warn!("{warning}");
            warning
        });
    }
}
