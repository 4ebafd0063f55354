//! The calls on a gate, whichever scope it has.

use std::time::Duration;

use admit::{
    AnyGate, Gate,
    scope::{Call, Change, Failure, FailureKind, KeyChange, Pause, SharedGate},
};
use serde::Serialize;

use crate::pending::Reply;

#[derive(Clone)]
pub(crate) enum Scope {
    InProcess(Gate<String>),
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
            Self::InProcess(gate) => gate.into(),
            Self::Shared(gate) => gate.into(),
        }
    }

    pub(crate) fn stats(&self) -> Reply {
        match self {
            Self::InProcess(gate) => now(Ok(json(gate.stats()))),
            Self::Shared(gate) => read(gate.stats()),
        }
    }

    pub(crate) fn rates(&self) -> Reply {
        match self {
            Self::InProcess(gate) => now(Ok(json(gate.rates()))),
            Self::Shared(gate) => read(gate.rates()),
        }
    }

    pub(crate) fn status(&self) -> Reply {
        match self {
            Self::InProcess(_) => {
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
        match self {
            Self::InProcess(gate) => {
                let drain = gate.drained().timeout(timeout);
                let failure = |error: _| Failure::new(FailureKind::NotDrained, format!("{error}"));
                Box::pin(async move { drain.await.map(|()| None).map_err(failure) })
            }
            Self::Shared(gate) => {
                let drain = gate.drained().timeout(timeout);
                Box::pin(async { drain.await.map(|()| None) })
            }
        }
    }

    pub(crate) fn change(&self, change: Change) -> Reply {
        match self {
            Self::InProcess(gate) => now(apply(gate, change).map(|()| None)),
            Self::Shared(gate) => {
                let call = gate.change(change);
                Box::pin(async { call.await.map(|()| None) })
            }
        }
    }
}

/// Makes the parts of `change` that an in-process gate has a setter for.
pub(crate) fn apply(gate: &Gate<String>, change: Change) -> Result<(), Failure> {
    if let Some(rates) = change.rates {
        gate.set_rates(rates)?;
    }
    if let Some(limit) = change.limit {
        gate.set_limit(limit);
    }
    if let Some(cap) = change.per_key {
        gate.set_per_key(cap);
    }
    if change.closed == Some(true) {
        gate.close();
    }
    match change.pause {
        Some(Pause::For(length)) => gate.pause_for(length),
        Some(Pause::Resume) => gate.resume(),
        None => {}
    }
    let Some(KeyChange { key, limit, share, pause }) = change.key else { return Ok(()) };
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
    Ok(())
}
