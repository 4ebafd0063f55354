//! The settings with which a gate was built.

use std::time::Duration;

use crate::{Clock, Rate, UNLIMITED, watch::Wanted};

/// A gate's settings as it was built. The machine has the limit, cap and rates in force.
#[derive(Clone, Debug)]
pub(crate) struct Config {
    pub(crate) name: Option<String>,
    pub(crate) limit: usize,
    pub(crate) floor: usize,
    pub(crate) ceiling: usize,
    pub(crate) max_waiting: usize,
    pub(crate) per_key: usize,
    pub(crate) rates: Vec<Rate>,
    pub(crate) clock: Clock,
    /// The time since 1970 when the gate is built, in place of the system's.
    pub(crate) wall_time: Option<Duration>,
    pub(crate) wanted: Wanted,
}

impl Config {
    pub(crate) fn new(limit: usize) -> Self {
        Self {
            name: None,
            limit,
            floor: 0,
            ceiling: UNLIMITED,
            max_waiting: UNLIMITED,
            per_key: UNLIMITED,
            rates: Vec::new(),
            clock: Clock::Auto,
            wall_time: None,
            wanted: Wanted::default(),
        }
    }

    pub(crate) fn label(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }
}
