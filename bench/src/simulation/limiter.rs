//! What stands in front of the simulated server.

use std::{sync::Arc, time::Duration};

use admit::{Acquire, Gate, Outcome, Permit, Priority, UNLIMITED};
use congestion_limiter::{
    aggregation::Average,
    limiter::{self, DefaultLimiter, Token},
    limits::{Aimd, Gradient, LimitAlgorithm, Vegas, Windowed},
};

use super::scenario::{Scenario, Twist};

const CEILING: usize = 1000;

/// A way to limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contender {
    /// admit's adaptive gate.
    Adaptive,
    /// admit's gate with this limit.
    Fixed(usize),
    /// An algorithm of the crate `congestion-limiter`, and whether it decides once a second.
    Rival(Algorithm, bool),
}

/// A rival.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs)]
pub enum Algorithm {
    Aimd,
    Vegas,
    Gradient2,
}

pub(super) enum Limiter {
    Plain(Gate),
    Keyed(Gate<u8>),
    Rival(Arc<dyn limiter::Limiter + Send>, Box<dyn Fn() -> usize>),
}

pub(super) enum Held {
    Permit(Permit<'static>),
    Token(Token),
}

pub(super) type Waiter = std::pin::Pin<Box<dyn Future<Output = Option<Held>>>>;

/// What a request asks for.
#[derive(Clone, Copy)]
pub(super) struct Ask {
    pub(super) weight: usize,
    pub(super) key: u8,
    pub(super) priority: Priority,
}

impl Contender {
    /// The crate has no weights, keys, priorities or line.
    pub fn can_run(self, scenario: &Scenario) -> bool {
        let needs_gate = [Twist::Weights, Twist::Line, Twist::Keys, Twist::Priorities];
        !(matches!(self, Self::Rival(..)) && needs_gate.contains(&scenario.twist))
    }
}

fn rival(
    algorithm: impl LimitAlgorithm + Send + Sync + std::fmt::Debug + 'static,
    windowed: bool,
) -> Limiter {
    fn boxed(algorithm: impl LimitAlgorithm + Send + Sync + std::fmt::Debug + 'static) -> Limiter {
        let limiter = Arc::new(DefaultLimiter::new(algorithm));
        Limiter::Rival(limiter.clone(), Box::new(move || limiter.state().limit()))
    }
    if !windowed {
        return boxed(algorithm);
    }
    // The crate's window lasts twice its upper bound.
    let half = Duration::from_millis(500);
    boxed(Windowed::new(algorithm, Average::default()).with_min_window(half).with_max_window(half))
}

impl Limiter {
    pub(super) fn new(contender: Contender, scenario: &Scenario) -> Self {
        // A low start on the largest server needs more than the usual ceiling.
        let (start, ceiling) = (scenario.start, CEILING.max(2 * scenario.setting.workers as usize));
        let builder = match contender {
            Contender::Adaptive => Gate::builder(start).ceiling(ceiling).adaptive(),
            Contender::Fixed(limit) => Gate::builder(limit),
            Contender::Rival(Algorithm::Aimd, windowed) => {
                return rival(Aimd::new(start, 1..=ceiling), windowed);
            }
            Contender::Rival(Algorithm::Vegas, windowed) => {
                return rival(Vegas::new(start, 1..=ceiling), windowed);
            }
            Contender::Rival(Algorithm::Gradient2, windowed) => {
                return rival(Gradient::new(start, 1..=ceiling), windowed);
            }
        };
        match scenario.twist {
            Twist::Keys => {
                Self::Keyed(builder.per_key(UNLIMITED).build().expect("settings that agree"))
            }
            _ => Self::Plain(builder.build().expect("settings that agree")),
        }
    }

    pub(super) fn limit(&self) -> usize {
        match self {
            Self::Plain(gate) => gate.limit(),
            Self::Keyed(gate) => gate.limit(),
            Self::Rival(_, limit) => limit(),
        }
    }

    pub(super) async fn now(&self, ask: Ask) -> Option<Held> {
        match self {
            Self::Plain(gate) => {
                Some(Held::Permit(gate.acquire().weight(ask.weight).now().ok()?.into_owned()))
            }
            Self::Keyed(_) => unreachable!("keys come with a line"),
            Self::Rival(limiter, _) => limiter.try_acquire().await.map(Held::Token),
        }
    }

    pub(super) fn wait(&self, ask: Ask) -> Waiter {
        fn boxed<K: admit::Key>(acquire: Acquire<'static, K>) -> Waiter {
            Box::pin(async { acquire.await.ok().map(Held::Permit) })
        }
        match self {
            Self::Plain(gate) => {
                boxed(gate.acquire().priority(ask.priority).into_owned().into_future())
            }
            Self::Keyed(gate) => boxed(gate.acquire_for(ask.key).into_owned().into_future()),
            Self::Rival(..) => unreachable!("a rival has no line"),
        }
    }

    pub(super) async fn finish(&self, held: Held, outcome: Outcome) {
        match (self, held) {
            (Self::Rival(limiter, _), Held::Token(token)) => {
                let is_success = outcome == Outcome::Success;
                let outcome =
                    if is_success { limiter::Outcome::Success } else { limiter::Outcome::Overload };
                limiter.release(token, Some(outcome)).await;
            }
            (_, Held::Permit(mut permit)) => permit.record(outcome),
            (_, Held::Token(_)) => unreachable!("only a rival gives tokens"),
        }
    }
}
