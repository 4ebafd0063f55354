//! The calls on a gate, whichever scope it has.

use std::time::Duration;

use admit::{
    AnyGate, Gate, Key, Rate,
    scope::{Call, Change, Failure, FailureKind, KeyChange, Pause, SharedGate},
};
use serde::Serialize;

use crate::pending::Reply;

#[derive(Clone)]
pub(crate) enum Scope {
    Plain(Gate),
    Keyed(Gate<String>),
    Shared(SharedGate),
}

fn json(reading: impl Serialize) -> Option<String> {
    Some(serde_json::to_string(&reading).expect("a reading has only text as keys"))
}

fn now(answer: Result<Option<String>, Failure>) -> Reply {
    Box::pin(std::future::ready(answer))
}

fn read<T: Serialize + 'static>(call: Call<T>) -> Reply {
    Box::pin(async { call.await.map(json) })
}

impl Scope {
    pub(crate) fn any(&self) -> AnyGate {
        match self.clone() {
            Self::Plain(gate) => gate.into(),
            Self::Keyed(gate) => gate.into(),
            Self::Shared(gate) => gate.into(),
        }
    }

    pub(crate) fn stats(&self) -> Reply {
        match self {
            Self::Plain(gate) => now(Ok(json(gate.stats()))),
            Self::Keyed(gate) => now(Ok(json(gate.stats()))),
            Self::Shared(gate) => read(gate.stats()),
        }
    }

    pub(crate) fn rates(&self) -> Reply {
        match self {
            Self::Plain(gate) => now(Ok(json(gate.rates()))),
            Self::Keyed(gate) => now(Ok(json(gate.rates()))),
            Self::Shared(gate) => read(gate.rates()),
        }
    }

    pub(crate) fn status(&self) -> Reply {
        match self {
            Self::Plain(_) | Self::Keyed(_) => {
                now(Err(Failure::new(FailureKind::Unsupported, "only a shared gate has a status")))
            }
            Self::Shared(gate) => read(gate.status()),
        }
    }

    pub(crate) fn warning(&self) -> Option<String> {
        let Self::Shared(gate) = self else { return None };
        gate.warning().map(Into::into)
    }

    pub(crate) fn drained(&self, timeout: Duration) -> Reply {
        let drain = match self {
            Self::Plain(gate) => gate.drained(),
            Self::Keyed(gate) => gate.drained(),
            Self::Shared(gate) => {
                let drain = gate.drained().timeout(timeout);
                return Box::pin(async { drain.await.map(|()| None) });
            }
        };
        let failure = |error: _| Failure::new(FailureKind::NotDrained, format!("{error}"));
        Box::pin(async move { drain.timeout(timeout).await.map(|()| None).map_err(failure) })
    }

    /// A shared gate is changed when the reply is polled, and any other at once.
    pub(crate) fn change(&self, change: Change) -> Result<Reply, Failure> {
        match self {
            Self::Plain(_) if concerns_keys(&change) => {
                let message =
                    "this gate does not tell keys apart; make it with fair=True or per_key";
                return Err(Failure::new(FailureKind::Invalid, message));
            }
            Self::Plain(gate) => change_gate(gate, &change)?,
            Self::Keyed(gate) => {
                change_gate(gate, &change)?;
                change_keys(gate, change);
            }
            Self::Shared(gate) => {
                let call = gate.change(change);
                return Ok(Box::pin(async { call.await.map(|()| None) }));
            }
        }
        Ok(now(Ok(None)))
    }
}

pub(crate) fn concerns_keys(change: &Change) -> bool {
    change.fair == Some(true)
        || change.per_key.is_some()
        || change.key.is_some()
        || change.rates.iter().flatten().any(Rate::is_per_key)
}

fn change_gate<K: Key>(gate: &Gate<K>, change: &Change) -> Result<(), Failure> {
    if let Some(rates) = change.rates.clone() {
        gate.set_rates(rates)?;
    }
    if let Some(limit) = change.limit {
        gate.set_limit(limit);
    }
    if change.closed == Some(true) {
        gate.close();
    }
    match change.pause {
        Some(Pause::For(length)) => gate.pause_for(length),
        Some(Pause::Resume) => gate.resume(),
        None => {}
    }
    Ok(())
}

fn change_keys(gate: &Gate<String>, change: Change) {
    if let Some(cap) = change.per_key {
        gate.set_per_key(cap);
    }
    let Some(KeyChange { key, limit, share, pause }) = change.key else { return };
    if let Some(cap) = limit {
        gate.set_key_limit(key.clone(), cap);
    }
    if let Some(share) = share {
        gate.set_key_share(key.clone(), share);
    }
    match pause {
        Some(Pause::For(length)) => gate.pause_key_for(key, length),
        Some(Pause::Resume) => gate.resume_key(key),
        None => {}
    }
}
