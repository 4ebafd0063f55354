//! What a gate has been told about one key.

/// The greatest share that a key can have.
pub const MAX_SHARE: u32 = 1000;

/// A key's own cap and share, from [`Gate::key_settings`](crate::Gate::key_settings).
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
}

/// [`KeySettings`] without the key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRule {
    /// Overrides the gate's cap for each key.
    pub limit: Option<usize>,
    /// From 1 to [`MAX_SHARE`].
    pub share: u32,
}

impl Default for KeyRule {
    fn default() -> Self {
        Self { limit: None, share: 1 }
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

    pub(crate) fn of<K>(self, key: K) -> KeySettings<K> {
        KeySettings { key, limit: self.limit, share: self.share }
    }
}
