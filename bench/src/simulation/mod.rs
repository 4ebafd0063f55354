//! A seeded simulation of a server behind real gates, on tokio's paused clock.

mod agenda;
pub mod fleet;
mod limiter;
mod rival;
pub mod scenario;
mod score;
mod server;

use std::{
    collections::VecDeque,
    pin::pin,
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use admit::{Outcome, Priority};
use hashbrown::HashMap;
use tokio::time::Instant;

use self::{
    agenda::Agenda,
    limiter::{Ask, Held, Limiter, Waiter},
    scenario::{Phase, Scenario, Twist},
    score::Histogram,
    server::Server,
};
pub use self::{
    limiter::Contender,
    rival::Algorithm,
    score::{Score, Second, misses},
};

/// Runs one scenario.
pub fn run(scenario: &Scenario, contender: Contender, seed: u64) -> Score {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let world = async { World::new(scenario, contender, seed).run() };
    runtime.expect("a runtime").block_on(tokio::task::unconstrained(world))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    GiveUp(u64),
}

struct Job {
    held: Option<Held>,
    gate: Option<usize>,
    /// Whether its client has given up.
    is_abandoned: bool,
    weight: f64,
    admitted: f64,
    /// S when it began.
    usual: f64,
}

struct Wakeup(u64, mpsc::Sender<u64>);

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

struct World<'a> {
    scenario: &'a Scenario,
    phase: Phase,
    /// Each with the time at which it starts, and its part of the load.
    limiters: Vec<(Limiter, f64, f64)>,
    rng: fastrand::Rng,
    start: Instant,
    now: f64,
    events: Agenda<Event>,
    /// When each job times out. All have the same timeout, so they need no sorting.
    timeouts: VecDeque<(f64, u64)>,
    server: Server,
    jobs: HashMap<u64, Job>,
    queue: HashMap<u64, (Waiter, Ask)>,
    woken: (mpsc::Sender<u64>, mpsc::Receiver<u64>),
    last_id: u64,
    seconds: Vec<Second>,
    latencies: Histogram,
    demands: Histogram,
    /// Arrivals and refusals: of all, and of the favoured.
    counts: [[f64; 2]; 2],
}

impl<'a> World<'a> {
    fn new(scenario: &'a Scenario, contender: Contender, seed: u64) -> Self {
        let (fleet, mut rng) = (scenario.fleet, fastrand::Rng::with_seed(!seed));
        let wall_time = 1e6 + 1e3 * rng.f64();
        let limiter = |n: usize| {
            let wall_time = Duration::from_secs_f64(wall_time + fleet.skew * rng.f64());
            (
                Limiter::new(contender, scenario, wall_time),
                fleet.start_of(n, rng.f64()),
                fleet.load_of(n),
            )
        };
        Self {
            scenario,
            phase: scenario.phases[0],
            limiters: (0..scenario.fleet.gates).map(limiter).collect(),
            rng: fastrand::Rng::with_seed(seed),
            start: Instant::now(),
            now: 0.0,
            events: Agenda::new(),
            timeouts: VecDeque::new(),
            server: Server::new(scenario.fleet.discipline),
            jobs: HashMap::new(),
            queue: HashMap::new(),
            woken: mpsc::channel(),
            last_id: 0,
            seconds: Vec::new(),
            latencies: Histogram::new(),
            demands: Histogram::new(),
            counts: [[0.0; 2]; 2],
        }
    }

    fn run(mut self) -> Score {
        let is_closed = self.scenario.twist == Twist::ClosedLoop;
        for _ in 0..if is_closed { 4 * self.scenario.setting.workers as usize } else { 1 } {
            self.events.push(self.rng.f64() * self.usual(), Event::Arrival);
        }
        for &phase in &self.scenario.phases {
            self.phase = phase;
            for _ in 0..phase.seconds as usize {
                let capacity = self.workers() / self.usual();
                // Clients that ask again and again always want more.
                let offered = if is_closed { capacity } else { 0.0 };
                self.seconds.push(Second { capacity, offered, ..Second::default() });
                while self.step(self.seconds.len() as f64) {}
                self.second().limit = self
                    .limiters
                    .iter()
                    .map(|(limiter, ..)| limiter.limit())
                    .fold(0, usize::saturating_add);
            }
        }
        let refused = self.counts.map(|[arrived, refused]| refused / arrived.max(1.0));
        Score::new(self.scenario, self.seconds, self.latencies.p99() / self.demands.p99(), refused)
    }

    fn workers(&self) -> f64 {
        (self.scenario.setting.workers * self.phase.workers).max(1.0)
    }

    fn usual(&self) -> f64 {
        self.scenario.setting.seconds * self.phase.slowness
    }

    fn second(&mut self) -> &mut Second {
        self.seconds.last_mut().expect("the run has begun")
    }

    /// Goes to the next event, and returns whether there was one before `end`.
    fn step(&mut self, end: f64) -> bool {
        let resumes = self.scenario.twist.pause_at(self.now);
        let speed =
            if resumes.is_some() { 0.0 } else { self.server.speed(self.workers()) / self.usual() };
        let finish =
            if speed > 0.0 { self.now + self.server.work_left() / speed } else { f64::INFINITY };
        let timeout = self.timeouts.front().map_or(f64::INFINITY, |&(at, _)| at);
        let next = finish.min(timeout).min(self.events.next()).min(resumes.unwrap_or(end)).min(end);
        self.server.advance((next - self.now) * speed);
        self.now = next;
        if next == end {
            return false;
        } else if next == finish {
            let id = self.server.pop_done();
            self.finish(id, Outcome::Success);
        } else if next == timeout {
            let (_, id) = self.timeouts.pop_front().expect("it is due");
            self.finish(id, Outcome::Overload);
        } else if Some(next) != resumes {
            match self.events.pop() {
                Event::Arrival => self.arrive(),
                Event::GiveUp(id) => {
                    if let Some((_, ask)) = self.queue.remove(&id) {
                        self.refuse(ask);
                    }
                }
            }
        }
        while let Ok(id) = self.woken.1.try_recv() {
            self.poll(id);
        }
        true
    }

    /// Brings the limiter's clock up to date.
    ///
    /// The first poll of `advance` moves the clock. The rest only lets timers fire, and there are
    /// none.
    fn tick(&self) {
        let now = self.start + Duration::from_secs_f64(self.now);
        let advance = pin!(tokio::time::advance(now.saturating_duration_since(Instant::now())));
        let _ = advance.poll(&mut Context::from_waker(Waker::noop()));
    }

    fn arrive(&mut self) {
        let (Scenario { setting, twist, .. }, chance) = (self.scenario, self.rng.f64());
        let mut ask =
            Ask { weight: 1, key: 0, priority: Priority::Normal, gate: self.choose_gate() };
        let mut mean_weight = 1.0;
        match twist {
            Twist::Weights => {
                (ask.weight, mean_weight) = ([1, 1, 1, 2, 2, 8][self.rng.usize(..6)], 2.5)
            }
            Twist::Keys if chance < 0.3 => ask.key = self.rng.u8(1..4),
            Twist::Priorities if chance < 0.2 => ask.priority = Priority::High,
            _ => {}
        }
        if *twist != Twist::ClosedLoop {
            let gap =
                -(1.0 - self.rng.f64()).ln() * mean_weight * setting.seconds / setting.workers;
            self.events.push(self.scenario.next_arrival(self.now, gap), Event::Arrival);
        }
        // While the fleet is starting, each gate brings its own load with it.
        if ask.gate.is_some_and(|gate| self.limiters[gate].1 > self.now) {
            return;
        }
        self.second().offered += ask.weight as f64;
        self.last_id += 1;
        let Some(gate) = ask.gate else { return self.begin(self.last_id, None, ask) };
        self.count(ask, 0);
        self.tick();
        if matches!(twist, Twist::Queue | Twist::Keys | Twist::Priorities) {
            self.queue.insert(self.last_id, (self.limiters[gate].0.wait(ask), ask));
            self.events.push(self.now + 5.0 * setting.seconds, Event::GiveUp(self.last_id));
            return self.poll(self.last_id);
        }
        match self.limiters[gate].0.now(ask) {
            held @ Some(_) => self.begin(self.last_id, held, ask),
            None => self.refuse(ask),
        }
    }

    /// A gate, or `None` for a request that passes none. A latecomer's load goes to the others
    /// until it starts.
    fn choose_gate(&mut self) -> Option<usize> {
        let ungated = self.scenario.fleet.ungated;
        if ungated > 0.0 && self.rng.f64() * (self.phase.load + ungated) < ungated {
            return None;
        }
        loop {
            let gate =
                if self.limiters.len() == 1 { 0 } else { self.rng.usize(..self.limiters.len()) };
            let (_, start, load) = self.limiters[gate];
            if start <= self.now.max(scenario::STARTS) && (load == 1.0 || self.rng.f64() < load) {
                return Some(gate);
            }
        }
    }

    fn poll(&mut self, id: u64) {
        let Some((waiter, ask)) = self.queue.get_mut(&id) else { return };
        let (waker, ask) = (Waker::from(Arc::new(Wakeup(id, self.woken.0.clone()))), *ask);
        if let Poll::Ready(held) = waiter.as_mut().poll(&mut Context::from_waker(&waker)) {
            self.queue.remove(&id);
            self.begin(id, Some(held.expect("nothing refuses a waiter")), ask);
        }
    }

    fn count(&mut self, ask: Ask, column: usize) {
        self.counts[0][column] += 1.0;
        self.counts[1][column] +=
            f64::from(u8::from(ask.key > 0 || ask.priority == Priority::High));
    }

    fn refuse(&mut self, ask: Ask) {
        self.count(ask, 1);
        self.second().refused += ask.weight as f64;
        if self.scenario.twist == Twist::ClosedLoop {
            self.events.push(self.now + self.usual(), Event::Arrival);
        }
    }

    fn begin(&mut self, id: u64, held: Option<Held>, ask: Ask) {
        let (twist, weight) = (self.scenario.twist, ask.weight as f64);
        if twist == Twist::Rejects && self.server.load() + weight > self.workers()
            || self.phase.is_down
        {
            self.counts[1][1] += 1.0;
            return self.release(held, ask.gate, Outcome::Overload);
        }
        self.counts[1][0] += f64::from(u8::from(twist == Twist::Rejects));
        // Lognormal with sigma 0.5 and mean 1, by Box and Muller.
        let (radius, angle) =
            ((-2.0 * (1.0 - self.rng.f64()).ln()).sqrt(), std::f64::consts::TAU * self.rng.f64());
        let mut demand = (0.5 * radius * angle.cos() - 0.125).exp();
        if twist == Twist::Mixed {
            demand *= if self.rng.f64() < 0.1 { 5.5 } else { 0.5 };
        }
        let seconds = self.scenario.setting.seconds;
        let timeout =
            if twist == Twist::Outlives { 6.0 * seconds } else { (10.0 * seconds).max(1.0) };
        self.demands.add(demand);
        self.server.add(id, demand, weight, self.workers());
        self.timeouts.push_back((self.now + timeout, id));
        self.jobs.insert(
            id,
            Job {
                held,
                gate: ask.gate,
                is_abandoned: false,
                weight,
                admitted: self.now,
                usual: self.usual(),
            },
        );
    }

    fn release(&mut self, held: Option<Held>, gate: Option<usize>, outcome: Outcome) {
        for (held, gate) in held.into_iter().zip(gate) {
            self.limiters[gate].0.finish(held, outcome);
        }
    }

    fn finish(&mut self, id: u64, outcome: Outcome) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (held, weight, latency) =
            (job.held.take(), job.weight, (self.now - job.admitted) / job.usual);
        let (gate, was_abandoned) = (job.gate, std::mem::replace(&mut job.is_abandoned, true));
        if outcome == Outcome::Success || self.scenario.twist != Twist::Outlives {
            self.jobs.remove(&id);
            self.server.remove(id, self.workers());
        }
        if was_abandoned {
            return;
        }
        self.latencies.add(latency);
        let second = self.second();
        second.served += if outcome == Outcome::Success { weight } else { 0.0 };
        (second.finished, second.latency) = (second.finished + 1.0, second.latency + latency);
        self.tick();
        self.release(held, gate, outcome);
        if self.scenario.twist == Twist::ClosedLoop {
            self.events.push(self.now, Event::Arrival);
        }
    }
}
