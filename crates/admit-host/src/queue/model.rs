//! A real directory beside the reference policy. The test takes each waiter's steps itself.

use std::{collections::HashMap, sync::Arc};

use admit::scope::{Change, Terms};
use admit_testkit::history::{self, Subject};

use super::waiter::{Sleep, Step, Waiter};
use crate::{
    Error, Failure, HostGate, Permit, Refusal, Status,
    lock::{LOCK_TIMEOUT, lock},
};

enum Request {
    Waits(Box<Waiter>, Sleep),
    Answered(Result<Permit, Error>),
}

struct Directory {
    gate: HostGate,
    requests: HashMap<String, Request>,
}

fn step(mut waiter: Box<Waiter>) -> Request {
    match waiter.step(lock(&Arc::clone(&waiter.gate), LOCK_TIMEOUT)) {
        Ok(Step::Sleep(sleep)) => Request::Waits(waiter, sleep),
        Ok(Step::Admitted(permit)) => Request::Answered(Ok(permit)),
        Err(error) => Request::Answered(Err(error)),
    }
}

fn is_woken(sleep: &Sleep) -> bool {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    poll(&mut [PollFd::new(&*sleep.epoll, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

impl Subject for Directory {
    fn arrive(&mut self, terms: Terms) {
        // Whoever has a stale reason to look takes it now, so that a missing wake-up shows later.
        for (label, request) in std::mem::take(&mut self.requests) {
            let request = match request {
                Request::Waits(waiter, sleep) if is_woken(&sleep) => step(waiter),
                request => request,
            };
            self.requests.insert(label, request);
        }
        let label = terms.label.clone().unwrap();
        self.requests
            .insert(label, step(Waiter::new(Arc::clone(&self.gate.gate), terms).unwrap().into()));
    }

    fn answer(&mut self, label: &str) -> Result<Vec<String>, Refusal> {
        let request = match self.requests.remove(label).unwrap() {
            Request::Waits(waiter, sleep) => {
                assert!(is_woken(&sleep), "{label} has an answer, and sleeps on");
                step(waiter)
            }
            answered => answered,
        };
        let Request::Answered(answer) = request else { panic!("{label} still waits") };
        let permit = answer.map_err(|error| error.refusal().unwrap())?;
        let slots = permit.slots().to_vec();
        self.requests.insert(label.into(), Request::Answered(Ok(permit)));
        Ok(slots)
    }

    fn leave(&mut self, label: &str) {
        self.requests.remove(label);
    }

    fn change(&mut self, change: Change) -> Result<(), Failure> {
        self.gate.change(change)
    }

    fn status(&self) -> Status {
        // It takes no lock, so it makes up for no wake-up that was missed.
        let mut status = self.gate.glance().unwrap();
        let dir = self.gate.gate.open().unwrap();
        for entry in status.holders.iter_mut().chain(&mut status.waiters) {
            let note = dir.read(&format!("{}.note", entry.ticket)).unwrap();
            entry.label = note.split_once("label ").map(|(_, label)| label.into());
        }
        status
    }
}

#[test]
fn random_histories_give_the_grants_and_refusals_of_the_reference_policy() {
    for seed in 0..24 {
        let root = tempfile::tempdir().unwrap();
        let gate = HostGate::builder("g").dir(root.path()).limit(history::LIMIT).build().unwrap();
        history::check(&mut Directory { gate, requests: HashMap::new() }, seed, 1000, 100);
    }
}
