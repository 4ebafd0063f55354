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
        /// Declares the limit, and creates the gate with it if there is none.
        ///
        /// A declared value that is stricter than the one in force applies at once. A looser one
        /// applies once the gate's present holders and waiters have gone. Declaring the same value
        /// again changes nothing, and no declaration goes past an operator's override, such as
        /// `set_limit`. The gate's `warning` says when a declared value is not in force.
        pub fn limit(mut self, limit: usize) -> Self {
            (self.$field.limit, self.$field.is_declaration) = (Some(limit), true);
            self
        }

        /// Declares the cap for each key. The default is none.
        pub fn per_key(mut self, per_key: usize) -> Self {
            (self.$field.per_key, self.$field.is_declaration) = (Some(per_key), true);
            self
        }

        /// Declares whether keys are served by their shares; see the gate's `set_fair`.
        pub fn fair(mut self, fair: bool) -> Self {
            (self.$field.fair, self.$field.is_declaration) = (Some(fair), true);
            self
        }

        /// Declares the most requests that may wait; see the gate's `set_max_waiting`.
        pub fn max_waiting(mut self, max_waiting: usize) -> Self {
            (self.$field.max_waiting, self.$field.is_declaration) = (Some(max_waiting), true);
            self
        }

        /// Declares the names of the units, and creates the gate with them if there is none; see
        /// the gate's `set_slots`. The limit is the number of names, unless `limit` gives a lower
        /// one.
        pub fn slots(mut self, slots: impl IntoIterator<Item: Into<String>>) -> Self {
            let slots = slots.into_iter().map(Into::into).collect();
            (self.$field.slots, self.$field.is_declaration) = (Some(slots), true);
            self
        }

        /// Declares a rate, and creates the gate with it if there is none. A builder that has rates
        /// declares that they are all: one that the last declaration had, and this one lacks, is
        /// removed.
        pub fn rate(mut self, rate: $crate::Rate) -> Self {
            self.$field.rates.get_or_insert_default().push(rate);
            self.$field.is_declaration = true;
            self
        }

        /// Replaces all the settings of this builder. Unless they are a declaration, they are used
        /// only to create the gate.
        pub fn settings(mut self, settings: $crate::scope::Change) -> Self {
            self.$field = settings;
            self
        }
    };
}
