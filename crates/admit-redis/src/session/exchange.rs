//! One request or call, from the driver's side: what it sends, and what it makes of each answer.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use admit::scope::{Terms, Time, contain};
use futures_channel::oneshot::Sender;

use super::{
    config::Config,
    lease::{Keeper, Lease},
};
use crate::{
    Error, Failure, Reason, Refusal,
    protocol::{Answer, Control, Declared, Description, Ending, Mode, Operation},
};

const MAX_LATE_ANSWERS: u8 = 3;

#[derive(Debug)]
pub(crate) struct Grant {
    pub(crate) ticket: u64,
    pub(crate) token: u64,
    pub(crate) queued: bool,
    pub(crate) slots: Vec<String>,
    pub(crate) lease: Arc<Lease>,
    pub(crate) key: Option<String>,
    /// The most that each cost has been.
    pub(crate) costs: std::sync::Mutex<admit::rate::Costs>,
}

pub(crate) type Caller = Sender<Result<Answer, Failure>>;

pub(crate) struct Asking {
    pub(super) terms: Terms,
    description: Description,
    declared: Option<Declared>,
    /// When the wait ends.
    pub(super) end: Option<Instant>,
    /// Its number, once the server has had it in the queue, or else 0.
    number: u64,
    /// Whether the wait has ended, and only the server's last word is awaited.
    pub(super) closing: bool,
    /// The admissions that came when their lease was as good as over.
    late_answers: u8,
    caller: Asker,
}

/// It gets `None` if the request must be made again, since its declaration was stale.
pub(crate) type Asker = Sender<Result<Option<Grant>, Error>>;

pub(crate) enum Exchange {
    Asking(Asking),
    /// `promised` is the server's time at which the lease ends.
    Holding {
        description: Description,
        keeper: Keeper,
        promised: u64,
        slots: Arc<str>,
        number: u64,
    },
    /// Its holder has been told, and may still be stopping its work.
    Lost,
    Leaving {
        ending: Ending,
        caller: Option<Caller>,
    },
    Calling {
        control: Control,
        caller: Caller,
    },
}

/// When a batch was sent, the server's time as it ran, and when its reply came.
#[derive(Clone, Copy)]
pub(super) struct Times {
    pub(super) sent: (Instant, boot_time::Instant),
    pub(super) server: u64,
    pub(super) received: Instant,
}

/// A waker is someone else's code, and must not take the driver down.
fn tell<T>(caller: Sender<T>, value: T) {
    contain(|| drop(caller.send(value)));
}

impl Times {
    /// The server began the lease after it was sent. The last fifth is left for the holder to stop
    /// in, and for clocks that run at different rates.
    fn safe_until(self, lease: Duration) -> (Instant, boot_time::Instant) {
        let safe = lease * 4 / 5;
        (self.sent.0 + safe, self.sent.1 + safe)
    }

    fn promised(self, lease: Duration) -> u64 {
        self.server + lease.as_millis() as u64
    }
}

impl Exchange {
    pub(super) fn leaving(ending: Ending) -> Option<Self> {
        Some(Self::Leaving { ending, caller: None })
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self, Self::Leaving { .. })
    }

    /// What to tell the script, if anything.
    pub(super) fn operation(&self, serial: u64, now: Instant) -> Option<Operation> {
        Some(match self {
            Self::Asking(Asking { terms, description, declared, end, number, .. }) => {
                let mode = match terms.time(*end, now) {
                    Time::TooLate => Mode::Late,
                    _ if terms.no_wait => Mode::Now,
                    Time::WaitOver => Mode::Last,
                    Time::Left => Mode::Wait,
                };
                Operation::Ask {
                    serial,
                    number: *number,
                    mode,
                    declared: declared.clone(),
                    description: description.clone(),
                }
            }
            &Self::Holding { ref description, ref slots, promised, number, .. } => {
                let (slots, description) = (Arc::clone(slots), description.clone());
                Operation::Renew { serial, number, promised, slots, description }
            }
            Self::Lost => return None,
            Self::Leaving { ending, .. } => Operation::Leave { serial, ending: *ending },
            Self::Calling { control, .. } => Operation::Control(control.clone()),
        })
    }

    /// What it becomes on the script's answer to its [operation](Self::operation).
    pub(super) fn answered(self, answer: Answer, at: Times, config: &Config) -> Option<Self> {
        match (self, answer) {
            (Self::Asking(asking), answer) => asking.answered(answer, at, config),
            (Self::Holding { description, slots, mut keeper, .. }, Answer::Held { number, .. }) => {
                let promised = at.promised(config.lease);
                if !keeper.extend(at.safe_until(config.lease), at.received) {
                    return Some(Self::Lost);
                }
                Some(Self::Holding { description, slots, keeper, promised, number })
            }
            (Self::Holding { keeper, .. }, _) => {
                keeper.lose(config.revoked());
                Some(Self::Lost)
            }
            (Self::Lost, _) => Some(Self::Lost),
            (Self::Leaving { caller: Some(caller), .. } | Self::Calling { caller, .. }, answer) => {
                tell(caller, Ok(answer));
                None
            }
            (Self::Leaving { caller: None, .. }, _) => None,
        }
    }

    /// Ends its caller's wait. What the server may have been sent is still to be taken back.
    pub(super) fn failed(self, failure: &Failure) -> Option<Self> {
        match self {
            Self::Asking(asking) => {
                tell(asking.caller, Err(failure.clone().into()));
                Self::leaving(Ending::Cancelled)
            }
            Self::Leaving { ending, caller } => {
                if let Some(caller) = caller {
                    tell(caller, Err(failure.clone()));
                }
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
    pub(crate) fn new(
        terms: Terms,
        end: Option<Instant>,
        declared: Option<Declared>,
        config: &Config,
        caller: Asker,
    ) -> Self {
        let description = Description::new(&terms, &config.process);
        Self {
            terms,
            description,
            declared,
            end,
            number: 0,
            closing: false,
            late_answers: 0,
            caller,
        }
    }

    pub(super) fn is_queued(&self) -> bool {
        self.number > 0
    }

    fn answered(mut self, answer: Answer, at: Times, config: &Config) -> Option<Exchange> {
        let until = at.safe_until(config.lease);
        let (error, has_record) = match answer {
            Answer::Held { .. } if self.terms.time(self.end, at.received) == Time::TooLate => {
                return self.refuse(Reason::NoTime);
            }
            // The answer took most of a lease. Asking again renews it.
            Answer::Held { .. } if until.0 <= at.received => {
                self.late_answers += 1;
                let is_hopeless = self.late_answers == MAX_LATE_ANSWERS;
                let exchange = Exchange::Asking(self);
                return if is_hopeless {
                    exchange.failed(&config.too_far())
                } else {
                    Some(exchange)
                };
            }
            Answer::Held { number, token, slots } => {
                let (queued, keeper) = (self.is_queued(), Keeper::new(until));
                let Self { terms: Terms { key, costs, .. }, description, caller, .. } = self;
                let lease = Arc::clone(&keeper.lease);
                let names = slots.join(",").into();
                tell(
                    caller,
                    Ok(Some(Grant {
                        ticket: number,
                        token,
                        queued,
                        slots,
                        lease,
                        key,
                        costs: costs.into(),
                    })),
                );
                let promised = at.promised(config.lease);
                return Some(Exchange::Holding {
                    description,
                    slots: names,
                    keeper,
                    promised,
                    number,
                });
            }
            Answer::Waiting { number } => {
                self.number = number;
                return Some(Exchange::Asking(self));
            }
            Answer::Stale => {
                tell(self.caller, Ok(None));
                return None;
            }
            Answer::Refused { refusal, has_record } => {
                (refusal.with_queued(self.is_queued()).into(), has_record)
            }
            Answer::OlderClient(client) => {
                (Failure::older_client(&config.name, client).into(), false)
            }
            Answer::Revoked
            | Answer::Again
            | Answer::Recovering
            | Answer::Done(_)
            | Answer::Reading(_) => (Failure::evicted(&config.name).into(), true),
        };
        tell(self.caller, Err(error));
        // The server has counted its end already.
        Exchange::leaving(Ending::Released).filter(|_| has_record)
    }

    /// Refuses it on this side, and has the server count that.
    pub(super) fn refuse(self, reason: Reason) -> Option<Exchange> {
        let refusal = Refusal::new(reason, self.is_queued());
        tell(self.caller, Err(refusal.into()));
        Exchange::leaving(Ending::Refused(reason))
    }
}
