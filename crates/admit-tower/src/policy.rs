//! How a request to a service becomes a request to the gate. All layers share these options.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use admit::{Gate, Key, Priority, Request};

/// Long enough to ride out a burst, and short enough that a client has not given up.
const DEFAULT_TIMEOUT: Duration = Duration::from_millis(500);

pub(crate) type Choose<Head, T> = Arc<dyn Fn(&Head) -> T + Send + Sync>;

pub(crate) struct Policy<Head, K> {
    pub(crate) gate: Gate<K>,
    key: Choose<Head, K>,
    pub(crate) weight: Option<Choose<Head, usize>>,
    pub(crate) priority: Option<Choose<Head, Priority>>,
    pub(crate) bypass: Option<Choose<Head, bool>>,
    pub(crate) deadline: Option<Choose<Head, Option<Instant>>>,
    pub(crate) timeout: Duration,
    pub(crate) min_remaining: Duration,
}

impl<Head, K: Key> Policy<Head, K> {
    pub(crate) fn new(gate: Gate<K>, key: Choose<Head, K>) -> Self {
        let (timeout, min_remaining) = (DEFAULT_TIMEOUT, Duration::ZERO);
        Self {
            gate,
            key,
            weight: None,
            priority: None,
            bypass: None,
            deadline: None,
            timeout,
            min_remaining,
        }
    }

    /// The request to the gate, and its deadline. `None` if it bypasses the gate.
    #[inline(always)]
    pub(crate) fn request(&self, head: &Head) -> Option<(Request<'static, K>, Option<Instant>)> {
        if self.bypass.as_ref().is_some_and(|bypass| bypass(head)) {
            return None;
        }
        let mut request = self.gate.acquire_for((self.key)(head)).timeout(self.timeout);
        if let Some(weight) = &self.weight {
            request = request.weight(weight(head));
        }
        if let Some(priority) = &self.priority {
            request = request.priority(priority(head));
        }
        let deadline = self.deadline.as_ref().and_then(|deadline| deadline(head));
        if let Some(deadline) = deadline {
            request = request.deadline(deadline).min_remaining(self.min_remaining);
        }
        Some((request.into_owned(), deadline))
    }

    /// Whether `deadline` would end a wait that starts now, before the timeout does.
    pub(crate) fn comes_first(&self, deadline: Instant) -> bool {
        deadline.saturating_duration_since(now()).saturating_sub(self.min_remaining) <= self.timeout
    }
}

/// The time as a gate with the default clock sees it.
pub(crate) fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

impl<Head, K> Clone for Policy<Head, K> {
    fn clone(&self) -> Self {
        Self {
            gate: self.gate.clone(),
            key: self.key.clone(),
            weight: self.weight.clone(),
            priority: self.priority.clone(),
            bypass: self.bypass.clone(),
            deadline: self.deadline.clone(),
            ..*self
        }
    }
}

impl<Head, K> fmt::Debug for Policy<Head, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Policy")
            .field("gate", &self.gate)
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

        /// Chooses each request's weight. The default is 1.
        pub fn weight(mut self, weight: impl Fn(&$head) -> usize + Send + Sync + 'static) -> Self {
            self.policy_mut().weight = Some(std::sync::Arc::new(weight));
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

        /// Lets requests such as health checks go around the gate, uncounted, even once it is closed.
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
