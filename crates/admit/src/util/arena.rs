//! Storage with stable ids that gives a burst's memory back.

use std::{
    num::NonZeroU32,
    ops::{Index, IndexMut},
};

/// A slot's number fits a byte.
const PAGE: usize = 256;
/// The slots that the first page keeps when empty, so that a quiet gate does not allocate.
const KEPT: usize = 16;

/// A value's place in an [`Arena`]. It is reused once the value is removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Id(NonZeroU32);

impl Id {
    #[inline]
    pub(crate) fn to_bits(id: Option<Self>) -> u32 {
        id.map_or(0, |id| id.0.get())
    }

    #[inline]
    pub(crate) fn from_bits(bits: u32) -> Option<Self> {
        NonZeroU32::new(bits).map(Self)
    }

    #[inline]
    fn new(page: usize, slot: usize) -> Self {
        let id = u32::try_from(page * PAGE + slot + 1).ok().and_then(NonZeroU32::new);
        Self(id.expect("a gate has room for four billion waiters and as many keys"))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() as usize - 1
    }

    #[inline]
    fn split(self) -> (usize, usize) {
        (self.index() / PAGE, self.index() % PAGE)
    }
}

/// Up to [`PAGE`] slots. A freed slot keeps its stale value until it is overwritten, so a look-up
/// checks no tag and a removal copies nothing. With `slab`, those showed in every hand-off.
struct Page<T> {
    slots: Vec<T>,
    free: Vec<u8>,
}

impl<T> Default for Page<T> {
    fn default() -> Self {
        Self { slots: Vec::new(), free: Vec::new() }
    }
}

impl<T> Page<T> {
    #[inline(always)]
    fn len(&self) -> usize {
        self.slots.len() - self.free.len()
    }

    fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let mut used = [true; PAGE];
        for &slot in &self.free {
            used[usize::from(slot)] = false;
        }
        self.slots.iter().enumerate().filter(move |&(slot, _)| used[slot])
    }
}

/// Pages, each of which is freed when it empties.
///
/// One vector would be pinned at its peak by a single survivor, would waste up to half of itself,
/// and would copy every value under the lock when it grew.
pub(crate) struct Arena<T> {
    /// Page 0, which is all that most gates need. It fills first, and is one load closer.
    first: Page<T>,
    /// Pages 1 and up.
    rest: Vec<Page<T>>,
    /// Those of `rest` that are not full. The last one takes the next value.
    roomy: Vec<usize>,
    in_rest: usize,
}

impl<T> Default for Arena<T> {
    fn default() -> Self {
        Self { first: Page::default(), rest: Vec::new(), roomy: Vec::new(), in_rest: 0 }
    }
}

impl<T> Arena<T> {
    #[inline(always)]
    pub(crate) fn insert(&mut self, value: T) -> Id {
        let index = if self.first.len() < PAGE { 0 } else { self.reserve_in_rest() };
        let page = self.page_mut(index);
        let slot = page.free.pop().map_or(page.slots.len(), usize::from);
        match page.slots.get_mut(slot) {
            Some(stale) => *stale = value,
            None => page.slots.push(value),
        }
        Id::new(index, slot)
    }

    /// Frees a slot. Its value is dropped at some later time, so take out anything foreign first.
    #[inline(always)]
    pub(crate) fn remove(&mut self, id: Id) {
        let (page, slot) = id.split();
        self.page_mut(page).free.push(slot as u8);
        if page > 0 {
            self.tidy_rest(page);
        } else if self.first.len() == 0 && self.first.slots.len() > KEPT {
            self.first = Page::default();
        }
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id, &T)> {
        let pages = [&self.first].into_iter().chain(&self.rest).enumerate();
        pages.flat_map(|(index, page)| page.iter().map(move |(slot, v)| (Id::new(index, slot), v)))
    }

    /// A copy of the ids, for a pass that changes the arena.
    pub(crate) fn ids(&self) -> Vec<Id> {
        self.iter().map(|(id, _)| id).collect()
    }

    #[inline(always)]
    fn page_mut(&mut self, page: usize) -> &mut Page<T> {
        if page == 0 { &mut self.first } else { &mut self.rest[page - 1] }
    }

    /// Returns a page with room, whose next slot is counted as taken.
    #[inline]
    fn reserve_in_rest(&mut self) -> usize {
        let index = self.roomy.last().copied().unwrap_or_else(|| self.add_page());
        let page = &mut self.rest[index - 1];
        // An arena that has filled one page is likely to fill the next, so that is allocated whole.
        if page.slots.capacity() == 0 {
            *page = Page { slots: Vec::with_capacity(PAGE), free: Vec::with_capacity(PAGE) };
        }
        if page.len() + 1 == PAGE {
            self.roomy.pop();
        }
        self.in_rest += 1;
        index
    }

    #[cold]
    fn add_page(&mut self) -> usize {
        self.rest.push(Page::default());
        self.roomy.push(self.rest.len());
        self.rest.len()
    }

    /// Follows a removal from `page`.
    #[inline]
    fn tidy_rest(&mut self, page: usize) {
        self.in_rest -= 1;
        match self.page_mut(page).len() {
            0 if self.in_rest == 0 => (self.rest, self.roomy) = Default::default(),
            0 => *self.page_mut(page) = Page::default(),
            len if len == PAGE - 1 => self.roomy.push(page),
            _ => {}
        }
    }
}

// One comparison both finds the first page and checks its bounds.
impl<T> Index<Id> for Arena<T> {
    type Output = T;

    #[inline(always)]
    fn index(&self, id: Id) -> &T {
        self.first.slots.get(id.index()).unwrap_or_else(|| {
            let (page, slot) = id.split();
            &self.rest[page - 1].slots[slot]
        })
    }
}

impl<T> IndexMut<Id> for Arena<T> {
    #[inline(always)]
    fn index_mut(&mut self, id: Id) -> &mut T {
        self.first.slots.get_mut(id.index()).unwrap_or_else(|| {
            let (page, slot) = id.split();
            &mut self.rest[page - 1].slots[slot]
        })
    }
}
