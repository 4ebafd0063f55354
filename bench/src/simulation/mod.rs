//! A seeded simulation of a server whose workers share a processor, behind a real limiter on
//! tokio's paused clock.

mod limiter;
mod rival;
pub mod scenario;
mod score;

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, HashMap},
    sync::{Arc, mpsc},
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use admit::{Outcome, Priority};
use tokio::time::Instant;

pub use self::{
    limiter::Contender,
    rival::Algorithm,
    score::{Score, Second, misses},
};
use self::{
    limiter::{Ask, Held, Limiter, Waiter},
    scenario::{Phase, Scenario, Twist},
    score::Histogram,
};

/// Runs one scenario.
pub fn run(scenario: &Scenario, contender: Contender, seed: u64) -> Score {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let world = async { World::new(scenario, contender, seed).run().await };
    runtime.expect("a runtime").block_on(tokio::task::unconstrained(world))
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Arrival,
    Timeout(u64),
    GiveUp(u64),
}

/// Earliest first. Times are not negative, so their bits sort as they do.
struct Agenda<T>(BinaryHeap<Reverse<(u64, T)>>);

impl<T: Ord + Copy> Agenda<T> {
    fn push(&mut self, at: f64, what: T) {
        self.0.push(Reverse((at.to_bits(), what)));
    }

    fn next(&self) -> f64 {
        self.0.peek().map_or(f64::INFINITY, |Reverse((at, _))| f64::from_bits(*at))
    }

    fn pop(&mut self) -> T {
        self.0.pop().expect("something is due").0.1
    }
}

struct Job {
    /// `None` once its client has given up.
    held: Option<Held>,
    weight: f64,
    admitted: f64,
    /// S when it began.
    usual: f64,
}

struct Bell(u64, mpsc::Sender<u64>);

impl Wake for Bell {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

struct World<'a> {
    scenario: &'a Scenario,
    phase: Phase,
    limiter: Limiter,
    rng: fastrand::Rng,
    start: Instant,
    now: f64,
    events: Agenda<Event>,
    /// The work that a request has been given, if it has run from the start. All run equally fast.
    progress: f64,
    /// Each job, by the progress at which it is done.
    finishes: Agenda<u64>,
    jobs: HashMap<u64, Job>,
    running: f64,
    line: HashMap<u64, (Waiter, Ask)>,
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
        Self {
            scenario,
            phase: scenario.phases[0],
            limiter: Limiter::new(contender, scenario),
            rng: fastrand::Rng::with_seed(seed),
            start: Instant::now(),
            now: 0.0,
            events: Agenda(BinaryHeap::new()),
            progress: 0.0,
            finishes: Agenda(BinaryHeap::new()),
            jobs: HashMap::new(),
            running: 0.0,
            line: HashMap::new(),
            woken: mpsc::channel(),
            last_id: 0,
            seconds: Vec::new(),
            latencies: Histogram::new(),
            demands: Histogram::new(),
            counts: [[0.0; 2]; 2],
        }
    }

    async fn run(mut self) -> Score {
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
                while self.step(self.seconds.len() as f64).await {}
                self.second().limit = self.limiter.limit();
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
    async fn step(&mut self, end: f64) -> bool {
        let speed = (self.workers() / self.running).min(1.0) / self.usual();
        let finish = self.now + (self.finishes.next() - self.progress).max(0.0) / speed;
        let next = finish.min(self.events.next()).min(end);
        self.progress += (next - self.now) * speed;
        self.now = next;
        if next == end {
            return false;
        } else if next == finish {
            let id = self.finishes.pop();
            self.finish(id, Outcome::Success).await;
        } else {
            match self.events.pop() {
                Event::Arrival => self.arrive().await,
                Event::Timeout(id) => self.finish(id, Outcome::Overload).await,
                Event::GiveUp(id) => {
                    self.line.remove(&id).into_iter().for_each(|(_, ask)| self.refuse(ask))
                }
            }
        }
        while let Ok(id) = self.woken.1.try_recv() {
            self.poll(id);
        }
        true
    }

    /// Brings the limiter's clock up to date.
    async fn tick(&self) {
        let now = self.start + Duration::from_secs_f64(self.now);
        tokio::time::advance(now.saturating_duration_since(Instant::now())).await;
    }

    async fn arrive(&mut self) {
        let (Scenario { setting, twist, .. }, chance) = (self.scenario, self.rng.f64());
        let mut ask = Ask { weight: 1, key: 0, priority: Priority::Normal };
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
            let rate = self.phase.load * setting.workers / setting.seconds / mean_weight;
            self.events.push(self.now - (1.0 - self.rng.f64()).ln() / rate, Event::Arrival);
        }
        self.second().offered += ask.weight as f64;
        self.count(ask, 0);
        self.last_id += 1;
        self.tick().await;
        if matches!(twist, Twist::Line | Twist::Keys | Twist::Priorities) {
            self.line.insert(self.last_id, (self.limiter.wait(ask), ask));
            self.events.push(self.now + 5.0 * setting.seconds, Event::GiveUp(self.last_id));
            return self.poll(self.last_id);
        }
        match self.limiter.now(ask) {
            Some(held) => self.begin(self.last_id, held, ask),
            None => self.refuse(ask),
        }
    }

    fn poll(&mut self, id: u64) {
        let Some((waiter, ask)) = self.line.get_mut(&id) else { return };
        let (waker, ask) = (Waker::from(Arc::new(Bell(id, self.woken.0.clone()))), *ask);
        if let Poll::Ready(held) = waiter.as_mut().poll(&mut Context::from_waker(&waker)) {
            self.line.remove(&id);
            self.begin(id, held.expect("nothing refuses a waiter"), ask);
        }
    }

    fn count(&mut self, ask: Ask, column: usize) {
        self.counts[0][column] += 1.0;
        self.counts[1][column] +=
            f64::from(u8::from(ask.key > 0 || ask.priority == Priority::High));
    }

    fn refuse(&mut self, ask: Ask) {
        self.count(ask, 1);
        if self.scenario.twist == Twist::ClosedLoop {
            self.events.push(self.now + self.usual(), Event::Arrival);
        }
    }

    fn begin(&mut self, id: u64, held: Held, ask: Ask) {
        let (twist, weight) = (self.scenario.twist, ask.weight as f64);
        if twist == Twist::Rejects && self.running + weight > self.workers() {
            self.counts[1][1] += 1.0;
            return self.limiter.finish(held, Outcome::Overload);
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
        self.finishes.push(self.progress + demand, id);
        self.events.push(self.now + timeout, Event::Timeout(id));
        self.jobs
            .insert(id, Job { held: Some(held), weight, admitted: self.now, usual: self.usual() });
        self.running += weight;
    }

    async fn finish(&mut self, id: u64, outcome: Outcome) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        let (held, weight, latency) =
            (job.held.take(), job.weight, (self.now - job.admitted) / job.usual);
        if outcome == Outcome::Success || self.scenario.twist != Twist::Outlives {
            self.jobs.remove(&id);
            self.running -= weight;
        }
        let Some(held) = held else { return };
        self.latencies.add(latency);
        let second = self.second();
        second.served += if outcome == Outcome::Success { weight } else { 0.0 };
        (second.finished, second.latency) = (second.finished + 1.0, second.latency + latency);
        self.tick().await;
        self.limiter.finish(held, outcome);
        if self.scenario.twist == Twist::ClosedLoop {
            self.events.push(self.now, Event::Arrival);
        }
    }
}
