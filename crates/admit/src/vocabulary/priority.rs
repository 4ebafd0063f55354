//! Who goes first.

/// How urgent a request is. A higher priority is served first, and is the last to be refused when
/// the queue is full.
///
/// Priorities are strict. While higher ones keep the gate full, lower ones wait.
///
/// ```
/// use admit::{Gate, Priority};
///
/// let gate = Gate::new(1);
/// let permit = gate.acquire().priority(Priority::High).now()?;
/// assert!(Priority::Low < Priority::default());
/// # Ok::<(), admit::Refusal>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
// Wide, so that a request has no padding and stays in registers.
#[repr(u32)]
pub enum Priority {
    /// Background work, which runs when nothing else waits.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Ahead of ordinary work.
    High,
    /// Ahead of everything. It is still bound by the limit.
    Critical,
}

impl Priority {
    /// From the lowest to the highest. A priority is stored as its place here.
    #[doc(hidden)]
    pub const ALL: [Self; 4] = [Self::Low, Self::Normal, Self::High, Self::Critical];
    pub(crate) const COUNT: usize = Self::ALL.len();

    /// Its name in lower case, as in JSON and on the command line.
    pub fn as_str(self) -> &'static str {
        ["low", "normal", "high", "critical"][self as usize]
    }
}
