//! The handle that users hold.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use admit::__scope::{Background, Terms};
use futures_channel::oneshot;

use crate::{
    Builder, Call, Drain, Entry, Failure, Request, Stats, Status,
    address::Address,
    book::REMOVE,
    builder::RESPONSE_TIMEOUT,
    driver::{self, Handle},
    script::{Answer, store_bound},
    ticket::Ticket,
};

/// Bounds how many units of work run at once, among all the processes that use its name on a server.
///
/// Waiters are served in order of arrival, passing over those whose key is at its cap. Clones share
/// one thread, one connection and one subscription, so connect once and clone. Dropping the last of
/// them, permits included, blocks for up to 250 ms while releases are still being sent.
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// let gate = admit_redis::ClusterGate::builder("vendor").limit(20).connect(&url).blocking()?;
/// gate.set_limit(10).blocking()?;
/// gate.close().blocking()?;
/// gate.drained().blocking()?;
/// gate.remove().blocking()?;
/// # Ok::<(), admit_redis::Failure>(())
/// ```
#[derive(Clone)]
pub struct ClusterGate {
    pub(crate) handle: Arc<Handle>,
}

impl ClusterGate {
    /// Starts to find or create the gate `name`: up to 64 ASCII letters, digits, `_`, `-` and `.`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder::new(name.into())
    }

    /// The sorted names of the gates at a [URL](Builder::connect). It scans all the keys there, and its
    /// timeout is for each step.
    pub fn names(url: impl Into<String>) -> Call<Vec<String>> {
        let url = url.into();
        Call::new(async move |timeout| {
            let (address, timeout) = (Address::parse(&url)?, timeout.unwrap_or(RESPONSE_TIMEOUT));
            let scan = move |_: &dyn Fn() -> bool| {
                let runtime = driver::runtime()?;
                let names = runtime.block_on(address.names(timeout));
                runtime.shutdown_background();
                names
            };
            Background::spawn(scan)?.await
        })
    }

    /// The gate's name.
    pub fn name(&self) -> &str {
        &self.handle.config.name
    }

    /// How long this handle's permits outlive its process.
    pub fn lease(&self) -> Duration {
        self.handle.config.lease
    }

    /// What is unsafe about the server, if it lets that be seen: a policy that evicts any key. This
    /// goes to the `log` crate too.
    pub fn warning(&self) -> Option<&str> {
        self.handle.config.warning.get().map(String::as_str)
    }

    /// Starts a request for one unit. It has no key, and so no cap.
    pub fn acquire(&self) -> Request {
        Request { gate: self.clone(), terms: Terms::new(None) }
    }

    /// Starts a request for one unit on behalf of `key`: at most 100 bytes, with no control characters.
    pub fn acquire_for(&self, key: impl Into<String>) -> Request {
        Request { gate: self.clone(), terms: Terms::new(Some(key.into())) }
    }

    /// Takes one unit without joining the line: short for `acquire().now()`.
    pub fn try_acquire(&self) -> crate::Acquire {
        self.acquire().now()
    }

    /// The limit in force.
    pub fn limit(&self) -> Call<usize> {
        self.reading("counts", |status| status.stats.limit)
    }

    /// The cap for each key.
    pub fn per_key(&self) -> Call<usize> {
        self.reading("counts", |status| status.per_key)
    }

    /// Changes the limit for everyone, as [`admit::Gate::set_limit`] does. 0 pauses the gate.
    pub fn set_limit(&self, limit: usize) -> Call<()> {
        self.set("limit", limit)
    }

    /// Changes the cap for each key.
    pub fn set_per_key(&self, cap: usize) -> Call<()> {
        self.set("per_key", cap)
    }

    /// The settings, the counts and everyone in the gate, at one instant. Unlike
    /// [`stats`](Self::stats), it costs the server time for each of them.
    pub fn status(&self) -> Call<Status> {
        self.reading("all", |status| status)
    }

    /// The counts of [`status`](Self::status). A waiter whose lease ends counts as cancelled.
    pub fn stats(&self) -> Call<Stats> {
        self.reading("counts", |status| status.stats)
    }

    /// The holders of [`status`](Self::status).
    pub fn holders(&self) -> Call<Vec<Entry>> {
        self.reading("all", |status| status.holders)
    }

    /// Refuses waiters and later requests until the gate is [opened](Self::open). Holders go on.
    pub fn close(&self) -> Call<()> {
        self.set("closed", 1)
    }

    /// Undoes [`close`](Self::close).
    pub fn open(&self) -> Call<()> {
        self.set("closed", 0)
    }

    /// Whether the gate is closed.
    pub fn is_closed(&self) -> Call<bool> {
        self.reading("counts", |status| status.closed)
    }

    /// Waits until the gate is closed and nothing is held. It does not close the gate.
    pub fn drained(&self) -> Drain {
        let gate = self.clone();
        Drain::new(move |left| {
            let usual = gate.handle.config.response_timeout;
            gate.status().timeout(left.max(crate::book::GRACE).min(usual)).blocking()
        })
    }

    /// Takes a ticket out of the gate, and returns whether it was there.
    ///
    /// A waiter fails with [`Evicted`](crate::FailureKind::Evicted). A holder's lease is
    /// [lost](crate::Permit::lost), and its units are free once it lets go or the lease has run out.
    pub fn evict(&self, ticket: u64) -> Call<bool> {
        let gate = self.clone();
        Call::new(async move |timeout| match gate.read("all", timeout).await?.1.get(&ticket) {
            Some(id) => gate.change(format!("evict\t{id}"), timeout).await,
            None => Ok(false),
        })
    }

    /// Deletes the gate, even a damaged one.
    ///
    /// Other handles cannot tell that from a restart, so their next request creates it again.
    ///
    /// # Errors
    ///
    /// [`InUse`](crate::FailureKind::InUse) while it has a holder or a waiter.
    pub fn remove(&self) -> Call<()> {
        let gate = self.clone();
        Call::new(async move |timeout| match gate.change(REMOVE.into(), timeout).await? {
            true => Ok(()),
            false => Err(Failure::not_empty(gate.name())),
        })
    }

    fn set(&self, setting: &'static str, value: usize) -> Call<()> {
        let gate = self.clone();
        Call::new(async move |timeout| {
            gate.change(format!("set\t{setting}\t{}", store_bound(value)?), timeout).await.map(drop)
        })
    }

    fn reading<T: 'static>(&self, what: &'static str, pick: fn(Status) -> T) -> Call<T> {
        let gate = self.clone();
        Call::new(async move |timeout| Ok(pick(gate.read(what, timeout).await?.0)))
    }

    pub(crate) async fn read(
        &self,
        what: &str,
        timeout: Option<Duration>,
    ) -> Result<(Status, HashMap<u64, String>), Failure> {
        match self.call(format!("read\t{what}"), timeout).await? {
            Answer::Reading(status, ids) => Ok((*status, ids)),
            Answer::Word(..) => Err(Failure::damaged(self.name(), "it cannot be read")),
        }
    }

    async fn change(&self, operation: String, timeout: Option<Duration>) -> Result<bool, Failure> {
        Ok(matches!(self.call(operation, timeout).await?, Answer::Word(_, 1, _)))
    }

    async fn call(&self, operation: String, timeout: Option<Duration>) -> Result<Answer, Failure> {
        let (caller, answer) = oneshot::channel();
        self.handle.open(Ticket::Calling { operation, caller }, timeout);
        answer.await.map_err(|_| driver::gone())?
    }
}

impl fmt::Debug for ClusterGate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterGate")
            .field("name", &self.name())
            .field("servers", &self.handle.config.servers)
            .finish_non_exhaustive()
    }
}
