//! One request or call, from the driver's side: what it sends, and what it makes of each answer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use admit::__scope::{Terms, Time, contain};
use futures_channel::oneshot::Sender;

use crate::{
    Error, Failure, Reason, Refusal,
    driver::Config,
    lease::{Keeper, Lease},
    script::{Answer, MOST, store_text},
};

/// How a request ended, which is also the total that counts it.
pub(crate) const RELEASED: &str = "released";
pub(crate) const CANCELLED: &str = "cancelled";

pub(crate) struct Grant {
    pub(crate) ticket: u64,
    pub(crate) token: u64,
    pub(crate) queued: bool,
    pub(crate) lease: Arc<Lease>,
}

pub(crate) type Caller = Sender<Result<Answer, Failure>>;

pub(crate) struct Asking {
    pub(crate) terms: Terms,
    pub(crate) may_wait: bool,
    /// When the wait ends.
    pub(crate) end: Option<Instant>,
    /// Whether the server has had it in line.
    pub(crate) queued: bool,
    /// Whether the wait has ended, and only the server's last word is awaited.
    pub(crate) closing: bool,
    pub(crate) caller: Sender<Result<Grant, Error>>,
}

pub(crate) enum Ticket {
    Asking(Asking),
    /// `promised` is the server's time at which the lease ends.
    Holding {
        terms: Terms,
        keeper: Keeper,
        promised: u64,
    },
    /// Its holder has been told, and may still be stopping its work.
    Lost,
    Leaving {
        ending: &'static str,
        caller: Option<Caller>,
    },
    /// An operation on the gate as a whole.
    Calling {
        operation: String,
        caller: Caller,
    },
}

/// When a batch was sent, and the server's time as it ran.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub(crate) sent: Instant,
    pub(crate) server: u64,
}

/// A waker is someone else's code, and must not take the driver down.
pub(crate) fn tell<T>(caller: Sender<T>, value: T) {
    contain(|| drop(caller.send(value)));
}

impl Moment {
    /// The server began the lease after it was sent. The last fifth is left for the holder to stop
    /// in, and for clocks that run at different rates.
    fn safe_until(self, lease: Duration) -> Instant {
        self.sent + lease * 4 / 5
    }

    fn promised(self, lease: Duration) -> u64 {
        self.server + lease.as_millis() as u64
    }
}

impl Ticket {
    fn leaving(ending: &'static str) -> Option<Self> {
        Some(Self::Leaving { ending, caller: None })
    }

    /// What to tell the script, if anything.
    pub(crate) fn operation(&self, serial: u64, config: &Config) -> Option<String> {
        let Config { client, process, .. } = config;
        let describe = |Terms { weight, key, label, .. }: &Terms| {
            let (key, label) = (store_text(key.as_deref()), store_text(label.as_deref()));
            format!("{}\t{key}\t{process}\t{label}", (*weight as u64).min(MOST + 1))
        };
        Some(match self {
            Self::Asking(Asking { terms, may_wait, end, .. }) => {
                let mode = match terms.time(*end) {
                    Time::TooLate => "late",
                    _ if !may_wait => "now",
                    Time::WaitOver => "last",
                    Time::Left => "wait",
                };
                format!("ask\t{client}:{serial}\t{mode}\t{}", describe(terms))
            }
            Self::Holding { terms, promised, .. } => {
                format!("renew\t{client}:{serial}\t{promised}\t{}", describe(terms))
            }
            Self::Lost => return None,
            Self::Leaving { ending, .. } => format!("leave\t{client}:{serial}\t{ending}"),
            Self::Calling { operation, .. } => operation.clone(),
        })
    }

    /// What it becomes on the script's answer to its [operation](Self::operation).
    pub(crate) fn answered(self, answer: Answer, at: Moment, config: &Config) -> Option<Self> {
        match (self, answer) {
            (Self::Asking(asking), Answer::Word(word, number, extra)) => {
                asking.answered(&word, number, extra, at, config)
            }
            (Self::Holding { terms, keeper, .. }, Answer::Word(word, ..))
                if word == "held" && keeper.extend(at.safe_until(config.lease)) =>
            {
                Some(Self::Holding { terms, keeper, promised: at.promised(config.lease) })
            }
            (Self::Holding { .. } | Self::Lost, _) => Some(Self::Lost),
            (Self::Leaving { caller: Some(caller), .. } | Self::Calling { caller, .. }, answer) => {
                tell(caller, Ok(answer));
                None
            }
            (Self::Leaving { .. } | Self::Asking(_), _) => None,
        }
    }

    /// Ends its caller's wait. What the server may have been sent is still to be taken back.
    pub(crate) fn failed(self, failure: &Failure) -> Option<Self> {
        match self {
            Self::Asking(asking) => {
                tell(asking.caller, Err(failure.clone().into()));
                Self::leaving(CANCELLED)
            }
            Self::Leaving { ending, caller } => {
                caller.into_iter().for_each(|caller| tell(caller, Err(failure.clone())));
                Self::leaving(ending)
            }
            Self::Calling { caller, .. } => {
                tell(caller, Err(failure.clone()));
                None
            }
            holder => Some(holder),
        }
    }
}

impl Asking {
    fn answered(
        mut self,
        word: &str,
        number: u64,
        extra: u64,
        at: Moment,
        config: &Config,
    ) -> Option<Ticket> {
        let until = at.safe_until(config.lease);
        let (reason, key_limited) = match word {
            "held" if self.terms.time(self.end) == Time::TooLate => {
                return self.refuse(Reason::NoTime);
            }
            // The answer took most of a lease. Asking again renews it.
            "held" if until <= Instant::now() => return Some(Ticket::Asking(self)),
            "held" => {
                let keeper = Keeper::new(until);
                let lease = Arc::clone(&keeper.0);
                tell(
                    self.caller,
                    Ok(Grant { ticket: number, token: extra, queued: self.queued, lease }),
                );
                let promised = at.promised(config.lease);
                return Some(Ticket::Holding { terms: self.terms, keeper, promised });
            }
            "waiting" => {
                self.queued = true;
                return Some(Ticket::Asking(self));
            }
            "above_cap" => (Some(&Reason::TooLarge), true),
            _ => (Reason::ALL.iter().find(|reason| reason.as_str() == word), extra == 1),
        };
        let error = match reason {
            Some(&reason) => Refusal::new(reason, self.queued).with_key_limited(key_limited).into(),
            None => Failure::evicted(&config.name).into(),
        };
        tell(self.caller, Err(error));
        // A waiter's record stays until it has been read, and has been counted already.
        Ticket::leaving(RELEASED).filter(|_| number > 0)
    }

    /// Refuses it on this side, and has the server count that.
    pub(crate) fn refuse(self, reason: Reason) -> Option<Ticket> {
        tell(self.caller, Err(Refusal::new(reason, self.queued).into()));
        Ticket::leaving(reason.as_str())
    }
}
