//! A store that is chosen at run time.

use std::{any::Any, fmt, pin::Pin};

use super::{
    Call, Change, Deferred, Detail, Error, Failure, Status, Store, StoreGate, Terms, Timeout,
};
use crate::Outcome;

pub(crate) type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;
type Reply<'a, T> = BoxFuture<'a, Result<T, Failure>>;

/// A gate that processes share, in a store that is chosen at run time. The crate `admit-open` opens
/// one by its address.
///
/// ```
/// use admit::scope::{Error, SharedGate, Store};
///
/// fn run_one(host_or_cluster_gate: impl Store) -> Result<(), Error> {
///     let gate = SharedGate::new(host_or_cluster_gate);
///     let _permit = gate.acquire().blocking()?;
///     println!("{}", gate.stats().blocking()?);
///     Ok(())
/// }
/// ```
pub type SharedGate = StoreGate<AnyStore, Deferred>;

impl SharedGate {
    /// Makes one of a `HostGate`, a `ClusterGate` or any other store.
    pub fn new(store: impl Store) -> Self {
        Self::from_store(AnyStore::new(store))
    }
}

/// The store of a [`SharedGate`].
pub struct AnyStore(Box<dyn DynStore>);

impl AnyStore {
    pub(crate) fn new(store: impl Store) -> Self {
        Self(Box::new(Erased(store)))
    }

    /// The value that it was made from, if that is an `S`.
    pub fn downcast_ref<S: Store>(&self) -> Option<&S> {
        (&*self.0 as &dyn Any).downcast_ref::<Erased<S>>().map(|store| &store.0)
    }
}

impl Store for AnyStore {
    type Permit = StorePermit;

    async fn acquire(&self, terms: Terms) -> Result<StorePermit, Error> {
        self.0.acquire(terms).await
    }

    fn acquire_blocking(&self, terms: Terms) -> Result<StorePermit, Error> {
        self.0.acquire_blocking(terms)
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn id(&self) -> Option<String> {
        self.0.id()
    }

    fn last_limit(&self) -> Option<usize> {
        self.0.last_limit()
    }

    fn warnings(&self) -> Vec<&str> {
        self.0.warnings()
    }

    fn settings_warning(&self) -> Option<&str> {
        self.0.settings_warning()
    }

    fn may_block(&self) -> bool {
        self.0.may_block()
    }

    async fn read(&self, detail: Detail, timeout: Timeout) -> Result<Status, Failure> {
        self.0.read(detail, timeout).await
    }

    async fn change(&self, change: Change, timeout: Timeout) -> Result<(), Failure> {
        self.0.change(change, timeout).await
    }

    async fn evict(&self, ticket: u64, force: bool, timeout: Timeout) -> Result<bool, Failure> {
        self.0.evict(ticket, force, timeout).await
    }

    async fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> Result<bool, Failure> {
        self.0.settle_ticket(ticket, unit, cost, timeout).await
    }

    async fn remove(&self, timeout: Timeout) -> Result<(), Failure> {
        self.0.remove(timeout).await
    }

    fn ticket(permit: &StorePermit) -> Option<u64> {
        permit.ticket()
    }

    fn queued(permit: &StorePermit) -> bool {
        permit.queued()
    }

    fn record(permit: &mut StorePermit, outcome: Outcome) {
        permit.permit.record(outcome);
    }

    fn settle(permit: &StorePermit, unit: &str, cost: u64) {
        permit.settle(unit, cost);
    }

    fn slots(permit: &StorePermit) -> &[String] {
        permit.slots()
    }

    fn token(permit: &StorePermit) -> Option<u64> {
        permit.token()
    }

    fn is_lost(permit: &StorePermit) -> bool {
        permit.is_lost()
    }

    fn lost_cause(permit: &StorePermit) -> Option<Failure> {
        permit.lost_cause()
    }

    fn lost(permit: &StorePermit) -> impl Future<Output = ()> + Send + 'static {
        permit.lost()
    }

    async fn release(permit: StorePermit, timeout: Timeout) -> Result<(), Failure> {
        permit.permit.release(timeout).await
    }
}

impl fmt::Debug for AnyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(self.0.type_name()).field("name", &self.name()).finish_non_exhaustive()
    }
}

/// Units of a [`SharedGate`], which go back when this is dropped.
///
/// On Redis it is a lease, and can be [lost](Self::lost). Code that watches for that works with
/// every store, because other permits are never lost.
#[must_use = "dropping a permit releases it at once, so the work runs with no bound"]
pub struct StorePermit {
    permit: Box<dyn DynPermit>,
    weight: usize,
    may_block: bool,
}

impl StorePermit {
    /// The units held.
    pub fn weight(&self) -> usize {
        self.weight
    }

    /// Its number in the gate's status, if the store numbers its tickets.
    pub fn ticket(&self) -> Option<u64> {
        self.permit.ticket()
    }

    /// Whether the request had to wait.
    pub fn queued(&self) -> bool {
        self.permit.queued()
    }

    /// The names of its units, or none if the gate had no slots when it was admitted.
    pub fn slots(&self) -> &[String] {
        self.permit.slots()
    }

    /// Replaces the estimate under the name `unit` with what the work really cost. The last call
    /// stands.
    ///
    /// What it gives back leaves the charge, if that still counts. An excess is charged now, and
    /// later requests wait for it. It never waits and is never refused.
    pub fn settle(&self, unit: impl AsRef<str>, cost: u64) {
        self.permit.settle(unit.as_ref(), cost);
    }

    /// A fencing token, which rises with each admission, if the store gives one.
    pub fn token(&self) -> Option<u64> {
        self.permit.token()
    }

    /// Whether it is a lease that has been lost, so that the work must stop.
    pub fn is_lost(&self) -> bool {
        self.permit.is_lost()
    }

    /// Why the lease was lost, or `None` while it is not.
    pub fn lost_cause(&self) -> Option<Failure> {
        self.is_lost().then(|| self.permit.lost_cause().unwrap_or_else(Failure::lost_lease))
    }

    /// Completes when the lease is lost or released. Without a lease it never does.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future changes nothing, and any number may wait.
    pub fn lost(&self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        self.permit.lost()
    }

    /// Releases it as a drop does, and waits until the store has done so. A process that is about
    /// to exit should call this.
    pub fn release(self) -> Call<()> {
        Call::new(|timeout| self.permit.release(timeout)).may_block(self.may_block)
    }

    /// The store's own permit, if that is a `P`.
    pub fn downcast_ref<P: 'static>(&self) -> Option<&P> {
        self.permit.inner().downcast_ref()
    }
}

impl fmt::Debug for StorePermit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("StorePermit")
            .field("ticket", &self.ticket())
            .field("weight", &self.weight)
            .finish_non_exhaustive()
    }
}

/// [`Store`], in a form that allows `dyn`.
trait DynStore: Any + Send + Sync {
    fn acquire(&self, terms: Terms) -> BoxFuture<'_, Result<StorePermit, Error>>;
    fn acquire_blocking(&self, terms: Terms) -> Result<StorePermit, Error>;
    fn type_name(&self) -> &'static str;
    fn name(&self) -> &str;
    fn id(&self) -> Option<String>;
    fn last_limit(&self) -> Option<usize>;
    fn warnings(&self) -> Vec<&str>;
    fn settings_warning(&self) -> Option<&str>;
    fn may_block(&self) -> bool;
    fn read(&self, detail: Detail, timeout: Timeout) -> Reply<'_, Status>;
    fn change(&self, change: Change, timeout: Timeout) -> Reply<'_, ()>;
    fn evict(&self, ticket: u64, force: bool, timeout: Timeout) -> Reply<'_, bool>;
    fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> Reply<'_, bool>;
    fn remove(&self, timeout: Timeout) -> Reply<'_, ()>;
}

trait DynPermit: Send + Sync {
    fn inner(&self) -> &dyn Any;
    fn ticket(&self) -> Option<u64>;
    fn queued(&self) -> bool;
    fn record(&mut self, outcome: Outcome);
    fn settle(&self, unit: &str, cost: u64);
    fn slots(&self) -> &[String];
    fn token(&self) -> Option<u64>;
    fn is_lost(&self) -> bool;
    fn lost_cause(&self) -> Option<Failure>;
    fn lost(&self) -> BoxFuture<'static, ()>;
    fn release(self: Box<Self>, timeout: Timeout) -> Reply<'static, ()>;
}

struct Erased<S>(S);

struct ErasedPermit<S: Store>(S::Permit);

impl<S: Store> Erased<S> {
    fn erase(&self, permit: S::Permit, weight: usize) -> StorePermit {
        let permit = Box::new(ErasedPermit::<S>(permit));
        StorePermit { permit, weight, may_block: self.0.may_block() }
    }
}

impl<S: Store> DynStore for Erased<S> {
    fn acquire(&self, terms: Terms) -> BoxFuture<'_, Result<StorePermit, Error>> {
        let weight = terms.weight;
        Box::pin(async move { Ok(self.erase(self.0.acquire(terms).await?, weight)) })
    }

    fn acquire_blocking(&self, terms: Terms) -> Result<StorePermit, Error> {
        let weight = terms.weight;
        Ok(self.erase(self.0.acquire_blocking(terms)?, weight))
    }

    fn type_name(&self) -> &'static str {
        std::any::type_name::<S>()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn id(&self) -> Option<String> {
        self.0.id()
    }

    fn last_limit(&self) -> Option<usize> {
        self.0.last_limit()
    }

    fn warnings(&self) -> Vec<&str> {
        self.0.warnings()
    }

    fn settings_warning(&self) -> Option<&str> {
        self.0.settings_warning()
    }

    fn may_block(&self) -> bool {
        self.0.may_block()
    }

    fn read(&self, detail: Detail, timeout: Timeout) -> Reply<'_, Status> {
        Box::pin(self.0.read(detail, timeout))
    }

    fn change(&self, change: Change, timeout: Timeout) -> Reply<'_, ()> {
        Box::pin(self.0.change(change, timeout))
    }

    fn evict(&self, ticket: u64, force: bool, timeout: Timeout) -> Reply<'_, bool> {
        Box::pin(self.0.evict(ticket, force, timeout))
    }

    fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> Reply<'_, bool> {
        Box::pin(self.0.settle_ticket(ticket, unit, cost, timeout))
    }

    fn remove(&self, timeout: Timeout) -> Reply<'_, ()> {
        Box::pin(self.0.remove(timeout))
    }
}

impl<S: Store> DynPermit for ErasedPermit<S> {
    fn inner(&self) -> &dyn Any {
        &self.0
    }

    fn ticket(&self) -> Option<u64> {
        S::ticket(&self.0)
    }

    fn queued(&self) -> bool {
        S::queued(&self.0)
    }

    fn record(&mut self, outcome: Outcome) {
        S::record(&mut self.0, outcome);
    }

    fn settle(&self, unit: &str, cost: u64) {
        S::settle(&self.0, unit, cost);
    }

    fn slots(&self) -> &[String] {
        S::slots(&self.0)
    }

    fn token(&self) -> Option<u64> {
        S::token(&self.0)
    }

    fn is_lost(&self) -> bool {
        S::is_lost(&self.0)
    }

    fn lost_cause(&self) -> Option<Failure> {
        S::lost_cause(&self.0)
    }

    fn lost(&self) -> BoxFuture<'static, ()> {
        Box::pin(S::lost(&self.0))
    }

    fn release(self: Box<Self>, timeout: Timeout) -> Reply<'static, ()> {
        Box::pin(S::release(self.0, timeout))
    }
}
