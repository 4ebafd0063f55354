//! Shares over time, where busy keys outnumber the units.

use std::{
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll},
};

use super::subject::{Scenario, Subject, ok, scenarios, wait};
use crate::{
    Priority, UNLIMITED,
    scope::{Acquire, Change, StorePermit},
};

pub(super) const SCENARIOS: &[Scenario] = scenarios![
    shares_of_three_and_one_get_75_and_25_of_100_starts_at_a_limit_of_one,
    a_share_of_1000_beside_five_of_one_gets_nearly_all_starts_at_a_limit_of_four,
    grants_at_a_high_priority_cost_a_key_no_turn_at_another,
];

/// Jobs of equal length on a fair gate, which end in the order in which they started.
struct Jobs<'a> {
    gate: &'a Subject,
    waiting: Vec<(usize, Acquire<StorePermit>)>,
    running: VecDeque<StorePermit>,
}

impl<'a> Jobs<'a> {
    /// Keys are numbered as `shares` is. Each gets a backlog, and nothing starts before the first
    /// [`step`](Self::step).
    fn new(gate: &'a Subject, limit: usize, shares: &[u32]) -> Self {
        let (limit, per_key) = (Some(limit), Some(UNLIMITED));
        ok(gate.change(Change { limit, per_key, fair: Some(true), ..Change::default() }));
        let running = limit.into_iter().flat_map(|limit| 0..limit);
        let running = running.map(|_| wait(gate.weight(1)).unwrap()).collect();
        let mut jobs = Self { gate, waiting: Vec::new(), running };
        for (key, &share) in shares.iter().enumerate() {
            ok(gate.set_key_share(key.to_string(), share));
            jobs.add(key, key, Priority::Normal);
            jobs.add(key, key, Priority::Normal);
        }
        jobs
    }

    /// Queues a job, which `step` will report as `name`.
    fn add(&mut self, name: usize, key: usize, priority: Priority) {
        let request = self.gate.key(&key.to_string(), 1).priority(priority);
        self.waiting.push((name, self.gate.queue(request)));
    }

    /// Ends the oldest job, and returns the name of the one that starts.
    fn step(&mut self) -> usize {
        self.running.pop_front();
        let mut started = |cx: &mut Context<'_>| {
            self.waiting.iter_mut().enumerate().find_map(|(index, (_, waiter))| {
                let Poll::Ready(permit) = Pin::new(waiter).poll(cx) else { return None };
                Some((index, permit.unwrap()))
            })
        };
        let (index, permit) = wait(poll_fn(|cx| started(cx).map_or(Poll::Pending, Poll::Ready)));
        self.running.push_back(permit);
        self.waiting.remove(index).0
    }

    /// How often each of `KEYS` keys starts in `count` steps, while all keep their backlogs.
    fn starts<const KEYS: usize>(&mut self, count: usize) -> [usize; KEYS] {
        let mut starts = [0; KEYS];
        for _ in 0..count {
            let key = self.step();
            starts[key] += 1;
            self.add(key, key, Priority::Normal);
        }
        starts
    }
}

fn shares_of_three_and_one_get_75_and_25_of_100_starts_at_a_limit_of_one(gate: &Subject) {
    assert_eq!(Jobs::new(gate, 1, &[3, 1]).starts(100), [75, 25]);
}

fn a_share_of_1000_beside_five_of_one_gets_nearly_all_starts_at_a_limit_of_four(gate: &Subject) {
    let starts: [_; 6] = Jobs::new(gate, 4, &[1, 1, 1, 1, 1, 1000]).starts(100);
    assert!(starts[5] >= 95, "{starts:?}");
}

fn grants_at_a_high_priority_cost_a_key_no_turn_at_another(gate: &Subject) {
    const BUSY: usize = 8;
    const NORMAL: usize = BUSY;
    const URGENT: usize = BUSY + 1;
    let mut jobs = Jobs::new(gate, 4, &[1; BUSY]);
    jobs.add(NORMAL, BUSY, Priority::Normal);
    for others in 0.. {
        assert!(others <= 2 * BUSY, "the job still waits after {others} others have started");
        jobs.add(URGENT, BUSY, Priority::High);
        assert_eq!(jobs.step(), URGENT);
        // The urgent job is short, so it is the next to end.
        jobs.running.rotate_right(1);
        match jobs.step() {
            NORMAL => break,
            key => jobs.add(key, key, Priority::Normal),
        }
    }
}
