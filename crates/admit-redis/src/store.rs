//! A gate on Redis as a [`Store`].

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use admit::scope::{
    Call, Change, Detail, Error, Failure, FailureKind, List, Status, Store, Terms, Timeout,
};
use futures_channel::oneshot;

use crate::{
    driver::{Handle, gone, runtime},
    permit::{Permit, TicketGuard},
    protocol::{Answer, Control, Declared, Ending, Extent, Reading, Record, Stored, check_bounds},
    server,
    session::{Asking, Exchange, RESPONSE_TIMEOUT},
    url::Address,
};

/// The store of a [`ClusterGate`](crate::ClusterGate).
pub struct ClusterStore {
    pub(crate) handle: Arc<Handle>,
}

impl ClusterStore {
    /// How long this handle's permits outlive its process.
    pub fn lease(&self) -> Duration {
        self.handle.config.lease
    }

    /// Finds or creates the gate, and declares the builder's settings. While an older client uses
    /// the gate, that is left to the first request.
    pub(crate) async fn declare(&self, timeout: Timeout) -> Result<(), Failure> {
        let config = &self.handle.config;
        let Some(asked) = config.undeclared() else {
            return self.page(Extent::Counts, timeout).await.map(drop);
        };
        match self.change(asked.clone(), timeout).await {
            Err(failure) if failure.kind() == FailureKind::InUse => Ok(()),
            result => result.map(|()| config.note_declared()),
        }
    }

    /// What a request must send to declare `change`.
    async fn prepare(&self, change: &Change, timeout: Timeout) -> Result<Declared, Failure> {
        // The same declaration again changes nothing, whatever the time.
        if let Some(old) = self.handle.config.last_stored()
            && let same = old.settings.changed(change, 0)?
            && same == *old.settings
        {
            return Ok(Declared::new(&old, same));
        }
        let Reading { stored, now, .. } = self.page(Extent::Counts, timeout).await?;
        let new = stored.settings.changed(change, now)?;
        check_bounds(&new).map(|()| Declared::new(&stored, new))
    }

    /// Returns `None` if the settings are no longer those from which `declared` was made.
    async fn ask(
        &self,
        terms: Terms,
        end: Option<Instant>,
        declared: Option<Declared>,
    ) -> Result<Option<Permit>, Error> {
        let ((caller, mut answer), weight) = (oneshot::channel(), terms.weight);
        let asking = Asking::new(terms, end, declared, &self.handle.config, caller);
        let serial = self.handle.open(Exchange::Asking(asking), Timeout::Usual)?;
        let (handle, ending) = (Arc::clone(&self.handle), Some(Ending::Cancelled));
        let mut guard = TicketGuard { handle, serial, weight, ending };
        let answer = poll_fn(|cx| match Pin::new(&mut answer).poll(cx) {
            Poll::Ready(answer) => Poll::Ready(answer.map_err(|_| gone())),
            Poll::Pending => {
                self.handle.check_process().map_or_else(|e| Err(e).into(), |()| Poll::Pending)
            }
        });
        let answer = answer.await?;
        // The driver has seen to a request that it ended itself.
        guard.ending = None;
        Ok(answer?.map(|grant| Permit::new(guard, grant)))
    }

    async fn page(&self, extent: Extent, timeout: Timeout) -> Result<Reading, Failure> {
        match self.call(Control::Read(extent), timeout).await? {
            Answer::Reading(reading) => Ok(*reading),
            _ => Err(Failure::damaged(self.name(), "it cannot be read")),
        }
    }

    async fn all_pages(&self, timeout: Timeout) -> Result<Reading, Failure> {
        let mut reading = self.page(Extent::From(0), timeout).await?;
        while reading.cursor != 0 {
            reading = self.page(Extent::From(reading.cursor), timeout).await?.after(reading);
        }
        Ok(reading)
    }

    /// Returns whether it was done.
    async fn perform(&self, control: Control, timeout: Timeout) -> Result<bool, Failure> {
        match self.call(control, timeout).await? {
            Answer::OlderClient(client) => Err(Failure::older_client(self.name(), client)),
            answer => Ok(matches!(answer, Answer::Done(true))),
        }
    }

    async fn call(&self, control: Control, timeout: Timeout) -> Result<Answer, Failure> {
        let (caller, answer) = oneshot::channel();
        self.handle.open(Exchange::Calling { control, caller }, timeout)?;
        answer.await.map_err(|_| gone())?
    }
}

impl Store for ClusterStore {
    type Permit = Permit;

    async fn acquire(&self, terms: Terms) -> Result<Permit, Error> {
        let (config, end) = (&self.handle.config, terms.end_of_wait());
        let permit = loop {
            let mut declared = None;
            if let Some(change) = terms.declaration.as_deref().or(config.undeclared()) {
                let left = end.map(|end| end.saturating_duration_since(Instant::now()));
                let timeout =
                    left.filter(|_| !terms.no_wait).map_or(Timeout::Usual, Timeout::Silence);
                declared = Some(self.prepare(change, timeout).await?);
            }
            let is_builders = declared.is_some() && terms.declaration.is_none();
            let answer = self.ask(terms.clone(), end, declared).await;
            if is_builders && matches!(answer, Ok(Some(_)) | Err(Error::Refused(_))) {
                config.note_declared();
            }
            if let Some(permit) = answer? {
                break permit;
            }
        };
        // A future that was left unpolled may have lost its lease since.
        permit.lost_cause().map_or(Ok(permit), |cause| Err(cause.into()))
    }

    async fn read(&self, detail: Detail, timeout: Timeout) -> Result<Status, Failure> {
        let reading = match detail {
            Detail::Settings | Detail::Usage | Detail::Counts => {
                self.page(Extent::Counts, timeout).await
            }
            Detail::Glance => self.page(Extent::IfFew, timeout).await,
            Detail::Entries => self.all_pages(timeout).await,
        };
        reading.map(Reading::into_status)
    }

    /// The script only stores what this computes, so the rules of a change are written once.
    async fn change(&self, change: Change, timeout: Timeout) -> Result<(), Failure> {
        loop {
            let Reading { stored, now, .. } = self.page(Extent::Counts, timeout).await?;
            let Stored { stamp, settings: old } = stored;
            let settings = Arc::new(old.changed(&change, now)?);
            check_bounds(&settings)?;
            if settings == old
                || self.perform(Control::Set(Stored { stamp, settings }), timeout).await?
            {
                return Ok(());
            }
        }
    }

    async fn evict(&self, ticket: u64, _force: bool, timeout: Timeout) -> Result<bool, Failure> {
        match self.all_pages(timeout).await?.tickets.remove(&ticket) {
            Some(Record { id, .. }) => self.perform(Control::Evict(id), timeout).await,
            None => Ok(false),
        }
    }

    async fn settle_ticket(
        &self,
        ticket: u64,
        unit: String,
        cost: u64,
        timeout: Timeout,
    ) -> Result<bool, Failure> {
        match self.all_pages(timeout).await?.tickets.remove(&ticket) {
            Some(Record { id, .. }) => {
                self.perform(Control::Settle { id, unit, cost, if_lost: None }, timeout).await
            }
            None => Ok(false),
        }
    }

    async fn remove(&self, timeout: Timeout) -> Result<(), Failure> {
        let is_removed = self.perform(Control::Remove, timeout).await?;
        is_removed.then_some(()).ok_or_else(|| Failure::not_empty(self.name()))
    }

    fn name(&self) -> &str {
        &self.handle.config.name
    }

    fn warnings(&self) -> Vec<&str> {
        let learnt = &self.handle.config.learnt;
        let all = [&learnt.eviction_warning, &learnt.polling_warning];
        all.into_iter().filter_map(|warning| Some(warning.get()?.as_str())).collect()
    }

    fn settings_warning(&self) -> Option<&str> {
        self.handle.config.learnt.settings_warning.get()?.as_deref()
    }

    fn id(&self) -> Option<String> {
        Some(format!("redis {} {}", self.handle.config.database, self.name()))
    }

    fn last_limit(&self) -> Option<usize> {
        self.handle.config.last_stored().map(|stored| stored.settings.limit)
    }

    fn ticket(permit: &Permit) -> Option<u64> {
        Some(permit.ticket())
    }

    fn queued(permit: &Permit) -> bool {
        permit.queued()
    }

    fn settle(permit: &Permit, unit: &str, cost: u64) {
        permit.settle(unit, cost);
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

    fn release(
        permit: Permit,
        timeout: Timeout,
    ) -> impl Future<Output = Result<(), Failure>> + Send + 'static {
        permit.release().within(timeout).into_future()
    }
}

/// It scans all the keys at a [URL](crate::Builder::connect), until it is done or its future is
/// dropped. The call's timeout is for each step.
impl<Url: Into<String>> List<Url> for ClusterStore {
    fn names(url: Url) -> Call<Vec<String>> {
        let url = url.into();
        Call::new(async move |timeout| {
            let timeout = match timeout {
                Timeout::Usual => RESPONSE_TIMEOUT,
                Timeout::Silence(timeout) | Timeout::Total(timeout) => timeout,
            };
            let mut scan = tokio::task::JoinSet::new();
            scan.spawn_on(
                server::names(Address::parse(&url)?, timeout),
                &runtime::shared()?.handle,
            );
            scan.join_next().await.and_then(Result::ok).ok_or_else(gone)?
        })
    }
}

impl fmt::Debug for ClusterStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ClusterGate")
            .field("name", &self.name())
            .field("servers", &self.handle.config.servers)
            .finish_non_exhaustive()
    }
}
