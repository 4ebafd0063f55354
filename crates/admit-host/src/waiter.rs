//! A request's way through the gate: arrive, sleep, look again.

use std::{
    os::fd::OwnedFd,
    sync::Arc,
    time::{Duration, Instant},
};

use admit::__scope::{Terms, Time};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{
    Error, Failure, FailureKind, Permit, Reason, Refusal,
    folder::Place,
    linux::Life,
    permit::Claim,
    plan::Standing,
    visit::{PATIENCE, Visit, patience},
};

/// A waiter looks again after this long for each place in line, in case the one that should have
/// noticed a death is stopped.
const BACKSTOP: Duration = Duration::from_secs(5);
const MAX_BACKSTOP: Duration = Duration::from_secs(60);
/// Descriptors are scarce. The death of a holder beyond these is left to the backstop.
const MAX_WATCHED: usize = 128;

pub(crate) enum Arrival {
    Admitted(Permit),
    InLine(Waiter),
}

pub(crate) struct Waiter {
    pub(crate) claim: Claim,
    terms: Terms,
    end: Option<Instant>,
    /// Each reports a death: of the waiter ahead or, for the first in line, of a holder.
    watched: Vec<OwnedFd>,
    backstop: Duration,
}

fn until(end: Option<Instant>) -> Duration {
    end.map_or(Duration::MAX, |end| end.saturating_duration_since(Instant::now()))
}

/// Whether a request in this standing gets in, stays (`false`) or is refused.
fn judge(standing: Standing, time: Time, queued: bool) -> Result<bool, Refusal> {
    let (reason, key_limited) = match (standing, time) {
        (Standing::Refused(refusal), _) => (refusal.reason(), refusal.key_limited()),
        (_, Time::TooLate) if !queued || standing.has_units() => (Reason::NoTime, false),
        (Standing::Granted | Standing::Holds, _) => return Ok(true),
        (Standing::Waits(_), Time::Left) => return Ok(false),
        (Standing::Waits(refusal), _) => (Reason::TimedOut, refusal.key_limited()),
    };
    Err(Refusal::new(reason, queued).with_key_limited(key_limited))
}

pub(crate) fn arrive(place: &Arc<Place>, terms: Terms, may_wait: bool) -> Result<Arrival, Error> {
    terms.check()?;
    let end = terms.end_of_wait();
    let mut visit =
        Visit::begin(place, None, if may_wait { patience(until(end)) } else { PATIENCE })?;
    let index = visit.consider(&terms);
    let verdict = match (visit.standings[index], terms.time(end)) {
        (Standing::Waits(refusal), Time::Left | Time::WaitOver) if !may_wait => Err(refusal),
        (standing, time) => judge(standing, time, false),
    };
    let admitted =
        verdict.inspect_err(|refusal| visit.totals.stats.add_refused(refusal.reason(), 1))?;
    if admitted {
        visit.prepare_admission(index);
        visit.tickets[index].held = true;
    }
    let (pipe, note) = visit.create(index, terms.label.as_deref())?;
    let claim = Claim::new(Arc::clone(place), visit.tickets[index].clone(), pipe, note);
    if admitted {
        visit.totals.stats.admitted += 1;
        return Ok(Arrival::Admitted(Permit::new(claim, false)));
    }
    visit.totals.stats.queued += 1;
    let mut waiter = Waiter { claim, terms, end, watched: Vec::new(), backstop: BACKSTOP };
    waiter.watch(&visit, index);
    Ok(Arrival::InLine(waiter))
}

impl Waiter {
    /// Waits for an answer. `None` means that `stop` turned true, and the request is cancelled.
    pub(crate) fn wait(mut self, stop: &dyn Fn() -> bool) -> Option<Result<Permit, Error>> {
        loop {
            self.sleep();
            if stop() {
                return None;
            }
            match self.look() {
                Ok(true) => return Some(Ok(Permit::new(self.claim, true))),
                Ok(false) => {}
                Err(error) => return Some(Err(error)),
            }
        }
    }

    fn sleep(&mut self) {
        let timeout = Timespec::try_from(until(self.end).min(self.backstop)).ok();
        let others = self.watched.iter().map(|fd| PollFd::new(fd, PollFlags::IN));
        let mut fds: Vec<PollFd<'_>> =
            others.chain([PollFd::new(&self.claim.pipe, PollFlags::IN)]).collect();
        // An interruption is one more reason to look.
        let _ = poll(&mut fds, timeout.as_ref());
        let _ = rustix::io::read(&self.claim.pipe, &mut [0; 4096]);
        self.watched.clear();
    }

    /// Returns whether the request is admitted.
    fn look(&mut self) -> Result<bool, Error> {
        let (place, number) = (Arc::clone(&self.claim.place), self.claim.ticket.number);
        let mut visit = match Visit::begin(&place, Some(number), patience(until(self.end))) {
            // Its place is safe, so a stuck lock or a full disk need not end the wait.
            Err(failure)
                if failure.kind() == FailureKind::Unavailable
                    && self.terms.time(self.end) == Time::Left =>
            {
                self.backstop = Duration::from_millis(500);
                return Ok(false);
            }
            visit => visit?,
        };
        let index = self.claim.find(&visit).ok_or_else(|| Failure::evicted(&place.name))?;
        match judge(visit.standings[index], self.terms.time(self.end), true) {
            Ok(true) => {
                visit.prepare_admission(index);
                self.claim.mark_held(&visit)?;
                visit.totals.stats.admitted += 1;
                Ok(true)
            }
            Ok(false) => {
                self.watch(&visit, index);
                Ok(false)
            }
            Err(refusal) => {
                visit.totals.stats.add_refused(refusal.reason(), 1);
                visit.remove(index)?;
                Err(refusal.into())
            }
        }
    }

    /// The first waiter watches all who have units, and each of the others the live waiter ahead, so
    /// a death wakes one process however long the line.
    fn watch(&mut self, visit: &Visit<'_>, index: usize) {
        let ahead = (0..index).rev().filter(|&other| !visit.tickets[other].held);
        let place = ahead.clone().filter(|&other| !visit.standings[other].has_units()).count();
        let with_units = (0..visit.tickets.len())
            .filter(|&other| place == 0 && visit.standings[other].has_units());
        self.backstop = BACKSTOP.saturating_mul(place.clamp(1, 100) as u32).min(MAX_BACKSTOP);
        for other in ahead.take(1).chain(with_units).take(MAX_WATCHED) {
            match visit.probe(&visit.tickets[other]) {
                Life::Alive(death) => self.watched.extend(death),
                Life::Dead => self.backstop = Duration::ZERO,
            }
        }
    }
}
