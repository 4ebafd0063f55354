//! The order among keys: an index over the rings that says which key is served next, and which is
//! shed.

use std::{cmp::Reverse, collections::BTreeSet};

use super::{
    WaiterId,
    lane::{Lane, ServeRank, ShedRank},
    links::{ARRIVALS, GRANTS, List},
    rings::Rings,
};
use crate::{
    Priority,
    policy::{Offer, Turns},
    util::{Arena, Id},
};

#[derive(Default)]
pub(super) struct Lanes {
    pub(super) all: Arena<Lane>,
    /// The cap of each key that has none of its own.
    pub(super) per_key: usize,
    /// Whether the queue has a bound, so that someone may have to be shed.
    pub(super) is_bounded: bool,
    /// The keys that have a holder or a waiter, with or without a lane.
    pub(super) live_keys: usize,
    /// Lanes that may have fallen idle since the last sweep.
    pub(super) idle: Vec<Id>,
    /// The lanes whose heads lack nothing but the gate's units.
    pub(super) to_serve: BTreeSet<ServeRank>,
    /// Those of them that have a share above 1, by their ranks after a grant.
    pub(super) challengers: BTreeSet<ServeRank>,
    /// The lanes with waiters, if the queue is bounded.
    pub(super) to_shed: BTreeSet<ShedRank>,
    pub(super) grants: [List<GRANTS>; Priority::COUNT],
    /// The front waiter, once free units have been set aside for it.
    pub(super) pinned: Option<WaiterId>,
    /// Whether a scarce rate has the lanes served by their turns alone.
    pub(super) by_turn: bool,
    turns: Turns,
    /// Stamps arrivals.
    ticks: u64,
}

impl Lanes {
    pub(super) fn new(per_key: usize, is_bounded: bool) -> Self {
        Self { per_key, is_bounded, ..Self::default() }
    }

    /// The waiter that gets the next grant.
    #[inline(never)]
    pub(super) fn front(&self, waiters: &Rings) -> Option<WaiterId> {
        let leader = self.to_serve.first()?.waiter()?;
        let pinned = self.pinned.filter(|&id| {
            let head =
                waiters[id].lane.and_then(|lane| self.all[lane].ready_head(waiters, self.per_key));
            id.priority() >= leader.priority() && head == Some(id)
        });
        pinned.or_else(|| self.challenger(waiters, leader)).or(Some(leader))
    }

    /// The waiter that overtakes `leader` by its key's share, if one does.
    #[inline(always)]
    fn challenger(&self, waiters: &Rings, leader: WaiterId) -> Option<WaiterId> {
        let id = self.challengers.first().filter(|_| !self.by_turn)?.waiter()?;
        let offer = |id: WaiterId| Some(self.all[waiters[id].lane?].offer?.0);
        offer(id)?.overtakes(&offer(leader)?).then_some(id)
    }

    /// The waiter that must make room for an arrival in a full queue, or `None` if that is the
    /// arrival.
    pub(super) fn victim(&self, waiters: &Rings, lane: Id, priority: Priority) -> Option<WaiterId> {
        let (lane, priority) = (&self.all[lane], Reverse(priority));
        let waiting = lane.waiting + 1;
        let arrival = ShedRank { priority, waiting, arrival: u64::MAX, waiter: None };
        let own = lane.rank_to_shed(waiters).map(|rank| ShedRank { waiting, ..rank });
        Some(arrival).max(own).max(self.to_shed.last().copied())?.waiter
    }

    #[inline(never)]
    pub(super) fn join(
        &mut self,
        waiters: &mut Rings,
        lane_id: Id,
        id: WaiterId,
        round: Option<u64>,
    ) {
        let lane = &mut self.all[lane_id];
        self.ticks += 1;
        waiters.links_mut(id).arrival = self.ticks;
        lane.waiting += 1;
        let queue = &mut lane.queues[id.priority() as usize];
        queue.members.push(waiters, id);
        if queue.next.is_none() {
            (queue.next, queue.turn) =
                (Some(id), self.turns.join(id.priority(), lane.rule.share, round));
        }
        self.refile(waiters, lane_id);
    }

    #[inline(never)]
    pub(super) fn grant(
        &mut self,
        waiters: &mut Rings,
        lane_id: Id,
        id: WaiterId,
        round: Option<u64>,
    ) {
        let lane = &mut self.all[lane_id];
        lane.held += waiters[id].weight;
        lane.waiting -= 1;
        let links = waiters.links_mut(id);
        let queue = &mut lane.queues[id.priority() as usize];
        links.turn = queue.turn;
        queue.turn = self.turns.serve(id.priority(), lane.rule.share, queue.turn, round);
        queue.next = links.lists[ARRIVALS].newer;
        self.grants[id.priority() as usize].push(waiters, id);
        self.pinned.take_if(|pinned| *pinned == id);
        self.refile(waiters, lane_id);
    }

    pub(super) fn withdraw(&mut self, waiters: &mut Rings, lane_id: Id, id: WaiterId) {
        let lane = &mut self.all[lane_id];
        let queue = &mut lane.queues[id.priority() as usize];
        (queue.next, queue.turn) = (Some(id), queue.turn.min(waiters.links(id).turn));
        lane.held -= waiters[id].weight;
        lane.waiting += 1;
        self.grants[id.priority() as usize].remove(waiters, id);
        self.refile(waiters, lane_id);
    }

    #[inline(never)]
    pub(super) fn leave_granted(&mut self, waiters: &mut Rings, lane: Id, id: WaiterId) {
        self.all[lane].queues[id.priority() as usize].members.remove(waiters, id);
        self.grants[id.priority() as usize].remove(waiters, id);
    }

    #[inline(never)]
    pub(super) fn leave_waiting(&mut self, waiters: &mut Rings, lane_id: Id, id: WaiterId) {
        let lane = &mut self.all[lane_id];
        let queue = &mut lane.queues[id.priority() as usize];
        queue.members.remove(waiters, id);
        if queue.next == Some(id) {
            queue.next = waiters.links(id).lists[ARRIVALS].newer;
        }
        lane.waiting -= 1;
        self.pinned.take_if(|pinned| *pinned == id);
        self.refile(waiters, lane_id);
    }

    /// Sorts the lanes again if the order changes. Scarcity lasts a period, so that is rare.
    pub(super) fn rank_by_turn(&mut self, waiters: &Rings, by_turn: bool) {
        if std::mem::replace(&mut self.by_turn, by_turn) != by_turn {
            let offers = self
                .to_serve
                .iter()
                .filter_map(|rank| self.all[waiters[rank.waiter()?].lane?].offer);
            self.to_serve = offers.map(|(offer, id)| serve_rank(offer, id, by_turn)).collect();
        }
    }

    /// Brings the indexes up to date. Every change to a lane ends with this.
    #[inline(never)]
    pub(super) fn refile(&mut self, waiters: &Rings, id: Id) {
        let lane = &mut self.all[id];
        let live = lane.is_busy();
        self.live_keys = self.live_keys + usize::from(live) - usize::from(lane.live);
        lane.live = live;
        if !live && lane.budget.is_none() && !std::mem::replace(&mut lane.due_for_sweep, true) {
            self.idle.push(id);
        }
        let offer = lane.make_offer(waiters, self.per_key);
        if lane.offer != offer {
            if let Some((old, waiter)) = std::mem::replace(&mut lane.offer, offer) {
                self.to_serve.remove(&serve_rank(old, waiter, self.by_turn));
                if old.share > 1 {
                    self.challengers.remove(&ServeRank::new(old.rank_after(), waiter));
                }
            }
            if let Some((new, waiter)) = offer {
                self.to_serve.insert(serve_rank(new, waiter, self.by_turn));
                if new.share > 1 {
                    self.challengers.insert(ServeRank::new(new.rank_after(), waiter));
                }
            }
        }
        if self.is_bounded {
            let rank = lane.rank_to_shed(waiters);
            rerank(&mut self.to_shed, &mut lane.shed_rank, rank);
        }
    }
}

#[inline(always)]
pub(super) fn serve_rank(offer: Offer, waiter: WaiterId, by_turn: bool) -> ServeRank {
    ServeRank::new(if by_turn { offer.rank_by_turn() } else { offer.rank() }, waiter)
}

fn rerank<R: Copy + Ord>(index: &mut BTreeSet<R>, filed: &mut Option<R>, rank: Option<R>) {
    if *filed != rank {
        if let Some(old) = std::mem::replace(filed, rank) {
            index.remove(&old);
        }
        index.extend(rank);
    }
}
