//! What a request says about itself: where it was made, its label and its costs.

use std::panic::Location;

use crate::{rate::Costs, watch::Origin};

/// A usual request has no notes, and dropping it is then one test.
pub(crate) struct Details {
    location: &'static Location<'static>,
    notes: Option<Box<Notes>>,
}

#[derive(Default)]
struct Notes {
    label: Option<Box<str>>,
    costs: Option<Costs>,
}

impl From<Origin> for Details {
    #[inline(always)]
    fn from(Origin { location, label }: Origin) -> Self {
        Self {
            location,
            notes: label.map(|label| Notes { label: Some(label), costs: None }.into()),
        }
    }
}

impl Details {
    #[inline(always)]
    pub(crate) fn has_costs(&self) -> bool {
        self.notes.as_ref().is_some_and(|notes| notes.costs.is_some())
    }

    pub(crate) fn set_label(&mut self, label: Box<str>) {
        self.notes.get_or_insert_default().label = Some(label);
    }

    #[inline]
    pub(crate) fn change_costs(&mut self, change: impl FnOnce(&mut Costs)) {
        change(self.notes.get_or_insert_default().costs.get_or_insert_default());
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { location: self.location, notes: self.notes.take() }
    }

    #[inline(always)]
    pub(crate) fn split(self) -> (Origin, Option<Costs>) {
        let Notes { label, costs } = self.notes.map(|notes| *notes).unwrap_or_default();
        (Origin { location: self.location, label }, costs)
    }
}
