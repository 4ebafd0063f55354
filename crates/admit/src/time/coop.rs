//! tokio's cooperative budget, which keeps an always-ready loop from starving other tasks.

use std::task::Context;

#[cfg(feature = "tokio")]
use tokio::task::coop;

use super::Clock;

#[cfg_attr(not(feature = "tokio"), expect(unused_variables))]
impl Clock {
    /// Whether the task must yield before it finishes anything. If so, it will be polled again.
    #[inline(always)]
    pub(crate) fn must_yield(self, cx: &mut Context<'_>) -> bool {
        #[cfg(feature = "tokio")]
        if self == Self::Auto && !coop::has_budget_remaining() {
            return coop::poll_proceed(cx).is_pending();
        }
        false
    }

    /// Charges the task for one finished operation.
    #[inline(always)]
    pub(crate) fn spend_budget(self, cx: &mut Context<'_>) {
        #[cfg(feature = "tokio")]
        if self == Self::Auto
            && let std::task::Poll::Ready(refund) = coop::poll_proceed(cx)
        {
            refund.made_progress();
            // Its destructor now has nothing to do, and is not inlined.
            std::mem::forget(refund);
        }
    }
}
