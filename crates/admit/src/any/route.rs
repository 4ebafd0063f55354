//! Where a request goes: to an in-process gate, or to a node.

use std::{borrow::Cow, fmt, sync::Arc};

use super::{
    Answer, AnyPermit, GateId,
    ask::{Ask, Part},
    node::Node,
    permit::Parts,
    routed::Routed,
};
use crate::{Gate, Key, Permit, Request, machine::Claim};

/// The inside of an [`AnyGate`](crate::AnyGate).
#[derive(Clone)]
pub(super) enum Route {
    Plain(Gate),
    Keyed(Gate<String>),
    Node(Arc<Node<Route>>),
}

#[inline(always)]
pub(super) fn finish<K: Key>(request: Request<'static, K>, no_wait: bool) -> Answer {
    Ok(if no_wait { request.now() } else { request.blocking() }?.into())
}

impl Route {
    #[inline(never)]
    pub(super) fn start(self, mut ask: Ask) -> Routed {
        let (is_blocking, no_wait) = (ask.is_blocking, ask.terms.no_wait);
        if ask.held.as_ref().is_some_and(|held| held.contains(&self.id())) {
            let nothing = AnyPermit::of_node(self.id(), ask.terms.weight, Parts::default());
            return Routed::boxed(std::future::ready(Ok(nothing)));
        }
        match self {
            Self::Plain(gate) => Routed::plain(ask.in_process(gate, ()), is_blocking, no_wait),
            Self::Keyed(gate) => {
                let key = ask.take_key();
                Routed::keyed(ask.in_process(gate, key), is_blocking, no_wait)
            }
            Self::Node(node) => Routed::boxed(node.acquire(ask)),
        }
    }

    #[inline(never)]
    pub(super) fn block(self, mut ask: Ask) -> Answer {
        let no_wait = ask.terms.no_wait;
        match self {
            Self::Plain(gate) => finish(ask.in_process(gate, ()), no_wait),
            Self::Keyed(gate) => {
                let key = ask.take_key();
                finish(ask.in_process(gate, key), no_wait)
            }
            Self::Node(node) => node.acquire_blocking(ask),
        }
    }

    /// The permit for a claim on its plain gate.
    #[inline(always)]
    pub(super) fn into_permit(self, claim: Claim) -> AnyPermit {
        let Self::Plain(gate) = self else { unreachable!("only a plain gate has a fast path") };
        Permit::new(Some(Cow::Owned(gate.engine)), claim).into()
    }

    pub(super) fn list_gates(&self) -> Vec<GateId> {
        let inner = if let Self::Node(node) = self { node.inner() } else { Vec::new() };
        [self.id()].into_iter().chain(inner.into_iter().flat_map(Self::list_gates)).collect()
    }

    fn id(&self) -> GateId {
        match self {
            Self::Plain(gate) => GateId::of(gate),
            Self::Keyed(gate) => GateId::of(gate),
            Self::Node(node) => node.id,
        }
    }
}

impl Part for Route {
    fn acquire(&self, ask: Ask) -> Routed {
        self.clone().start(ask)
    }

    fn acquire_blocking(&self, ask: Ask) -> Answer {
        self.clone().block(ask)
    }

    #[cfg(feature = "metrics")]
    fn last_limit(&self) -> Option<usize> {
        match self {
            Self::Plain(gate) => Some(gate.limit()),
            Self::Keyed(gate) => Some(gate.limit()),
            Self::Node(node) => node.last_limit(),
        }
    }
}

impl fmt::Debug for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(gate) => gate.fmt(f),
            Self::Keyed(gate) => gate.fmt(f),
            Self::Node(node) => node.kind.fmt(f),
        }
    }
}
