//! What a gate has been told about one key.

use std::time::Duration;

use super::PausedUntil;

/// The greatest share that a key can have.
pub const MAX_SHARE: u32 = 1000;

/// A key's own cap, share and pause, from [`Gate::key_settings`](crate::Gate::key_settings).
///
/// ```
/// let gate = admit::Gate::builder(12).per_key(8).build()?;
/// gate.set_key_share("acme", 3);
///
/// let acme = &gate.key_settings()[0];
/// assert_eq!((acme.key, acme.limit, acme.share), ("acme", None, 3));
/// # Ok::<(), admit::ConfigError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct KeySettings<K = String> {
    /// The key.
    pub key: K,
    /// Its own cap, or `None` if it has the gate's cap for each key. With serde, a cap of
    /// [`UNLIMITED`](crate::UNLIMITED) is the text `unlimited`.
    #[cfg_attr(feature = "serde", serde(with = "crate::vocabulary::serde_forms::own_bound"))]
    pub limit: Option<usize>,
    /// Its share, from 1 to 1,000.
    pub share: u32,
    /// Whether the key is paused.
    #[cfg_attr(feature = "serde", serde(default))]
    pub paused: bool,
    /// How much is left of its pause, if that has an end.
    #[cfg_attr(feature = "serde", serde(default, rename = "paused_for_seconds"))]
    #[cfg_attr(
        feature = "serde",
        serde(with = "crate::vocabulary::serde_forms::optional_seconds")
    )]
    pub paused_for: Option<Duration>,
}

/// [`KeySettings`] without the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRule {
    /// Overrides the gate's cap for each key.
    pub limit: Option<usize>,
    /// From 1 to [`MAX_SHARE`].
    pub share: u32,
    /// When the key's pause ends.
    pub paused_until: PausedUntil,
}

impl Default for KeyRule {
    fn default() -> Self {
        Self { limit: None, share: 1, paused_until: PausedUntil::NOT_PAUSED }
    }
}

impl KeyRule {
    /// The nearest share that is allowed.
    pub fn clamp_share(share: u32) -> u32 {
        share.clamp(1, MAX_SHARE)
    }

    /// A key with the default rule is not remembered.
    pub(crate) fn is_default(self) -> bool {
        self == Self::default()
    }

    /// Whether it has a pause, for a gate that takes a pause away as soon as it has ended.
    #[inline(always)]
    pub(crate) fn is_paused(self) -> bool {
        self.paused_until != PausedUntil::NOT_PAUSED
    }

    /// The rule without a pause that has ended.
    pub(crate) fn at(self, now: u64) -> Self {
        let lasts = self.paused_until.is_paused(now);
        Self {
            paused_until: if lasts { self.paused_until } else { PausedUntil::NOT_PAUSED },
            ..self
        }
    }

    /// What to show of it at the time `now`, if anything.
    pub(crate) fn of<K>(self, key: K, now: u64) -> Option<KeySettings<K>> {
        let Self { limit, share, paused_until } = self;
        let (paused, paused_for) = (paused_until.is_paused(now), paused_until.left(now));
        (!self.at(now).is_default()).then_some(KeySettings {
            key,
            limit,
            share,
            paused,
            paused_for,
        })
    }
}
