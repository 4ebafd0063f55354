//! What the simulated server and its clients do, and when.

/// A server of `workers` that takes `seconds` for a request, on average, when it is not busy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Setting {
    /// C.
    pub workers: f64,
    /// S.
    pub seconds: f64,
}

impl std::fmt::Display for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.seconds {
            ..1.0 => write!(f, "{}, {} ms", self.workers, 1000.0 * self.seconds),
            _ => write!(f, "{}, {} s", self.workers, self.seconds),
        }
    }
}

/// The setting that the strict targets are for.
pub const USUAL: Setting = Setting { workers: 40.0, seconds: 0.04 };

/// A stretch of time in which nothing changes.
#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// Its length.
    pub seconds: f64,
    /// Arrivals, as a multiple of the setting's capacity.
    pub load: f64,
    /// C, as a multiple of the setting's.
    pub workers: f64,
    /// S, as a multiple of the setting's.
    pub slowness: f64,
    /// Whether the server turns away every request at once.
    pub is_down: bool,
    /// Whether it is a cold start or a fault, after which recovery may take longer.
    pub is_hard: bool,
}

/// How a scenario differs from plain requests that are refused at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Twist {
    /// It does not.
    None,
    /// A tenth of the requests take eleven times as long as the rest.
    Mixed,
    /// Requests weigh 1, 2 or 8, and take that many workers.
    Weights,
    /// Requests wait in the queue for up to 5 S.
    Queue,
    /// The same, and one of four keys sends 70% of them.
    Keys,
    /// The same, and a fifth of them have a high priority.
    Priorities,
    /// 4 C clients each ask again when they are answered, and S after they are refused.
    ClosedLoop,
    /// A request times out after 6 S, and the server works on.
    Outlives,
    /// The server turns away at once what it has no worker for.
    Rejects,
    /// The server stops for the first 200 ms of every 5 s.
    Pauses,
}

impl Twist {
    /// When the server goes on, if it has stopped at `now`.
    pub(super) fn pause_at(self, now: f64) -> Option<f64> {
        Some((now / 5.0).floor() * 5.0 + 0.2)
            .filter(|&end| self == Self::Pauses && now >= 5.0 && now < end)
    }
}

/// How the server's workers serve more requests than their number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Discipline {
    /// All run at once, and each is slower.
    ProcessorSharing,
    /// The rest wait for a worker.
    FirstComeFirstServed,
}

impl Phase {
    /// A phase of a server that is well.
    pub fn new(seconds: f64, load: f64) -> Self {
        Self { seconds, load, workers: 1.0, slowness: 1.0, is_down: false, is_hard: true }
    }
}

/// One run's script.
#[derive(Clone, Debug)]
pub struct Scenario {
    /// For tables.
    pub name: &'static str,
    /// Its server.
    pub setting: Setting,
    /// The first limit.
    pub start: usize,
    /// In order.
    pub phases: Vec<Phase>,
    /// What else is special.
    pub twist: Twist,
    /// The gates in front of the server.
    pub fleet: Fleet,
}

impl Scenario {
    /// The time of an arrival that would come `gap` seconds after `now` at a load of 1.
    ///
    /// Each phase uses up the gap at its own load. Otherwise the last gap of a quiet phase would
    /// leave the start of a busy one without any arrivals.
    pub(super) fn next_arrival(&self, now: f64, mut gap: f64) -> f64 {
        let mut end = 0.0;
        for phase in &self.phases {
            let (start, load) = (now.max(end), phase.load + self.fleet.ungated);
            end += phase.seconds;
            if start + gap / load < end {
                return start + gap / load;
            }
            gap -= (end - start).max(0.0) * load;
        }
        f64::INFINITY
    }
}

/// The seconds within which the gates start, and the second at which a latecomer does.
pub(super) const STARTS: f64 = 8.0;
const LATE_START: f64 = 200.0;

/// The gates in front of a server.
#[derive(Clone, Copy, Debug)]
pub struct Fleet {
    /// How many there are.
    pub gates: usize,
    /// The server's.
    pub discipline: Discipline,
    /// The most seconds by which two gates' clocks differ.
    pub skew: f64,
    /// Further arrivals that pass no gate, as a multiple of the capacity.
    pub ungated: f64,
    /// The least busy gate's load, as a share of the busiest one's.
    pub least_load: f64,
    /// Whether the last gate starts long after the others.
    pub has_latecomer: bool,
}

impl Fleet {
    /// One gate alone.
    pub const ONE: Self = Self {
        gates: 1,
        discipline: Discipline::ProcessorSharing,
        skew: 0.1,
        ungated: 0.0,
        least_load: 1.0,
        has_latecomer: false,
    };

    pub(super) fn start_of(self, gate: usize, chance: f64) -> f64 {
        match gate {
            0 => 0.0,
            _ if self.has_latecomer && gate == self.gates - 1 => LATE_START,
            _ => STARTS * chance,
        }
    }

    pub(super) fn load_of(self, gate: usize) -> f64 {
        1.0 - (1.0 - self.least_load) * gate as f64 / (self.gates - 1).max(1) as f64
    }

    /// The seconds that it has to recover from a start or a fault.
    pub fn recovery(self) -> f64 {
        if self.gates <= 10 { 60.0 } else { 90.0 }
    }

    /// The highest mean latency that meets the target.
    pub fn latency(self) -> f64 {
        match self.gates {
            ..=10 if self.ungated > 0.0 => 2.0,
            ..=10 => 1.6,
            _ => 2.3,
        }
    }
}

/// Every scenario, for one setting. The first eight are those with targets.
pub fn all(setting: Setting) -> Vec<Scenario> {
    let at = Phase::new;
    let then = |seconds, load| Phase { is_hard: false, ..at(seconds, load) };
    let fault = |workers, slowness| {
        vec![at(60.0, 0.7), Phase { workers, slowness, ..at(120.0, 0.7) }, then(120.0, 0.7)]
    };
    let plain = |name, phases| Scenario {
        name,
        setting,
        start: 20,
        phases,
        twist: Twist::None,
        fleet: Fleet::ONE,
    };
    let twisted = |name, twist, phases| Scenario { twist, ..plain(name, phases) };
    let shrinks = || vec![at(60.0, 2.0), Phase { workers: 0.5, ..at(60.0, 2.0) }, then(60.0, 2.0)];
    let large = Setting { workers: 10.0 * setting.workers, ..setting };
    vec![
        plain("overload", vec![at(600.0, 2.0)]),
        Scenario {
            start: 5 * setting.workers as usize,
            ..plain("overload from 5 C", vec![at(600.0, 2.0)])
        },
        plain("drift", vec![at(1800.0, 1.1)]),
        plain("slowdown", fault(1.0, 3.0)),
        plain("lost workers", fault(0.25, 1.0)),
        twisted("healthy", Twist::Mixed, vec![at(600.0, 0.5)]),
        Scenario { setting: large, start: 8, ..plain("low start", vec![then(120.0, 0.8)]) },
        plain("spike", vec![at(60.0, 0.5), then(600.0, 0.01), then(60.0, 5.0)]),
        twisted("weights", Twist::Weights, shrinks()),
        twisted("waiting queue", Twist::Queue, shrinks()),
        twisted("keys", Twist::Keys, shrinks()),
        twisted("priorities", Twist::Priorities, shrinks()),
        twisted("closed loop", Twist::ClosedLoop, shrinks()),
        twisted("work outlives its timeout", Twist::Outlives, fault(0.15, 1.0)),
        twisted("server rejects", Twist::Rejects, shrinks()),
    ]
}

/// A healthy service with a fault that passes by itself. The limit starts at 100, and should stay
/// near that.
pub fn blips(setting: Setting) -> [Scenario; 2] {
    let scenario = |name, twist, phases| Scenario {
        name,
        setting,
        start: 100,
        phases,
        twist,
        fleet: Fleet::ONE,
    };
    let down = Phase { is_down: true, ..Phase::new(2.0, 0.7) };
    [
        scenario("stops for 200 ms every 5 s", Twist::Pauses, vec![Phase::new(300.0, 0.5)]),
        scenario(
            "2 s of overloads",
            Twist::None,
            vec![Phase::new(60.0, 0.7), down, Phase::new(60.0, 0.7)],
        ),
    ]
}
