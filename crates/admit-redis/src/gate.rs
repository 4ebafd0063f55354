//! The handle that users hold.

use std::{fmt, sync::Arc, time::Duration};

use admit::scope::{Store, Terms};
use futures_channel::oneshot;

use crate::{
    Call, Drain, Entry, Error, Failure, Permit, Request, Stats, Status,
    call::Timeout,
    config::RESPONSE_TIMEOUT,
    handle::{self, Handle},
    protocol::{Answer, Control, Extent, Reading, Record},
    runtime, server,
    session::Ticket,
    url::Address,
};

/// Bounds how many units of work run at once, among all the processes that use its name on a server.
///
/// Waiters are served by priority, and then in order of arrival unless the gate is [fair](Self::set_fair).
/// Those whose key is at its cap are passed over. Clones share
/// one connection, so connect once and clone. All the gates of a process share one background thread.
///
/// Dropping the last clone, permits included, blocks while releases are still being sent: for up to
/// 250 ms, or with [`replicas`](crate::Builder::replicas) for up to half of the response timeout more.
/// A handle cannot be used in a child of `fork`, which must connect again.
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
    /// The sorted names of the gates at a [URL](crate::Builder::connect). It scans all the keys there, and its
    /// timeout is for each step.
    pub fn names(url: impl Into<String>) -> Call<Vec<String>> {
        let url = url.into();
        Call::new(async move |timeout| {
            let timeout = match timeout {
                Timeout::Usual => RESPONSE_TIMEOUT,
                Timeout::Silence(timeout) | Timeout::Total(timeout) => timeout,
            };
            let names =
                runtime::shared()?.handle.spawn(server::names(Address::parse(&url)?, timeout));
            names.await.map_err(|_| handle::gone())?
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

    /// Something that an operator should know: the server may evict the gate's keys, it sends no
    /// notifications so that waiters must poll, a request's priority has been ignored, or the builder
    /// gave a setting that differs from the stored one. This is the first that applies, and each goes to the `log` crate.
    pub fn warning(&self) -> Option<&str> {
        let learnt = &self.handle.config.learnt;
        let others =
            || learnt.priority_warning.get().or_else(|| learnt.settings_warning.get()?.as_ref());
        self.server_warnings().next().or_else(|| others().map(String::as_str))
    }

    #[doc(hidden)]
    pub fn server_warnings(&self) -> impl Iterator<Item = &str> {
        let learnt = &self.handle.config.learnt;
        [&learnt.eviction_warning, &learnt.polling_warning]
            .into_iter()
            .filter_map(|warning| warning.get().map(String::as_str))
    }

    /// Starts a request for one unit. It has no key, and so no cap.
    pub fn acquire(&self) -> Request {
        self.request(Terms::default())
    }

    /// Starts a request for one unit on behalf of `key`: at most 100 bytes, with no control characters.
    pub fn acquire_for(&self, key: impl Into<String>) -> Request {
        self.request(Terms::for_key(key.into()))
    }

    /// Takes one unit without joining the line: short for `acquire().now()`.
    pub fn try_acquire(&self) -> crate::Acquire {
        self.acquire().now()
    }

    /// The settings, the counts and everyone in the gate, at one instant.
    ///
    /// Unlike [`stats`](Self::stats), it costs the server time for each ticket. So a gate with over a
    /// thousand is read in parts, and may change meanwhile. The timeout is then for each part.
    pub fn status(&self) -> Call<Status> {
        let gate = self.clone();
        Call::new(async move |timeout| Ok(gate.read_all(timeout).await?.into_status()))
    }

    /// The status, but with no entries if the gate has many.
    #[doc(hidden)]
    pub fn glance(&self) -> Call<Status> {
        self.reading(Control::Read(Extent::IfFew), |status| status)
    }

    /// The counts of [`status`](Self::status). A waiter whose lease ends counts as cancelled.
    pub fn stats(&self) -> Call<Stats> {
        self.reading(Control::Read(Extent::Counts), |status| status.stats)
    }

    /// The holders of [`status`](Self::status).
    pub fn holders(&self) -> Call<Vec<Entry>> {
        let gate = self.clone();
        Call::new(async move |timeout| Ok(gate.read_all(timeout).await?.into_status().holders))
    }

    /// Waits until the gate is closed and nothing is held. It does not close the gate.
    pub fn drained(&self) -> Drain {
        let gate = self.clone();
        Drain::new(move |left| {
            // Only the last reading is shown, so only it needs the holders.
            let reading = if left.is_zero() {
                gate.status()
            } else {
                gate.reading(Control::Read(Extent::Counts), |status| status)
            };
            reading.silence_timeout(left.min(gate.handle.config.response_timeout)).blocking()
        })
    }

    /// Takes a ticket out of the gate, and returns whether it was there.
    ///
    /// A waiter fails with [`Evicted`](crate::FailureKind::Evicted). A holder's lease is
    /// [lost](crate::Permit::lost), and its units are free once it lets go or the lease has run out.
    pub fn evict(&self, ticket: u64) -> Call<bool> {
        let gate = self.clone();
        Call::new(async move |timeout| match gate.read_all(timeout).await?.tickets.get(&ticket) {
            Some(Record { id, .. }) => gate.perform(Control::Evict(id.clone()), timeout).await,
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
        Call::new(async move |timeout| match gate.perform(Control::Remove, timeout).await? {
            true => Ok(()),
            false => Err(Failure::not_empty(gate.name())),
        })
    }

    fn request(&self, terms: Terms) -> Request {
        Request { gate: self.clone(), terms }
    }

    fn reading<T: 'static>(&self, what: Control, pick: fn(Status) -> T) -> Call<T> {
        let gate = self.clone();
        Call::new(async move |timeout| Ok(pick(gate.read(what, timeout).await?.into_status())))
    }

    pub(crate) async fn read(&self, what: Control, timeout: Timeout) -> Result<Reading, Failure> {
        match self.call(what, timeout).await? {
            Answer::Reading(reading) => Ok(*reading),
            _ => Err(Failure::damaged(self.name(), "it cannot be read")),
        }
    }

    async fn read_all(&self, timeout: Timeout) -> Result<Reading, Failure> {
        let mut reading = self.read(Control::Read(Extent::From(0)), timeout).await?;
        while reading.cursor != 0 {
            let mut page = self.read(Control::Read(Extent::From(reading.cursor)), timeout).await?;
            reading.tickets.extend(std::mem::take(&mut page.tickets));
            reading = Reading { tickets: reading.tickets, ..page };
        }
        Ok(reading)
    }

    async fn perform(&self, control: Control, timeout: Timeout) -> Result<bool, Failure> {
        Ok(matches!(self.call(control, timeout).await?, Answer::Done(true)))
    }

    pub(crate) async fn call(&self, control: Control, timeout: Timeout) -> Result<Answer, Failure> {
        let (caller, answer) = oneshot::channel();
        self.handle.open(Ticket::Calling { control, caller }, timeout)?;
        answer.await.map_err(|_| handle::gone())?
    }
}

impl Store for ClusterGate {
    type Permit = Permit;

    async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        self.request(terms).await
    }

    fn id(&self) -> Option<String> {
        let config = &self.handle.config;
        Some(format!("redis {} {}", config.database, config.name))
    }

    fn last_limit(&self) -> Option<usize> {
        self.handle.config.last_limit()
    }

    fn queued(permit: &Permit) -> bool {
        permit.queued()
    }

    fn slots(permit: &Permit) -> &[String] {
        permit.slots()
    }

    fn token(permit: &Permit) -> Option<u64> {
        Some(permit.token())
    }

    fn is_lost(permit: &Permit) -> bool {
        permit.is_lost()
    }

    fn lost_cause(permit: &Permit) -> Option<Failure> {
        permit.lost_cause()
    }

    fn lost(permit: &Permit) -> impl Future<Output = ()> + Send + 'static {
        permit.lost()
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
