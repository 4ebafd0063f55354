//! What a request says about itself: where it was made, its label and its costs.

use std::panic::Location;

use crate::{rate::Costs, watch::Origin};

/// It is no larger than an [`Origin`], so costs add nothing to a request that has none.
pub(crate) struct Details {
    location: &'static Location<'static>,
    notes: Notes,
}

enum Notes {
    Label(Box<str>),
    Other(Option<Box<Costed>>),
}

struct Costed {
    label: Option<Box<str>>,
    costs: Costs,
}

impl From<Origin> for Details {
    #[inline(always)]
    fn from(Origin { location, label }: Origin) -> Self {
        Self { location, notes: label.map_or(Notes::Other(None), Notes::Label) }
    }
}

impl Details {
    #[inline(always)]
    pub(crate) fn has_costs(&self) -> bool {
        matches!(self.notes, Notes::Other(Some(_)))
    }

    pub(crate) fn set_label(&mut self, label: Box<str>) {
        match &mut self.notes {
            Notes::Other(Some(costed)) => costed.label = Some(label),
            notes => *notes = Notes::Label(label),
        }
    }

    #[inline]
    pub(crate) fn change_costs(&mut self, change: impl FnOnce(&mut Costs)) {
        if let Notes::Other(Some(costed)) = &mut self.notes {
            return change(&mut costed.costs);
        }
        let mut costed =
            Box::new(Costed { label: self.take().split().0.label, costs: Costs::new() });
        change(&mut costed.costs);
        self.notes = Notes::Other(Some(costed));
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        let notes = std::mem::replace(&mut self.notes, Notes::Other(None));
        Self { location: self.location, notes }
    }

    #[inline(always)]
    pub(crate) fn split(self) -> (Origin, Option<Costs>) {
        let (label, costs) = match self.notes {
            Notes::Label(label) => (Some(label), None),
            Notes::Other(None) => (None, None),
            Notes::Other(Some(costed)) => (costed.label, Some(costed.costs)),
        };
        (Origin { location: self.location, label }, costs)
    }
}
