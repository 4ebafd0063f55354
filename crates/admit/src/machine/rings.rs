//! The records of all waiters: for each priority, a ring of pages in order of arrival.
//!
//! An arrival takes the slot after the newest record. One that leaves clears a bit and touches no
//! neighbour, and a page is freed when its last record goes. The masks find the member before or
//! after any other in constant time, however many have left between them.

use std::ops::{Index, IndexMut};

use super::{
    WaiterId,
    waiter::{KeyLinks, Status, Waiter},
};
use crate::Priority;

/// A queue that never needs more pages than this keeps one when it empties.
const FEW_PAGES: usize = 2;

/// A page is named by the id of its first slot.
type PageId = WaiterId;

#[repr(C)]
struct Page {
    /// A bit for each slot whose waiter is in the queue, with or without a grant.
    members: u64,
    /// A bit for each slot in use: the members, and those who have yet to hear of a refusal.
    records: u64,
    /// A page is in its ring while it has a member.
    older: Option<PageId>,
    newer: Option<PageId>,
    id: PageId,
    /// Only a gate with keys has these.
    links: Option<Box<[KeyLinks; WaiterId::SLOTS]>>,
    slots: [Waiter; WaiterId::SLOTS],
}

impl Page {
    #[inline(always)]
    fn first_of(&self, slots: u64) -> WaiterId {
        self.id.with_slot(slots.trailing_zeros())
    }

    fn last_of(&self, slots: u64) -> WaiterId {
        self.id.with_slot(slots.ilog2())
    }
}

#[derive(Default)]
pub(super) struct Rings {
    pages: Vec<Option<Box<Page>>>,
    newest: [Option<PageId>; Priority::COUNT],
    /// An empty page that is kept, so that a queue which moves along allocates nothing.
    spare: Option<usize>,
    /// The places in `pages` that have none.
    vacant: Vec<u32>,
}

impl Rings {
    /// Adds a member at the end of its priority's ring.
    #[inline(always)]
    pub(super) fn push(&mut self, priority: Priority, waiter: Waiter) -> WaiterId {
        let has_room = |&page: &PageId| self.page(page).records >> (WaiterId::SLOTS - 1) == 0;
        let newest = self.newest[priority as usize].filter(has_room);
        let id = newest.unwrap_or_else(|| self.add_page(priority));
        let page = self.page_mut(id);
        let id = id.with_slot(u64::BITS - page.records.leading_zeros());
        page.members |= 1 << id.slot();
        page.records |= 1 << id.slot();
        // A vacant slot has no waker, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut page.slots[id.slot()], waiter));
        id
    }

    /// Takes a member out of its ring, but leaves its record.
    #[inline(always)]
    pub(super) fn unlink(&mut self, id: WaiterId) {
        let page = self.page_mut(id);
        page.members &= !(1 << id.slot());
        if page.members == 0 {
            self.unlink_page(id);
        }
    }

    /// Frees the slot of a waiter that was unlinked. Its waker must have been taken.
    #[inline(always)]
    pub(super) fn remove(&mut self, id: WaiterId) {
        let page = self.page_mut(id);
        debug_assert!(page.slots[id.slot()].waker.is_none());
        page.records &= !(1 << id.slot());
        if page.records == 0 {
            self.free_page(id.page());
        }
    }

    /// The member of the same priority that arrived next.
    #[inline(always)]
    pub(super) fn newer(&self, id: WaiterId) -> Option<WaiterId> {
        let page = self.page(id);
        match page.members & !1 << id.slot() {
            0 => page.newer.map(|page| self.page(page)).map(|page| page.first_of(page.members)),
            later => Some(page.first_of(later)),
        }
    }

    pub(super) fn older(&self, id: WaiterId) -> Option<WaiterId> {
        let page = self.page(id);
        match page.members & !(!0 << id.slot()) {
            0 => page.older.map(|page| self.last_member(page)),
            earlier => Some(page.last_of(earlier)),
        }
    }

    pub(super) fn newest(&self, priority: Priority) -> Option<WaiterId> {
        self.newest[priority as usize].map(|page| self.last_member(page))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.newest.iter().all(Option::is_none)
    }

    /// Every member, in no particular order.
    pub(super) fn members(&self) -> impl Iterator<Item = WaiterId> {
        self.pages.iter().flatten().flat_map(|page| {
            let slots = (0..u64::BITS).filter(|slot| page.members >> slot & 1 == 1);
            slots.map(|slot| page.id.with_slot(slot))
        })
    }

    #[inline(always)]
    pub(super) fn is_granted(&self, id: WaiterId) -> bool {
        self[id].status == Status::Granted
    }

    #[inline(always)]
    pub(super) fn links(&self, id: WaiterId) -> &KeyLinks {
        &self.page(id).links.as_ref().expect("a key's waiter was linked when it joined")[id.slot()]
    }

    #[inline(always)]
    pub(super) fn links_mut(&mut self, id: WaiterId) -> &mut KeyLinks {
        let new = || Box::new([KeyLinks::default(); WaiterId::SLOTS]);
        &mut self.page_mut(id).links.get_or_insert_with(new)[id.slot()]
    }

    fn last_member(&self, page: PageId) -> WaiterId {
        let page = self.page(page);
        page.last_of(page.members)
    }

    #[inline(always)]
    fn page(&self, id: WaiterId) -> &Page {
        self.pages[id.page()].as_deref().expect(KEPT)
    }

    #[inline(always)]
    fn page_mut(&mut self, id: WaiterId) -> &mut Page {
        self.pages[id.page()].as_deref_mut().expect(KEPT)
    }

    #[inline(never)]
    fn add_page(&mut self, priority: Priority) -> PageId {
        let index = self.spare.take().unwrap_or_else(|| self.allocate_page());
        let id = PageId::first_of(index, priority);
        let older = self.newest[priority as usize].replace(id);
        let page = self.page_mut(id);
        (page.id, page.older, page.newer) = (id, older, None);
        if let Some(older) = older {
            self.page_mut(older).newer = Some(id);
        }
        id
    }

    #[cold]
    fn allocate_page(&mut self) -> usize {
        let index = self.vacant.pop().map_or(self.pages.len(), |index| index as usize);
        if index == self.pages.len() {
            self.pages.push(None);
        }
        self.pages[index] = Some(Box::new(Page {
            members: 0,
            records: 0,
            older: None,
            newer: None,
            id: PageId::first_of(index, Priority::Normal),
            links: None,
            slots: [Waiter::VACANT; WaiterId::SLOTS],
        }));
        index
    }

    #[inline(never)]
    fn unlink_page(&mut self, id: WaiterId) {
        let &Page { older, newer, .. } = self.page(id);
        if let Some(older) = older {
            self.page_mut(older).newer = newer;
        }
        match newer {
            Some(newer) => self.page_mut(newer).older = older,
            None => self.newest[id.priority() as usize] = older,
        }
    }

    #[inline(never)]
    fn free_page(&mut self, index: usize) {
        if let Some(index) = self.spare.replace(index) {
            self.pages[index] = None;
            self.vacant.push(index as u32);
        }
        if self.pages.len() > FEW_PAGES && self.vacant.len() + 1 == self.pages.len() {
            *self = Self::default();
        }
    }
}

const KEPT: &str = "a page is kept while it has a record";

impl Index<WaiterId> for Rings {
    type Output = Waiter;

    #[inline(always)]
    fn index(&self, id: WaiterId) -> &Waiter {
        &self.page(id).slots[id.slot()]
    }
}

impl IndexMut<WaiterId> for Rings {
    #[inline(always)]
    fn index_mut(&mut self, id: WaiterId) -> &mut Waiter {
        &mut self.page_mut(id).slots[id.slot()]
    }
}
