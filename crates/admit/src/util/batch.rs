//! A short list of values that are collected under a lock and handled after it is released.

use crate::util::contain;

/// Values set aside under the lock, in order. The usual batch of one allocates nothing.
pub(crate) struct Batch<T> {
    first: Option<T>,
    #[expect(clippy::box_collection, reason = "a batch is moved on every hand-off; keep it small")]
    rest: Option<Box<Vec<T>>>,
}

impl<T> Default for Batch<T> {
    #[inline]
    fn default() -> Self {
        Self { first: None, rest: None }
    }
}

impl<T> Batch<T> {
    #[inline(always)]
    pub(crate) fn push(&mut self, value: T) {
        match self.first {
            None => self.first = Some(value),
            Some(_) => self.spill(value),
        }
    }

    #[inline(never)]
    fn spill(&mut self, value: T) {
        self.rest.get_or_insert_default().push(value);
    }

    #[inline(always)]
    pub(crate) fn take(&mut self) -> Self {
        Self { first: self.first.take(), rest: self.rest.take() }
    }

    /// Hands every value to `code`, whichever of the calls panic.
    #[inline(always)]
    pub(crate) fn finish(self, code: impl Fn(T)) {
        if let Some(first) = self.first {
            contain(|| code(first));
        }
        if let Some(rest) = self.rest {
            for value in *rest {
                contain(|| code(value));
            }
        }
    }
}
