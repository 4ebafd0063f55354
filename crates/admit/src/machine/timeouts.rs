//! The waiters that have set no timer, since the gate has one that fires before their timeouts.

use super::{Machine, WaiterId, waiter::Timer};
use crate::Priority;

impl Machine {
    #[inline(always)]
    pub(crate) fn note_no_timer(&mut self, id: WaiterId) {
        self.queue.waiters[id].timer = Timer::Shared;
    }

    /// It looks at each waiter once in its life, however often it is called.
    pub(crate) fn wake_those_without_timers(&mut self) {
        let (waiters, mut newest_first) = (&mut self.queue.waiters, Vec::new());
        for priority in Priority::ALL {
            let mut next = waiters.newest(priority);
            while let Some(id) = next.filter(|&id| waiters[id].timer != Timer::Passed) {
                if std::mem::replace(&mut waiters[id].timer, Timer::Passed) == Timer::Shared {
                    newest_first.extend(waiters[id].waker.take());
                }
                next = waiters.older(id);
            }
        }
        for waker in newest_first.into_iter().rev() {
            self.woken.push(waker);
        }
    }
}
