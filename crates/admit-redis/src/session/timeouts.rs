//! When a caller has waited for too long, and what it is then told.
//!
//! A caller whose operation is still in this client's queues, or behind others on the connection,
//! has not met an outage. So most timeouts count only the time in which the server was silent.

use std::time::{Duration, Instant};

use admit::{
    Reason,
    scope::{Time, Timeout},
};

use super::{Exchange, GRACE, Session};

impl Session {
    /// How long each step of connecting may take. An attempt that began in an outage must leave a
    /// holder the time for another.
    pub(crate) fn connect_timeout(&self) -> Duration {
        let most =
            if self.has_holders() { GRACE.max(self.config.lease / 8) } else { Duration::MAX };
        self.allowing_for_distance(most)
    }

    /// A timeout for one reply, which leaves a caller the time for a second try.
    pub(super) fn allowing_for_distance(&self, timeout: Duration) -> Duration {
        timeout.max(4 * self.round_trip).min(self.config.response_timeout / 2)
    }

    fn grace(&self) -> Duration {
        GRACE.max(4 * self.round_trip)
    }

    /// Sets the alarm of a request, a call or a release that begins now.
    pub(super) fn start_timeout(&mut self, serial: u64, timeout: Timeout, now: Instant) {
        let (grace, usual) = (self.grace(), self.config.response_timeout);
        let Some(state) = self.exchanges.get_mut(&serial) else { return };
        let (mut length, mut end) = match timeout {
            Timeout::Usual => (usual, None),
            Timeout::Silence(length) => (length.min(usual).max(grace), None),
            Timeout::Total(length) => (length, None),
        };
        if let Exchange::Asking(asking) = &mut state.exchange {
            // `now` has no timeout to keep but the usual.
            end = asking.end.filter(|_| !asking.terms.no_wait);
            let is_over = end.take_if(|end| *end <= now).is_some();
            asking.closing = asking.terms.no_wait || is_over;
            length = if is_over { length.min(grace) } else { length };
        }
        state.silence = Some(length).filter(|_| !matches!(timeout, Timeout::Total(_)));
        self.alarms.set(serial, now.checked_add(length).into_iter().chain(end).min());
    }

    pub(super) fn time_up(&mut self, serial: u64, now: Instant) {
        let (grace, heard) = (self.grace(), self.heard.filter(|_| self.outage.is_none()));
        let Some(state) = self.exchanges.get_mut(&serial) else { return };
        let mut end = None;
        if let Exchange::Asking(asking) = &mut state.exchange
            && !asking.closing
        {
            end = asking.end;
            if end.is_some_and(|end| end <= now) && self.outage.is_none() {
                (asking.closing, state.silence) = (true, None);
                self.alarms.set(serial, Some(now + grace));
                return self.send_soon(serial);
            }
        }
        let later =
            heard.zip(state.silence).and_then(|(heard, silence)| heard.checked_add(silence));
        if let Some(later) = later.filter(|&later| now < later) {
            return self.alarms.set(serial, Some(end.map_or(later, |end| end.min(later))));
        }
        let is_answering = heard.is_some_and(|heard| now < heard + grace) && !state.sent;
        let failure = match &self.outage {
            Some((failure, _)) => failure.clone(),
            None if is_answering && self.is_connected => self.config.backlog(),
            None => self.config.silence(),
        };
        let is_outage = self.outage.is_some();
        self.update(serial, now, |exchange| match exchange {
            // The server is answering, and has only not come to this one yet.
            Exchange::Asking(asking) if asking.end.is_some_and(|end| heard > Some(end)) => {
                let is_late =
                    !asking.is_queued() && asking.terms.time(asking.end, now) == Time::TooLate;
                asking.refuse(if is_late { Reason::NoTime } else { Reason::TimedOut })
            }
            Exchange::Holding { keeper, .. } => {
                if is_outage {
                    keeper.lose(failure);
                }
                Some(Exchange::Lost)
            }
            // Its lease has run out on the server too.
            Exchange::Leaving { caller: None, .. } => None,
            exchange => exchange.failed(&failure),
        });
        if let Some(state) =
            self.exchanges.get_mut(&serial).filter(|state| state.exchange.is_leaving())
        {
            state.silence = None;
            self.alarms.set(serial, Some(now + self.config.lease));
        }
    }
}
