//! What a client asks of the gate's script.

use std::{fmt::Write, sync::Arc};

use admit::{
    Reason,
    rate::{Budget, MAX_AMOUNT, Rate},
    scope::{Settings, Terms},
};

use super::stored::{MOST, Stored};

/// One step for the script. A step on a ticket says what the ticket should be, so sending it twice
/// does no harm.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    /// Arrives, keeps a place in the queue, or collects a grant. `number` is the one that the
    /// server gave the ticket, or 0, and restores its place after a loss of data.
    Ask {
        serial: u64,
        number: u64,
        mode: Mode,
        declared: Option<Declared>,
        description: Description,
    },
    /// `promised` is the server's time at which the holder was last told that its lease ends.
    Renew {
        serial: u64,
        number: u64,
        promised: u64,
        /// With commas between, in case the server has forgotten them.
        slots: Arc<str>,
        description: Description,
    },
    Leave {
        serial: u64,
        ending: Ending,
    },
    Control(Control),
}

/// An operation on the gate as a whole.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Control {
    Read(Extent),
    /// New settings, with the stamp of those that they must replace.
    Set(Stored),
    /// By the ticket's id.
    Evict(String),
    /// `if_lost` is what to charge to which key if the ticket has gone, from a holder whose lease
    /// is lost.
    Settle {
        id: String,
        unit: String,
        cost: u64,
        if_lost: Option<(u64, Option<String>)>,
    },
    /// What a handle has spent of the rates of a key, or of the gate, for a server that has lost
    /// it.
    Spent(Option<String>, String),
    /// It has a script of its own, so it travels alone.
    Remove,
}

/// Which tickets a reading has, beside the counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Extent {
    Counts,
    /// All of them if they are few, or else none.
    IfFew,
    /// A page of them, from this cursor of `HSCAN`.
    From(u64),
}

/// What a request does if it cannot enter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Mode {
    Wait,
    /// It never waits.
    Now,
    /// Its wait is over.
    Last,
    /// A permit would be of no use.
    Late,
}

/// How a request ended, which is also the total that counts it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Ending {
    Released,
    Cancelled,
    Refused(Reason),
}

/// The words of a ticket's record that its client supplies: the weight, the priority, the key, the
/// costs, the PID, the host, the parent and the label.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Description(Arc<str>);

impl Description {
    pub(crate) fn new(terms: &Terms, process: &str) -> Self {
        // The sign tells an empty text from none.
        let word = |text: &Option<String>| text.as_ref().map_or(String::new(), |t| format!("={t}"));
        let (weight, priority) = ((terms.weight as u64).min(MOST + 1), terms.priority as u8);
        let (key, label) = (word(&terms.key), word(&terms.label));
        let costs =
            String::from_iter(terms.costs.iter().map(|(unit, cost)| format!("{unit}={cost},")));
        let parent = terms.parent.map_or(String::new(), |parent| parent.to_string());
        Self(format!("{weight}\t{priority}\t{key}\t{costs}\t{process}\t{parent}\t{label}").into())
    }
}

/// What a new request declares, as the words that follow its description.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared(Arc<str>);

impl Declared {
    /// The request is made only if the settings are still `old`. They then become `new`.
    pub(crate) fn new(old: &Stored, new: Settings) -> Self {
        let new = Some(Stored { stamp: old.stamp, settings: new.into() }).filter(|new| new != old);
        Self(
            format!("\n{}\n{}", old.stamp, new.map(|new| new.to_text()).unwrap_or_default()).into(),
        )
    }
}

impl Control {
    pub(crate) fn spent(key: Option<&String>, budget: &Budget, rates: &[Rate]) -> Self {
        Self::Spent(key.cloned(), super::budget::to_lines(budget, rates))
    }
}

impl Operation {
    /// The script's argument, with tabs between its words.
    pub(crate) fn encode(&self, client: &str) -> String {
        let mut text = String::with_capacity(96);
        let _ = match self {
            Self::Ask { serial, number, mode, declared, description } => {
                let declared = declared.as_ref().map_or("", |declared| &declared.0);
                let mode = match mode {
                    Mode::Wait => "wait",
                    Mode::Now => "now",
                    Mode::Last => "last",
                    Mode::Late => "late",
                };
                write!(
                    text,
                    "ask\t{client}:{serial}\t{number}\t{mode}\t{}{declared}",
                    description.0
                )
            }
            Self::Renew { serial, number, promised, slots, description } => {
                write!(
                    text,
                    "renew\t{client}:{serial}\t{number}\t{promised}\t{slots}\t{}",
                    description.0
                )
            }
            Self::Leave { serial, ending } => {
                let ending = match ending {
                    Ending::Released => "released",
                    Ending::Cancelled => "cancelled",
                    Ending::Refused(reason) => reason.as_str(),
                };
                write!(text, "leave\t{client}:{serial}\t{ending}")
            }
            Self::Control(control) => match control {
                Control::Read(Extent::Counts) => write!(text, "read\tcounts"),
                Control::Read(Extent::IfFew) => write!(text, "read\tfew"),
                Control::Read(Extent::From(cursor)) => write!(text, "read\t{cursor}"),
                Control::Set(new) => write!(text, "set\t{}\t{}", new.stamp, new.to_text()),
                Control::Evict(id) => write!(text, "evict\t{id}"),
                Control::Settle { id, unit, cost, if_lost } => {
                    let (excess, key) = if_lost.clone().unwrap_or_default();
                    let [cost, excess] = [*cost, excess].map(|cost| cost.min(MAX_AMOUNT + 1));
                    let key = key.map_or(String::new(), |key| format!("={key}"));
                    write!(text, "settle\t{id}\t{unit}\t{cost}\t{excess}\t{key}")
                }
                Control::Spent(None, lines) => write!(text, "spent\t\t{lines}"),
                Control::Spent(Some(key), lines) => write!(text, "spent\t={key}\t{lines}"),
                Control::Remove => write!(text, "remove"),
            },
        };
        text
    }

    /// Roughly how long the script takes for it, where a renewal is 1 and a whole call is `whole`.
    pub(crate) fn cost(&self, whole: usize) -> usize {
        match self {
            Self::Renew { .. } => 1,
            Self::Control(Control::Remove | Control::Read(Extent::From(_))) => whole,
            Self::Control(Control::Read(Extent::IfFew)) => whole / 4,
            Self::Control(Control::Set(_) | Control::Spent(..)) => whole / 8,
            _ => 2,
        }
    }

    pub(crate) fn needs_lease(&self) -> bool {
        matches!(self, Self::Ask { .. } | Self::Renew { .. })
    }

    pub(crate) fn changes_settings(&self) -> bool {
        matches!(self, Self::Control(Control::Set(_)))
    }

    pub(crate) fn is_remove(&self) -> bool {
        *self == Self::Control(Control::Remove)
    }
}
