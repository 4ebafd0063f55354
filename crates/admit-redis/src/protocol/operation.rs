//! What a client asks of the gate's script.

use std::{fmt::Write, sync::Arc};

use admit::scope::{Change, KeyRule, Terms};

use super::stored::{MOST, store_bound, store_own_cap};
use crate::{Priority, Reason};

/// One step for the script. A step on a ticket says what the ticket should be, so sending it twice
/// does no harm.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Operation {
    /// Arrives, keeps a place in line, or collects a grant. `number` is the one that the server gave
    /// the ticket, or 0, and restores its place after a loss of data.
    Ask {
        serial: u64,
        number: u64,
        mode: Mode,
        priority: Priority,
        description: Description,
    },
    /// `promised` is the server's time at which the holder was last told that its lease ends.
    Renew {
        serial: u64,
        number: u64,
        promised: u64,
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
    Set(Box<Change>),
    /// By the ticket's id.
    Evict(String),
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

/// In a nested request's record, this and its parent's ticket follow the label. No label has it.
pub(super) const BEFORE_PARENT: char = '\x1f';

/// The words of a ticket's record that its client supplies: weight, key, PID, host and label.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Description(Arc<str>);

impl Description {
    pub(crate) fn new(terms: &Terms, process: &str) -> Self {
        // The sign tells an empty text from none.
        let word =
            |text: &Option<String>| text.iter().flat_map(|text| ["=", text]).collect::<String>();
        let weight = (terms.weight as u64).min(MOST + 1);
        let (key, label) = (word(&terms.key), word(&terms.label));
        let parent =
            terms.parent.map(|parent| format!("{BEFORE_PARENT}{parent}")).unwrap_or_default();
        Self(format!("{weight}\t{key}\t{process}\t{label}{parent}").into())
    }

    /// A renewal carries the holder's slots, in case the server has forgotten them.
    pub(crate) fn with_slots(self, slots: &[String]) -> Self {
        if slots.is_empty() {
            self
        } else {
            Self(format!("{}\t{}", self.0, slots.join(",")).into())
        }
    }
}

impl Operation {
    /// The script's argument, with tabs between its words.
    pub(crate) fn encode(&self, client: &str) -> String {
        let mut text = String::with_capacity(96);
        let _ = match self {
            Self::Ask { serial, number, mode, priority, description } => {
                let mode = match mode {
                    Mode::Wait => "wait",
                    Mode::Now => "now",
                    Mode::Last => "last",
                    Mode::Late => "late",
                };
                let priority = ["0", "", "2", "3"][*priority as usize];
                write!(
                    text,
                    "ask\t{client}:{serial}\t{number}\t{mode}{priority}\t{}",
                    description.0
                )
            }
            Self::Renew { serial, number, promised, description } => {
                write!(text, "renew\t{client}:{serial}\t{number}\t{promised}\t{}", description.0)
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
                Control::Set(change) => write!(text, "set\t{}", encode_change(change)),
                Control::Evict(id) => write!(text, "evict\t{id}"),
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
            // It may have to look through a page of tickets.
            Self::Control(Control::Set(_)) => whole / 8,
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

/// `NAME VALUE` for each setting that changes, with tabs between them.
fn encode_change(change: &Change) -> String {
    let (bound, flag) =
        (|bound: usize| store_bound(bound).to_string(), |flag: bool| u8::from(flag).to_string());
    let key = change.key.as_ref();
    let words = [
        ("limit", change.limit.map(bound)),
        ("per_key", change.per_key.map(bound)),
        ("closed", change.closed.map(flag)),
        ("fair", change.fair.map(flag)),
        ("max_waiting", change.max_waiting.map(bound)),
        ("slots", change.slots.as_ref().map(|slots| slots.join(","))),
        ("key", key.map(|key| format!("={}", key.key))),
        ("cap", key.and_then(|key| key.limit).map(store_own_cap)),
        (
            "share",
            key.and_then(|key| key.share).map(|share| KeyRule::clamp_share(share).to_string()),
        ),
        (
            "upgrade",
            change.upgrade.map(|upgrade| {
                if upgrade == Upgrade::Now { "now" } else { "if_never_shared" }.into()
            }),
        ),
    ];
    Vec::from_iter(words.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value?))))
        .join("\t")
}
