//! A request's options.

use std::time::Instant;

use super::{
    Failure, Time,
    text::{MAX_KEY, MAX_LABEL, check_text},
};
use crate::{Clock, time::Budget};

/// What a request asks for. Its times follow the system's clock.
#[derive(Clone, Debug)]
pub struct Terms {
    /// At least 1.
    pub weight: usize,
    /// A request with no key has no cap.
    pub key: Option<String>,
    /// For whoever reads the status.
    pub label: Option<String>,
    /// The time options.
    pub budget: Budget,
}

impl Terms {
    /// One unit.
    pub fn new(key: Option<String>) -> Self {
        Self { weight: 1, key, label: None, budget: Budget::default() }
    }

    /// Checks the texts.
    pub fn check(&self) -> Result<(), Failure> {
        check_text("key", self.key.as_deref().unwrap_or_default(), MAX_KEY)?;
        check_text("label", self.label.as_deref().unwrap_or_default(), MAX_LABEL)
    }

    /// When a wait that starts now ends, if ever.
    pub fn end_of_wait(&self) -> Option<Instant> {
        self.budget.end_of_wait(Clock::System)
    }

    /// What the clock means for a wait that ends at `end`.
    pub fn time(&self, end: Option<Instant>) -> Time {
        self.budget.in_line(Clock::System, end)
    }
}

/// The option methods of a request that has a field `terms`.
#[doc(hidden)]
#[macro_export]
macro_rules! __request_options {
    () => {
        /// The units to take, whole or not at all. The default is 1, and 0 is taken as 1.
        pub fn weight(mut self, weight: usize) -> Self {
            self.terms.weight = weight.max(1);
            self
        }

        /// The longest wait. With zero, the request never joins the line.
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self.terms.budget.timeout = Some(timeout);
            self
        }

        /// When the caller's budget ends, by the system's clock; see [`admit::Request::deadline`].
        pub fn deadline(mut self, deadline: impl Into<std::time::Instant>) -> Self {
            self.terms.budget.deadline = Some(deadline.into());
            self
        }

        /// What must be left before the deadline for a permit to be of use.
        pub fn min_remaining(mut self, min_remaining: std::time::Duration) -> Self {
            self.terms.budget.min_remaining = min_remaining;
            self
        }

        /// Says what the permit is for: at most 200 bytes, with no control characters.
        pub fn label(mut self, label: impl std::fmt::Display) -> Self {
            self.terms.label = Some(label.to_string());
            self
        }
    };
}
