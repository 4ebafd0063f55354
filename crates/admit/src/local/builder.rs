//! Settings, and the check that they agree.

use std::{any::TypeId, error::Error, fmt, marker::PhantomData};

use super::{
    config::Config,
    engine::{Engine, Keyring},
};
use crate::{Clock, Gate, Key, Rate, RateError};

/// The settings of a new gate, from [`Gate::builder`].
///
/// ```
/// let gate = admit::Gate::builder(8).name("db").floor(1).ceiling(64).max_waiting(100).build()?;
/// assert_eq!(gate.set_limit(1000), 64);
/// # Ok::<(), admit::ConfigError>(())
/// ```
#[must_use = "a builder makes no gate until `build` is called"]
pub struct Builder<K = ()> {
    config: Config,
    key: PhantomData<fn(K) -> K>,
}

impl Gate {
    /// Starts a gate that needs more settings than its limit.
    pub fn builder(limit: usize) -> Builder {
        Builder { config: Config::new(limit), key: PhantomData }
    }
}

impl Builder {
    /// Gives the gate keys, and caps the units that each key may hold.
    ///
    /// Busy keys get equal shares of the gate. For those shares with no cap, pass
    /// [`UNLIMITED`](crate::UNLIMITED).
    pub fn per_key<K: Key>(self, cap: usize) -> Builder<K> {
        Builder { config: Config { per_key: cap, ..self.config }, key: PhantomData }
    }
}

impl<K: Key> Builder<K> {
    /// Names the gate, for its metrics, its events and its `Debug` output.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.config.name = Some(name.into());
        self
    }

    /// The lowest limit that [`Gate::set_limit`] applies. The default is 0.
    pub fn floor(mut self, floor: usize) -> Self {
        self.config.floor = floor;
        self
    }

    /// The highest limit that [`Gate::set_limit`] applies. The default is
    /// [`UNLIMITED`](crate::UNLIMITED).
    pub fn ceiling(mut self, ceiling: usize) -> Self {
        self.config.ceiling = ceiling;
        self
    }

    /// Has the gate find its own limit, from the starting one, between the floor and the ceiling.
    ///
    /// Tell it how each request went with [`Permit::record`](crate::Permit::record). It looks for
    /// the limit at which the backend stays busy, and requests take about 1.3 times as long as they
    /// do without load. The limit never goes below 1. Under lasting overload, the gate lowers the
    /// limit for a moment about every 16 s, to see how latency responds.
    ///
    /// Gates in front of the same backend do that at the same moment of the wall clock, so their
    /// hosts' clocks should agree to within about 100 ms.
    ///
    /// [`Gate::set_limit`] then sets an upper bound, which starts as the ceiling.
    /// [`TooLarge`](crate::Reason::TooLarge) is judged against that bound, and an idle gate admits
    /// one request that fits it, whatever the limit. Each acquire and release takes the gate's
    /// lock.
    ///
    /// ```
    /// let gate = admit::Gate::builder(20).floor(2).ceiling(1000).adaptive().build()?;
    /// let mut permit = gate.acquire().weight(63).now()?;
    /// permit.record(admit::Outcome::Success);
    /// assert_eq!(gate.limit(), 20);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn adaptive(mut self) -> Self {
        self.config.wanted.adaptive = true;
        self
    }

    /// Sets what the wall clock shows as the gate is built, so that a test knows an adaptive gate's
    /// probe times.
    pub fn wall_time(mut self, since_1970: std::time::Duration) -> Self {
        self.config.wall_time = Some(since_1970);
        self
    }

    /// Sets how many requests may wait. By default there is no bound, and with 0 nobody waits.
    ///
    /// When the queue is full, the request with the lowest priority is refused with
    /// [`QueueFull`](crate::Reason::QueueFull). Within that priority, it is the newest request of
    /// the key that has the most waiters. That may be the request that has just arrived.
    pub fn max_waiting(mut self, max_waiting: usize) -> Self {
        self.config.max_waiting = max_waiting;
        self
    }

    /// Adds a rate, which bounds what starts in any span of its period. A gate has at most 8.
    ///
    /// A request gets its units and its charges to all the rates together, or nothing. A charge is
    /// spent: dropping the permit does not give it back, and only
    /// [`settle`](crate::Permit::settle) changes it. A request that is refused or cancelled costs
    /// nothing.
    ///
    /// With a rate [for each key](Rate::per_key), the gate remembers a key until its charges have
    /// expired. It does so for at most 100,000 keys, and a further key waits for one of them to go.
    /// On a gate without keys, such a rate counts all requests as one key.
    ///
    /// ```
    /// use admit::{Gate, Reason};
    ///
    /// let gate = Gate::builder(20).rate("2/min".parse()?).build()?;
    /// drop((gate.try_acquire()?, gate.try_acquire()?));
    ///
    /// let refusal = gate.try_acquire().unwrap_err();
    /// assert_eq!(refusal.reason(), Reason::RateLimited);
    /// assert!(refusal.retry_after().is_some());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn rate(mut self, rate: Rate) -> Self {
        self.config.rates.push(rate);
        self
    }

    /// Chooses the clock for timeouts, deadlines and rates. The default is [`Clock::Auto`].
    pub fn clock(mut self, clock: Clock) -> Self {
        self.config.clock = clock;
        self
    }

    /// Records who holds each permit, for [`Gate::holders`] and for a drain that times out.
    ///
    /// Like metrics and tracing, this makes each acquire and release take the gate's lock and read
    /// the clock.
    pub fn track_holders(mut self) -> Self {
        self.config.wanted.holders = true;
        self
    }

    /// Reports to the `metrics` recorder that is installed when [`build`](Self::build) is called.
    ///
    /// Every series has the label `gate`, so the gate needs a [`name`](Self::name). No series is
    /// labelled with a key. Gates that share a name share their series.
    ///
    /// Prometheus's exporter reports the histograms as summaries, unless it is given buckets.
    ///
    /// An exporter may drop the series of a gate that is idle, as Prometheus's does with
    /// `idle_timeout`. They come back when the gate is next used.
    ///
    /// | series | type | meaning |
    /// |---|---|---|
    /// | `admit_limit` | gauge | the limit in force; infinity if there is none |
    /// | `admit_in_use`, `admit_waiting` | gauge | as in [`Stats`](crate::Stats) |
    /// | `admit_admitted_total`, `admit_queued_total` | counter | as in `Stats` |
    /// | `admit_cancelled_total` | counter | as in `Stats` |
    /// | `admit_refused_total` | counter | refusals, with the label `reason` |
    /// | `admit_wait_seconds` | histogram | the wait of each admission (even 0) or refused waiter |
    /// | `admit_hold_seconds` | histogram | time from admission to release |
    /// | `admit_rate_amount` | gauge | a rate's amount; infinity once the rate is removed |
    /// | `admit_rate_used` | gauge | what counted against it at the gate's last event |
    ///
    /// The last two have the labels `unit` (empty for admissions), `period_seconds` and `per_key`.
    /// A rate for each key has no `admit_rate_used`.
    #[cfg(feature = "metrics")]
    pub fn metrics(mut self) -> Self {
        self.config.wanted.metrics = true;
        self
    }

    /// Emits `tracing` events with the target `admit`, in the caller's span. Each has the field
    /// `gate`, which is the gate's [`name`](Self::name).
    ///
    /// | message | level | fields |
    /// |---|---|---|
    /// | `waited` | debug | `seconds`, `admitted` |
    /// | `refused` | debug | `reason`, `key_limited` |
    /// | `resized` | info | `old`, `new` |
    /// | `adapted` | debug | `old`, `new` |
    /// | `paused` | info | `of_key`, and `seconds` if it has an end |
    /// | `resumed` | info | `of_key`; a pause that ends by itself gives no event |
    /// | `closed` | info | |
    #[cfg(feature = "tracing")]
    pub fn tracing(mut self) -> Self {
        self.config.wanted.tracing = true;
        self
    }

    /// Makes the gate.
    ///
    /// # Errors
    ///
    /// Unless `floor <= limit <= ceiling`, an adaptive gate starts above 0, a gate with metrics has
    /// a name, and [`Gate::set_rates`] would accept the rates.
    pub fn build(self) -> Result<Gate<K>, ConfigError> {
        if let Some(contradiction) = Contradiction::find(&self.config) {
            return Err(ConfigError(contradiction));
        }
        // The key `()` has one value, so it needs no table: its cap is the sole lane's.
        let keys = (TypeId::of::<K>() != TypeId::of::<()>()).then(Keyring::new::<K>);
        Ok(Gate::from_shared(Engine::new(self.config, keys)))
    }
}

impl<K> Clone for Builder<K> {
    fn clone(&self) -> Self {
        Self { config: self.config.clone(), key: PhantomData }
    }
}

impl<K> fmt::Debug for Builder<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Builder").field(&self.config).finish()
    }
}

/// A [`Builder`]'s settings contradict each other, or one of its rates is not allowed.
///
/// ```
/// let error = admit::Gate::builder(100).ceiling(64).build().unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     "the limit 100 is above the ceiling 64; lower the limit or raise the ceiling",
/// );
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConfigError(Contradiction);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Contradiction {
    FloorAboveCeiling { floor: usize, ceiling: usize },
    LimitBelowFloor { limit: usize, floor: usize },
    LimitAboveCeiling { limit: usize, ceiling: usize },
    AdaptiveFromZero,
    MetricsWithoutName,
    BadRate(RateError),
}

impl Contradiction {
    fn find(config: &Config) -> Option<Self> {
        let Config { limit, floor, ceiling, .. } = *config;
        if floor > ceiling {
            Some(Self::FloorAboveCeiling { floor, ceiling })
        } else if limit < floor {
            Some(Self::LimitBelowFloor { limit, floor })
        } else if limit > ceiling {
            Some(Self::LimitAboveCeiling { limit, ceiling })
        } else if config.wanted.adaptive && limit == 0 {
            Some(Self::AdaptiveFromZero)
        } else if config.wanted.metrics && config.name.is_none() {
            Some(Self::MetricsWithoutName)
        } else {
            Rate::check_all(&config.rates).err().map(Self::BadRate)
        }
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Contradiction::BadRate(error) => error.fmt(f),
            Contradiction::MetricsWithoutName => f.write_str(
                "metrics are labelled with the gate's name, and it has none; call `name`",
            ),
            Contradiction::AdaptiveFromZero => f.write_str(
                "an adaptive gate cannot start at the limit 0; \
                 start higher, and stop it with `pause`",
            ),
            Contradiction::FloorAboveCeiling { floor, ceiling } => write!(
                f,
                "the floor {floor} is above the ceiling {ceiling}; \
                 lower the floor or raise the ceiling"
            ),
            Contradiction::LimitBelowFloor { limit, floor } => write!(
                f,
                "the limit {limit} is below the floor {floor}; raise the limit or lower the floor"
            ),
            Contradiction::LimitAboveCeiling { limit, ceiling } => write!(
                f,
                "the limit {limit} is above the ceiling {ceiling}; \
                 lower the limit or raise the ceiling"
            ),
        }
    }
}

impl Error for ConfigError {}
