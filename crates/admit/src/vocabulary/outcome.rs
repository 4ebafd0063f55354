//! How admitted work went.

/// How admitted work went, for [`Permit::record`](crate::Permit::record).
///
/// ```
/// use admit::{Gate, Outcome};
///
/// # fn call_vendor() -> u16 { 200 }
/// let gate = Gate::builder(20).ceiling(1000).adaptive().build()?;
/// let mut permit = gate.try_acquire()?;
/// match call_vendor() {
///     200 => permit.record(Outcome::Success),
///     429 | 503 | 504 => permit.record(Outcome::Overload),
///     _ => {} // says nothing of load
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum Outcome {
    /// It was done, so its time shows how busy the service is.
    Success,
    /// It timed out, or the service turned it away for want of capacity.
    Overload,
    /// It was given up before it finished, and the reason is unknown. That counts as an overload if
    /// it had run for twice as long as work takes without load. Otherwise it says nothing.
    Abandoned,
}
