//! tokio's cooperative budget, which keeps an always-ready loop from starving other tasks.

use std::task::{Context, Poll};

use super::Clock;

/// One unit of a task's budget. A drop gives it back.
pub(crate) struct Turn {
    #[cfg(feature = "tokio")]
    _refund: Option<tokio::task::coop::RestoreOnPending>,
}

impl Clock {
    /// `Pending` means that the task must yield before it finishes anything, and will be polled
    /// again.
    #[inline(always)]
    #[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
    pub(crate) fn poll_turn(self, cx: &mut Context<'_>) -> Poll<Turn> {
        Poll::Ready(Turn {
            #[cfg(feature = "tokio")]
            _refund: match self {
                Self::Auto => Some(std::task::ready!(tokio::task::coop::poll_proceed(cx))),
                Self::System => None,
            },
        })
    }
}

impl Turn {
    /// Charges the task for one finished operation.
    #[inline(always)]
    pub(crate) fn spend(self) {
        let _ = std::mem::ManuallyDrop::new(self);
    }
}
