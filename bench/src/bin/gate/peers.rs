//! One face for the gate and the semaphores, so that each job is written once.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

pub(crate) trait Peer: Send + Sync + 'static {
    fn with_limit(limit: usize) -> Self;
    fn try_take(&self) -> Option<impl Sized>;
    fn try_take_owned(self: &Arc<Self>) -> Option<impl Sized + 'static>;
    fn take(&self) -> impl Future<Output: Send> + Send;

    fn take_blocking(&self) -> impl Sized {
        pollster::block_on(self.take())
    }

    /// Checks the books, where the peer keeps any.
    fn audit(&self, _admitted: usize, _refused: usize, _cancelled: usize) {}
}

impl Peer for admit::Gate {
    fn with_limit(limit: usize) -> Self {
        Self::new(limit)
    }

    #[inline(always)]
    fn try_take(&self) -> Option<impl Sized> {
        self.try_acquire().ok()
    }

    #[inline(always)]
    fn try_take_owned(self: &Arc<Self>) -> Option<impl Sized + 'static> {
        self.try_acquire().ok().map(admit::Permit::into_owned)
    }

    #[inline(always)]
    fn take(&self) -> impl Future<Output: Send> + Send {
        self.acquire().into_future()
    }

    fn take_blocking(&self) -> impl Sized {
        self.acquire().blocking()
    }

    fn audit(&self, admitted: usize, refused: usize, cancelled: usize) {
        let stats = self.stats();
        let counted = [stats.admitted, stats.refused_total(), stats.cancelled];
        assert_eq!(counted, [admitted, refused, cancelled].map(|n| n as u64));
        assert_eq!((stats.in_use, stats.waiting), (0, 0));
    }
}

/// Implements [`Peer`] for a semaphore from the four expressions in which they differ.
macro_rules! peer {
    ($type:ty, |$s:ident| $try:expr, $owned:expr, $take:expr $(, $blocking:expr)?) => {
        impl Peer for $type {
            fn with_limit(limit: usize) -> Self {
                Self::new(limit)
            }

            #[inline(always)]
            fn try_take(&self) -> Option<impl Sized> {
                let $s = self;
                $try
            }

            #[inline(always)]
            fn try_take_owned(self: &Arc<Self>) -> Option<impl Sized + 'static> {
                let $s = self;
                $owned
            }

            #[inline(always)]
            fn take(&self) -> impl Future<Output: Send> + Send {
                let $s = self;
                $take
            }

            $(fn take_blocking(&self) -> impl Sized {
                let $s = self;
                $blocking
            })?
        }
    };
}

peer!(
    tokio::sync::Semaphore,
    |s| s.try_acquire().ok(),
    Arc::clone(s).try_acquire_owned().ok(),
    s.acquire(),
    s.blocking_acquire()
);
peer!(
    async_lock::Semaphore,
    |s| s.try_acquire(),
    s.try_acquire_arc(),
    s.acquire(),
    s.acquire_blocking()
);
peer!(
    asyncband::semaphore::Semaphore,
    |s| s.try_acquire(1),
    Arc::clone(s).try_acquire_owned(1),
    s.acquire(1)
);
peer!(
    maitake_sync::Semaphore,
    |s| s.try_acquire(1).ok(),
    s.try_acquire_owned(1).ok(),
    s.acquire(1)
);

/// The least that a refusal costs if it is counted: one load and one addition. It only ever
/// refuses.
pub(crate) struct Counted {
    free: AtomicUsize,
    refused: AtomicUsize,
}

impl Peer for Counted {
    fn with_limit(_: usize) -> Self {
        Self { free: AtomicUsize::new(0), refused: AtomicUsize::new(0) }
    }

    #[inline(always)]
    fn try_take(&self) -> Option<impl Sized> {
        let is_free = self.free.load(Relaxed) > 0;
        self.refused.fetch_add(1, Relaxed);
        is_free.then_some(())
    }

    fn try_take_owned(self: &Arc<Self>) -> Option<impl Sized + 'static> {
        self.try_take().map(drop)
    }

    fn take(&self) -> impl Future<Output: Send> + Send {
        std::future::pending::<()>()
    }
}
