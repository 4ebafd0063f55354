//! The simulated server's workers.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::{agenda::Agenda, scenario::Discipline};

pub(super) struct Server {
    discipline: Discipline,
    /// The work that a request has been given, if it has run from the start. All that run are
    /// equally fast.
    progress: f64,
    /// Each request that runs, by the progress at which it is done.
    finishes: Agenda<u64>,
    /// The weights of those that run, and their sum.
    running: HashMap<u64, f64>,
    load: f64,
    /// Those that wait for a worker, with their work and their weight.
    queue: VecDeque<(u64, f64, f64)>,
}

impl Server {
    pub(super) fn new(discipline: Discipline) -> Self {
        let (finishes, running, queue) = (Agenda::new(), HashMap::new(), VecDeque::new());
        Self { discipline, progress: 0.0, finishes, running, load: 0.0, queue }
    }

    pub(super) fn load(&self) -> f64 {
        self.load
    }

    /// The share of a worker that each running request has.
    pub(super) fn speed(&self, workers: f64) -> f64 {
        (workers / self.load).min(1.0)
    }

    /// The work until the next request is done.
    pub(super) fn work_left(&self) -> f64 {
        (self.finishes.next() - self.progress).max(0.0)
    }

    pub(super) fn advance(&mut self, work: f64) {
        self.progress += work;
    }

    /// The request that is done now. It may have been removed already.
    pub(super) fn pop_done(&mut self) -> u64 {
        self.finishes.pop()
    }

    pub(super) fn add(&mut self, id: u64, work: f64, weight: f64, workers: f64) {
        self.queue.push_back((id, work, weight));
        self.start(workers);
    }

    pub(super) fn remove(&mut self, id: u64, workers: f64) {
        match self.running.remove(&id) {
            Some(weight) => self.load -= weight,
            // Requests time out in the order in which they came, so this is near the front.
            None => {
                _ = self
                    .queue
                    .iter()
                    .position(|queued| queued.0 == id)
                    .map(|at| self.queue.remove(at))
            }
        }
        self.start(workers);
    }

    fn start(&mut self, workers: f64) {
        while (self.discipline == Discipline::ProcessorSharing || self.load < workers)
            && let Some((id, work, weight)) = self.queue.pop_front()
        {
            self.finishes.push(self.progress + work, id);
            self.running.insert(id, weight);
            self.load += weight;
        }
    }
}
