//! Waiting in the queue, as a task or as a thread.

use std::{
    fmt,
    mem::ManuallyDrop,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Instant,
};

use super::engine::Timing;
use crate::{
    Clock, Key, Permit, Refusal, Request,
    machine::{Answer, Arrival, Claim, Progress, SOLE_LANE, WaiterId},
    time::{Alarm, Due, block_until},
    util::contain,
};

/// The future of an awaited [`Request`]. It arrives at the gate when it is first polled.
///
/// # Cancel safety
///
/// Dropping it at any point loses no units and no wake-up, only its place in the queue.
///
/// A future that is kept but no longer polled keeps its place, and once it is granted, its units:
/// they count as in use until it is polled or dropped. To hold a place across a `select!` loop,
/// make the future once and poll it on every round:
///
/// ```
/// # #[tokio::main(flavor = "current_thread", start_paused = true)]
/// # async fn main() -> Result<(), admit::Refusal> {
/// # let gate = admit::Gate::new(0);
/// let mut progress = tokio::time::interval(std::time::Duration::from_secs(1));
/// let mut acquire = gate.acquire().into_future();
/// let permit = loop {
///     tokio::select! {
///         permit = &mut acquire => break permit?,
///         _ = progress.tick() => println!("{} waiting", gate.stats().waiting),
///     }
/// #   gate.set_limit(1);
/// };
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// If it is polled again after it has completed.
#[must_use = "a future takes no permit and no place in the queue until it is polled"]
pub struct Acquire<'a, K = ()> {
    request: Request<'a, K>,
    stage: Stage,
    /// Only while it is in the queue with a wait that has an end. Leaving the queue drops it, which
    /// keeps its drop glue off the uncontended path.
    alarm: ManuallyDrop<Option<Alarm>>,
}

#[derive(Clone, Copy)]
enum Stage {
    /// Not polled yet, or complete: the gate has no record of it.
    Outside,
    InQueue(WaiterId),
    /// Refused in a poll in which the task had to yield.
    Refused(Refusal),
}

// The key is never pinned.
impl<K> Unpin for Acquire<'_, K> {}

impl<'a, K: Key> Acquire<'a, K> {
    #[inline(always)]
    pub(crate) fn new(request: Request<'a, K>) -> Self {
        Self { request, stage: Stage::Outside, alarm: ManuallyDrop::new(None) }
    }

    #[inline(never)]
    pub(crate) fn block(mut self) -> Result<Permit<'a>, Refusal> {
        let answer = match self.arrive(Clock::System, true) {
            Poll::Ready(answer) => answer,
            Poll::Pending => {
                block_until(self.end(), |waker| self.look(Clock::System, waker, false))
            }
        };
        self.request.finish(answer)
    }

    /// Polls by `clock`, which need not be the gate's own.
    #[inline(always)]
    pub(crate) fn poll_by(
        &mut self,
        cx: &mut Context<'_>,
        clock: Clock,
    ) -> Poll<Result<Permit<'a>, Refusal>> {
        // Joining the queue finishes nothing, so it needs none of the task's budget.
        if matches!(self.stage, Stage::Outside)
            && self.request.may_join_at_once()
            && self.join(cx, clock)
        {
            return Poll::Pending;
        }
        let Poll::Ready(turn) = clock.poll_turn(cx) else {
            self.take_place(clock);
            return Poll::Pending;
        };
        let claim = match self.stage {
            Stage::Outside => self.request.take_from_fast_path().ok(),
            Stage::InQueue(id) => self.collect_mail(id),
            Stage::Refused(_) => None,
        };
        let answer = match claim {
            Some(claim) => Ok(claim),
            None => ready!(self.poll_under_lock(cx, clock)),
        };
        turn.spend();
        Poll::Ready(self.request.finish(answer))
    }

    /// Answers as [`Request::now`] does, but spends the task's budget, so that a loop still yields.
    #[inline(always)]
    pub(crate) fn poll_now(
        &mut self,
        cx: &mut Context<'_>,
        clock: Clock,
    ) -> Poll<Result<Permit<'a>, Refusal>> {
        ready!(clock.poll_turn(cx)).spend();
        Poll::Ready(self.request.take_now())
    }

    /// Only a waiter that has been in the queue gets mail. One with a deadline must have the
    /// machine judge whether a permit is still of use.
    #[inline(always)]
    fn collect_mail(&mut self, id: WaiterId) -> Option<Claim> {
        let engine = self.request.engine();
        if !(engine.plain && self.request.times.deadline.is_none() && engine.mailboxes.collect(id))
        {
            return None;
        }
        self.leave_queue();
        Some(Claim::new(self.request.weight, SOLE_LANE, true))
    }

    /// Returns whether it is now in the queue, and will be woken. If not, the poll must go on.
    #[inline(never)]
    fn join(&mut self, cx: &mut Context<'_>, clock: Clock) -> bool {
        let end = self.request.times.end_of_wait(clock);
        let due = end.and_then(|end| Due::in_runtime(clock, end));
        let Some((id, timing)) = self.request.join_full_gate(cx.waker(), due) else { return false };
        self.enter_queue(id, end);
        let Some(alarm) = self.alarm.as_mut().filter(|_| timing != Timing::Shared) else {
            return true;
        };
        let is_set = alarm.poll(cx, clock).is_pending();
        if let Timing::Both(due) = timing {
            self.request.engine().share_alarm(due);
        }
        is_set
    }

    #[inline(never)]
    fn poll_under_lock(&mut self, cx: &mut Context<'_>, clock: Clock) -> Poll<Answer> {
        match self.stage {
            Stage::Outside => return self.poll_first(cx, clock),
            Stage::InQueue(id)
                if self.request.times.deadline.is_none()
                    && self.request.engine().watch.is_none() =>
            {
                if let Some(claim) = self.request.engine().collect(id) {
                    self.leave_queue();
                    return Poll::Ready(Ok(claim));
                }
            }
            _ => {}
        }
        self.poll_in_queue(cx, clock, false)
    }

    #[inline(never)]
    fn poll_first(&mut self, cx: &mut Context<'_>, clock: Clock) -> Poll<Answer> {
        if let Some(claim) = self.request.take_if_quiet() {
            return Poll::Ready(Ok(claim));
        }
        match self.arrive(clock, true) {
            Poll::Pending => self.poll_in_queue(cx, clock, true),
            ready => ready,
        }
    }

    #[inline(always)]
    fn enter_queue(&mut self, id: WaiterId, end: Option<Instant>) {
        self.stage = Stage::InQueue(id);
        if let Some(end) = end {
            *self.alarm = Some(Alarm::new(end));
        }
    }

    #[inline(never)]
    fn poll_in_queue(&mut self, cx: &mut Context<'_>, clock: Clock, first: bool) -> Poll<Answer> {
        loop {
            match (self.look(clock, cx.waker(), first), &mut *self.alarm) {
                (Poll::Pending, Some(alarm)) => ready!(alarm.poll(cx, clock)),
                (poll, _) => return poll,
            }
        }
    }

    /// The task must yield, but a first poll is an arrival all the same.
    #[cold]
    fn take_place(&mut self, clock: Clock) {
        if let Stage::Outside = self.stage
            && let Poll::Ready(Err(refusal)) = self.arrive(clock, false)
        {
            self.stage = Stage::Refused(refusal);
        }
    }

    /// A request that joins the queue here leaves no waker yet, so that an answer clones none.
    #[inline]
    fn arrive(&mut self, clock: Clock, collect: bool) -> Poll<Answer> {
        let time = self.request.times.on_arrival(clock);
        match self.request.ask(|machine, ask| machine.arrive(ask, time, collect)) {
            Arrival::Answered(answer) => Poll::Ready(answer),
            Arrival::InQueue(id) => {
                self.enter_queue(id, self.request.times.end_of_wait(clock));
                Poll::Pending
            }
        }
    }

    /// Collects the answer, or sees to it that `waker` is woken when there is one.
    ///
    /// A waker cannot be cloned under the lock, so a caller that expects to leave one says so with
    /// `register`, and saves locking twice.
    fn look(&mut self, clock: Clock, waker: &Waker, register: bool) -> Poll<Answer> {
        let id = match self.stage {
            Stage::InQueue(id) => id,
            Stage::Refused(refusal) => return Poll::Ready(Err(refusal)),
            Stage::Outside => unreachable!("a request arrives before it looks"),
        };
        let engine = self.request.engine();
        let time = self.request.times.in_queue(clock, self.end());
        let mut spare = register.then(|| waker.clone());
        let (now, mut waited, mut needs_time) = (engine.watch_time(), None, false);
        let progress = engine.with(|state| {
            let mut progress = state.machine.poll(id, time, waker, &mut spare);
            if let Progress::Answered(answer, _) = &mut progress {
                waited =
                    state.note(now, |records, now| records.answered(id, answer, now)).flatten();
            }
            needs_time = state.machine.needs_time();
            progress
        });
        match progress {
            Progress::Answered(answer, left) => {
                self.leave_queue();
                contain(|| drop((spare, left)));
                if let Some(length) = waited {
                    self.request.engine().report_wait(length, answer);
                }
                Poll::Ready(answer)
            }
            Progress::Parked => {
                contain(|| drop(spare));
                // Whoever set the timer may have been on another clock than this waiter.
                if needs_time && let Some(engine) = &self.request.engine {
                    engine.set_timer(clock);
                }
                Poll::Pending
            }
            Progress::NeedsWaker => self.look(clock, waker, true),
        }
    }

    #[cfg(all(test, feature = "tokio", not(admit_loom)))]
    pub(crate) fn end_without_timer(&self) -> Option<Instant> {
        self.alarm.as_ref().filter(|alarm| !alarm.is_set()).map(|alarm| alarm.end)
    }

    #[inline(always)]
    fn end(&self) -> Option<Instant> {
        self.alarm.as_ref().map(|alarm| alarm.end)
    }
}

impl<'a, K: Key> Future for Acquire<'a, K> {
    type Output = Result<Permit<'a>, Refusal>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let clock = self.request.engine().config.clock;
        self.get_mut().poll_by(cx, clock)
    }
}

impl<K> Drop for Acquire<'_, K> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Stage::InQueue(id) = self.stage {
            self.request.engine().cancel(id);
            self.leave_queue();
        }
    }
}

impl<K> Acquire<'_, K> {
    #[inline(always)]
    fn leave_queue(&mut self) {
        self.stage = Stage::Outside;
        if self.alarm.is_some() {
            drop_alarm(&mut self.alarm);
        }
    }
}

/// Its timer holds a waker.
#[inline(never)]
fn drop_alarm(alarm: &mut Option<Alarm>) {
    contain(|| drop(alarm.take()));
}

impl<K> fmt::Debug for Acquire<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire")
            .field("request", &self.request)
            .field("in_queue", &matches!(self.stage, Stage::InQueue(..)))
            .finish()
    }
}

/// The finisher that waits as a thread.
impl<'a, K: Key> Request<'a, K> {
    /// Parks this thread until it gets a permit, in the same queue as tasks, by the system's clock.
    ///
    /// Do not call it from async code. It blocks the executor's thread, and the holder that it
    /// waits for may need that thread in order to finish.
    ///
    /// # Errors
    ///
    /// `Closed`, `TooLarge`, `CostMissing`, `NoTime`, `QueueFull` or `TimedOut`; see
    /// [`Reason`](crate::Reason).
    #[inline]
    pub fn blocking(mut self) -> Result<Permit<'a>, Refusal> {
        match self.take_from_fast_path().ok().or_else(|| self.take_if_quiet()) {
            Some(claim) => self.finish(Ok(claim)),
            None => Acquire::new(self).block(),
        }
    }
}

impl<'a, K: Key> IntoFuture for Request<'a, K> {
    type Output = Result<Permit<'a>, Refusal>;
    type IntoFuture = Acquire<'a, K>;

    #[inline]
    fn into_future(self) -> Acquire<'a, K> {
        Acquire::new(self)
    }
}
