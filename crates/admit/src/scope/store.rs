//! The trait that a gate outside the process implements.

use super::{Change, Error, Failure, FailureKind, Status, Terms, Timeout};
use crate::{Outcome, time::block_on};

/// How much of a [`Status`] a reader needs. A store may always give more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// The settings.
    Settings,
    /// The settings and the units in use, for a reader that looks again and again. It may count
    /// holders that have died, as long as a later reading does not.
    Usage,
    /// Whatever comes cheaply, for showing progress. The entries may be missing if there are many,
    /// and may lack their labels and ages.
    Glance,
    /// The settings and the counts.
    Counts,
    /// Everything.
    Entries,
}

/// A gate that keeps its limit somewhere outside the process. It converts into an
/// [`AnyGate`](crate::AnyGate), and so works with the layers, `and`, fallbacks and metrics.
///
/// `HostGate` and `ClusterGate` implement it. To add a store of your own, write
/// [`acquire`](Self::acquire), and override the other methods that apply to it. Later versions may
/// add methods, but only ones that have a default. With [`read`](Self::read),
/// [`change`](Self::change), [`evict`](Self::evict) and [`remove`](Self::remove), a
/// [`StoreGate`](super::StoreGate) over your store can do all that a host gate can.
///
/// ```
/// use std::sync::Arc;
/// use admit::{AnyGate, Reason, Refusal, scope::{Error, Store, Terms}};
/// use tokio::sync::{Mutex, OwnedMutexGuard};
///
/// /// A gate with a limit of 1, whose callers never wait.
/// struct Solo(Arc<Mutex<()>>);
///
/// impl Store for Solo {
///     type Permit = OwnedMutexGuard<()>;
///
///     async fn acquire(&self, terms: Terms) -> Result<Self::Permit, Error> {
///         let reason = match terms.weight {
///             1 if terms.no_wait => Reason::Full,
///             1 => Reason::QueueFull,
///             _ => return Err(Refusal::new(Reason::TooLarge, false).into()),
///         };
///         self.0.clone().try_lock_owned().map_err(|_| Refusal::new(reason, false).into())
///     }
/// }
///
/// let gate = AnyGate::from(Solo(Arc::default()));
/// let _permit = gate.acquire().blocking()?;
/// assert!(gate.acquire().blocking().is_err());
/// # Ok::<(), Error>(())
/// ```
#[expect(unused_variables, reason = "the defaults ignore their arguments")]
pub trait Store: Send + Sync + 'static {
    /// Holds the units. Dropping it must give them back, and should not block.
    type Permit: Send + Sync + 'static;

    /// Takes a permit on these terms, or says why not.
    ///
    /// The future may be dropped at any point, and must then leave no units taken. If the store
    /// cannot be reached, fail with [`Unavailable`](super::FailureKind::Unavailable). If it cannot
    /// hold the request's key, fail with [`Invalid`](super::FailureKind::Invalid). If it cannot
    /// queue the request because older clients still use the gate, fail with
    /// [`InUse`](super::FailureKind::InUse), and a `StoreGate` asks again until the request's wait
    /// is over.
    fn acquire(&self, terms: Terms) -> impl Future<Output = Result<Self::Permit, Error>> + Send;

    /// Takes a permit as [`acquire`](Self::acquire) does, and blocks this thread meanwhile. By
    /// default it polls that future on this thread.
    ///
    /// # Errors
    ///
    /// As `acquire`.
    fn acquire_blocking(&self, terms: Terms) -> Result<Self::Permit, Error> {
        block_on(self.acquire(terms))
    }

    /// Reads the gate. It must change no setting, and admit nobody who would not be admitted
    /// anyway.
    fn read(
        &self,
        detail: Detail,
        timeout: Timeout,
    ) -> impl Future<Output = Result<Status, Failure>> + Send {
        async { Err(unsupported("read its status")) }
    }

    /// Replaces the settings with what [`Settings::changed`](super::Settings::changed) makes of
    /// them, in one write, and then answers the waiters for whom that decides something.
    fn change(
        &self,
        change: Change,
        timeout: Timeout,
    ) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Err(unsupported("change its settings")) }
    }

    /// Takes out the ticket with this number, and returns whether it was there. Without `force`, a
    /// holder that cannot be told to stop must stay, and the call fails with `InUse`.
    fn evict(
        &self,
        ticket: u64,
        force: bool,
        timeout: Timeout,
    ) -> impl Future<Output = Result<bool, Failure>> + Send {
        async { Err(unsupported("evict a ticket")) }
    }

    /// Does what [`settle`](Self::settle) does, for the holder with this number, which may be
    /// another process. Returns whether there is such a holder.
    fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> impl Future<Output = Result<bool, Failure>> + Send {
        async { Err(unsupported("settle a cost")) }
    }

    /// Deletes the gate, or fails with `InUse` if it has a holder or a waiter.
    fn remove(&self, timeout: Timeout) -> impl Future<Output = Result<(), Failure>> + Send {
        async { Err(unsupported("remove a gate")) }
    }

    /// Whether the futures of those five calls, and of [`release`](Self::release), may block the
    /// thread that polls them. If so, they get a thread of their own when they are awaited.
    fn may_block(&self) -> bool {
        false
    }

    /// The gate's name.
    fn name(&self) -> &str {
        ""
    }

    /// What an operator should know of the storage, such as that waiters must poll it.
    fn warnings(&self) -> Vec<&str> {
        Vec::new()
    }

    /// The [warning](super::Settings::warning) for a builder whose settings are not the stored
    /// ones.
    fn settings_warning(&self) -> Option<&str> {
        None
    }

    /// A text that is the same for all handles to one gate, and differs between gates. It is never
    /// shown.
    ///
    /// A request that passes two layers of one gate counts once. Without an id, the layers
    /// recognise only the clones of one `AnyGate`.
    fn id(&self) -> Option<String> {
        None
    }

    /// The limit that this handle last saw, for the gauge `admit_limit`. It must not block.
    fn last_limit(&self) -> Option<usize> {
        None
    }

    /// The permit's number in the gate's status.
    fn ticket(permit: &Self::Permit) -> Option<u64> {
        None
    }

    /// Whether the permit's request had to wait.
    fn queued(permit: &Self::Permit) -> bool {
        false
    }

    /// Tells the store how the permit's work went, if it adapts its limit.
    fn record(permit: &mut Self::Permit, outcome: Outcome) {}

    /// Replaces the permit's cost under the name `unit`, as
    /// [`Receipt::settle`](crate::rate::Receipt::settle) says. It must not block, and must take
    /// effect before the permit's release does.
    fn settle(permit: &Self::Permit, unit: &str, cost: u64) {}

    /// The names of the permit's units, if the store has names for them.
    fn slots(permit: &Self::Permit) -> &[String] {
        &[]
    }

    /// The permit's fencing token, which must rise with each admission.
    fn token(permit: &Self::Permit) -> Option<u64> {
        None
    }

    /// Whether the permit is a lease that has been lost. Once true, it must stay true.
    fn is_lost(permit: &Self::Permit) -> bool {
        false
    }

    /// Why the lease was lost, if it was. Without a cause, the loss counts as an outage.
    fn lost_cause(permit: &Self::Permit) -> Option<Failure> {
        None
    }

    /// Completes when [`is_lost`](Self::is_lost) turns true. By default it never does.
    fn lost(permit: &Self::Permit) -> impl Future<Output = ()> + Send + 'static {
        std::future::pending()
    }

    /// Releases the permit as a drop does, and completes once none of that work is left to do.
    fn release(
        permit: Self::Permit,
        timeout: Timeout,
    ) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        drop(permit);
        async { Ok(()) }
    }
}

fn unsupported(what: &str) -> Failure {
    let message = format!("this gate's store cannot {what}; implement that method of `Store`");
    Failure::new(FailureKind::Unsupported, message)
}
