//! What the gate's script returns, parsed into types.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    time::Duration,
};

use admit::{
    Priority, Reason,
    scope::{Entry, Failure, Settings, Status, printable},
};
use redis::{ServerError, Value, from_redis_value};

use super::Stored;

/// The result of one call.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The server's time in milliseconds, or 0 if the call was only a release.
    pub(crate) now: u64,
    /// No lease ends sooner than this.
    pub(crate) next_expiry: Duration,
    /// If not, the script has work left.
    pub(crate) settled: bool,
    /// `None` from the script that removes a gate.
    pub(crate) stored: Option<Stored>,
    pub(crate) answers: Vec<Answer>,
}

/// The result of one [`Operation`](super::Operation).
#[derive(Debug)]
pub(crate) enum Answer {
    Held {
        number: u64,
        token: u64,
        slots: Vec<String>,
    },
    Waiting {
        number: u64,
    },
    /// If the request was in the queue, its record stays until its client has sent a leave.
    Refused {
        reason: Reason,
        key_limited: bool,
        retry_after: Option<Duration>,
        has_record: bool,
    },
    /// An operator has evicted the ticket, or the server had forgotten its holder.
    Revoked,
    /// With whether there was anything to do.
    Done(bool),
    Reading(Box<Reading>),
    /// The gate has an older format, and this process has a ticket there.
    OlderClient(String),
    /// The script has work left that the answer depends on.
    Again,
    /// The gate has just been restored, and takes no new request until its tickets are back.
    Recovering,
    /// The settings have changed since they were read.
    Stale,
}

#[derive(Debug)]
pub(crate) struct Reading {
    pub(crate) stored: Stored,
    /// The server's time in milliseconds.
    pub(crate) now: u64,
    /// It has no entries.
    pub(crate) counts: Status,
    /// By their numbers.
    pub(crate) tickets: BTreeMap<u64, Record>,
    /// Where the next page of tickets starts, or 0 after the last.
    pub(crate) cursor: u64,
}

#[derive(Debug)]
pub(crate) struct Record {
    pub(crate) id: String,
    state: String,
    entry: Entry,
}

impl Reading {
    /// Adds the tickets of the page that was read before this one.
    pub(crate) fn after(mut self, mut earlier: Self) -> Self {
        earlier.tickets.extend(std::mem::take(&mut self.tickets));
        Self { tickets: earlier.tickets, ..self }
    }

    pub(crate) fn into_status(self) -> Status {
        let (mut status, stats) = (self.counts.clone(), self.counts.stats);
        for Record { state, entry, .. } in self.tickets.into_values() {
            match &*state {
                "waiting" => status.waiters.push(entry),
                "granted" | "held" | "revoked" => status.holders.push(entry),
                _ => {}
            }
        }
        // The server's counts stand, since the entries may be missing or from several instants.
        let mut status = status.completed();
        status.stats = stats;
        status
    }
}

fn text(value: &Value) -> Option<&str> {
    let Value::BulkString(bytes) = value else { return None };
    str::from_utf8(bytes).ok()
}

/// The numbers at the start of `text`, and the rest of it.
fn numbers<const N: usize>(text: &str) -> Option<([u64; N], &str)> {
    let (mut words, mut numbers) = (text.splitn(N + 1, ' '), [0; N]);
    for number in &mut numbers {
        *number = words.next()?.parse().ok()?;
    }
    Some((numbers, words.next().unwrap_or_default()))
}

impl Report {
    /// Returns `None` if the gate's keys held something that cannot be read.
    pub(crate) fn parse(value: Value, known: Option<&Stored>) -> Option<Self> {
        let mut values = value.into_sequence().ok()?.into_iter();
        let header = values.next()?;
        let ([now, earliest, settled, format, stamp], settings) = numbers(text(&header)?)?;
        let stored = match settings {
            "" => known?.clone(),
            text => Stored { stamp, settings: Settings::decode(text)?.into() },
        };
        let answer = |value: Value| match text(&value) {
            Some(text) => word(text),
            None => reading(value, now, &stored, format as u32),
        };
        Some(Self {
            now,
            next_expiry: Duration::from_millis(earliest.saturating_sub(now)),
            settled: settled == 1,
            answers: values.map(answer).collect::<Option<_>>()?,
            stored: Some(stored),
        })
    }

    pub(crate) fn of_removal(removed: bool) -> Self {
        Self { settled: true, answers: vec![Answer::Done(removed)], ..Self::default() }
    }
}

/// A word and two numbers. For a ticket those are its state, its number and its token, and its
/// slots follow. For a refusal that left no ticket they are the reason, 0, and whether the key's
/// cap was in the way.
fn word(text: &str) -> Option<Answer> {
    let (word, rest) = text.split_once(' ')?;
    let ([number, extra], rest) = numbers(rest)?;
    let refused = |reason, key_limited| Answer::Refused {
        reason,
        key_limited,
        retry_after: rest.parse().ok().map(Duration::from_millis),
        has_record: number > 0,
    };
    Some(match word {
        "held" => Answer::Held { number, token: extra, slots: read_names(rest) },
        "waiting" => Answer::Waiting { number },
        "recovering" => Answer::Recovering,
        "evicted" | "revoked" => Answer::Revoked,
        "done" => Answer::Done(number == 1),
        "older_client" => Answer::OlderClient(format!("pid {number} on {}", printable(rest))),
        "stale" => Answer::Stale,
        "again" => Answer::Again,
        "above_cap" => refused(Reason::TooLarge, true),
        _ => refused(*Reason::ALL.iter().find(|reason| reason.as_str() == word)?, extra == 1),
    })
}

fn read_names(list: &str) -> Vec<String> {
    list.split_terminator(',').map(String::from).collect()
}

fn reading(value: Value, now: u64, stored: &Stored, format: u32) -> Option<Answer> {
    type Hash = HashMap<String, String>;
    let (gate, (in_use, waiting, keys, admitted), (cursor, records)): (
        HashMap<String, u64>,
        (_, _, _, _),
        (u64, Hash),
    ) = from_redis_value(value).ok()?;
    let record = |(id, record): (String, String)| {
        let (state, entry) = entry(&record, now)?;
        Some((entry.ticket, Record { id, state: state.into(), entry }))
    };
    // The empty id only keeps the key in existence.
    let records = records.into_iter().filter(|(id, _)| !id.is_empty());
    let tickets = records.map(record).collect::<Option<_>>()?;
    let mut status = Status::new(&stored.settings, format, now);
    let (stats, total) = (&mut status.stats, |name: &str| gate.get(name).copied());
    (stats.in_use, stats.waiting, stats.keys) = (in_use, waiting, keys);
    stats.admitted = admitted;
    [stats.queued, stats.cancelled] = ["queued", "cancelled"].map(|name| total(name).unwrap_or(0));
    for &reason in Reason::ALL {
        stats.add_refused(reason, total(&format!("refused:{reason}")).unwrap_or(0));
    }
    Some(Answer::Reading(Box::new(Reading {
        stored: stored.clone(),
        now,
        counts: status,
        tickets,
        cursor,
    })))
}

fn entry(record: &str, now: u64) -> Option<(&str, Entry)> {
    let words: Vec<&str> = record.split('\t').collect();
    let [state, number, since, _token, slots, weight, priority, key, pid, host, parent, label] =
        words[..]
    else {
        return None;
    };
    let text = |word: &str| word.strip_prefix('=').map(String::from);
    let mut entry = Entry::default();
    (entry.ticket, entry.weight) = (number.parse().ok()?, weight.parse().ok()?);
    (entry.key, entry.label, entry.slots) = (text(key), text(label), read_names(slots));
    (entry.pid, entry.host, entry.parent) =
        (pid.parse().ok(), Some(host.into()), parent.parse().ok());
    entry.priority = *Priority::ALL.get(priority.parse::<usize>().ok()?)?;
    entry.age = Duration::from_millis(now.saturating_sub(since.parse().ok()?));
    Some((state, entry))
}

/// The failure, if the error is about the gate and not about the server.
pub(crate) fn failure(error: &ServerError, name: &str, node: impl Display) -> Option<Failure> {
    // The server adds the script's hash and line.
    let detail = error.details().unwrap_or_default().split(" script: ").next().unwrap_or_default();
    Some(match error.code() {
        "NOGATE" => Failure::not_found(name, format_args!("on {node}")),
        "NEWER" => Failure::newer_format(name, detail),
        "DAMAGED" => Failure::damaged(name, detail),
        "WRONGTYPE" => Failure::damaged(name, "one of its keys has the wrong type"),
        "ERR" if detail.starts_with("user_script") => Failure::damaged(name, "its keys disagree"),
        _ => return None,
    })
}
