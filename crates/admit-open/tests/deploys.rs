//! Sequences of deploys, jobs, overrides and pauses, which each store must answer as a model does.
#![cfg(all(target_os = "linux", feature = "host", feature = "redis"))]

use std::{
    collections::VecDeque,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use admit::scope::{Change, Error, SharedGate, Store, StorePermit, Terms};
use admit_testkit::{Server, until, within};

use self::Step::{Deploy, Finish, Job, Override, Pause, Reset, Resume};

#[derive(Clone, Copy, Debug)]
enum Step {
    /// A replica starts with this limit in its builder, and then makes a request.
    Deploy(usize),
    /// A request declares this limit, as `admit run -j` does.
    Job(usize),
    /// The oldest holder releases its permit.
    Finish,
    Override(usize),
    Reset,
    Pause,
    Resume,
}

/// Old and new replicas restart in turn, until only new ones are left.
fn rolling(old: usize, new: usize) -> Vec<Step> {
    let restarts = [new, old, new, new].into_iter().flat_map(|limit| [Finish, Deploy(limit)]);
    [Deploy(old), Deploy(old)].into_iter().chain(restarts).chain([Finish, Finish]).collect()
}

fn stories() -> [Vec<Step>; 4] {
    let rollback = vec![Deploy(4), Deploy(2), Finish, Deploy(4), Finish, Finish, Deploy(4)];
    let crontab = vec![Job(1), Job(3), Job(1), Job(3), Job(3), Finish, Finish, Finish, Job(1)];
    [rolling(2, 4), rolling(4, 2), rollback, crontab]
}

struct Ticket {
    number: usize,
    /// The limit above which it must not start. An override or a reset takes that promise back.
    promised: Option<usize>,
}

/// The rules for one setting, the limit, on a gate whose requests all have a weight of 1.
#[derive(Default)]
struct Model {
    in_force: usize,
    declared: Option<usize>,
    overridden: Option<usize>,
    belongs_to_operator: bool,
    /// A looser limit, which waits for the tickets with numbers below the second.
    deferred: Option<(usize, usize)>,
    is_paused: bool,
    holders: VecDeque<Ticket>,
    waiters: VecDeque<Ticket>,
    arrivals: usize,
}

impl Model {
    fn declare(&mut self, limit: usize) {
        let last = self.declared.replace(limit);
        if last == Some(limit) || self.belongs_to_operator {
            return;
        }
        let allowed = limit.min(self.overridden.unwrap_or(usize::MAX));
        self.deferred = None;
        if last.is_none() || allowed <= self.in_force {
            self.in_force = allowed;
        } else {
            self.deferred = Some((allowed, self.arrivals));
        }
    }

    /// Returns the promises to those who start.
    fn apply(&mut self, step: Step) -> Vec<usize> {
        match step {
            Deploy(limit) | Job(limit) => {
                self.declare(limit);
                let promised =
                    (matches!(step, Job(_)) && self.overridden.is_none()).then_some(limit);
                self.waiters.push_back(Ticket { number: self.arrivals, promised });
                self.arrivals += 1;
            }
            Finish => drop(self.holders.pop_front()),
            Override(limit) => {
                self.belongs_to_operator |= self.declared.is_none();
                (self.in_force, self.overridden, self.deferred) = (limit, Some(limit), None);
                for waiter in &mut self.waiters {
                    waiter.promised = None;
                }
            }
            Reset => {
                if let Some(declared) = self.declared.filter(|_| self.overridden.is_some()) {
                    (self.in_force, self.overridden, self.deferred) = (declared, None, None);
                    self.belongs_to_operator = false;
                }
            }
            Pause | Resume => self.is_paused = matches!(step, Pause),
        }
        self.settle()
    }

    fn settle(&mut self) -> Vec<usize> {
        let oldest = self.holders.iter().chain(&self.waiters).map(|ticket| ticket.number).min();
        let is_due = |&mut (_, first): &mut (_, usize)| oldest.is_none_or(|oldest| oldest >= first);
        if let Some((limit, _)) = self.deferred.take_if(is_due) {
            self.in_force = limit;
        }
        let mut promises = Vec::new();
        while !self.is_paused
            && self.holders.len() < self.in_force
            && let Some(ticket) = self.waiters.pop_front()
        {
            promises.extend(ticket.promised);
            self.holders.push_back(ticket);
        }
        promises
    }
}

/// A real gate, and the model beside it.
struct Trial {
    name: String,
    address: String,
    model: Model,
    /// Oldest first. Each knows the settings as they were when it was last used.
    handles: Vec<SharedGate>,
    /// In order of arrival.
    requests: VecDeque<JoinHandle<Result<StorePermit, Error>>>,
    story: String,
}

impl Trial {
    fn new(name: String, address: &str) -> Self {
        let (model, handles, requests, story) = Default::default();
        Self { name, address: address.into(), model, handles, requests, story }
    }

    /// `change` is used only if the gate does not exist, as the command does it.
    fn find_or_create(&self, change: &Change) -> SharedGate {
        let found = self.open(Change::default());
        found.or_else(|_| self.open(change.clone())).unwrap()
    }

    fn open(&self, settings: Change) -> Result<SharedGate, admit::scope::Failure> {
        let builder = admit_open::builder(&self.name).lease(Duration::from_secs(600));
        builder.settings(settings).open(&self.address).blocking()
    }

    fn request(&mut self, gate: SharedGate, declaration: Option<Change>) {
        let mut terms = Terms::default();
        terms.declaration = declaration.map(Arc::new);
        self.handles.push(gate.clone());
        self.requests.push_back(thread::spawn(move || gate.acquire_blocking(terms)));
    }

    fn change(&mut self, change: Change) {
        let gate = self.find_or_create(&change);
        gate.change(change).blocking().unwrap();
        self.handles.push(gate);
    }

    fn step(&mut self, step: Step) {
        self.story += &format!("{step:?}, ");
        match step {
            Deploy(limit) => self.request(self.open(declaration(limit)).unwrap(), None),
            Job(limit) => {
                self.request(self.find_or_create(&declaration(limit)), Some(declaration(limit)));
            }
            Finish if self.model.holders.is_empty() => {}
            Finish => {
                let permit = self.requests.pop_front().unwrap().join().unwrap().unwrap();
                permit.release().blocking().unwrap();
            }
            Override(limit) => self.change(Change { limit: Some(limit), ..Change::default() }),
            Reset => self.change(Change { reset: true, ..Change::default() }),
            Pause => self.change(Change::pause(None, admit::scope::Pause::For(Duration::MAX))),
            Resume => self.change(Change::pause(None, admit::scope::Pause::Resume)),
        }
        let promises = self.model.apply(step);
        let limit = self.check();
        assert!(promises.iter().all(|&promised| limit <= promised), "too loose: {}", self.story);
    }

    fn run(&mut self, steps: &[Step]) {
        for &step in steps {
            self.step(step);
        }
    }

    /// Waits until the gate is as the model says, and returns its limit.
    fn check(&self) -> usize {
        let Model { in_force, is_paused, holders, waiters, .. } = &self.model;
        let expected = (*in_force, *is_paused, holders.len(), waiters.len(), holders.len());
        let read = || {
            let status = self.handles.last().unwrap().status().blocking().unwrap();
            let started = self.requests.iter().take_while(|request| request.is_finished()).count();
            (status.stats.limit, status.paused, status.holders.len(), status.waiters.len(), started)
        };
        within(Duration::from_secs(10), || read() == expected);
        let (seen, Self { address, story, .. }) = (read(), self);
        assert_eq!(seen, expected, "limit, pause, holders, waiters, started at {address}: {story}");
        assert!(self.model.overridden.is_none_or(|most| seen.0 <= most), "overrun: {story}");
        seen.0
    }

    /// Ends every request, the newest first, so that none starts meanwhile.
    fn empty(&mut self) {
        let gate = self.handles.last().unwrap().clone();
        self.story += "all end, ";
        while let Some(request) = self.requests.pop_back() {
            if self.model.waiters.pop_back().is_some() {
                let last = gate.status().blocking().unwrap().waiters.pop().unwrap();
                gate.force_evict(last.ticket).blocking().unwrap();
                assert!(request.join().unwrap().is_err(), "{}", self.story);
            } else {
                self.model.holders.pop_back();
                request.join().unwrap().unwrap().release().blocking().unwrap();
            }
        }
        self.model.settle();
        self.check();
    }
}

fn declaration(limit: usize) -> Change {
    Change { is_declaration: true, limit: Some(limit), ..Change::default() }
}

/// Gives the stores a thread each, since a trial spends much of its time waiting.
fn on_each_store(test: impl Fn(&str) + Sync) {
    let (server, dir) = (Server::start(), tempfile::tempdir().unwrap());
    thread::scope(|scope| {
        scope.spawn(|| test(dir.path().to_str().unwrap()));
        test(&server.url());
    });
}

fn check_on_each_store(sequences: &[Vec<Step>]) {
    on_each_store(|address| {
        for (number, steps) in sequences.iter().enumerate() {
            let mut trial = Trial::new(format!("g{number}"), address);
            trial.run(steps);
            trial.empty();
        }
    });
}

/// Each story, with `step` before each of its steps from `first` on, and then `ending`.
fn interrupted(step: Step, first: usize, ending: &[Step]) -> Vec<Vec<Step>> {
    let versions = |story: Vec<Step>| {
        (first..story.len()).map(move |at| [&story[..at], &[step], &story[at..], ending].concat())
    };
    stories().into_iter().flat_map(versions).collect()
}

#[test]
fn the_limit_follows_deploys_rollbacks_and_crontab_lines() {
    check_on_each_store(&stories());
}

#[test]
fn no_declaration_goes_past_an_override_until_it_is_reset() {
    // The two overrides take turns at the places in each story.
    let sequences = [0, 3].into_iter().enumerate().flat_map(|(turn, limit)| {
        interrupted(Override(limit), 0, &[Reset, Job(1)]).into_iter().skip(turn).step_by(2)
    });
    check_on_each_store(&Vec::from_iter(sequences));
}

#[test]
fn no_declaration_override_or_reset_ends_a_pause() {
    check_on_each_store(&interrupted(Pause, 1, &[Override(5), Reset, Resume]));
}

#[test]
fn random_sequences_follow_the_model() {
    let sequence = |seed| {
        let mut rng = fastrand::Rng::with_seed(seed);
        let step = |_| match rng.u8(..16) {
            0..2 => Deploy(rng.usize(1..5)),
            2..6 => Job(rng.usize(1..5)),
            6..12 => Finish,
            12 => Override(rng.usize(..6)),
            13 => Reset,
            _ => [Pause, Resume, Resume][rng.usize(..3)],
        };
        [Job(2)].into_iter().chain((0..40).map(step)).collect()
    };
    check_on_each_store(&Vec::from_iter((0..8).map(sequence)));
}

/// Redis loses its data after `before`. The handles then return, and `meanwhile` happens when so
/// many halves of them have.
fn lose_data(
    server: &Server,
    (before, after): (&[Step], &[Step]),
    newest_first: bool,
    meanwhile: Option<(usize, Step)>,
) {
    server.run("FLUSHALL");
    let mut trial = Trial::new("g".into(), &server.url());
    trial.run(before);
    trial.empty();
    server.run("FLUSHALL");
    trial.story += &format!("FLUSHALL (newest first: {newest_first}, meanwhile: {meanwhile:?}), ");
    let mut returning = trial.handles.clone();
    if newest_first {
        returning.reverse();
    }
    for at in 0..=returning.len() {
        match meanwhile.filter(|(halves, _)| returning.len() * halves / 2 == at) {
            Some((_, Override(limit))) => {
                trial.change(Change { limit: Some(limit), ..Change::default() });
                trial.model.apply(Override(limit));
            }
            Some((_, Deploy(limit))) => trial.handles.push(trial.open(declaration(limit)).unwrap()),
            _ => {}
        }
        match returning.get(at).map(|gate| gate.try_acquire().blocking()) {
            Some(Ok(permit)) => permit.release().blocking().unwrap(),
            Some(Err(error)) => assert!(error.refusal().is_some(), "{error}: {}", trial.story),
            None => {}
        }
    }
    trial.check();
    trial.run(after);
    trial.empty();
}

/// Calls `test` with each story, which an operator interrupts, split at each step. The two orders
/// of the handles and the test's own `variants` take turns, and each story starts at another turn.
fn at_each_step(variants: usize, test: impl Fn(&Server, (&[Step], &[Step]), bool, usize) + Sync) {
    let tell = |number: usize, story: Vec<Step>| {
        let server = Server::start();
        let (start, end) = story.split_at(story.len() / 2);
        let story = [start, &[Override(3), Pause], end, &[Resume, Reset]].concat();
        for at in 1..story.len() {
            let turn = number + at;
            test(&server, story.split_at(at), turn % 2 == 1, turn / 2 % variants);
        }
    };
    thread::scope(|scope| {
        for (number, story) in stories().into_iter().enumerate() {
            scope.spawn(move || tell(number, story));
        }
    });
}

#[test]
fn handles_of_any_age_restore_the_newest_settings_in_either_order() {
    at_each_step(1, |server, steps, newest_first, _| lose_data(server, steps, newest_first, None));
}

#[test]
fn what_a_person_sets_after_a_loss_wins_whenever_the_handles_return() {
    at_each_step(3, |server, steps, newest_first, halves| {
        lose_data(server, steps, newest_first, Some((halves, Override(5))));
    });
}

#[test]
fn what_a_handle_restores_wins_over_a_replica_that_only_restarts() {
    at_each_step(2, |server, steps, newest_first, halves| {
        let last = steps.0.iter().rev().find_map(|step| match *step {
            Deploy(limit) | Job(limit) => Some(Deploy(limit)),
            _ => None,
        });
        lose_data(server, steps, newest_first, last.map(|restart| (halves, restart)));
    });
}

#[test]
fn many_jobs_that_disagree_at_once_never_start_under_a_looser_limit() {
    on_each_store(|address| {
        let trial = Trial::new("g".into(), address);
        let work = |limit: usize| {
            let gate = trial.find_or_create(&declaration(limit));
            for _ in 0..40 {
                let mut terms = Terms::default();
                terms.declaration = Some(Arc::new(declaration(limit)));
                let permit = gate.acquire_blocking(terms).unwrap();
                // Nothing loosens the limit while this ticket exists.
                let in_force = gate.limit().blocking().unwrap();
                assert!(in_force <= limit, "{in_force} for a job of {limit} at {address}");
                permit.release().blocking().unwrap();
            }
        };
        thread::scope(|scope| {
            for limit in [1, 2, 2, 4, 4, 8, 8, 8] {
                scope.spawn(move || work(limit));
            }
        });
        let gate = trial.open(declaration(9)).unwrap();
        until(|| gate.limit().blocking().unwrap() == 9);
    });
}

/// A replica starts with these rates in its builder. They are written with commas between them.
fn deploy_rates(address: &str, rates: &str) -> SharedGate {
    let rates = Some(rates.split(", ").map(|rate| rate.parse().unwrap()).collect());
    Trial::new("g".into(), address).open(Change { rates, ..declaration(9) }).unwrap()
}

fn override_rate(gate: &SharedGate, rate: &str) {
    let change = Change { more_rates: vec![rate.parse().unwrap()], ..Change::default() };
    gate.change(change).blocking().unwrap();
}

#[track_caller]
fn expect_rates(gate: &SharedGate, expected: &str) {
    let read = || {
        let rates = gate.rates().blocking().unwrap();
        Vec::from_iter(rates.iter().map(|usage| usage.rate().to_string())).join(", ")
    };
    within(Duration::from_secs(10), || read() == expected);
    assert_eq!(read(), expected);
}

#[test]
fn a_new_or_lower_rate_applies_at_once_and_a_higher_one_or_a_removal_waits() {
    on_each_store(|address| {
        let gate = deploy_rates(address, "50/min, 500/h");
        let earlier = gate.acquire().blocking().unwrap();
        expect_rates(&deploy_rates(address, "40/min, 500/h, 900/day"), "40/min, 500/h, 900/day");

        let looser = deploy_rates(address, "60/min, 900/day");
        assert!(looser.warning().unwrap().contains("40/min and not the declared 60/min"));
        let _later = gate.acquire().blocking().unwrap();
        expect_rates(&gate, "40/min, 500/h, 900/day");
        earlier.release().blocking().unwrap();
        expect_rates(&gate, "60/min, 900/day");
        assert_eq!(gate.rates().blocking().unwrap()[0].used, Some(2));

        let silent = Trial::new("g".into(), address).open(declaration(8)).unwrap();
        expect_rates(&silent, "60/min, 900/day");
    });
}

#[test]
fn an_override_of_a_rate_leaves_those_of_other_units_and_periods_to_deploys() {
    on_each_store(|address| {
        let gate = deploy_rates(address, "50/min, 500/h, t=50/min, 50/min per key");
        override_rate(&gate, "7/min");
        override_rate(&gate, "8/day");
        deploy_rates(address, "60/min, 600/h, t=60/min, 60/min per key");
        expect_rates(&gate, "7/min, 600/h, 8/day, t=60/min, 60/min per key");
        gate.reset_settings().blocking().unwrap();
        expect_rates(&gate, "60/min, 600/h, 8/day, t=60/min, 60/min per key");
    });
}

#[test]
fn handles_restore_the_newest_rates_and_no_removed_one_in_either_order() {
    let server = Server::start();
    for newest_first in [false, true] {
        server.run("FLUSHALL");
        let lists = ["50/min, 500/h, 900/day", "60/min, 900/day"];
        let mut handles = lists.map(|rates| deploy_rates(&server.url(), rates));
        override_rate(&handles[1], "70/day");
        expect_rates(&handles[1], "60/min, 70/day");
        server.run("FLUSHALL");
        if newest_first {
            handles.reverse();
        }
        for gate in &handles {
            match gate.try_acquire().blocking() {
                Ok(permit) => permit.release().blocking().unwrap(),
                Err(error) => assert!(error.refusal().is_some(), "{error}"),
            }
        }
        expect_rates(&handles[0], "60/min, 70/day");
        handles[0].reset_settings().blocking().unwrap();
        expect_rates(&handles[0], "60/min, 900/day");
    }
}
