//! The queue: who is next, who is shed, and whose grant is withdrawn. It knows nothing of the
//! limit.
//!
//! Every waiter is in the [`Rings`]. Without keys their order is the order of service. In each
//! ring, those with an uncollected grant come first, and a cursor marks the first who waits. A
//! grant moves the cursor forward and a withdrawal moves it back, so nobody loses a place. With
//! keys, [`Lanes`] has such a cursor for each key.

use std::{collections::BTreeMap, task::Waker};

use super::{
    Ask, LaneId, SOLE_LANE, WaiterId,
    budgets::{ARRIVAL, Budgets, Who},
    heavy::Heavy,
    lanes::Lanes,
    links::ARRIVALS,
    rings::Rings,
    waiter::{Status, Waiter},
};
use crate::{Priority, UNLIMITED, policy::stays_in_front, rate::Costs, util::Id};

/// The fields that a hand-off writes come first, to share a cache line with the lock.
#[derive(Default)]
#[repr(C)]
pub(super) struct Queue {
    /// Units of permits and uncollected grants.
    pub(super) in_use: usize,
    /// Waiters that have no grant.
    pub(super) waiting: usize,
    /// The cursors of a gate without keys.
    pub(super) next: [Option<WaiterId>; Priority::COUNT],
    pub(super) max_waiting: usize,
    /// `set_per_key` and `set_key_limit` work on a gate without keys too: all its requests have one
    /// key.
    pub(super) sole_cap: usize,
    /// That cap, or 0 while the one key is paused.
    pub(super) sole_room: usize,
    pub(super) lanes: Option<Box<Lanes>>,
    pub(super) budgets: Option<Box<Budgets>>,
    /// The costs of those who gave some. They are kept without rates too, since rates may come.
    pub(super) costs: BTreeMap<Who, Costs>,
    pub(super) heavy: Heavy,
    pub(super) waiters: Rings,
}

const KEYED: &str = "only a gate with keys has lanes";

impl Queue {
    pub(super) fn new(max_waiting: usize, per_key: usize, keyed: bool) -> Self {
        let lanes = keyed.then(|| Box::new(Lanes::new(per_key, max_waiting != UNLIMITED)));
        let sole_cap = if keyed { UNLIMITED } else { per_key };
        Self { max_waiting, sole_cap, sole_room: sole_cap, lanes, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn lanes(&self) -> &Lanes {
        self.lanes.as_ref().expect(KEYED)
    }

    #[inline(always)]
    pub(super) fn lanes_mut(&mut self) -> &mut Lanes {
        self.lanes.as_mut().expect(KEYED)
    }

    #[inline(always)]
    fn update_lanes(
        &mut self,
        lane: Id,
        id: WaiterId,
        update: impl FnOnce(&mut Lanes, &mut Rings, Id, WaiterId),
    ) {
        update(self.lanes.as_mut().expect(KEYED), &mut self.waiters, lane, id);
        if self.budgets.is_some() {
            self.review_budget(lane);
        }
    }

    #[inline(always)]
    pub(super) fn ask(&self, id: WaiterId) -> Ask {
        let Waiter { weight, lane, .. } = self.waiters[id];
        Ask { weight, lane, priority: id.priority() }
    }

    /// The waiter that gets the next grant.
    #[inline(always)]
    pub(super) fn front(&self) -> Option<WaiterId> {
        match &self.lanes {
            _ if self.waiting == 0 => None,
            Some(lanes) => lanes.front(&self.waiters),
            None => self.head(SOLE_LANE).filter(|&head| {
                (self.sole_room == UNLIMITED || self.fits(SOLE_LANE, self.waiters[head].weight))
                    && (self.budgets.is_none()
                        || self.key_shortage(SOLE_LANE, Some(head)).is_none())
            }),
        }
    }

    /// The waiter that a lane would serve next.
    #[inline(always)]
    pub(super) fn head(&self, lane: LaneId) -> Option<WaiterId> {
        match lane {
            Some(lane) => self.lanes().all[lane].head(),
            None => self.next.iter().rev().find_map(|&next| next),
        }
    }

    #[inline(always)]
    pub(super) fn held(&self, lane: LaneId) -> usize {
        lane.map_or(self.in_use, |lane| self.lanes().all[lane].held)
    }

    #[inline(always)]
    pub(super) fn cap(&self, lane: LaneId) -> usize {
        lane.map_or(self.sole_cap, |lane| self.lanes().all[lane].cap(self.lanes().per_key))
    }

    /// The cap, or 0 while the key is paused.
    #[inline(always)]
    pub(super) fn room(&self, lane: LaneId) -> usize {
        lane.map_or(self.sole_room, |lane| self.lanes().all[lane].room(self.lanes().per_key))
    }

    /// Whether the cap leaves room for `weight`. No cap always does: overflow is the gate's to
    /// stop.
    #[inline(always)]
    pub(super) fn fits(&self, lane: LaneId, weight: usize) -> bool {
        self.held(lane).saturating_add(weight) <= self.room(lane)
    }

    /// Pins `front`, which lacks only the gate's units, if the policy has it stay in front.
    #[inline(always)]
    pub(super) fn review_front(&mut self, front: Option<WaiterId>, free: usize) {
        if let Some(lanes) = &mut self.lanes {
            lanes.pinned = front.filter(|_| stays_in_front(lanes.pinned == front, free));
        }
    }

    /// The same at a full gate, where the front is worth finding only if a waiter is pinned.
    #[inline(always)]
    pub(super) fn review_pin(&mut self) {
        if let Some(lanes) = &self.lanes
            && lanes.pinned.is_some()
        {
            self.review_front(lanes.front(&self.waiters), 0);
        }
    }

    /// Puts a waiter whose grant was withdrawn back in front of other keys.
    pub(super) fn pin(&mut self, id: WaiterId) {
        if let Some(lanes) = &mut self.lanes {
            lanes.pinned = Some(id);
        }
    }

    /// Whether a waiter that lacks only the gate's units stands before a request of `priority`.
    #[inline(always)]
    pub(super) fn is_ahead_of(&self, priority: Priority) -> bool {
        self.front().is_some_and(|front| front.priority() >= priority)
    }

    /// Whether the key's cap, pause or budget holds back `ask`, or a waiter of that key whom it may
    /// not pass.
    #[inline(always)]
    pub(super) fn key_blocks(&self, ask: Ask, who: Who) -> bool {
        let is_stuck_ahead = |head: WaiterId| {
            head.priority() >= ask.priority && !self.fits(ask.lane, self.waiters[head].weight)
        };
        !self.fits(ask.lane, ask.weight)
            || (self.waiting > 0 && self.head(ask.lane).is_some_and(is_stuck_ahead))
            || (self.budgets.is_some() && self.key_lacks_budget(ask, who))
    }

    /// The waiter that must make room for `ask` in a full queue, or `None` if that is `ask` itself.
    pub(super) fn victim(&self, ask: Ask) -> Option<WaiterId> {
        match ask.lane {
            Some(lane) => self.lanes().victim(&self.waiters, lane, ask.priority),
            None => {
                let lowest = self.next[..ask.priority as usize].iter().find_map(|&next| next)?;
                self.waiters.newest(lowest.priority())
            }
        }
    }

    /// The grant that a lane, or else the whole gate, would give up first.
    pub(super) fn last_grant(&self, lane: LaneId) -> Option<WaiterId> {
        match (lane, &self.lanes) {
            (Some(lane), _) => self.lanes().all[lane].last_grant(&self.waiters),
            (None, Some(lanes)) => lanes.grants.iter().find_map(|list| list.newest),
            (None, None) => Priority::ALL.into_iter().find_map(|priority| {
                let next = self.next[priority as usize];
                next.map_or_else(|| self.waiters.newest(priority), |next| self.waiters.older(next))
            }),
        }
    }

    /// Members, granted or not, that could never fit under `bound`.
    pub(super) fn heavier_than(&mut self, bound: usize) -> impl Iterator<Item = WaiterId> {
        self.heavy.above(bound, &self.waiters)
    }

    #[inline(always)]
    pub(super) fn join(&mut self, ask: Ask, queued: bool, waker: Option<Waker>) -> WaiterId {
        let Ask { weight, lane, priority } = ask;
        let waiter = Waiter { waker, weight, lane, queued, ..Waiter::VACANT };
        let id = self.waiters.push(priority, waiter);
        self.waiting += 1;
        self.heavy.insert(weight, id);
        if !self.costs.is_empty() {
            self.move_costs(ARRIVAL, Some(id));
        }
        match lane {
            Some(lane) => {
                let round = self.round(|| id);
                self.update_lanes(lane, id, |all, rings, lane, id| {
                    all.join(rings, lane, id, round)
                });
            }
            None => _ = self.next[priority as usize].get_or_insert(id),
        }
        id
    }

    /// Grants the waiter at a cursor, and returns its waker.
    #[inline(always)]
    pub(super) fn grant(&mut self, id: WaiterId) -> Option<Waker> {
        let newer = self.waiters.newer(id);
        let waiter = &mut self.waiters[id];
        let waker = waiter.waker.take();
        waiter.status = Status::Granted;
        self.in_use += waiter.weight;
        self.waiting -= 1;
        match waiter.lane {
            Some(lane) => {
                let round =
                    self.round(|| self.waiters.links(id).lists[ARRIVALS].newer.unwrap_or(id));
                self.update_lanes(lane, id, |all, rings, lane, id| {
                    all.grant(rings, lane, id, round)
                });
            }
            None => self.next[id.priority() as usize] = newer,
        }
        waker
    }

    /// Undoes the grant before a cursor.
    pub(super) fn withdraw(&mut self, id: WaiterId) {
        let waiter = &mut self.waiters[id];
        waiter.status = Status::Waiting;
        self.in_use -= waiter.weight;
        self.waiting += 1;
        match waiter.lane {
            Some(lane) => self.update_lanes(lane, id, Lanes::withdraw),
            None => self.next[id.priority() as usize] = Some(id),
        }
    }

    /// Takes a granted member out of the queue, but leaves its record. Its units stay in use.
    #[inline(always)]
    pub(super) fn leave_granted(&mut self, id: WaiterId, lane: LaneId) {
        if let Some(lane) = lane {
            self.update_lanes(lane, id, Lanes::leave_granted);
        }
        self.unlink(id);
    }

    /// Takes a waiting member out of the queue, but leaves its record.
    #[inline(always)]
    pub(super) fn leave_waiting(&mut self, id: WaiterId, lane: LaneId) {
        self.waiting -= 1;
        match lane {
            Some(lane) => self.update_lanes(lane, id, Lanes::leave_waiting),
            None if self.is_at_cursor(id) => {
                self.next[id.priority() as usize] = self.waiters.newer(id)
            }
            None => {}
        }
        self.unlink(id);
    }

    #[inline(always)]
    pub(super) fn is_at_cursor(&self, id: WaiterId) -> bool {
        self.next[id.priority() as usize] == Some(id)
    }

    #[inline(always)]
    fn unlink(&mut self, id: WaiterId) {
        self.waiters.unlink(id);
        self.heavy.remove(id, &self.waiters);
        if !self.costs.is_empty() {
            self.move_costs(Some(id), None);
        }
    }

    /// Hands costs to the waiter that their request has become, or with `None` drops them.
    #[cold]
    fn move_costs(&mut self, from: Who, to: Option<WaiterId>) {
        if let Some((costs, to)) = self.costs.remove(&from).zip(to) {
            self.costs.insert(Some(to), costs);
        }
    }

    /// Forgets a waiter that has left, and hands back its waker.
    #[inline(always)]
    pub(super) fn forget(&mut self, id: WaiterId) -> Option<Waker> {
        let waker = self.waiters[id].waker.take();
        self.waiters.remove(id);
        waker
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, lane: LaneId, units: usize) {
        self.in_use += units;
        if let Some(id) = lane {
            self.lanes_mut().all[id].held += units;
            self.refile(lane);
        }
    }

    #[inline(always)]
    pub(super) fn refund(&mut self, lane: LaneId, units: usize) {
        self.in_use -= units;
        if let Some(id) = lane {
            self.lanes_mut().all[id].held -= units;
            self.refile(lane);
        }
    }

    #[inline(always)]
    pub(super) fn refile(&mut self, lane: LaneId) {
        if let (Some(lane), Some(lanes)) = (lane, &mut self.lanes) {
            lanes.refile(&self.waiters, lane);
        }
    }
}
