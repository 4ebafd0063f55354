//! A gate that is not simply in-process: a store, or a combination of other gates.

use std::{fmt, sync::Arc};

use super::{
    Answer, AnyPermit, GateId,
    ask::{Ask, Part},
    both,
    fallback::Fallback,
};
use crate::{
    scope::{AnyStore, Store},
    time::block_on,
};

pub(super) struct Node<G> {
    pub(super) id: GateId,
    pub(super) kind: Kind<G>,
}

pub(super) enum Kind<G> {
    Store(AnyStore),
    Both(G, G),
    Fallback(Fallback<G>),
    #[cfg(feature = "metrics")]
    Metered(super::metered::Metered<G>),
}

impl<G: Part> Node<G> {
    pub(super) async fn acquire(self: Arc<Self>, ask: Ask) -> Answer {
        let weight = ask.terms.weight;
        let parts = match &self.kind {
            Kind::Store(store) => store.acquire(ask.terms).await?.into(),
            Kind::Both(first, second) => both::acquire(first, second, ask).await?,
            Kind::Fallback(fallback) => fallback.acquire(ask).await?,
            #[cfg(feature = "metrics")]
            Kind::Metered(metered) => metered.acquire(ask).await?,
        };
        Ok(AnyPermit::of_node(self.id, weight, parts))
    }

    pub(super) fn acquire_blocking(self: Arc<Self>, mut ask: Ask) -> Answer {
        let (Kind::Store(store), weight) = (&self.kind, ask.terms.weight) else {
            ask.is_blocking = true;
            return block_on(self.acquire(ask));
        };
        Ok(AnyPermit::of_node(self.id, weight, store.acquire_blocking(ask.terms)?.into()))
    }

    pub(super) fn inner(&self) -> Vec<&G> {
        match &self.kind {
            Kind::Store(_) => Vec::new(),
            Kind::Both(first, second) => vec![first, second],
            Kind::Fallback(fallback) => fallback.gates().into(),
            #[cfg(feature = "metrics")]
            Kind::Metered(metered) => vec![metered.gate()],
        }
    }

    #[cfg(feature = "metrics")]
    pub(super) fn last_limit(&self) -> Option<usize> {
        match &self.kind {
            Kind::Store(store) => store.last_limit(),
            Kind::Both(a, b) => a.last_limit().into_iter().chain(b.last_limit()).min(),
            Kind::Fallback(fallback) => fallback.current().last_limit(),
            Kind::Metered(metered) => metered.gate().last_limit(),
        }
    }
}

impl<G: Part> fmt::Debug for Kind<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Store(store) => store.fmt(f),
            Self::Both(first, second) => f.debug_tuple("And").field(first).field(second).finish(),
            Self::Fallback(fallback) => fallback.fmt(f),
            #[cfg(feature = "metrics")]
            Self::Metered(metered) => f.debug_tuple("Metrics").field(metered.gate()).finish(),
        }
    }
}
