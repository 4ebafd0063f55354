//! A gate with no indexes: one list of requests, and the reference policy to say who enters.

use std::{cmp::Reverse, collections::BTreeMap};

use crate::{
    Priority, Rate, Reason, Refusal, Stats, UNLIMITED,
    policy::{Decision, Rules, Spent, Standing, Ticket, Turn, Turns, decide, shed},
    rate::{Amounts, Budget, Costs, Receipt, Spender},
    vocabulary::{KeyRule, PausedUntil},
};

/// Whether the request queued, or its refusal.
pub(super) type Answer = Result<bool, Refusal>;

/// Times are milliseconds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Req {
    pub id: usize,
    pub key: u8,
    pub weight: usize,
    pub priority: Priority,
    pub timeout: Option<i64>,
    /// The deadline less `min_remaining`.
    pub cutoff: Option<i64>,
    pub tokens: Option<u64>,
    /// The request whose receipt a holder shares.
    pub receipt: usize,
}

impl Req {
    fn costs(self) -> Costs {
        self.tokens.map(|tokens| ("tokens", tokens)).into_iter().collect()
    }
}

#[derive(Clone, Copy)]
pub(super) struct Member {
    pub req: Req,
    pub end: Option<i64>,
    /// When it was granted, and its key's turn until then.
    pub grant: Option<(u64, Turn)>,
    pub queued: bool,
    pub asleep: bool,
}

#[derive(Default)]
pub(super) struct Model {
    pub limit: usize,
    pub max_waiting: usize,
    pub per_key: Option<usize>,
    pub keys: BTreeMap<u8, KeyRule>,
    pub paused_until: PausedUntil,
    pub closed: bool,
    pub now: i64,
    pub holders: Vec<Req>,
    /// In order of arrival.
    pub queue: Vec<Member>,
    pub unheard: BTreeMap<usize, Refusal>,
    pub turns: BTreeMap<(u8, Priority), Turn>,
    pub times: Turns,
    pub ticks: u64,
    pub pinned: Option<usize>,
    pub rates: Vec<Rate>,
    /// With the costs of the grants reserved.
    pub spent: Spent<u8>,
    pub receipts: BTreeMap<usize, Receipt>,
    pub counts: Stats,
    pub woken: Vec<usize>,
}

impl Model {
    /// The policy's time.
    pub(super) fn micros(&self) -> u64 {
        self.now as u64 * 1000 + 1
    }

    fn amounts(&self, r: Req) -> Amounts {
        r.costs().amounts(&self.rates)
    }

    fn round(&self, r: Req) -> Option<u64> {
        self.spent.gate.round(&self.rates, &self.amounts(r))
    }

    fn spend(&mut self, r: Req, change: impl Fn(&mut Budget, &[Rate], Spender, &Amounts)) {
        let given = |cost| if cost == Amounts::MISSING { 0 } else { cost };
        let amounts = Amounts(self.amounts(r).0.map(given));
        change(&mut self.spent.gate, &self.rates, Spender::Gate, &amounts);
        change(self.spent.keys.entry(r.key).or_default(), &self.rates, Spender::Key, &amounts);
    }

    fn leave(&mut self, id: usize) {
        let index = self.queue.iter().position(|m| m.req.id == id);
        if let Some(m) = index.map(|index| self.queue.remove(index)).filter(|m| m.grant.is_some()) {
            self.spend(m.req, Budget::unreserve);
        }
    }

    pub(super) fn set_rates(&mut self, rates: Vec<Rate>) {
        if rates != self.rates {
            self.withdraw(None, 0);
            for budget in self.spent.keys.values_mut().chain([&mut self.spent.gate]) {
                budget.follow(&self.rates, &rates);
            }
            self.rates = rates;
        }
    }

    fn counts_tokens(&self) -> bool {
        self.rates.iter().any(|rate| rate.unit().is_some())
    }

    pub(super) fn settle_cost(&mut self, id: usize, cost: u64) {
        let (r, now, counts) = (*self.holder(id), self.micros(), self.counts_tokens());
        let Some(receipt) = self.receipts.get_mut(&r.receipt).filter(|_| counts) else { return };
        for step in receipt.settle("tokens", cost, now) {
            self.spend(r, |budget, rates, by, _| budget.adjust(rates, by, Some("tokens"), step));
        }
    }

    pub(super) fn held(&self, key: Option<u8>) -> usize {
        let grants = self.queue.iter().filter(|m| m.grant.is_some()).map(|m| &m.req);
        let all = self.holders.iter().chain(grants);
        all.filter(|r| key.is_none_or(|key| r.key == key)).map(|r| r.weight).sum()
    }

    pub(super) fn waiting(&self, key: Option<u8>) -> impl Iterator<Item = Req> {
        let all = self.queue.iter().filter(|m| m.grant.is_none()).map(|m| m.req);
        all.filter(move |r| key.is_none_or(|key| r.key == key))
    }

    fn free(&self) -> usize {
        self.room().saturating_sub(self.held(None))
    }

    fn room(&self) -> usize {
        if self.paused_until.is_paused(self.micros()) { 0 } else { self.limit }
    }

    fn share(&self, r: Req) -> u32 {
        self.rules().key(Some(r.key)).share
    }

    /// The turn of its key, if that has a waiter of its priority.
    fn turn(&self, r: Req) -> Option<Turn> {
        let waits = self.waiting(Some(r.key)).any(|other| other.priority == r.priority);
        waits.then(|| self.turns[&(r.key, r.priority)])
    }

    fn rules(&self) -> Rules<u8> {
        let (per_key, now) = (self.per_key.unwrap_or(UNLIMITED), self.micros());
        let keys = self.keys.clone().into_iter().collect();
        let &Self { limit, max_waiting, closed, paused_until, .. } = self;
        let rates = self.rates.clone();
        Rules { limit, per_key, keys, fair: true, max_waiting, closed, paused_until, rates, now }
    }

    fn ticket(&self, r: Req, holds: bool) -> Ticket<u8> {
        let share = self.keys.get(&r.key).map_or(1, |rule| rule.share);
        let turn =
            self.turn(r).unwrap_or_else(|| { self.times }.join(r.priority, share, self.round(r)));
        let pinned = self.pinned == Some(r.id);
        Ticket {
            weight: r.weight,
            key: Some(r.key),
            amounts: self.amounts(r),
            priority: r.priority,
            holds,
            turn,
            pinned,
        }
    }

    fn decide(&self, arrival: Option<Req>) -> Decision {
        decide(&self.rules(), self.times, self.spent.clone(), &self.tickets(arrival))
    }

    /// The queue, then the arrival, then the holders.
    fn tickets(&self, arrival: Option<Req>) -> Vec<Ticket<u8>> {
        let queue = self.queue.iter().map(|m| self.ticket(m.req, m.grant.is_some()));
        let holders = self.holders.iter().map(|&r| self.ticket(r, true));
        queue.chain(arrival.map(|r| self.ticket(r, false))).chain(holders).collect()
    }

    /// Of a member of the queue, or else of an arrival.
    fn standing(&self, r: Req) -> Standing {
        match self.queue.iter().position(|m| m.req.id == r.id) {
            Some(index) => self.decide(None).standings[index],
            None => self.decide(Some(r)).standings[self.queue.len()],
        }
    }

    fn hopeless(&self, r: Req) -> Option<Refusal> {
        self.rules().refusal(&self.ticket(r, false))
    }

    fn is_late(&self, r: Req) -> bool {
        r.cutoff.is_some_and(|cutoff| self.now > cutoff)
    }

    fn member(&mut self, id: usize) -> &mut Member {
        self.queue.iter_mut().find(|m| m.req.id == id).unwrap()
    }

    pub(super) fn wake(&mut self, id: usize) {
        if std::mem::take(&mut self.member(id).asleep) {
            self.woken.push(id);
        }
    }

    fn refuse(&mut self, r: Req, reason: Reason) -> Refusal {
        let key_limited = match reason {
            Reason::Closed | Reason::NoTime | Reason::CostMissing | Reason::TooLarge => false,
            _ => matches!(self.standing(r), Standing::Waits(refusal) if refusal.key_limited()),
        };
        let retry_after = match (reason, self.standing(r)) {
            (Reason::Paused | Reason::RateLimited | Reason::TimedOut, Standing::Waits(waits)) => {
                waits.retry_after()
            }
            _ => None,
        };
        let queued = self.queue.iter().any(|m| m.req.id == r.id && m.queued);
        self.leave(r.id);
        self.counts.add_refused(reason, 1);
        if reason == Reason::TooLarge {
            return self.hopeless(r).unwrap().with_queued(queued);
        }
        Refusal::new(reason, queued).with_key_limited(key_limited).with_retry_after(retry_after)
    }

    fn turn_away(&mut self, r: Req, reason: Reason) {
        self.wake(r.id);
        let refusal = self.refuse(r, reason);
        self.unheard.insert(r.id, refusal);
    }

    fn admit(&mut self, r: Req, queued: bool) -> Answer {
        self.leave(r.id);
        let now = self.micros();
        self.spend(r, |budget, rates, spender, amounts| {
            budget.charge(rates, spender, amounts, now)
        });
        if self.counts_tokens() {
            self.receipts.insert(r.id, Receipt::new(&r.costs(), now));
        }
        self.holders.push(r);
        self.counts.admitted += 1;
        Ok(queued)
    }

    fn grant(&mut self, r: Req) {
        self.ticks += 1;
        let turn = self.turns[&(r.key, r.priority)];
        let after = self.waiting(Some(r.key)).find(|o| o.priority == r.priority && o.id != r.id);
        let next =
            self.times.serve(r.priority, self.share(r), turn, self.round(after.unwrap_or(r)));
        self.spend(r, Budget::reserve);
        self.turns.insert((r.key, r.priority), next);
        self.member(r.id).grant = Some((self.ticks, turn));
        self.pinned.take_if(|id| *id == r.id);
        self.wake(r.id);
    }

    fn withdraw(&mut self, key: Option<u8>, bound: usize) {
        while self.held(key) > bound {
            let grants = self.queue.iter_mut().filter(|m| m.grant.is_some());
            let grants = grants.filter(|m| key.is_none_or(|key| m.req.key == key));
            let Some(m) = grants.min_by_key(|m| (m.req.priority, Reverse(m.grant))) else { return };
            let turn = self.turns.get_mut(&(m.req.key, m.req.priority)).unwrap();
            *turn = m.grant.take().unwrap().1.min(*turn);
            self.counts.queued += u64::from(!std::mem::replace(&mut m.queued, true));
            self.pinned = if key.is_none() { Some(m.req.id) } else { self.pinned };
            let r = m.req;
            self.spend(r, Budget::unreserve);
        }
    }

    /// Restores every rule. It runs after each operation.
    pub(super) fn settle(&mut self) {
        for m in self.queue.clone() {
            self.hopeless(m.req).inspect(|refusal| self.turn_away(m.req, refusal.reason()));
        }
        let rules = self.rules();
        for (key, _) in self.turns.clone().into_keys() {
            let is_paused = rules.key(Some(key)).paused_until.is_paused(rules.now);
            self.withdraw(Some(key), if is_paused { 0 } else { rules.cap(Some(key)) });
        }
        self.withdraw(None, self.room());
        let Decision { grants, pinned, scarce, .. } = self.decide(None);
        for index in grants {
            self.grant(self.queue[index].req);
        }
        self.pinned = pinned.map(|index| self.queue[index].req.id);
        if let Some(shortage) = scarce {
            self.spent.gate.note_scarce(&self.rates, shortage, rules.now);
        }
    }

    pub(super) fn available(&self) -> usize {
        let front = self.decide(None).front;
        let blocked = front.is_some_and(|index| self.queue[index].req.priority >= Priority::Normal);
        if self.closed || blocked { 0 } else { self.free() }
    }

    pub(super) fn now(&mut self, r: Req, cap: usize) -> Answer {
        let reason = match self.standing(r) {
            Standing::Refused(refusal) => Some(refusal.reason()),
            _ if self.is_late(r) => Some(Reason::NoTime),
            Standing::Waits(refusal)
                if matches!(refusal.reason(), Reason::Paused | Reason::RateLimited) =>
            {
                Some(refusal.reason())
            }
            _ if self.held(None) + r.weight > cap => Some(Reason::Full),
            Standing::Waits(refusal) => Some(refusal.reason()),
            Standing::Granted | Standing::Holds => None,
        };
        match reason {
            Some(reason) => Err(self.refuse(r, reason)),
            None => self.admit(r, false),
        }
    }

    pub(super) fn force(&mut self, r: Req) -> Answer {
        if self.closed { Err(self.refuse(r, Reason::Closed)) } else { self.admit(r, false) }
    }

    pub(super) fn holder(&mut self, id: usize) -> &mut Req {
        self.holders.iter_mut().find(|r| r.id == id).unwrap()
    }

    /// Growth is judged as a request of the holders alone would be, with nobody in the queue.
    pub(super) fn grow(&mut self, id: usize, more: usize) -> Result<(), Refusal> {
        let (r, rules) =
            (*self.holder(id), Rules { closed: false, rates: Vec::new(), ..self.rules() });
        let grants = self.queue.iter().filter(|m| m.grant.is_some()).map(|m| m.req);
        let others = self.holders.iter().copied().chain(grants).map(|r| self.ticket(r, true));
        let ask = |weight| Ticket::new(weight, Some(r.key), false);
        let standing = decide(
            &rules,
            self.times,
            Spent::default(),
            &Vec::from_iter([ask(more)].into_iter().chain(others)),
        )
        .standings[0];
        match (rules.refusal(&ask(r.weight + more)), standing) {
            _ if more == 0 => {}
            (Some(refusal), _) | (None, Standing::Waits(refusal) | Standing::Refused(refusal)) => {
                return Err(refusal);
            }
            (None, _) => self.holder(id).weight += more,
        }
        Ok(())
    }

    /// A first poll. A task that is `yielding` cannot take a permit in it.
    pub(super) fn arrive(&mut self, r: Req, yielding: bool) -> Option<Answer> {
        let room = self.standing(r) == Standing::Granted;
        let end = [r.timeout.map(|t| self.now + t), r.cutoff].into_iter().flatten().min();
        if self.hopeless(r).is_some() || self.is_late(r) || (room && !yielding) {
            return Some(self.now(r, UNLIMITED));
        }
        if !room && end == Some(self.now) {
            return Some(Err(self.refuse(r, Reason::TimedOut)));
        }
        // The machine sheds before the arrival can let anyone else in.
        let mut standings = self.decide(None).standings;
        standings.insert(self.queue.len(), self.standing(r));
        let victim = shed(&self.rules(), &self.tickets(Some(r)), &standings).filter(|_| !room);
        let victim = victim.map(|victim| self.queue.get(victim).map_or(r, |m| m.req));
        if victim.is_some_and(|victim| victim.id == r.id) {
            return Some(Err(self.refuse(r, Reason::QueueFull)));
        }
        let turn = self
            .turn(r)
            .unwrap_or_else(|| self.times.join(r.priority, self.share(r), self.round(r)));
        self.turns.insert((r.key, r.priority), turn);
        self.queue.push(Member { req: r, end, grant: None, queued: !room, asleep: !yielding });
        if let Some(victim) = victim {
            self.turn_away(victim, Reason::QueueFull);
        }
        if room {
            self.grant(r)
        } else {
            self.counts.queued += 1
        }
        None
    }

    pub(super) fn poll(&mut self, id: usize) -> Option<Answer> {
        if let Some(refusal) = self.unheard.remove(&id) {
            return Some(Err(refusal));
        }
        self.member(id).asleep = true;
        let m = *self.member(id);
        match m.grant {
            Some(_) if self.is_late(m.req) => Some(Err(self.refuse(m.req, Reason::NoTime))),
            Some(_) => Some(self.admit(m.req, m.queued)),
            None if m.end.is_none_or(|end| self.now < end) => None,
            None => Some(Err(self.refuse(m.req, Reason::TimedOut))),
        }
    }

    pub(super) fn cancel(&mut self, id: usize) {
        self.counts.cancelled += u64::from(self.unheard.remove(&id).is_none());
        self.leave(id);
    }
}
