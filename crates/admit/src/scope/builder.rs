//! What the builders of all stores have in common.

use super::Call;

/// A store whose gates are found with [`StoreGate::builder`](super::StoreGate::builder).
pub trait Open {
    /// It has the [settings' methods](crate::settings_methods), and those of its store.
    type Builder;

    /// Starts to find or create the gate `name`.
    fn builder(name: String) -> Self::Builder;
}

/// A store that can list the gates in a place, for [`StoreGate::names`](super::StoreGate::names).
pub trait List<Place> {
    /// The sorted names of the gates there.
    fn names(place: Place) -> Call<Vec<String>>;
}

/// Gives a store's builder one method for each setting. `$field` is its field of the type
/// [`Change`](crate::scope::Change).
///
/// ```
/// #[derive(Default)]
/// struct Builder {
///     asked: admit::scope::Change,
/// }
///
/// impl Builder {
///     admit::settings_methods!(asked);
/// }
///
/// assert_eq!(Builder::default().limit(4).asked.limit, Some(4));
/// ```
#[macro_export]
macro_rules! settings_methods {
    ($field:ident) => {
        /// Creates the gate with this limit if it does not exist. If it does, its stored settings
        /// stand, and the gate's `warning` tells of a different value here.
        pub fn limit(mut self, limit: usize) -> Self {
            self.$field.limit = Some(limit);
            self
        }

        /// The cap for each key, if the gate is created. The default is none.
        pub fn per_key(mut self, per_key: usize) -> Self {
            self.$field.per_key = Some(per_key);
            self
        }

        /// Whether keys are served by their shares, if the gate is created; see the gate's
        /// `set_fair`.
        pub fn fair(mut self, fair: bool) -> Self {
            self.$field.fair = Some(fair);
            self
        }

        /// The most requests that may wait, if the gate is created; see the gate's
        /// `set_max_waiting`.
        pub fn max_waiting(mut self, max_waiting: usize) -> Self {
            self.$field.max_waiting = Some(max_waiting);
            self
        }

        /// Creates the gate with these names for its units, if it does not exist; see the gate's
        /// `set_slots`. The limit is the number of names, unless `limit` gives a lower one.
        pub fn slots(mut self, slots: impl IntoIterator<Item: Into<String>>) -> Self {
            self.$field.slots = Some(slots.into_iter().map(Into::into).collect());
            self
        }

        /// Replaces all the settings with which the gate would be created.
        pub fn settings(mut self, settings: $crate::scope::Change) -> Self {
            self.$field = settings;
            self
        }
    };
}
