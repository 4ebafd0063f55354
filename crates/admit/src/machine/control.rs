//! The events that change the gate itself: resize, close and drain.

use std::task::Waker;

use super::{DrainId, LaneId, Machine, SOLE_LANE, WaiterId};
use crate::Reason;

impl Machine {
    /// Returns what `largest` was.
    pub(crate) fn set_limits(&mut self, limit: usize, largest: usize) -> usize {
        let old = std::mem::replace(&mut self.largest, largest);
        if std::mem::replace(&mut self.limit, limit) != limit || old != largest {
            let too_large = self.queue.heavier_than(largest).collect();
            self.turn_away_too_large(too_large);
            self.update_room();
            self.settle();
        }
        old
    }

    /// Follows a change of the limits or of the gate's pause.
    pub(super) fn update_room(&mut self) {
        self.room = if self.paused { (0, 0) } else { (self.limit, self.largest) };
        self.withdraw_above_limit();
    }

    /// Returns whether the gate was open.
    pub(crate) fn close(&mut self) -> bool {
        if std::mem::replace(&mut self.closed, true) {
            return false;
        }
        for id in Vec::from_iter(self.queue.waiters.members()) {
            self.turn_away(id, Reason::Closed);
        }
        self.settle();
        true
    }

    /// Once true, this stays true: a closed gate admits nobody, even by force.
    #[inline]
    pub(crate) fn is_drained(&self) -> bool {
        self.closed && self.queue.in_use == 0
    }

    /// Has `waker` woken when the gate has drained, and hands back the one that it replaces.
    pub(crate) fn watch_drain(&mut self, id: &mut Option<DrainId>, waker: &mut Option<Waker>) {
        let id = *id.get_or_insert_with(|| self.drains.insert(None));
        std::mem::swap(&mut self.drains[id], waker);
    }

    pub(crate) fn unwatch_drain(&mut self, id: DrainId) -> Option<Waker> {
        let waker = self.drains[id].take();
        self.drains.remove(id);
        waker
    }

    #[cold]
    pub(super) fn wake_drains(&mut self) {
        for id in self.drains.ids() {
            if let Some(waker) = self.drains[id].take() {
                self.woken.push(waker);
            }
        }
    }

    /// Refuses those of `members` that a new limit or cap has made too large.
    pub(super) fn turn_away_too_large(&mut self, members: Vec<WaiterId>) {
        for id in members {
            if self.is_too_large(self.queue.ask(id)) {
                self.turn_away(id, Reason::TooLarge);
            }
        }
    }

    pub(super) fn withdraw_above_limit(&mut self) {
        while self.queue.in_use > self.room.0
            && let Some(id) = self.queue.last_grant(SOLE_LANE)
            && !self.fits_alone(id)
        {
            self.withdraw(id);
            // It was in front when it was granted, whatever its key holds.
            self.queue.pin(id);
        }
    }

    /// Whether a grant is all that is in use, and no more than an idle gate admits.
    pub(super) fn fits_alone(&self, id: WaiterId) -> bool {
        self.queue.waiters[id].weight == self.queue.in_use && self.queue.in_use <= self.room.1
    }

    pub(super) fn withdraw_above_cap(&mut self, lane: LaneId) {
        while self.queue.held(lane) > self.queue.room(lane)
            && let Some(id) = self.queue.last_grant(lane)
        {
            self.withdraw(id);
        }
    }

    /// The waiter was woken by its grant, so it will look, find nothing, and leave a new waker.
    pub(super) fn withdraw(&mut self, id: WaiterId) {
        if self.has_rates() {
            self.queue.unreserve(id);
        }
        if !std::mem::replace(&mut self.queue.waiters[id].queued, true) {
            self.queued += 1;
        }
        self.queue.withdraw(id);
    }
}
