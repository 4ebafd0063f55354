//! The right to run, for as long as its lease lasts.

use std::{
    fmt,
    sync::{Arc, PoisonError},
    time::Duration,
};

use admit::scope::{Call, Failure, Timeout};
use futures_channel::oneshot;

use crate::{
    driver::{Handle, gone},
    protocol::{Control, Ending},
    session::{Exchange, Grant, Message},
};

/// A ticket as its owner has it. Dropping it takes the ticket out of the gate.
pub(crate) struct TicketGuard {
    pub(crate) handle: Arc<Handle>,
    pub(crate) serial: u64,
    pub(crate) weight: usize,
    /// What a drop would count as, unless the ticket has left already.
    pub(crate) ending: Option<Ending>,
}

impl Drop for TicketGuard {
    fn drop(&mut self) {
        if let Some(ending) = self.ending {
            // The gate has the other reference.
            let send =
                if Arc::strong_count(&self.handle) == 2 { Handle::send_last } else { Handle::send };
            let _ = send(&self.handle, Message::Leave(self.serial, ending, None));
        }
    }
}

/// Units of a cluster gate, on a lease that a background thread renews. A drop releases them at
/// once, without waiting for the server.
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// let gate = admit_redis::ClusterGate::builder("leader").limit(1).connect(&url).blocking()?;
/// let first = gate.acquire().blocking()?;
/// let token = first.token();
/// first.release().blocking()?;
/// assert!(gate.acquire().blocking()?.token() > token);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "dropping a permit releases it at once, so the work runs with no bound"]
pub struct Permit {
    guard: TicketGuard,
    grant: Grant,
}

impl Permit {
    pub(crate) fn new(mut guard: TicketGuard, grant: Grant) -> Self {
        guard.ending = Some(Ending::Released);
        Self { guard, grant }
    }

    /// The units held.
    pub fn weight(&self) -> usize {
        self.guard.weight
    }

    /// Whether the request had to wait.
    pub fn queued(&self) -> bool {
        self.grant.queued
    }

    /// The names of its units, or none if the gate had no
    /// [slots](admit::scope::StoreGate::set_slots) when it was admitted.
    pub fn slots(&self) -> &[String] {
        &self.grant.slots
    }

    /// Its number in the gate's [status](admit::scope::StoreGate::status).
    pub fn ticket(&self) -> u64 {
        self.grant.ticket
    }

    /// A fencing token, above that of every earlier admission to this gate.
    ///
    /// A store that refuses tokens below the highest that it has seen is safe even from a holder
    /// that was paused past its lease. Tokens follow the server's clock in microseconds, so they
    /// still rise after a restart or a failover, unless that clock has gone back.
    pub fn token(&self) -> u64 {
        self.grant.token
    }

    /// Replaces the estimate under the name `unit` with what the work really cost. The last call
    /// stands.
    ///
    /// What it gives back leaves the charge, if that still counts. An excess is charged now, and
    /// later requests wait for it. It does not wait for the server, and it is sent before the
    /// release.
    pub fn settle(&self, unit: impl AsRef<str>, cost: u64) {
        let (unit, handle) = (unit.as_ref().to_ascii_lowercase(), &self.guard.handle);
        let mut highest = self.grant.costs.lock().unwrap_or_else(PoisonError::into_inner);
        let excess = cost.saturating_sub(highest.get(&unit).unwrap_or(0));
        let mut new = highest.clone();
        new.set(&unit, cost);
        // No rate counts a cost whose name is not allowed.
        if new.check().is_err() {
            return;
        } else if excess > 0 {
            *highest = new;
            let _ = handle.send(Message::Exceeded(self.grant.key.clone(), unit.clone(), excess));
        }
        let id = format!("{}:{}", handle.config.client, self.guard.serial);
        let if_lost = self.is_lost().then(|| (excess, self.grant.key.clone()));
        let control = Control::Settle { id, unit, cost, if_lost };
        let call = Exchange::Calling { control, caller: oneshot::channel().0 };
        let _ = handle.open(call, Timeout::Total(handle.config.lease));
    }

    /// Completes when the work must stop: the lease could not be renewed, the server has forgotten
    /// it, an operator has evicted it, or the permit has been released.
    ///
    /// A lease that cannot be renewed is given up with a fifth of it left, before the server could
    /// give the units to anyone else. Stop the work, then drop the permit.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, and any number may wait.
    pub fn lost(&self) -> impl Future<Output = ()> + Send + Sync + use<> {
        Arc::clone(&self.grant.lease).over()
    }

    /// Whether [`lost`](Self::lost) would complete now. Once true, it stays true.
    pub fn is_lost(&self) -> bool {
        self.remaining().is_zero()
    }

    /// Why the permit was [lost](Self::lost), or `None` while it is not. If renewals failed, this
    /// is the last failure, with the server's own error.
    pub fn lost_cause(&self) -> Option<Failure> {
        let cause = || {
            self.grant
                .lease
                .cause
                .get()
                .cloned()
                .unwrap_or_else(|| self.guard.handle.config.renewal_too_late())
        };
        self.is_lost().then(cause)
    }

    /// How long until the permit would be [lost](Self::lost), if no more renewals got through.
    pub fn remaining(&self) -> Duration {
        self.grant.lease.remaining()
    }

    /// Releases it as a drop does, and waits until the server has done so.
    ///
    /// # Errors
    ///
    /// If the server cannot be used. The gate goes on trying, until the lease has run out anyway.
    pub fn release(self) -> Call<()> {
        Call::new(async move |timeout| {
            let (mut guard, (caller, answer)) = (self.guard, oneshot::channel());
            guard.ending = None;
            guard.handle.send(Message::Leave(
                guard.serial,
                Ending::Released,
                Some((caller, timeout)),
            ))?;
            answer.await.map_err(|_| gone())?.map(drop)
        })
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Permit")
            .field("ticket", &self.ticket())
            .field("weight", &self.weight())
            .field("queued", &self.queued())
            .field("token", &self.token())
            .field("slots", &self.slots())
            .finish()
    }
}
