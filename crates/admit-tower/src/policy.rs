//! How a request to a service becomes a request to the gate. All layers share these options.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use admit::{AnyGate, AnyPermit, Gate, GateId, Key, Priority, rate::Costs};

use crate::{
    SharedPermit,
    nesting::{find_outer, is_enclosed},
    timing::{Timing, now},
    waiting::{Approach, Stage},
};

pub(crate) type Choose<Head, T> = Arc<dyn Fn(&Head) -> T + Send + Sync>;

/// A layer's gate, and how to choose a request's key.
enum Target<Head, K> {
    InProcess(Gate<K>, Choose<Head, K>),
    Any(AnyGate, Option<Choose<Head, String>>),
}

pub(crate) struct Policy<Head, K> {
    target: Target<Head, K>,
    /// The target, and the gates that it is made of.
    gates: Vec<GateId>,
    pub(crate) weight: Option<Choose<Head, usize>>,
    pub(crate) costs: Option<Choose<Head, Costs>>,
    pub(crate) priority: Option<Choose<Head, Priority>>,
    pub(crate) bypass: Option<Choose<Head, bool>>,
    pub(crate) deadline: Option<Choose<Head, Option<Instant>>>,
    pub(crate) timeout: Duration,
    pub(crate) no_wait: bool,
    pub(crate) outer_timeout: Option<Duration>,
    pub(crate) min_remaining: Duration,
    pub(crate) stops_on_lost_lease: bool,
}

impl<Head, K: Key> Policy<Head, K> {
    pub(crate) fn in_process(gate: Gate<K>, key: Choose<Head, K>) -> Self {
        Self::new(vec![GateId::of(&gate)], Target::InProcess(gate, key))
    }

    pub(crate) fn any(gate: AnyGate, key: Option<Choose<Head, String>>) -> Self {
        Self::new(gate.list_gates(), Target::Any(gate, key))
    }

    fn new(gates: Vec<GateId>, target: Target<Head, K>) -> Self {
        Self {
            target,
            gates,
            weight: None,
            costs: None,
            priority: None,
            bypass: None,
            deadline: None,
            timeout: admit::http::TIMEOUT,
            no_wait: false,
            outer_timeout: None,
            min_remaining: Duration::ZERO,
            stops_on_lost_lease: true,
        }
    }

    /// A permit for a request that no option can affect, if the gate has a unit free and needs no
    /// lock to give it. The request must have no permit in its extensions.
    #[inline(always)]
    pub(crate) fn admit_at_once(&self) -> Option<AnyPermit> {
        let Target::InProcess(gate, _) = &self.target else { return None };
        // A priority matters only in the queue. Costs matter only to a gate that has a rate, and
        // such a gate has no fast path.
        let is_plain = self.bypass.is_none() && self.weight.is_none() && self.deadline.is_none();
        (is_plain && !is_enclosed()).then(|| gate.try_fast_path())?.map(AnyPermit::from)
    }

    /// Starts a request on its way through the gate. `permit` is the one in its extensions.
    #[inline(always)]
    pub(crate) fn approach(
        &self,
        head: &Head,
        permit: Option<&SharedPermit>,
        label: Option<impl fmt::Display>,
    ) -> (Approach<K>, Timing) {
        if self.bypass.as_ref().is_some_and(|bypass| bypass(head)) {
            return (Approach::at(Stage::Bypassed), Timing::default());
        }
        let (outer, held) = find_outer(permit, &self.gates).unzip();
        let weight = self.weight.as_ref().map_or(1, |weight| weight(head));
        let priority = self.priority.as_ref().map_or(Priority::Normal, |priority| priority(head));
        let deadline = self.deadline.as_ref().and_then(|deadline| deadline(head));
        // The two types of request have the same options.
        macro_rules! with_options {
            ($request:expr) => {{
                let mut request = $request.weight(weight).priority(priority).timeout(self.wait());
                if let Some(deadline) = deadline {
                    request = request.deadline(deadline).min_remaining(self.min_remaining);
                }
                if let Some(costs) = &self.costs {
                    for (unit, cost) in costs(head).iter() {
                        request = request.cost(unit, cost);
                    }
                }
                if let Some(label) = label {
                    request = request.label(label);
                }
                request
            }};
        }
        let stage = match &self.target {
            _ if held.as_ref().is_some_and(|held| held.contains(&self.gates[0])) => {
                Stage::Admitted(None)
            }
            Target::InProcess(gate, key) if self.no_wait => {
                match with_options!(gate.acquire_for(key(head))).into_owned().now() {
                    Ok(permit) => Stage::Admitted(Some(permit.into())),
                    Err(refusal) => Stage::Refused(refusal),
                }
            }
            Target::InProcess(gate, key) => Stage::InProcess(
                with_options!(gate.acquire_for(key(head))).into_owned().into_future(),
            ),
            Target::Any(gate, key) => {
                let request =
                    key.as_ref().map_or_else(|| gate.acquire(), |key| gate.acquire_for(key(head)));
                let request = if self.no_wait { request.no_wait() } else { request };
                Stage::Any(with_options!(request.except_at(held)).into_future())
            }
        };
        let approach = Approach { stage, outer, stops_on_lost_lease: self.stops_on_lost_lease };
        (approach, Timing::on_arrival(deadline, self.outer_timeout))
    }

    /// The longest wait. A request that had spent most of the outer timeout in the queue would time
    /// out however fast the service is, and an adaptive gate would cut its limit for that.
    #[inline]
    fn wait(&self) -> Duration {
        self.outer_timeout.map_or(self.timeout, |outer| self.timeout.min(outer / 2))
    }

    /// Whether `deadline` would end a wait that starts now, before the timeout does.
    pub(crate) fn comes_first(&self, deadline: Instant) -> bool {
        deadline.saturating_duration_since(now()).saturating_sub(self.min_remaining) <= self.wait()
    }
}

impl<Head, K> Clone for Policy<Head, K> {
    fn clone(&self) -> Self {
        Self {
            target: match &self.target {
                Target::InProcess(gate, key) => Target::InProcess(gate.clone(), key.clone()),
                Target::Any(gate, key) => Target::Any(gate.clone(), key.clone()),
            },
            gates: self.gates.clone(),
            weight: self.weight.clone(),
            costs: self.costs.clone(),
            priority: self.priority.clone(),
            bypass: self.bypass.clone(),
            deadline: self.deadline.clone(),
            ..*self
        }
    }
}

impl<Head, K> fmt::Debug for Policy<Head, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gate: &dyn fmt::Debug = match &self.target {
            Target::InProcess(gate, _) => gate,
            Target::Any(gate, _) => gate,
        };
        f.debug_struct("Policy")
            .field("gate", gate)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}

/// The builder methods of a layer whose closures see a `$head`, and that has `policy_mut`.
macro_rules! options {
    ($head:ty) => {
        /// The longest wait for a permit. The default is 500 ms; zero sheds at once.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.policy_mut().timeout = timeout;
            self
        }

        /// Refuses a request that cannot start now, whatever the [`timeout`](Self::timeout).
        ///
        /// The refusal then gives the cause, such as [`RateLimited`](admit::Reason::RateLimited) or
        /// `Full`. With a timeout of zero, it is `TimedOut`.
        pub fn no_wait(mut self) -> Self {
            self.policy_mut().no_wait = true;
            self
        }

        /// Tells the layer of a timeout that is applied outside it, such as tonic's
        /// `Server::timeout`.
        ///
        /// Such a timeout just drops the request, as a caller that hangs up does. Without this
        /// setting, an adaptive gate judges such a drop by [how long the request
        /// ran](admit::Outcome::Abandoned). With it, exactly the drops at that timeout are
        /// overloads. No request then waits for more than half of the time, so each has the rest to
        /// run in.
        pub fn outer_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.policy_mut().outer_timeout = Some(timeout);
            self
        }

        /// Lets a request run on when its lease on a cluster gate is lost, although it then no
        /// longer counts towards the limit.
        ///
        /// By default the layer ends such a request. One that has no response yet gets a failure,
        /// and a response's body ends with an error.
        pub fn continue_on_lost_lease(mut self) -> Self {
            self.policy_mut().stops_on_lost_lease = false;
            self
        }

        /// Chooses each request's weight. The default is 1.
        pub fn weight(mut self, weight: impl Fn(&$head) -> usize + Send + Sync + 'static) -> Self {
            self.policy_mut().weight = Some(std::sync::Arc::new(weight));
            self
        }

        /// Gives each request's costs, for the gate's [rates](admit::Rate), as in
        /// `|_| [("tokens", 1200)]`. They are estimates, which the service can
        /// [settle](crate::SharedPermit::settle).
        pub fn costs<Costs, Unit>(
            mut self,
            costs: impl Fn(&$head) -> Costs + Send + Sync + 'static,
        ) -> Self
        where
            Costs: IntoIterator<Item = (Unit, u64)>,
            Unit: AsRef<str>,
        {
            let collect = move |head: &$head| costs(head).into_iter().collect();
            self.policy_mut().costs = Some(std::sync::Arc::new(collect));
            self
        }

        /// Chooses each request's priority.
        pub fn priority(
            mut self,
            priority: impl Fn(&$head) -> admit::Priority + Send + Sync + 'static,
        ) -> Self {
            self.policy_mut().priority = Some(std::sync::Arc::new(priority));
            self
        }

        /// Lets requests such as health checks go around the gate, uncounted, even once it is
        /// closed.
        pub fn bypass(mut self, bypass: impl Fn(&$head) -> bool + Send + Sync + 'static) -> Self {
            self.policy_mut().bypass = Some(std::sync::Arc::new(bypass));
            self
        }

        /// Finds each request's deadline, if it has one.
        pub fn deadline(
            mut self,
            deadline: impl Fn(&$head) -> Option<std::time::Instant> + Send + Sync + 'static,
        ) -> Self {
            self.policy_mut().deadline = Some(std::sync::Arc::new(deadline));
            self
        }

        /// Refuses a request that has less than this left before its deadline.
        pub fn min_remaining(mut self, min_remaining: std::time::Duration) -> Self {
            self.policy_mut().min_remaining = min_remaining;
            self
        }
    };
}
pub(crate) use options;
