//! A request's way through the gate: arrive, sleep, look again.
//!
//! Each step is given the lock, so that a thread and a task can each wait for it in their own way.

use std::{
    os::fd::OwnedFd,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use admit::{
    policy::{Standing, Ticket},
    scope::{Terms, Time},
};

use super::{
    owned_ticket::OwnedTicket,
    permit::Permit,
    transaction::{Probe, Transaction},
    watch::Watch,
};
use crate::{
    Error, Failure, FailureKind, MAX_TICKETS, Reason, Refusal,
    disk::{GatePath, Record, pipe, settings},
    lock::{LOCK_TIMEOUT, Lock, lock, lock_timeout},
    sys::failure::is_name_taken,
};

/// How soon a waiter tries again after it could not use the gate.
pub(crate) const RETRY: Duration = Duration::from_millis(500);
/// How often an arrival takes another number, if a file has the name that its ticket needs.
const NAME_RETRIES: usize = 8;

pub(crate) struct Waiter {
    pub(crate) gate: Arc<GatePath>,
    terms: Terms,
    end: Option<Instant>,
    /// Its place in the queue, once it has one.
    place: Option<(OwnedTicket, Watch)>,
}

/// What a waiter does between two steps: it sleeps until `epoll` is readable, or for `timeout`.
pub(crate) struct Sleep {
    pub(crate) epoll: Arc<OwnedFd>,
    pub(crate) timeout: Duration,
}

pub(crate) enum Step {
    Admitted(Permit),
    Sleep(Sleep),
}

/// Whether a request in this standing gets in, stays (`false`) or is refused.
fn judge(standing: Standing, time: Time, queued: bool) -> Result<bool, Refusal> {
    match (standing, time) {
        (Standing::Refused(refusal), _) => Err(refusal.with_queued(queued)),
        (_, Time::TooLate) if !queued || standing.has_units() => {
            Err(Refusal::new(Reason::NoTime, queued))
        }
        (Standing::Granted | Standing::Holds, _) => Ok(true),
        (Standing::Waits(_), Time::Left) => Ok(false),
        (Standing::Waits(refusal), _) => {
            let timed_out = Refusal::new(Reason::TimedOut, queued);
            let timed_out = timed_out.with_key_limited(refusal.key_limited());
            Err(timed_out.with_retry_after(refusal.retry_after()))
        }
    }
}

impl Waiter {
    pub(crate) fn new(gate: Arc<GatePath>, terms: Terms) -> Result<Self, Failure> {
        terms.check()?;
        Ok(Self { gate, end: terms.end_of_wait(), terms, place: None })
    }

    /// Takes all the steps, and blocks this thread meanwhile.
    pub(crate) fn blocking(mut self) -> Result<Permit, Error> {
        loop {
            match self.step(lock(&self.gate, self.lock_timeout()))? {
                Step::Admitted(permit) => return Ok(permit),
                Step::Sleep(Sleep { epoll, timeout }) => Watch::sleep(&epoll, timeout),
            }
        }
    }

    pub(crate) fn lock_timeout(&self) -> Duration {
        if self.terms.no_wait { LOCK_TIMEOUT } else { lock_timeout(self.time_left()) }
    }

    /// Arrives at the gate or looks at it again. After an answer, the waiter must not be used.
    pub(crate) fn step(&mut self, lock: Result<Lock, Failure>) -> Result<Step, Error> {
        let gate = Arc::clone(&self.gate);
        let transaction = lock.and_then(|lock| Transaction::begin(&gate, lock));
        match self.place.take() {
            None => self.arrive(transaction.map_err(|failure| self.refusal_or(failure))?),
            Some((owned, watch)) => self.look(transaction, owned, watch),
        }
    }

    /// Waiting for older clients to leave would not help a request that the settings refuse.
    fn refusal_or(&self, failure: Failure) -> Error {
        let stored = (failure.kind() == FailureKind::InUse).then(|| settings::peek(&self.gate));
        let Some(Ok(Some(stored))) = stored else { return failure.into() };
        let key = self.terms.key.as_deref().map(str::as_bytes);
        let refusal = stored.settings.rules(0).refusal(&Ticket::new(self.terms.weight, key, false));
        refusal.map_or(failure.into(), Error::from)
    }

    fn arrive(&mut self, mut transaction: Transaction<'_>) -> Result<Step, Error> {
        if transaction.may_be_stale() {
            transaction.rebuild_index()?;
        }
        if let Some(declaration) = self.gate.undeclared() {
            transaction.change(declaration)?;
            self.gate.mark_declared();
        }
        if let Some(declaration) = &self.terms.declaration {
            transaction.change(declaration)?;
        }
        let mut retries = 0..NAME_RETRIES;
        let (owned, slots) = loop {
            match self.enter(&mut transaction) {
                // The directory has files that the index does not know. Each try has a new number.
                Err(Error::Failed(failure))
                    if is_name_taken(&failure) && retries.next().is_some() =>
                {
                    transaction.rebuild_index()?;
                }
                entered => break entered?,
            }
        };
        let ticket = owned.ticket.clone();
        if ticket.held {
            transaction.header.stats.admitted += 1;
            return Ok(Step::Admitted(Permit::new(owned, false, slots)));
        }
        transaction.header.stats.queued += 1;
        self.gate.last_queued.store(ticket.number, Relaxed);
        let mut watch = match Watch::new(&ticket, &owned.pipe) {
            Ok(watch) => watch,
            Err(error) => {
                // The ticket's drop needs the lock.
                drop(transaction);
                return Err(self.gate.failure(error).into());
            }
        };
        watch.update(&transaction, &ticket);
        Ok(self.stay(owned, watch))
    }

    /// Gives an arrival its ticket and, if it is admitted, the names of its units.
    fn enter(
        &self,
        transaction: &mut Transaction<'_>,
    ) -> Result<(OwnedTicket, Vec<String>), Error> {
        let ticket = transaction.consider(&self.terms);
        let entered = self.judge_arrival(transaction, &ticket).and_then(|admitted| {
            let passes = |lower| lower < ticket.priority;
            if !admitted
                && (transaction.stored.settings.fair || transaction.index.priorities().any(passes))
            {
                transaction.wake_first();
            }
            let (ticket, slots) = if admitted {
                transaction.admit(&ticket, false)?
            } else {
                (ticket.clone(), Vec::new())
            };
            Ok((OwnedTicket::create(&self.gate, transaction, ticket, &self.terms)?, slots))
        });
        entered.inspect_err(|error| {
            transaction.index.remove(&[ticket.number]);
            if let Some(refusal) = error.refusal() {
                transaction.header.stats.add_refused(refusal.reason(), 1);
            }
        })
    }

    /// Whether an arrival gets in, or joins the queue (`false`).
    fn judge_arrival(
        &self,
        transaction: &mut Transaction<'_>,
        ticket: &Record<'_>,
    ) -> Result<bool, Error> {
        let verdict = |transaction: &mut Transaction<'_>, probe: Probe| -> Result<_, Failure> {
            let standing =
                transaction.settle(Some(ticket), probe, &[])?.expect("it is in the index");
            Ok(match (standing, self.time()) {
                (Standing::Waits(refusal), Time::Left | Time::WaitOver) if self.terms.no_wait => {
                    Err(refusal)
                }
                (standing, time) => judge(standing, time, false),
            })
        };
        let admitted = match verdict(transaction, Probe::Batch)? {
            // Nobody is turned away on account of a holder that is dead.
            Err(refusal)
                if matches!(
                    refusal.reason(),
                    Reason::Full | Reason::KeyFull | Reason::RateLimited | Reason::TimedOut
                ) =>
            {
                verdict(transaction, Probe::InTheWay)?
            }
            verdict => verdict,
        }?;
        let find_victim = |transaction: &Transaction<'_>, admitted: bool| {
            let may_overflow =
                !admitted && transaction.index.len() > transaction.stored.settings.max_waiting;
            may_overflow.then(|| transaction.queue().whole().victim()).flatten()
        };
        if transaction.index.len() <= MAX_TICKETS && find_victim(transaction, admitted).is_none() {
            return Ok(admitted);
        }
        // A dead ticket takes up room wherever it stands, so all are checked before a refusal.
        let admitted = verdict(transaction, Probe::Everyone)??;
        if transaction.index.len() > MAX_TICKETS {
            return Err(Refusal::new(Reason::QueueFull, false).into());
        }
        let Some((victim, key_limited)) = find_victim(transaction, admitted) else {
            return Ok(admitted);
        };
        let refusal = Refusal::new(Reason::QueueFull, false).with_key_limited(key_limited);
        if victim.number == ticket.number {
            return Err(refusal.into());
        }
        transaction.turn_away(&victim, refusal)?;
        transaction.index.remove(&[victim.number]);
        transaction.wake_behind(victim.number);
        Ok(verdict(transaction, Probe::Batch)??)
    }

    fn look(
        &mut self,
        transaction: Result<Transaction<'_>, Failure>,
        mut owned: OwnedTicket,
        mut watch: Watch,
    ) -> Result<Step, Error> {
        let suspects = watch.take_suspects();
        if let Some(refusal) = pipe::receive(&owned.pipe) {
            return Err(refusal.into());
        }

        let settled = transaction.and_then(|mut transaction| {
            if transaction.budgets.is_some() {
                transaction.index.restore_costs(&owned.ticket);
            }
            let standing = transaction.settle(Some(&owned.ticket), Probe::Batch, &suspects)?;
            Ok((transaction, standing))
        });
        let (mut transaction, standing) = match settled {
            // Its place is safe, so a stuck lock or a full disk need not end the wait.
            Err(failure)
                if failure.kind() == FailureKind::Unavailable && self.time() == Time::Left =>
            {
                watch.timeout = RETRY;
                return Ok(self.stay(owned, watch));
            }
            settled => settled?,
        };
        let standing = standing.filter(|_| owned.is_listed());
        match judge(standing.ok_or_else(|| Failure::evicted(&self.gate.name))?, self.time(), true) {
            Ok(true) => {
                let slots = owned.admit(&mut transaction)?;
                Ok(Step::Admitted(Permit::new(owned, true, slots)))
            }
            Ok(false) => {
                watch.update(&transaction, &owned.ticket);
                Ok(self.stay(owned, watch))
            }
            Err(refusal) => {
                transaction.header.stats.add_refused(refusal.reason(), 1);
                transaction.remove(&owned.ticket)?;
                Err(refusal.into())
            }
        }
    }

    fn stay(&mut self, owned: OwnedTicket, watch: Watch) -> Step {
        let sleep =
            Sleep { epoll: Arc::clone(&watch.epoll), timeout: watch.timeout.min(self.time_left()) };
        self.place = Some((owned, watch));
        Step::Sleep(sleep)
    }

    fn time(&self) -> Time {
        self.terms.time(self.end, Instant::now())
    }

    fn time_left(&self) -> Duration {
        self.end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
    }
}
