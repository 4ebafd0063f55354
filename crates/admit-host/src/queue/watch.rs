//! What a waiter sleeps on: its own pipe, and the deaths of others.
//!
//! The first waiter watches all who have units, and every waiter watches the one ahead of it. So a
//! death wakes one or two processes, however long the queue. "First" and "ahead" go by arrival.
//! Where the last to arrive may be served before the others, the first watches it too.
//! The first few also hold a timer for when a pause ends or a rate has room.
//!
//! Those timers stand still while the host is suspended, so afterwards a waiter's routine look may
//! be the first to see that a pause has ended.

use std::{collections::BTreeMap, io, os::fd::OwnedFd, sync::Arc, time::Duration};

use rustix::{
    buffer::spare_capacity,
    event::{
        PollFd, PollFlags, Timespec,
        epoll::{self, CreateFlags, EventData, EventFlags},
        poll,
    },
    process::{Resource, getrlimit},
};

use super::transaction::{PROBE_BATCH, Transaction};
use crate::disk::{
    Record,
    pipe::{self, Life},
};

/// A waiter looks again after this long for each place in the queue, in case the one that should
/// have noticed a death is stopped.
const BACKSTOP: Duration = Duration::from_secs(5);
const MAX_BACKSTOP: Duration = Duration::from_secs(60);
/// How soon the first waiter checks those that it has no descriptor for. Each of them adds a
/// little, so that thousands take only a small share of a core.
const RECHECK: Duration = Duration::from_millis(50);
const RECHECK_PER_TICKET: Duration = Duration::from_micros(100);

pub(crate) struct Watch {
    /// Readable when the waiter has a reason to look.
    pub(crate) epoll: Arc<OwnedFd>,
    watched: BTreeMap<u64, OwnedFd>,
    /// The tickets that should be watched and have no descriptor.
    unwatched: Vec<u64>,
    /// The longest that the waiter may sleep.
    pub(crate) timeout: Duration,
    /// Whether the last sleep ran its full length.
    was_quiet: bool,
}

impl Watch {
    pub(crate) fn new(own: &Record<'_>, pipe: &OwnedFd) -> io::Result<Self> {
        let epoll = epoll::create(CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, pipe, EventData::new_u64(own.number), EventFlags::IN)?;
        let (watched, unwatched) = Default::default();
        Ok(Self { epoll: Arc::new(epoll), watched, unwatched, timeout: BACKSTOP, was_quiet: false })
    }

    /// Blocks this thread until there is a reason to look. An interruption is one more reason.
    pub(crate) fn sleep(epoll: &OwnedFd, timeout: Duration) {
        let timeout = Timespec::try_from(timeout).ok();
        let _ = poll(&mut [PollFd::new(epoll, PollFlags::IN)], timeout.as_ref());
    }

    /// After a sleep, the sorted numbers of the tickets that may have died.
    pub(crate) fn take_suspects(&mut self) -> Vec<u64> {
        let mut events = Vec::with_capacity(self.watched.len() + 1);
        let _ = epoll::wait(&*self.epoll, spare_capacity(&mut events), Some(&Timespec::default()));
        let mut suspects = Vec::from_iter(events.iter().map(|event| event.data.u64()));
        for &number in &suspects {
            self.forget(number);
        }
        self.was_quiet = suspects.is_empty();
        if self.was_quiet {
            suspects.append(&mut self.unwatched);
        }
        suspects.sort_unstable();
        suspects
    }

    /// Watches those whom the waiter `own` should watch now.
    pub(crate) fn update(&mut self, transaction: &Transaction<'_>, own: &Record<'_>) {
        let plan = transaction.queue().front(Some(own));
        let is_ahead = |ticket: &Record<'_>| !ticket.held && ticket.number < own.number;
        let ahead = transaction.index.iter().filter(is_ahead).count();
        let place = ahead - plan.with_units().filter(|ticket| is_ahead(ticket)).count();
        let before = transaction.index.waiter_before(own.number);
        let with_units = plan.with_units().take_while(|_| place == 0);
        let last = (place == 0 && transaction.queue().may_overtake())
            .then(|| transaction.index.waiters().last());
        let others = with_units
            .chain(before)
            .chain(last.flatten())
            .filter(|ticket| ticket.number != own.number);
        let wanted = BTreeMap::from_iter(others.map(|ticket| (ticket.number, ticket)));
        let stale = self.watched.keys().copied().filter(|number| !wanted.contains_key(number));
        for number in Vec::from_iter(stale) {
            self.forget(number);
        }

        // In a queue that moves, a waiter is first for an instant. Opening thousands of descriptors
        // pays only once it has slept in vain.
        let most = match self.was_quiet {
            true => {
                getrlimit(Resource::Nofile).current.map_or(usize::MAX, |most| most as usize / 2)
            }
            false => self.watched.len() + PROBE_BATCH,
        };
        let mut found_dead = false;
        self.unwatched.clear();
        // The newest come first, so that the waiter ahead is among them.
        for (&number, ticket) in wanted.iter().rev() {
            if self.watched.contains_key(&number) {
                continue;
            }
            let life = (self.watched.len() < most).then(|| pipe::probe(transaction.dir(), ticket));
            found_dead |= matches!(life, Some(Life::Dead | Life::Removed));
            match life {
                Some(Life::Alive(Some(death))) if self.register(number, &death) => {
                    self.watched.insert(number, death);
                }
                _ => self.unwatched.push(number),
            }
        }

        let place = place.clamp(1, 1 << 16) as u32;
        let timeout = match (found_dead, self.unwatched.len() as u32, self.was_quiet) {
            (true, ..) => Duration::ZERO,
            (_, 0, _) => BACKSTOP * place,
            (_, _, false) => RECHECK * place,
            (_, count, true) => (RECHECK + RECHECK_PER_TICKET * count) * place,
        };
        self.timeout =
            timeout.min(transaction.timer_of(own.number).unwrap_or(MAX_BACKSTOP)).min(MAX_BACKSTOP);
    }

    fn register(&self, number: u64, death: &OwnedFd) -> bool {
        epoll::add(&*self.epoll, death, EventData::new_u64(number), EventFlags::IN).is_ok()
    }

    fn forget(&mut self, number: u64) {
        // Closing would not do: a child that another thread has just forked shares the descriptor.
        if let Some(death) = self.watched.remove(&number) {
            let _ = epoll::delete(&*self.epoll, death);
        }
    }
}
