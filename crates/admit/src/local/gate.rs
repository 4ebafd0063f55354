//! The handle that users hold.

use std::{borrow::Cow, fmt, marker::PhantomData, sync::Arc};

use super::{config::Config, engine::Engine};
use crate::{
    Drain, Holder, Key, KeySettings, KeyStats, Permit, Refusal, Request, Stats, UNLIMITED,
    machine::{Answer, Claim, SOLE_LANE},
    vocabulary::KeyRule,
    watch::Event,
};

/// Bounds how many units of work run at once. Clones share one gate.
///
/// `K` is the type of its keys, if it was built with [`per_key`](crate::Builder::per_key).
///
/// ```
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// use std::time::Duration;
///
/// let gate = admit::Gate::new(8);
///
/// let permit = gate.acquire().timeout(Duration::from_secs(2)).await?;
/// assert_eq!(gate.available(), 7);
/// drop(permit);
///
/// gate.close();
/// gate.drained().await?;
/// # Ok(()) }
/// ```
pub struct Gate<K = ()> {
    pub(crate) engine: Arc<Engine>,
    key: PhantomData<fn(K) -> K>,
}

impl Gate {
    /// Makes a gate that admits up to `limit` units at once. A limit of 0 admits nobody.
    pub fn new(limit: usize) -> Self {
        Self::from_shared(Engine::new(Config::new(limit), None))
    }

    /// Makes a gate whose limit is [`UNLIMITED`]. It still counts, closes and drains.
    pub fn unlimited() -> Self {
        Self::new(UNLIMITED)
    }

    /// Starts a request for one unit. Add options, and then `.await` it, or call `now` or
    /// `blocking`.
    #[inline]
    #[track_caller]
    pub fn acquire(&self) -> Request<'_> {
        self.acquire_for(())
    }

    /// Takes one unit without waiting: short for `acquire().now()`.
    ///
    /// # Errors
    ///
    /// As [`Request::now`].
    #[inline(always)]
    #[track_caller]
    pub fn try_acquire(&self) -> Result<Permit<'_>, Refusal> {
        // Written out, so that neither quick answer builds a request in memory.
        let claim = match self.engine.fast_path.take(1) {
            Ok(()) => Claim::new(1, SOLE_LANE, false),
            Err(declined) if declined.is_full() => return Err(self.engine.refuse_as_full()),
            Err(_) => self.try_acquire_under_lock()?,
        };
        Ok(Permit::new(Some(Cow::Borrowed(&self.engine)), claim))
    }

    #[inline(never)]
    #[track_caller]
    fn try_acquire_under_lock(&self) -> Answer {
        self.acquire().now_under_lock()
    }
}

impl<K: Key> Gate<K> {
    /// Starts a request for one unit on behalf of `key`.
    ///
    /// The gate's units and the key's are taken in one step. A waiter whose key is at its cap holds
    /// up that key only. Among waiters of one priority, the key that holds the fewest units for its
    /// [share](Self::set_key_share) is served first, and keys that tie take turns.
    #[inline]
    #[track_caller]
    pub fn acquire_for(&self, key: K) -> Request<'_, K> {
        Request::new(&self.engine, key)
    }

    /// Changes the cap of every key that has no override, as [`set_limit`](Self::set_limit) changes
    /// the limit. It takes time in proportion to the number of live keys.
    ///
    /// On a gate built without keys, all requests count as one key.
    pub fn set_per_key(&self, cap: usize) {
        self.engine.with(|state| state.machine.set_per_key(cap));
    }

    /// Gives one key a cap of its own, or with `None` takes that override away. With a cap of 0
    /// its requests wait. The gate remembers a key for as long as it has an override.
    pub fn set_key_limit(&self, key: K, cap: Option<usize>) {
        self.change_key(key, |rule| KeyRule { limit: cap, ..rule });
    }

    /// Sets a key's share, which is clamped to 1 to 1,000 and starts as 1.
    ///
    /// When keys compete, the one that holds the fewest units for its share is served first. So
    /// keys with shares of 3 and 1 come to hold 9 and 3 of 12 units. Where busy keys outnumber the
    /// units, they take turns by their shares: at a limit of 1, those two get 75 and 25 of 100
    /// starts. A key that is alone takes all that its cap allows, and an idle key saves up nothing.
    /// The gate remembers a key for as long as its share is not 1.
    pub fn set_key_share(&self, key: K, share: u32) {
        self.change_key(key, |rule| KeyRule { share: KeyRule::clamp_share(share), ..rule });
    }

    /// Every key that has a cap, a share or a pause of its own, idle or not, in any order.
    pub fn key_settings(&self) -> Vec<KeySettings<K>> {
        self.engine.key_settings()
    }

    fn change_key(&self, key: K, change: impl FnOnce(KeyRule) -> KeyRule) {
        self.engine
            .with_lane(&mut Some(key), |state, lane| state.machine.change_key_rule(lane, change));
    }

    /// One consistent reading of every key that has a holder or a waiter, in no particular order.
    pub fn key_stats(&self) -> Vec<KeyStats<K>> {
        self.engine.key_stats()
    }
}

impl<K> Gate<K> {
    /// Takes one unit if that needs no lock. Unlike a request, it counts no refusal if it fails.
    #[inline(always)]
    pub fn try_fast_path(&self) -> Option<Permit<'static>> {
        let claim = self.engine.fast_path.take(1).ok().map(|()| Claim::new(1, SOLE_LANE, false))?;
        Some(Permit::new(Some(Cow::Owned(Arc::clone(&self.engine))), claim))
    }

    pub(crate) fn from_shared(engine: Arc<Engine>) -> Self {
        Self { engine, key: PhantomData }
    }

    /// The name given to [`Builder::name`](crate::Builder::name).
    pub fn name(&self) -> Option<&str> {
        self.engine.config.name.as_deref()
    }

    /// The limit in force. On an [adaptive](crate::Builder::adaptive) gate, that is the one it has
    /// found.
    pub fn limit(&self) -> usize {
        self.stats().limit
    }

    /// The value that [`set_limit`](Self::set_limit) last applied.
    ///
    /// An [adaptive](crate::Builder::adaptive) gate keeps its limit at or below this bound, which
    /// starts as the ceiling. On any other gate it is the limit.
    ///
    /// ```
    /// let gate = admit::Gate::builder(20).ceiling(1000).adaptive().build()?;
    /// gate.set_limit(100);
    /// assert_eq!((gate.limit(), gate.upper_bound()), (20, 100));
    /// # Ok::<(), admit::ConfigError>(())
    /// ```
    pub fn upper_bound(&self) -> usize {
        self.engine.with(|state| state.machine.largest())
    }

    /// The highest limit that [`set_limit`](Self::set_limit) applies.
    pub fn ceiling(&self) -> usize {
        self.engine.config.ceiling
    }

    /// Changes the limit, clamped between the floor and the ceiling, and returns the one applied.
    ///
    /// It returns at once. Lowering the limit does not stop running work: new work waits until
    /// enough has finished. A waiter that has been woken but has not run yet may have to wait
    /// again, in the place that it had. A waiter heavier than the new limit gets
    /// [`TooLarge`](crate::Reason::TooLarge), unless that limit is 0.
    ///
    /// On an [adaptive](crate::Builder::adaptive) gate it sets the bound that the limit stays
    /// under. To undo a change there, pass an earlier [`upper_bound`](Self::upper_bound), not an
    /// earlier `limit()`.
    pub fn set_limit(&self, limit: usize) -> usize {
        let limit = limit.clamp(self.engine.config.floor, self.engine.config.ceiling);
        let old = self.engine.with(|state| state.set_limit(limit));
        if old != limit {
            self.engine.report(Event::Resized { old, new: limit });
        }
        limit
    }

    /// The largest weight that [`Request::now`] would get at normal priority, ignoring the rates
    /// and the caps and pauses of keys. It is 0 while the gate is paused.
    ///
    /// On an idle [adaptive](crate::Builder::adaptive) gate that is its upper bound, because it
    /// admits one request of that weight. It does not mean that so many separate requests would be
    /// admitted.
    pub fn available(&self) -> usize {
        self.engine.with(|state| state.machine.available())
    }

    /// One consistent reading of the gate.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Every permit, and every grant that was never collected, oldest first.
    ///
    /// This is how to find a leaked permit or a future that nobody polls. It is empty unless the
    /// gate was built with [`track_holders`](crate::Builder::track_holders).
    pub fn holders(&self) -> Vec<Holder> {
        self.engine.holders()
    }

    /// Closes the gate, which cannot be opened again. Waiters and later requests are refused with
    /// [`Closed`](crate::Reason::Closed), and holders keep their permits. Closing again does
    /// nothing.
    pub fn close(&self) {
        if self.engine.with(|state| state.machine.close()) {
            self.engine.report(Event::Closed);
        }
    }

    /// Whether [`close`](Self::close) has been called.
    pub fn is_closed(&self) -> bool {
        self.engine.with(|state| state.machine.is_closed())
    }

    /// Waits until the gate is closed and nothing is held. It does not close the gate.
    pub fn drained(&self) -> Drain {
        Drain::new(Arc::clone(&self.engine))
    }
}

impl<K> Clone for Gate<K> {
    fn clone(&self) -> Self {
        Self::from_shared(Arc::clone(&self.engine))
    }
}

impl<K> fmt::Debug for Gate<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (stats, closed) = self.engine.with(|s| (s.machine.stats(), s.machine.is_closed()));
        f.debug_struct("Gate")
            .field("name", &self.name())
            .field("limit", &stats.limit)
            .field("in_use", &stats.in_use)
            .field("waiting", &stats.waiting)
            .field("closed", &closed)
            .finish_non_exhaustive()
    }
}
