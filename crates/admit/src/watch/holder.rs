//! One row of the answer to "who holds what".

use std::{fmt, panic::Location, time::Duration};

/// A permit or an uncollected grant, from [`Gate::holders`](crate::Gate::holders).
///
/// ```
/// let gate = admit::Gate::builder(4).track_holders().build()?;
/// let permit = gate.acquire().weight(2).label("nightly export").now()?;
///
/// let holder = &gate.holders()[0];
/// assert_eq!((holder.label.as_deref(), holder.weight), (Some("nightly export"), 2));
/// println!("{holder}"); // "nightly export" at src/main.rs:2:19, weight 2, held for 4µs
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Holder {
    /// What was passed to [`Request::label`](crate::Request::label).
    pub label: Option<String>,
    /// Where the request was made. With serde, it is the text `FILE:LINE:COLUMN`.
    #[cfg_attr(
        feature = "serde",
        serde(serialize_with = "crate::vocabulary::serde_forms::as_text")
    )]
    pub location: &'static Location<'static>,
    /// Its units.
    pub weight: usize,
    /// How long it has had them. With serde, it is `age_seconds`.
    #[cfg_attr(
        feature = "serde",
        serde(rename = "age_seconds", with = "crate::vocabulary::serde_forms::seconds")
    )]
    pub age: Duration,
    /// `false` for a grant whose future has not been polled since. An old one has been forgotten.
    pub collected: bool,
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(label) = &self.label {
            write!(f, "{label:?} at ")?;
        }
        let state = if self.collected { "held" } else { "granted but not polled" };
        write!(f, "{}, weight {}, {state} for {:.1?}", self.location, self.weight, self.age)
    }
}
