//! Gates of every scope are given the same random operations, and must decide alike.

use std::{
    collections::HashMap,
    fmt::Debug,
    pin::Pin,
    task::{Context, Poll, Waker},
    time::Duration,
};

use admit::{
    Refusal, SharedGate, StorePermit, UNLIMITED,
    scope::{Acquire, Change, Error, Failure, Status, Terms},
};
use admit_testkit::{
    Server,
    history::{self, LIMIT, Subject},
    until, within,
};

use crate::{create, in_process::InProcess, memory::MemoryStore};

enum Request {
    Waiting(Acquire<StorePermit>),
    Answered(Result<StorePermit, Error>),
}

impl Request {
    fn poll(&mut self) -> Option<&Result<StorePermit, Error>> {
        if let Self::Waiting(future) = self
            && let Poll::Ready(answer) =
                Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
        {
            *self = Self::Answered(answer);
        }
        if let Self::Answered(answer) = self { Some(answer) } else { None }
    }
}

/// Four gates that act as one. They are the in-process gate, which lists no tickets, the host gate,
/// the cluster gate and the example store.
struct Scopes {
    gates: [SharedGate; 4],
    requests: HashMap<String, [Request; 4]>,
}

#[track_caller]
fn agreed<T: PartialEq + Debug, const N: usize>(values: [T; N]) -> T {
    assert!(values.iter().all(|value| *value == values[0]), "the scopes differ: {values:#?}");
    values.into_iter().next().unwrap()
}

fn status(gate: &SharedGate) -> Status {
    gate.status().blocking().unwrap()
}

impl Subject for Scopes {
    fn arrive(&mut self, terms: Terms) {
        let label = terms.label.unwrap();
        let requests = self.gates.each_ref().map(|gate| {
            let request =
                terms.key.as_ref().map_or_else(|| gate.acquire(), |key| gate.acquire_for(key));
            let request = request.weight(terms.weight).priority(terms.priority).label(&label);
            let request = if terms.no_wait { request.no_wait() } else { request };
            let (queued, mut request) =
                (status(gate).stats.queued, Request::Waiting(request.into_future()));
            until(|| request.poll().is_some() || status(gate).stats.queued > queued);
            request
        });
        self.requests.insert(label, requests);
    }

    fn answer(&mut self, label: &str) -> Result<Vec<String>, Refusal> {
        let answers = self.requests.get_mut(label).unwrap().each_mut().map(|request| {
            within(Duration::from_secs(20), || request.poll().is_some());
            request.poll().map(|answer| match answer {
                Ok(permit) => Ok((permit.slots().to_vec(), permit.queued())),
                Err(error) => Err(error.refusal().unwrap_or_else(|| panic!("{error}"))),
            })
        });
        agreed(answers).expect("every scope has it wait").map(|(slots, _)| slots)
    }

    fn leave(&mut self, label: &str) {
        drop(self.requests.remove(label));
        for gate in &self.gates {
            until(|| {
                let Status { holders, waiters, .. } = status(gate);
                holders.iter().chain(&waiters).all(|entry| entry.label.as_deref() != Some(label))
            });
        }
    }

    fn change(&mut self, change: Change) -> Result<(), Failure> {
        self.gates.iter().try_for_each(|gate| gate.change(change.clone()).blocking())
    }

    fn status(&self) -> Status {
        let all = self.gates.each_ref().map(status);
        agreed(all.each_ref().map(|status| {
            // Only the in-process gate counts the requests that have no key as a key.
            let mut stats = status.stats;
            stats.keys = 0;
            (stats, status.closed)
        }));
        let [_, shared @ ..] = all;
        agreed(shared.each_ref().map(|status| {
            let entries = status.holders.iter().chain(&status.waiters);
            (
                status.settings(),
                status.stats.keys,
                Vec::from_iter(entries.map(|entry| &entry.label)),
            )
        }));
        let [host, ..] = shared;
        host
    }
}

/// Set `ADMIT_TEST_SEED` for other histories.
#[test]
fn every_scope_makes_the_same_decisions() {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    let first = std::env::var("ADMIT_TEST_SEED").map_or(0, |seed| seed.parse().unwrap());
    for seed in first..first + 12 {
        let max_waiting = [UNLIMITED, 3, 6][seed as usize % 3];
        let name = format!("seed-{seed}");
        let gates = [
            SharedGate::new(InProcess::new(LIMIT, max_waiting)),
            create(&name, dir.path().to_str().unwrap()),
            create(&name, &server.url()),
            SharedGate::new(MemoryStore::new(&name, LIMIT)),
        ];
        let mut scopes = Scopes { gates, requests: HashMap::new() };
        history::check_as_in_process(&mut scopes, seed, 300, max_waiting);
    }
}
