//! The handle that users hold, whatever the store.

use std::{fmt, marker::PhantomData, ops::Deref, sync::Arc, time::Duration};

use super::{
    Call, Change, Deferred, Detail, Drain, Entry, Error, Failure, List, Mode, Open, Pause, Request,
    Status, Store, Terms, Timeout, admission,
};
use crate::{KeySettings, Outcome, Stats};

/// Bounds how many units of work run at once, among all the processes that use one gate of a
/// [`Store`].
///
/// `HostGate`, `ClusterGate` and [`SharedGate`](super::SharedGate) are this type over their stores.
/// The [`Mode`] says what their calls return: a host gate's return a `Result`, and the others' a
/// [`Call`]. What only one store has, such as a host gate's `path`, is reached through `Deref`.
///
/// Waiters are served by priority, and then in order of arrival unless the gate is
/// [fair](Self::set_fair). Those whose key is at its cap are passed over. Clones share one store.
///
/// ```
/// use admit::scope::{Failure, SharedGate};
///
/// async fn retire(gate: SharedGate) -> Result<(), Failure> {
///     gate.close().await?;
///     gate.drained().await?;
///     gate.remove().await
/// }
/// ```
pub struct StoreGate<S, M = Deferred> {
    store: Arc<S>,
    mode: PhantomData<M>,
}

/// Finding gates.
impl<S: Store, M: Mode> StoreGate<S, M> {
    /// Makes a gate of a store of your own.
    pub fn from_store(store: S) -> Self {
        Self { store: Arc::new(store), mode: PhantomData }
    }

    /// Starts to find or create the gate `name`: up to 64 ASCII letters, digits, `_`, `-` and `.`.
    pub fn builder(name: impl Into<String>) -> S::Builder
    where
        S: Open,
    {
        S::builder(name.into())
    }

    /// The sorted names of the gates in a directory or at a URL.
    pub fn names<P>(place: P) -> M::Output<Vec<String>>
    where
        S: List<P>,
    {
        M::call(S::names(place))
    }

    /// The gate's name.
    pub fn name(&self) -> &str {
        self.store.name()
    }

    /// Something that an operator should know: the first of the store's
    /// [warnings](Store::warnings), or else that the builder gave a setting which differs from the
    /// stored one. Each goes to the `log` crate too.
    pub fn warning(&self) -> Option<&str> {
        self.store.warnings().first().copied().or_else(|| self.store.settings_warning())
    }
}

/// Taking permits.
impl<S: Store, M: Mode> StoreGate<S, M> {
    /// Starts a request for one unit. It has no key, and so no cap.
    pub fn acquire(&self) -> Request<S, M> {
        Request::new(Arc::clone(&self.store), Terms::default())
    }

    /// Starts a request for one unit on behalf of `key`: at most 100 bytes, with no control
    /// characters.
    pub fn acquire_for(&self, key: impl Into<String>) -> Request<S, M> {
        Request::new(Arc::clone(&self.store), Terms::for_key(key.into()))
    }

    /// Takes one unit without joining the queue: short for `acquire().now()`.
    pub fn try_acquire(&self) -> M::Now<S::Permit> {
        self.acquire().now()
    }
}

/// Reading the gate.
impl<S: Store, M: Mode> StoreGate<S, M> {
    /// The settings, the counts and everyone in the gate.
    ///
    /// It is of one instant, except that Redis reads a gate of over a thousand tickets in parts. A
    /// user who may only read a host gate gets it too, but may then see tickets whose owners have
    /// died.
    pub fn status(&self) -> M::Output<Status> {
        self.reading(Detail::Entries, |status| status)
    }

    /// A rough status that is cheap enough to show progress with; see [`Detail::Glance`].
    pub fn glance(&self) -> M::Output<Status> {
        self.reading(Detail::Glance, |status| status)
    }

    /// The counts of [`status`](Self::status). A waiter that dies counts as cancelled.
    pub fn stats(&self) -> M::Output<Stats> {
        self.reading(Detail::Counts, |status| status.stats)
    }

    /// The holders of [`status`](Self::status).
    pub fn holders(&self) -> M::Output<Vec<Entry>> {
        self.reading(Detail::Entries, |status| status.holders)
    }

    /// All the settings in force.
    pub fn settings(&self) -> M::Output<super::Settings> {
        self.reading(Detail::Settings, |status| status.settings())
    }

    /// The limit in force.
    pub fn limit(&self) -> M::Output<usize> {
        self.reading(Detail::Settings, |status| status.stats.limit)
    }

    /// The cap for each key.
    pub fn per_key(&self) -> M::Output<usize> {
        self.reading(Detail::Settings, |status| status.per_key)
    }

    /// Whether the gate is closed.
    pub fn is_closed(&self) -> M::Output<bool> {
        self.reading(Detail::Settings, |status| status.closed)
    }

    /// Every key that has a cap or a share of its own, idle or not, sorted by key.
    pub fn key_settings(&self) -> M::Output<Vec<KeySettings>> {
        self.reading(Detail::Settings, |status| status.key_settings)
    }

    /// The rates in force, each with what is used of it now.
    pub fn rates(&self) -> M::Output<Vec<crate::RateUsage>> {
        self.reading(Detail::Counts, |status| status.rates)
    }

    /// Waits until the gate is closed and nothing is held. It does not close the gate.
    pub fn drained(&self) -> Drain {
        let store = Arc::clone(&self.store);
        Drain::new(move |left| {
            // Only the last reading is shown, so only it needs the holders.
            let detail = if left.is_zero() { Detail::Entries } else { Detail::Usage };
            crate::time::block_on(store.read(detail, Timeout::Silence(left)))
        })
    }

    fn reading<T: Send + 'static>(&self, detail: Detail, pick: fn(Status) -> T) -> M::Output<T> {
        self.call(async move |store, timeout| store.read(detail, timeout).await.map(pick))
    }

    fn call<T, F>(&self, start: impl FnOnce(Arc<S>, Timeout) -> F + Send + 'static) -> M::Output<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        let store = Arc::clone(&self.store);
        M::call(Call::new(|timeout| start(store, timeout)).may_block(self.store.may_block()))
    }
}

/// Changing the gate, for everyone who uses it.
impl<S: Store, M: Mode> StoreGate<S, M> {
    /// Changes several settings in one write, or none of them if one is not allowed.
    pub fn change(&self, change: Change) -> M::Output<()> {
        self.call(async move |store, timeout| {
            change.check()?;
            store.change(change, timeout).await
        })
    }

    /// Changes the limit, as [`crate::Gate::set_limit`] does. With 0, nobody is admitted.
    ///
    /// # Errors
    ///
    /// [`Invalid`](super::FailureKind::Invalid) if the gate has slots, and fewer than `limit`.
    pub fn set_limit(&self, limit: usize) -> M::Output<()> {
        self.change(Change { limit: Some(limit), ..Change::default() })
    }

    /// Changes the cap for each key that has none of its own.
    pub fn set_per_key(&self, cap: usize) -> M::Output<()> {
        self.change(Change { per_key: Some(cap), ..Change::default() })
    }

    /// Gives one key a cap of its own, or with `None` takes that away. A cap of 0 admits nobody.
    ///
    /// At most 1,024 keys have a cap, a share or a pause of their own.
    pub fn set_key_limit(&self, key: impl Into<String>, cap: Option<usize>) -> M::Output<()> {
        self.change(Change::key_limit(key.into(), cap))
    }

    /// Sets a key's share, as [`crate::Gate::set_key_share`] does. It has an effect only while the
    /// gate is [fair](Self::set_fair).
    pub fn set_key_share(&self, key: impl Into<String>, share: u32) -> M::Output<()> {
        self.change(Change::key_share(key.into(), share))
    }

    /// Chooses the order among waiters of one priority.
    ///
    /// A gate that is not fair serves them in order of arrival. A fair one serves the key that
    /// holds the fewest units for its share, and keys that tie take turns. Requests with no key
    /// count as one key.
    pub fn set_fair(&self, fair: bool) -> M::Output<()> {
        self.change(Change { fair: Some(fair), ..Change::default() })
    }

    /// Bounds the queue, or with [`UNLIMITED`](crate::UNLIMITED) lifts the bound.
    ///
    /// When a request arrives at a full queue, the waiter with the lowest priority is refused with
    /// [`QueueFull`](crate::Reason::QueueFull). Among equals, that is one of the key with the most
    /// waiters if the gate is fair, and then the newest. Lowering the bound refuses nobody who is
    /// already waiting.
    pub fn set_max_waiting(&self, max_waiting: usize) -> M::Output<()> {
        self.change(Change { max_waiting: Some(max_waiting), ..Change::default() })
    }

    /// Names the gate's units, such as GPUs or ports.
    ///
    /// A permit gets the names that are least in use, one for each of its units, and has them as
    /// `slots()`. A name that stands twice is given out twice.
    ///
    /// A new list sets the limit to its length, unless the limit is 0. Holders keep the names
    /// that they have. The same list again does nothing, and an empty one removes the names and
    /// leaves the limit.
    ///
    /// # Errors
    ///
    /// [`Invalid`](super::FailureKind::Invalid) unless there are at most 1,024 names, each of 1 to
    /// 64 bytes with no comma or control character.
    pub fn set_slots(&self, slots: impl IntoIterator<Item: Into<String>>) -> M::Output<()> {
        let slots = slots.into_iter().map(Into::into).collect();
        self.change(Change { slots: Some(slots), ..Change::default() })
    }

    /// Replaces all the rates. What has been spent of a rate goes on counting against one that
    /// [replaces](crate::Rate::replaces) it. A waiter that could never meet them is refused.
    pub fn set_rates(&self, rates: impl IntoIterator<Item = crate::Rate>) -> M::Output<()> {
        self.change(Change { rates: Some(rates.into_iter().collect()), ..Change::default() })
    }

    /// Replaces a cost of the holder with this number, as its permit's `settle` does, and returns
    /// whether there is such a holder.
    pub fn settle(&self, ticket: u64, unit: impl Into<String>, cost: u64) -> M::Output<bool> {
        let unit = unit.into().to_ascii_lowercase();
        self.call(async move |store, timeout| {
            crate::rate::Costs::from_iter([(&unit, cost)]).check()?;
            store.settle_ticket(ticket, unit, cost, timeout).await
        })
    }

    /// Ends every override that has a declaration on record, so that the declared value applies.
    /// The methods that set a value make overrides, and a builder makes declarations.
    pub fn reset_settings(&self) -> M::Output<()> {
        self.change(Change { reset: true, ..Change::default() })
    }

    /// Admits nobody until [`resume`](Self::resume). Holders go on, and waiters keep their places.
    /// A request that cannot wait is refused with [`Paused`](crate::Reason::Paused).
    pub fn pause(&self) -> M::Output<()> {
        self.pause_for(Duration::MAX)
    }

    /// Pauses the gate for `length` by the store's clock, unless a pause that ends later stands. So
    /// any number of workers can each pass on a `Retry-After`.
    pub fn pause_for(&self, length: Duration) -> M::Output<()> {
        self.change(Change::pause(None, Pause::For(length)))
    }

    /// Ends the gate's pause. Those of keys stay.
    pub fn resume(&self) -> M::Output<()> {
        self.change(Change::pause(None, Pause::Resume))
    }

    /// Pauses one key, which holds up no other. It counts among the 1,024 keys with settings.
    pub fn pause_key(&self, key: impl Into<String>) -> M::Output<()> {
        self.pause_key_for(key, Duration::MAX)
    }

    /// Pauses one key as [`pause_for`](Self::pause_for) pauses the gate.
    pub fn pause_key_for(&self, key: impl Into<String>, length: Duration) -> M::Output<()> {
        self.change(Change::pause(Some(key.into()), Pause::For(length)))
    }

    /// Ends a key's pause.
    pub fn resume_key(&self, key: impl Into<String>) -> M::Output<()> {
        self.change(Change::pause(Some(key.into()), Pause::Resume))
    }

    /// Refuses waiters and later requests until the gate is [opened](Self::open). Holders go on.
    pub fn close(&self) -> M::Output<()> {
        self.change(Change { closed: Some(true), ..Change::default() })
    }

    /// Undoes [`close`](Self::close).
    pub fn open(&self) -> M::Output<()> {
        self.change(Change { closed: Some(false), ..Change::default() })
    }

    /// Takes a ticket out of the gate, and returns whether it was there.
    ///
    /// A waiter fails with [`Evicted`](super::FailureKind::Evicted). On a cluster gate, a holder's
    /// lease is lost, and its units are free once it lets go or the lease has run out.
    ///
    /// # Errors
    ///
    /// [`InUse`](super::FailureKind::InUse) for a holder of a host gate, since its work would go on
    /// uncounted.
    pub fn evict(&self, ticket: u64) -> M::Output<bool> {
        self.call(async move |store, timeout| store.evict(ticket, false, timeout).await)
    }

    /// Evicts a holder of a host gate too. It is not signalled, so more than the limit can then
    /// run.
    pub fn force_evict(&self, ticket: u64) -> M::Output<bool> {
        self.call(async move |store, timeout| store.evict(ticket, true, timeout).await)
    }

    /// Deletes the gate, even a damaged one.
    ///
    /// Other handles of a cluster gate cannot tell that from a restart, so their next request
    /// creates it again.
    ///
    /// # Errors
    ///
    /// [`InUse`](super::FailureKind::InUse) while it has a holder or a waiter.
    pub fn remove(&self) -> M::Output<()> {
        self.call(async move |store, timeout| store.remove(timeout).await)
    }
}

/// A gate can stand wherever its store can, such as in an [`AnyGate`](crate::AnyGate).
impl<S: Store, M: Mode> Store for StoreGate<S, M> {
    type Permit = S::Permit;

    async fn acquire(&self, terms: Terms) -> Result<S::Permit, Error> {
        admission::acquire(&*self.store, terms).await
    }

    fn acquire_blocking(&self, terms: Terms) -> Result<S::Permit, Error> {
        admission::acquire_blocking(&*self.store, terms)
    }

    fn name(&self) -> &str {
        self.store.name()
    }

    fn id(&self) -> Option<String> {
        self.store.id()
    }

    fn last_limit(&self) -> Option<usize> {
        self.store.last_limit()
    }

    fn warnings(&self) -> Vec<&str> {
        self.store.warnings()
    }

    fn settings_warning(&self) -> Option<&str> {
        self.store.settings_warning()
    }

    fn may_block(&self) -> bool {
        self.store.may_block()
    }

    async fn read(&self, detail: Detail, timeout: Timeout) -> Result<Status, Failure> {
        self.store.read(detail, timeout).await
    }

    async fn change(&self, change: Change, timeout: Timeout) -> Result<(), Failure> {
        self.store.change(change, timeout).await
    }

    async fn evict(&self, ticket: u64, force: bool, timeout: Timeout) -> Result<bool, Failure> {
        self.store.evict(ticket, force, timeout).await
    }

    async fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> Result<bool, Failure> {
        self.store.settle_ticket(ticket, unit, cost, timeout).await
    }

    async fn remove(&self, timeout: Timeout) -> Result<(), Failure> {
        self.store.remove(timeout).await
    }

    fn ticket(permit: &S::Permit) -> Option<u64> {
        S::ticket(permit)
    }

    fn queued(permit: &S::Permit) -> bool {
        S::queued(permit)
    }

    fn record(permit: &mut S::Permit, outcome: Outcome) {
        S::record(permit, outcome);
    }

    fn settle(permit: &S::Permit, unit: &str, cost: u64) {
        S::settle(permit, unit, cost);
    }

    fn slots(permit: &S::Permit) -> &[String] {
        S::slots(permit)
    }

    fn token(permit: &S::Permit) -> Option<u64> {
        S::token(permit)
    }

    fn is_lost(permit: &S::Permit) -> bool {
        S::is_lost(permit)
    }

    fn lost_cause(permit: &S::Permit) -> Option<Failure> {
        S::lost_cause(permit)
    }

    fn lost(permit: &S::Permit) -> impl Future<Output = ()> + Send + 'static {
        S::lost(permit)
    }

    async fn release(permit: S::Permit, timeout: Timeout) -> Result<(), Failure> {
        S::release(permit, timeout).await
    }
}

impl<S, M> Deref for StoreGate<S, M> {
    type Target = S;

    fn deref(&self) -> &S {
        &self.store
    }
}

impl<S, M> Clone for StoreGate<S, M> {
    fn clone(&self) -> Self {
        Self { store: Arc::clone(&self.store), mode: PhantomData }
    }
}

impl<S: fmt::Debug, M> fmt::Debug for StoreGate<S, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.store.fmt(f)
    }
}
