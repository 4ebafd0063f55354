//! A client's open tickets: what to send next, and when. It does no I/O.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    Failure, FailureKind, Reason,
    driver::Config,
    script::{Answer, Report, Settings},
    server::Fault,
    ticket::{Caller, Moment, Ticket},
};

/// The most operations in a script call, and how many of those may be waiters' renewals.
const BATCH: usize = 64;
const ROUTINE: usize = 32;
/// What a wait that has ended allows for the server's last word, unless four round trips are longer.
pub(crate) const GRACE: Duration = Duration::from_millis(250);
/// The operation that has a script of its own.
pub(crate) const REMOVE: &str = "remove";

pub(crate) enum Message {
    /// A new request or call by its serial number, and how long it may go unanswered.
    Open(u64, Ticket, Option<Duration>),
    Leave(u64, &'static str, Option<(Caller, Option<Duration>)>),
    /// The serial numbers that the server has news for.
    News(String),
    /// The connection or its subscription has ended.
    Cut,
    /// The last handle is gone.
    Stop,
}

pub(crate) struct Batch {
    pub(crate) operations: Vec<String>,
    /// What the script should make the gate from, if it finds none or an older one.
    pub(crate) known: Option<Settings>,
    pub(crate) removes: bool,
    /// Whether it changes a setting.
    pub(crate) sets: bool,
    pub(crate) patience: Duration,
    /// Each operation's serial number, and whether it was a leave.
    senders: Vec<(u64, bool)>,
    sent: Instant,
}

struct Page {
    ticket: Ticket,
    /// Whether it has something to send. A number in a queue without this is passed over.
    due: bool,
    /// Whether the server may know of it.
    sent: bool,
    alarm: Option<Instant>,
}

pub(crate) struct Book {
    config: Arc<Config>,
    pages: BTreeMap<u64, Page>,
    urgent: VecDeque<u64>,
    routine: VecDeque<u64>,
    alarms: BTreeSet<(Instant, u64)>,
    renew_at: Option<Instant>,
    /// When to call the script even with nothing to say: a lease has ended, or it had work left.
    check_at: Option<Instant>,
    check_due: bool,
    known: Option<Settings>,
    /// When the last answer came, and how long it took.
    answered: Option<(Instant, Duration)>,
    /// The latest fault, and when the run of them began.
    outage: Option<(Failure, Instant)>,
    stopping: bool,
}

impl Book {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        Self {
            known: config.initial,
            config,
            pages: BTreeMap::new(),
            urgent: VecDeque::new(),
            routine: VecDeque::new(),
            alarms: BTreeSet::new(),
            renew_at: None,
            check_at: None,
            check_due: false,
            answered: None,
            outage: None,
            stopping: false,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.stopping && self.pages.is_empty() && !self.check_due
    }

    pub(crate) fn has_work(&self) -> bool {
        self.check_due || !self.urgent.is_empty() || !self.routine.is_empty()
    }

    pub(crate) fn next_alarm(&self) -> Option<Instant> {
        let first = self.alarms.first().map(|&(at, _)| at);
        [first, self.renew_at, self.check_at].into_iter().flatten().min()
    }

    /// An attempt that began in an outage must leave a holder the time for another.
    pub(crate) fn patience_to_connect(&self) -> Duration {
        let holds = self.pages.values().any(|page| matches!(page.ticket, Ticket::Holding { .. }));
        let most = if holds { GRACE.max(self.config.lease / 8) } else { Duration::MAX };
        most.min(self.config.response_timeout / 2)
    }

    fn grace(&self) -> Duration {
        GRACE.max(4 * self.answered.map_or(Duration::ZERO, |(_, round_trip)| round_trip))
    }

    pub(crate) fn receive(&mut self, message: Message, now: Instant) {
        let usual = self.config.response_timeout;
        let limit = |patience: Option<Duration>| now.checked_add(patience.unwrap_or(usual));
        match message {
            Message::Open(serial, mut ticket, patience) => {
                // Nothing has been tried since, so an outage may be long over.
                self.outage.take_if(|_| self.pages.is_empty());
                let mut alarm = limit(patience);
                if let Ticket::Asking(asking) = &mut ticket {
                    // `now` has no timeout to keep but the usual.
                    let end = asking.end.filter(|_| asking.may_wait);
                    asking.closing = !asking.may_wait || end.is_some_and(|end| end <= now);
                    let end = end.map(|end| if asking.closing { now + self.grace() } else { end });
                    alarm = alarm.into_iter().chain(end).min();
                    self.renew_at.get_or_insert(now + self.config.lease / 4);
                }
                self.pages.insert(serial, Page { ticket, due: false, sent: false, alarm: None });
                self.set_alarm(serial, alarm);
                self.hurry(serial);
            }
            Message::Leave(serial, ending, caller) => {
                let (caller, patience) = caller.unzip();
                self.update(serial, now, |_| Some(Ticket::Leaving { ending, caller }));
                patience.into_iter().for_each(|patience| self.set_alarm(serial, limit(patience)));
            }
            Message::News(serials) => {
                serials.split(' ').filter_map(|s| s.parse().ok()).for_each(|s| self.hurry(s));
            }
            Message::Cut => self.renew_all(),
            Message::Stop => self.stopping = true,
        }
    }

    pub(crate) fn ring(&mut self, now: Instant) {
        if self.renew_at.take_if(|at| *at <= now).is_some() && !self.pages.is_empty() {
            self.renew_at = Some(now + self.config.lease / 4);
            self.renew_all();
        }
        if self.check_at.take_if(|at| *at <= now).is_some() {
            self.check_due |= self.pages.values().any(|p| matches!(p.ticket, Ticket::Asking(_)));
        }
        while let Some(&(at, serial)) = self.alarms.first().filter(|&&(at, _)| at <= now) {
            self.set_alarm(serial, None);
            self.time_up(serial, at, now);
        }
    }

    fn time_up(&mut self, serial: u64, at: Instant, now: Instant) {
        let Some(page) = self.pages.get_mut(&serial) else { return };
        if let Ticket::Asking(asking) = &mut page.ticket
            && !asking.closing
            && asking.end == Some(at)
            && self.outage.is_none()
        {
            asking.closing = true;
            self.set_alarm(serial, Some(now + self.grace()));
            return self.hurry(serial);
        }
        let answered = self.answered.filter(|_| self.outage.is_none()).map(|(at, _)| at);
        let failure = match &self.outage {
            Some((failure, _)) => failure.clone(),
            None => self.config.silence(),
        };
        self.update(serial, now, |ticket| match ticket {
            // The server is answering, and has only not come to this one yet.
            Ticket::Asking(asking) if asking.queued && answered > asking.end => {
                asking.refuse(Reason::TimedOut)
            }
            Ticket::Holding { .. } => Some(Ticket::Lost),
            // Its lease has run out on the server too.
            Ticket::Leaving { caller: None, .. } => None,
            ticket => ticket.failed(&failure),
        });
        if self.pages.get(&serial).is_some_and(|page| matches!(page.ticket, Ticket::Leaving { .. }))
        {
            self.set_alarm(serial, Some(now + self.config.lease));
        }
    }

    /// Holders go first, so that a server that has forgotten them counts them before it admits.
    pub(crate) fn renew_all(&mut self) {
        for (&serial, page) in self.pages.iter_mut().filter(|(_, page)| !page.due) {
            match page.ticket {
                Ticket::Holding { .. } => self.urgent.push_front(serial),
                Ticket::Asking(_) => self.routine.push_back(serial),
                _ => continue,
            }
            page.due = true;
        }
    }

    pub(crate) fn batch(&mut self, now: Instant) -> Option<Batch> {
        let mut batch = Batch {
            operations: Vec::new(),
            known: self.known.filter(|_| self.config.initial.is_some()),
            removes: false,
            sets: false,
            // Time for a second try on a new connection, before a call or a lease is given up.
            patience: self.config.response_timeout / 2,
            senders: Vec::new(),
            sent: now,
        };
        let kept = self.routine.len().min(ROUTINE);
        for (queue, most) in [(&mut self.urgent, BATCH - kept), (&mut self.routine, BATCH)] {
            while batch.operations.len() < most && !batch.removes {
                let Some(serial) = queue.pop_front() else { break };
                let Some(page) = self.pages.get_mut(&serial).filter(|page| page.due) else {
                    continue;
                };
                let operation = page.ticket.operation(serial, &self.config);
                if operation.as_deref() == Some(REMOVE) && !batch.operations.is_empty() {
                    queue.push_front(serial);
                    return Some(batch);
                }
                (page.due, page.sent) = (false, true);
                let Some(operation) = operation else { continue };
                if let Ticket::Asking(_) | Ticket::Holding { .. } = page.ticket {
                    // A handle that only watches does not bring back a gate that was removed.
                    batch.known = self.known;
                    batch.patience = batch.patience.min(GRACE.max(self.config.lease / 4));
                }
                batch.sets |= operation.starts_with("set");
                batch.removes = operation == REMOVE;
                batch.senders.push((serial, matches!(page.ticket, Ticket::Leaving { .. })));
                batch.operations.push(operation);
            }
        }
        let checks = std::mem::take(&mut self.check_due);
        (checks || !batch.operations.is_empty()).then_some(batch)
    }

    pub(crate) fn succeeded(&mut self, batch: &Batch, report: Report, now: Instant) {
        (self.answered, self.outage) = (Some((now, now - batch.sent)), None);
        if !batch.removes {
            self.known = Some(report.settings);
            self.check_at = Some(now + report.next_expiry.min(self.config.lease));
        } else if matches!(report.answers[..], [Answer::Word(_, 1, _)]) {
            self.known = None;
        }
        self.check_due |= !report.settled;
        self.send_again(batch.senders.get(report.answers.len()..).unwrap_or_default());
        let (config, at) =
            (Arc::clone(&self.config), Moment { sent: batch.sent, server: report.now });
        for (&(serial, was_leaving), answer) in batch.senders.iter().zip(report.answers) {
            self.update(serial, now, |ticket| match ticket {
                // It was dropped meanwhile, and its leave is yet to be sent.
                Ticket::Leaving { .. } if !was_leaving => Some(ticket),
                ticket => ticket.answered(answer, at, &config),
            });
        }
    }

    /// Callers ride out an outage until their alarms, and waiters one that their places could survive.
    pub(crate) fn failed(&mut self, batch: Option<&Batch>, fault: Fault, now: Instant) {
        let since = self.outage.take().map_or(now, |(_, since)| since);
        let Fault { failure, lasting } = fault;
        let fails_callers = lasting || self.answered.is_none();
        let fails_waiters = now - since >= self.config.lease;
        batch.into_iter().for_each(|batch| self.send_again(&batch.senders));
        for serial in Vec::from_iter(self.pages.keys().copied()) {
            self.update(serial, now, |ticket| match &ticket {
                Ticket::Asking(asking) if asking.queued && !fails_waiters => Some(ticket),
                Ticket::Asking(asking) if asking.queued => ticket.failed(&failure),
                // There is no gate to leave.
                _ if matches!(failure.kind(), FailureKind::NotFound | FailureKind::Unreadable) => {
                    ticket
                        .failed(&failure)
                        .filter(|ticket| !matches!(ticket, Ticket::Leaving { .. }))
                }
                _ if fails_callers => ticket.failed(&failure),
                _ => Some(ticket),
            });
        }
        self.urgent.retain(|serial| self.pages.contains_key(serial));
        self.routine.retain(|serial| self.pages.contains_key(serial));
        (self.outage, self.check_due) = (Some((failure, since)), false);
        self.renew_all();
    }

    fn send_again(&mut self, senders: &[(u64, bool)]) {
        for &(serial, _) in senders.iter().rev() {
            if let Some(page) = self.pages.get_mut(&serial) {
                page.due = true;
                self.urgent.push_front(serial);
            }
        }
    }

    fn hurry(&mut self, serial: u64) {
        if let Some(page) = self.pages.get_mut(&serial) {
            page.due = true;
            self.urgent.push_back(serial);
        }
    }

    /// Replaces a ticket, and gives it the alarm and the turn that its new state needs.
    fn update(&mut self, serial: u64, now: Instant, change: impl FnOnce(Ticket) -> Option<Ticket>) {
        let Some(page) = self.pages.get_mut(&serial) else { return };
        let was_leaving = matches!(page.ticket, Ticket::Leaving { .. });
        let ticket = change(std::mem::replace(&mut page.ticket, Ticket::Lost));
        let is_needless = |ticket: &Ticket| matches!(ticket, Ticket::Leaving { .. }) && !page.sent;
        let Some(ticket) = ticket.filter(|ticket| !is_needless(ticket)) else {
            self.set_alarm(serial, None);
            self.pages.remove(&serial);
            return;
        };
        let (alarm, leaves) = match &ticket {
            Ticket::Asking(asking) if asking.queued && !asking.closing => (asking.end, false),
            Ticket::Holding { keeper, .. } => (keeper.until(), false),
            Ticket::Lost => (None, false),
            Ticket::Leaving { .. } if !was_leaving => (Some(now + self.config.lease), true),
            _ => (page.alarm, false),
        };
        page.ticket = ticket;
        self.set_alarm(serial, alarm);
        if leaves {
            self.hurry(serial);
        }
    }

    fn set_alarm(&mut self, serial: u64, alarm: Option<Instant>) {
        let Some(page) = self.pages.get_mut(&serial).filter(|page| page.alarm != alarm) else {
            return;
        };
        if let Some(old) = std::mem::replace(&mut page.alarm, alarm) {
            self.alarms.remove(&(old, serial));
        }
        self.alarms.extend(alarm.map(|at| (at, serial)));
    }
}
