//! A client's open requests, permits and calls, and what becomes of them on each message, reply and
//! alarm.
//!
//! A session does no I/O, and each event comes with its time. Only leases read a clock.

mod alarms;
mod config;
mod exchange;
mod lease;
mod polling;
mod sending;
mod spending;
#[cfg(test)]
mod tests;
mod timeouts;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use admit::{
    Reason,
    scope::{Failure, FailureKind, Timeout},
};

use self::{
    alarms::Alarms, exchange::Times, polling::Polling, sending::Queues, spending::Spending,
};
pub(crate) use self::{
    config::{Config, GRACE, Learnt, RECOVERY, RESPONSE_TIMEOUT},
    exchange::{Asking, Caller, Exchange, Grant},
    lease::SuspendDetector,
    sending::Sent,
};
use crate::protocol::{Answer, Control, Ending, Operation, Report, Stored};

/// The most permits and requests that one handle and its clones have open together. One more
/// request is refused with [`QueueFull`](Reason::QueueFull).
pub const MAX_TICKETS: usize = 200_000;
/// How often a session with holders wakes, so that its driver soon notices the end of a suspend.
const SUSPEND_CHECK: Duration = Duration::from_millis(100);
/// How often a new request is sent again while a restored gate waits for its holders.
const RECOVERY_RETRY: Duration = Duration::from_millis(100);

#[expect(clippy::large_enum_variant, reason = "half of all messages are the large one")]
pub(crate) enum Message {
    /// A new request or call, by its serial number.
    Open(u64, Exchange, Timeout),
    Leave(u64, Ending, Option<(Caller, Timeout)>),
    /// A holder's cost has grown: its key, the cost's name, and by how much.
    Exceeded(Option<String>, String, u64),
    /// The last handle is gone.
    Stop,
    /// The process is ending, whatever handles and permits are left.
    ReleaseAll,
}

struct ExchangeState {
    exchange: Exchange,
    /// Whether it has something to send. A number in a queue without this is passed over.
    due: bool,
    /// Its place in the queue of requests, releases and calls.
    turn: u64,
    /// Whether the server may know of it.
    sent: bool,
    has_ask_out: bool,
    /// If its alarm counts only the server's silence, how much of that it allows.
    silence: Option<Duration>,
}

impl ExchangeState {
    fn is_asking(&self) -> bool {
        self.has_ask_out && matches!(self.exchange, Exchange::Asking(_))
    }
}

pub(crate) struct Session {
    config: Arc<Config>,
    exchanges: BTreeMap<u64, ExchangeState>,
    queues: Queues,
    alarms: Alarms,
    polling: Polling,
    renew_at: Option<Instant>,
    /// When a lease may end, which a waiter's client must have the script look into.
    check_at: Option<Instant>,
    suspend_check_at: Option<Instant>,
    /// The requests that a recovering gate has put off, and when to send them again.
    put_off: Vec<u64>,
    put_off_until: Option<Instant>,
    /// How many calls to have under way even with nothing to say. It grows while the script has
    /// work left.
    continuations: usize,
    known: Option<Stored>,
    /// Earlier settings, while they may have something that the server has lost.
    unmerged: Option<Stored>,
    spending: Spending,
    /// The serial number of the last call that the session made itself. Callers count theirs up
    /// from 0.
    own_serial: u64,
    /// When the server was last heard from, and how long its last reply took.
    heard: Option<Instant>,
    round_trip: Duration,
    is_connected: bool,
    /// Whether the latest new request had to wait.
    is_crowded: bool,
    /// The latest fault, and when the run of them began.
    outage: Option<(Failure, Instant)>,
    stopping: bool,
}

impl Session {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            known: config.initial.clone(),
            config,
            exchanges: BTreeMap::new(),
            queues: Queues::default(),
            alarms: Alarms::default(),
            polling: Polling::default(),
            renew_at: None,
            check_at: None,
            suspend_check_at: None,
            unmerged: None,
            spending: Spending::default(),
            own_serial: u64::MAX,
            put_off: Vec::new(),
            put_off_until: None,
            continuations: 0,
            heard: None,
            round_trip: Duration::ZERO,
            is_connected: false,
            is_crowded: false,
            outage: None,
            stopping: false,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.stopping && self.exchanges.is_empty() && self.continuations == 0
    }

    pub(crate) fn next_alarm(&self) -> Option<Instant> {
        let alarms = [
            self.alarms.next(),
            self.renew_at,
            self.check_at,
            self.suspend_check_at,
            self.put_off_until,
            self.polling.at,
            self.queues.send_at,
        ];
        alarms.into_iter().flatten().min()
    }

    pub(crate) fn receive(&mut self, message: Message, now: Instant) {
        match message {
            Message::Open(_, exchange, _) if self.config.is_released() => {
                exchange.failed(&self.config.released());
            }
            Message::Open(_, Exchange::Asking(asking), _)
                if self.exchanges.len() >= MAX_TICKETS =>
            {
                asking.refuse(Reason::QueueFull);
            }
            Message::Open(serial, exchange, timeout) => {
                // Nothing has been tried since, so an outage may be long over.
                self.outage.take_if(|_| self.exchanges.is_empty());
                if matches!(exchange, Exchange::Asking(_)) {
                    self.renew_at.get_or_insert(now + self.config.lease / 4);
                }
                let state = ExchangeState {
                    exchange,
                    due: false,
                    turn: 0,
                    sent: false,
                    has_ask_out: false,
                    silence: None,
                };
                self.exchanges.insert(serial, state);
                self.start_timeout(serial, timeout, now);
                self.send_soon(serial);
            }
            Message::Leave(serial, ending, caller) => {
                let (caller, timeout) = caller.unzip();
                self.update(serial, now, |_| Some(Exchange::Leaving { ending, caller }));
                if let Some(timeout) = timeout {
                    self.start_timeout(serial, timeout, now);
                }
            }
            Message::Exceeded(key, unit, cost) => {
                self.spending.charge(key.as_deref(), Some(&unit), cost)
            }
            Message::Stop => self.stopping = true,
            Message::ReleaseAll => self.release_all(now),
        }
    }

    /// Calls that are under way go on, since they may settle a cost.
    fn release_all(&mut self, now: Instant) {
        self.stopping = true;
        self.config.note_released();
        let failure = self.config.released();
        for serial in Vec::from_iter(self.exchanges.keys().copied()) {
            self.update(serial, now, |exchange| match exchange {
                Exchange::Asking(_) => exchange.failed(&failure),
                Exchange::Holding { keeper, .. } => {
                    keeper.lose(failure.clone());
                    Exchange::leaving(Ending::Released)
                }
                Exchange::Lost => Exchange::leaving(Ending::Released),
                Exchange::Leaving { .. } | Exchange::Calling { .. } => Some(exchange),
            });
        }
    }

    pub(crate) fn news(&mut self, serials: Vec<u64>) {
        for serial in serials {
            self.send_soon(serial);
        }
    }

    pub(crate) fn on_timer(&mut self, now: Instant) {
        let is_due = |at: &mut Instant| *at <= now;
        if self.renew_at.take_if(is_due).is_some() && !self.exchanges.is_empty() {
            self.renew_at = Some(now + self.config.lease / 4);
            self.renew_all();
        }
        if self.check_at.take_if(is_due).is_some()
            && self.exchanges.values().any(|state| matches!(state.exchange, Exchange::Asking(_)))
        {
            self.continuations = self.continuations.max(1);
        }
        if self.suspend_check_at.take_if(is_due).is_some() && self.has_holders() {
            self.suspend_check_at = Some(now + SUSPEND_CHECK);
        }
        if self.put_off_until.take_if(is_due).is_some() {
            for serial in std::mem::take(&mut self.put_off) {
                self.retry(serial);
            }
        }
        if self.polling.at.take_if(is_due).is_some() {
            self.poll_waiters();
        }
        while let Some(serial) = self.alarms.pop(now) {
            self.time_up(serial, now);
        }
    }

    fn has_holders(&self) -> bool {
        self.exchanges.values().any(|state| matches!(state.exchange, Exchange::Holding { .. }))
    }

    /// The machine has been suspended, so each lease ends sooner than its alarm says.
    pub(crate) fn resumed(&mut self, now: Instant) {
        for (&serial, state) in &mut self.exchanges {
            if let Exchange::Holding { keeper, .. } = &mut state.exchange {
                keeper.until = now + keeper.lease.remaining();
                self.alarms.set(serial, Some(keeper.until));
            }
        }
        self.renew_all();
    }

    /// A step of connecting is done.
    pub(crate) fn heard(&mut self, now: Instant) {
        self.heard = Some(now);
    }

    pub(crate) fn connected(&mut self, round_trip: Duration, gets_news: bool, now: Instant) {
        (self.heard, self.round_trip, self.is_connected) = (Some(now), round_trip, true);
        self.subscribed(gets_news);
    }

    pub(crate) fn subscribed(&mut self, gets_news: bool) {
        self.polling.is_needed = !gets_news;
        // News may have been missed.
        self.renew_all();
    }

    /// The calls that were under way must have been [taken back](Self::send_again).
    pub(crate) fn disconnected(&mut self) {
        (self.is_connected, self.queues.send_at) = (false, None);
        self.renew_all();
    }

    pub(crate) fn succeeded(&mut self, sent: &Sent, report: Report, now: Instant) {
        self.queues.call_ended(sent);
        (self.heard, self.round_trip, self.outage) = (Some(now), now - sent.at, None);
        if let Some(stored) = report.stored {
            // A reply that waited for replicas comes after later ones.
            let is_new = |known: &Stored| known.stamp < stored.stamp;
            if self.known.as_ref().is_none_or(is_new) {
                self.config.learn(&stored);
                let old = self.known.replace(stored).filter(|old| old.stamp > 0);
                // A handle that only watches restores nothing.
                let restores = sent.batch.restores || self.renew_at.is_some();
                self.unmerged = self.unmerged.take().or(old.filter(|_| restores));
                self.merge(now);
            }
            for control in self.spending.replied(report.epoch, report.now) {
                self.call(control, now);
            }
            // Lost settings that are being merged may have rates that these lack.
            if let Some(known) = self.known.as_ref().filter(|_| self.unmerged.is_none()) {
                self.spending.follow(&known.settings.rates);
            }
            let check_at = now + report.next_expiry.min(self.config.lease);
            self.check_at = Some(
                self.check_at
                    .filter(|_| self.config.replicas > 0)
                    .map_or(check_at, |at| at.min(check_at)),
            );
        } else if matches!(report.answers[..], [Answer::Done(true)]) {
            self.known = None;
        }
        self.continuations = if report.settled { 0 } else { self.continuations + 1 };
        let times = Times {
            sent: (sent.at, sent.at_by_boot_clock),
            server: report.now / 1000,
            received: now,
        };
        let operations = sent.serials.iter().zip(&sent.batch.operations);
        for ((&serial, operation), answer) in operations.zip(report.answers) {
            self.answered(serial, operation, answer, times);
        }
    }

    /// Sends the server what it has lost of the settings. Whatever the answer, it comes with newer
    /// settings, and so this runs again.
    fn merge(&mut self, now: Instant) {
        let (Some(lost), Some(Stored { stamp, settings })) = (&self.unmerged, &self.known) else {
            return;
        };
        let merged = settings.merged(&lost.settings);
        if merged == **settings {
            self.unmerged = None;
            return;
        }
        self.call(Control::Set(Stored { stamp: *stamp, settings: merged.into() }), now);
    }

    /// Makes a call whose answer nobody waits for.
    fn call(&mut self, control: Control, now: Instant) {
        self.own_serial -= 1;
        let (serial, caller) = (self.own_serial, futures_channel::oneshot::channel().0);
        let timeout = Timeout::Total(self.config.lease);
        self.receive(Message::Open(serial, Exchange::Calling { control, caller }, timeout), now);
    }

    fn answered(&mut self, serial: u64, operation: &Operation, answer: Answer, times: Times) {
        let now = times.received;
        match (operation, &answer) {
            (_, Answer::Again) => return self.retry(serial),
            (_, Answer::Recovering) => {
                self.put_off.push(serial);
                self.put_off_until.get_or_insert(now + RECOVERY_RETRY);
                return;
            }
            (Operation::Ask { .. }, Answer::Waiting { .. }) => self.polling.schedule(now),
            (Operation::Ask { .. } | Operation::Leave { .. }, _) => self.polling.schedule_now(now),
            _ => {}
        }
        if let Operation::Ask { number: 0, .. } = operation {
            self.is_crowded = matches!(answer, Answer::Waiting { .. });
        }
        if let (
            Answer::Held { .. },
            Some(ExchangeState { exchange: Exchange::Asking(asking), .. }),
        ) = (&answer, self.exchanges.get(&serial))
        {
            self.spending.admitted(asking.terms.key.as_deref(), &asking.terms.costs);
        }
        let config = Arc::clone(&self.config);
        self.update(serial, now, |exchange| match exchange {
            // It was dropped meanwhile, and its leave is yet to be answered.
            Exchange::Leaving { .. } if !matches!(operation, Operation::Leave { .. }) => {
                Some(exchange)
            }
            exchange => exchange.answered(answer, times, &config),
        });
        if let (Operation::Ask { .. }, Some(state)) = (operation, self.exchanges.get_mut(&serial)) {
            state.has_ask_out = false;
            // News may have come while the ask was out.
            if state.due && matches!(state.exchange, Exchange::Asking(_) | Exchange::Holding { .. })
            {
                self.retry(serial);
            }
        }
    }

    /// Callers ride out an outage until their alarms, and waiters one that their places could
    /// survive.
    pub(crate) fn failed(&mut self, failure: Failure, now: Instant) {
        let since = self.outage.take().map_or(now, |(_, since)| since);
        let fails_waiters = now - since >= self.config.lease;
        let has_no_gate = matches!(failure.kind(), FailureKind::NotFound | FailureKind::Unreadable);
        if fails_waiters || !failure.is_outage() {
            for serial in Vec::from_iter(self.exchanges.keys().copied()) {
                self.update(serial, now, |exchange| match &exchange {
                    Exchange::Asking(asking) if asking.is_queued() && !fails_waiters => {
                        Some(exchange)
                    }
                    Exchange::Asking(asking) if asking.is_queued() => exchange.failed(&failure),
                    _ if has_no_gate => {
                        exchange.failed(&failure).filter(|exchange| !exchange.is_leaving())
                    }
                    _ if !failure.is_outage() => exchange.failed(&failure),
                    _ => Some(exchange),
                });
            }
        }
        self.queues.retain(|serial| self.exchanges.contains_key(&serial));
        (self.outage, self.continuations) = (Some((failure, since)), 0);
    }

    /// Replaces a ticket, and gives it the alarm and the turn that its new state needs.
    fn update(
        &mut self,
        serial: u64,
        now: Instant,
        change: impl FnOnce(Exchange) -> Option<Exchange>,
    ) {
        let Some(state) = self.exchanges.get_mut(&serial) else { return };
        let was_leaving = state.exchange.is_leaving();
        let exchange = change(std::mem::replace(&mut state.exchange, Exchange::Lost));
        // A ticket that the server has never heard of has nothing to leave.
        let Some(exchange) = exchange.filter(|exchange| state.sent || !exchange.is_leaving())
        else {
            self.alarms.set(serial, None);
            self.exchanges.remove(&serial);
            return;
        };
        state.exchange = exchange;
        let (alarm, starts_leaving) = match &state.exchange {
            Exchange::Asking(asking) if asking.is_queued() && !asking.closing => {
                (asking.end, false)
            }
            Exchange::Holding { keeper, .. } => {
                self.suspend_check_at.get_or_insert(now + SUSPEND_CHECK);
                (Some(keeper.until), false)
            }
            Exchange::Lost => (None, false),
            Exchange::Leaving { .. } if !was_leaving => (Some(now + self.config.lease), true),
            _ => return,
        };
        state.silence = None;
        self.alarms.set(serial, alarm);
        if starts_leaving {
            self.send_soon(serial);
        }
    }
}
