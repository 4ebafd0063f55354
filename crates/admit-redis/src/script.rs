//! The scripts, and the words that go to and from them.

use std::{collections::HashMap, sync::LazyLock, time::Duration};

use redis::{RedisError, RedisResult, Script, Value, from_redis_value};

use crate::{Entry, Failure, FailureKind, Reason, Status, UNLIMITED};

pub(crate) const GATE: &str = concat!(
    include_str!("lua/store.lua"),
    include_str!("lua/line.lua"),
    include_str!("lua/operations.lua"),
);
pub(crate) const CHECK: &str = include_str!("lua/check.lua");
pub(crate) const REMOVE: &str = include_str!("lua/remove.lua");
pub(crate) static GATE_SHA: LazyLock<String> =
    LazyLock::new(|| Script::new(GATE).get_hash().into());

/// Lua counts exactly this far. As a limit or a cap, it is [`UNLIMITED`].
pub(crate) const MOST: u64 = (1 << 53) - 1;

/// The braces put all of a gate's keys and channels on one shard.
pub(crate) fn keys(name: &str) -> [String; 7] {
    ["gate", "tickets", "leases", "line", "ready", "granted", "usage"]
        .map(|part| format!("admit:{{{name}}}:{part}"))
}

pub(crate) fn channel(name: &str, client: &str) -> String {
    format!("admit:{{{name}}}:wake:{client}")
}

/// A limit or a cap as it is stored.
pub(crate) fn store_bound(bound: usize) -> Result<u64, Failure> {
    match bound {
        UNLIMITED => Ok(MOST),
        _ if (bound as u64) < MOST => Ok(bound as u64),
        _ => Err(Failure::new(
            FailureKind::Invalid,
            format!("a cluster gate cannot count to {bound}; stay below {MOST}, or use no limit"),
        )),
    }
}

fn read_bound(stored: u64) -> usize {
    usize::try_from(stored).ok().filter(|_| stored < MOST).unwrap_or(UNLIMITED)
}

/// An optional text as one word, which tells none from an empty one.
pub(crate) fn store_text(text: Option<&str>) -> String {
    text.map_or(String::new(), |text| format!("={text}"))
}

/// The server's time of the last change, or 0 for a gate that is yet to be made; the limit; the cap;
/// and 1 if it is closed.
pub(crate) type Settings = [u64; 4];

/// What one call of the gate's script returns.
#[derive(Default)]
pub(crate) struct Report {
    /// The server's time, in milliseconds.
    pub(crate) now: u64,
    /// No lease ends sooner than this.
    pub(crate) next_expiry: Duration,
    /// If not, the script has work left, and may have answered only the first operations.
    pub(crate) settled: bool,
    pub(crate) settings: Settings,
    pub(crate) answers: Vec<Answer>,
}

pub(crate) enum Answer {
    /// A word, and two numbers: for a ticket, its state, its number and its token; for a refusal
    /// that left no ticket, the reason, 0, and whether the key's cap was in the way.
    Word(String, u64, u64),
    /// With the id of each entry's ticket, by its number.
    Reading(Box<Status>, HashMap<u64, String>),
}

impl Report {
    pub(crate) fn parse(value: Value) -> RedisResult<Self> {
        let ([now, earliest, settled], settings, answers): ([u64; 3], Settings, Vec<Value>) =
            from_redis_value(value)?;
        let answer = |value: Value| match value.as_sequence() {
            Some([Value::Array(_), ..]) => reading(value, now, settings),
            _ => Ok(from_redis_value(value).map(|(word, a, b)| Answer::Word(word, a, b))?),
        };
        Ok(Self {
            now,
            next_expiry: Duration::from_millis(earliest.saturating_sub(now)),
            settled: settled == 1,
            settings,
            answers: answers.into_iter().map(answer).collect::<RedisResult<_>>()?,
        })
    }
}

fn reading(value: Value, now: u64, [_, limit, per_key, closed]: Settings) -> RedisResult<Answer> {
    type Hash = HashMap<String, String>;
    let (gate, (in_use, waiting, keys, admitted), tickets): (Hash, (_, _, _, _), Hash) =
        from_redis_value(value)?;
    let (mut status, mut ids) = (Status::default(), HashMap::new());
    for (id, record) in tickets {
        let Some((state, entry)) = entry(&record, now) else {
            let damage = Some("one of its tickets cannot be read".into());
            return Err(redis::make_extension_error("DAMAGED".into(), damage));
        };
        ids.insert(entry.ticket, id);
        match state {
            "waiting" => status.waiters.push(entry),
            "granted" | "held" | "revoked" => status.holders.push(entry),
            _ => {}
        }
    }
    status.holders.sort_unstable_by_key(|entry| entry.ticket);
    status.waiters.sort_unstable_by_key(|entry| entry.ticket);
    let mut status = status.completed();
    (status.per_key, status.closed) = (read_bound(per_key), closed == 1);
    let (stats, total) = (&mut status.stats, |name: &str| gate.get(name)?.parse().ok());
    (stats.limit, stats.in_use, stats.waiting, stats.keys) =
        (read_bound(limit), in_use, waiting, keys);
    stats.admitted = admitted;
    [stats.queued, stats.cancelled] = ["queued", "cancelled"].map(|name| total(name).unwrap_or(0));
    for &reason in Reason::ALL {
        stats.add_refused(reason, total(&format!("refused:{reason}")).unwrap_or(0));
    }
    Ok(Answer::Reading(Box::new(status), ids))
}

fn entry(record: &str, now: u64) -> Option<(&str, Entry)> {
    let words: Vec<&str> = record.split('\t').collect();
    let &[state, number, weight, since, _token, key, pid, host, label] = &words[..] else {
        return None;
    };
    let text = |word: &str| word.strip_prefix('=').map(String::from);
    let mut entry = Entry::default();
    (entry.ticket, entry.weight) = (number.parse().ok()?, weight.parse().ok()?);
    (entry.key, entry.label) = (text(key), text(label));
    (entry.pid, entry.host) = (pid.parse().ok(), Some(host.into()));
    entry.age = Duration::from_millis(now.saturating_sub(since.parse().ok()?));
    Some((state, entry))
}

/// The failure, if the error is about the gate and not about the server.
pub(crate) fn failure(error: &RedisError, name: &str, node: &str) -> Option<Failure> {
    // The server adds the script's hash and line.
    let detail = error.detail().unwrap_or_default().split(" script: ").next().unwrap_or_default();
    Some(match error.code()? {
        "NOGATE" => Failure::not_found(name, format_args!("on {node}")),
        "NEWER" => Failure::newer_format(name, detail),
        "DAMAGED" => Failure::damaged(name, detail),
        "WRONGTYPE" => Failure::damaged(name, "one of its keys has the wrong type"),
        "ERR" if detail.starts_with("user_script") => Failure::damaged(name, "its keys disagree"),
        _ => return None,
    })
}
