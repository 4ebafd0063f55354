//! The trait that a gate outside the process implements.

use super::{Error, Failure, Terms};
use crate::{Outcome, time::block_on};

/// A gate that keeps its limit somewhere outside the process. It converts into an
/// [`AnyGate`](crate::AnyGate), and so works with the layers, `and`, fallbacks and metrics.
///
/// `HostGate` and `ClusterGate` implement it. To add a store of your own, write
/// [`acquire`](Self::acquire), and override the other methods that apply to it. Later versions may
/// add methods, but only ones that have a default.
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
    /// hold the request's key, fail with [`Invalid`](super::FailureKind::Invalid).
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

    /// Whether the permit's request had to wait.
    fn queued(permit: &Self::Permit) -> bool {
        false
    }

    /// Tells the store how the permit's work went, if it adapts its limit.
    fn record(permit: &mut Self::Permit, outcome: Outcome) {}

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
}
