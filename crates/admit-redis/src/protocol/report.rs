//! What the gate's script returns, parsed into types.

use std::{
    collections::{BTreeMap, HashMap},
    fmt::Display,
    time::Duration,
};

use admit::{
    Priority, Reason, Refusal,
    rate::{Budget, Costs, Spender},
    scope::{Entry, Failure, Settings, Status, printable},
};
use redis::{ServerError, Value, from_redis_value};

use super::Stored;

/// The result of one call.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The server's time in microseconds, or 0 if the call was only a release.
    pub(crate) now: u64,
    /// When the server made the gate's keys, or 0 if it does not say.
    pub(crate) epoch: u64,
    /// How long until a waiter's client must call again, since a lease, a pause or a wait for a
    /// rate ends.
    pub(crate) next_expiry: Duration,
    /// If not, another call must follow: the script has work left, or the settings are lacking.
    pub(crate) settled: bool,
    /// Whether the changes in the reply did not lead to the gate's settings. `stored` then has the
    /// old ones, and the next call asks for all of the new.
    pub(crate) lacks_settings: bool,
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
        refusal: Refusal,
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
    /// The server's time in microseconds.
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
        let ([now, wait, settled, format, epoch, stamp], settings) = numbers(text(&header)?)?;
        let (text_of_settings, lacks_settings) = match settings.split_once('\n') {
            None if settings.is_empty() => (None, false),
            // Each line of the settings has a tab.
            Some((digest, changes)) if !digest.contains('\t') => {
                let text = known?.updated(digest, changes);
                let has_failed = text.is_none();
                (text, has_failed)
            }
            _ => (Some(settings.into()), false),
        };
        let stored = match text_of_settings {
            Some(text) => Stored { stamp, settings: Settings::decode(&text)?.into() },
            None => known?.clone(),
        };
        let answer = |value: Value| match text(&value) {
            Some(text) => word(text),
            None => reading(value, now, &stored, format as u32),
        };
        Some(Self {
            now,
            epoch,
            next_expiry: Duration::from_micros(wait),
            settled: settled == 1 && !lacks_settings,
            lacks_settings,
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
    let refused = |refusal| Answer::Refused { refusal, has_record: number > 0 };
    Some(match word {
        "held" => Answer::Held { number, token: extra, slots: read_names(rest) },
        "waiting" => Answer::Waiting { number },
        "recovering" => Answer::Recovering,
        "evicted" | "revoked" => Answer::Revoked,
        "done" => Answer::Done(number == 1),
        "older_client" => Answer::OlderClient(format!("pid {number} on {}", printable(rest))),
        "stale" => Answer::Stale,
        "again" => Answer::Again,
        "above_cap" => refused(Refusal::new(Reason::TooLarge, false).with_key_limited(true)),
        "above_rate" | "above_key_rate" => {
            refused(Refusal::cost_too_large(false, word == "above_key_rate"))
        }
        _ => {
            let refusal =
                Refusal::new(*Reason::ALL.iter().find(|reason| reason.as_str() == word)?, false);
            let wait = rest.parse().ok().map(Duration::from_micros);
            refused(refusal.with_key_limited(extra == 1).with_retry_after(wait))
        }
    })
}

fn read_names(list: &str) -> Vec<String> {
    list.split_terminator(',').map(String::from).collect()
}

fn reading(value: Value, now: u64, stored: &Stored, format: u32) -> Option<Answer> {
    type Page<T> = (u64, HashMap<String, T>);
    let parts: (HashMap<String, u64>, _, Page<String>, Page<Vec<u8>>) =
        from_redis_value(value).ok()?;
    let (gate, (in_use, waiting, keys, admitted), (cursor, records), (clock, spent)) = parts;
    let rates = &stored.settings.rates;
    let unpack =
        |(key, bytes): (String, Vec<u8>)| Some((key, super::budget::unpack(&bytes, rates)?));
    let budgets: HashMap<String, Budget> = spent.into_iter().map(unpack).collect::<Option<_>>()?;
    let record = |(id, record): (String, String)| {
        let (state, mut entry, costs) = entry(&record, now / 1000)?;
        let lacks = |key: &str, spender| {
            budgets.get(key)?.shortage(rates, spender, &costs.amounts(rates), clock)
        };
        let own = entry.key.as_ref().and_then(|key| lacks(&format!("={key}"), Spender::Key));
        let lack = own.max(lacks("", Spender::Gate)).filter(|_| state == "waiting");
        entry.rate_wait = lack.map(|lack| (lack.rate, lack.left(clock)));
        Some((entry.ticket, Record { id, state: state.into(), entry }))
    };
    // The empty id only keeps the key in existence.
    let records = records.into_iter().filter(|(id, _)| !id.is_empty());
    let tickets = records.map(record).collect::<Option<_>>()?;
    let mut status = Status::new(&stored.settings, format, now);
    if let Some(budget) = budgets.get("") {
        status.rates = budget.usage(rates, clock);
    }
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

fn entry(record: &str, now: u64) -> Option<(&str, Entry, Costs)> {
    let words: Vec<&str> = record.split('\t').collect();
    let [
        state,
        number,
        since,
        _token,
        slots,
        _receipt,
        weight,
        priority,
        key,
        costs,
        pid,
        host,
        parent,
        label,
    ] = words[..]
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
    let costs = costs.split(',').filter_map(|cost| cost.split_once('='));
    Some((
        state,
        entry,
        costs.filter_map(|(unit, cost)| Some((unit, cost.parse().ok()?))).collect(),
    ))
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
