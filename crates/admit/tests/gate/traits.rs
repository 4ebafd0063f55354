//! The auto traits, checked by the compiler, and the sizes that speed depends on.

use std::{
    error::Error,
    fmt::Debug,
    marker::PhantomPinned,
    panic::{RefUnwindSafe, UnwindSafe},
};

use admit::{
    Acquire, ConfigError, Drain, DrainError, Drained, Gate, Ledger, OccupyError, Permit, Refusal,
    Request,
};

/// As awkward as a key may be: not `Debug`, not `Unpin`, not unwind safe.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Awkward(PhantomPinned, std::marker::PhantomData<&'static mut ()>);

const fn handle<T: Send + Sync + UnwindSafe + RefUnwindSafe + Debug>() {}
const fn future<T: Future + Send + Sync + Unpin + Debug>() {}
const fn request<T: IntoFuture + Send + Sync + Debug>() {}
const fn error<T: Error + Clone + Send + Sync + 'static>() {}
const fn owned<T: Send + Sync + Unpin + Debug + 'static>() {}
const fn copy<T: Copy>() {}

const _: () = {
    handle::<Gate>();
    handle::<Gate<Awkward>>();
    handle::<Permit<'_>>();
    handle::<Ledger<String, u8>>();
    error::<OccupyError>();
    request::<Request<'_, Awkward>>();
    request::<Drain>();
    future::<Acquire<'_, Awkward>>();
    future::<Drained>();
    error::<Refusal>();
    error::<ConfigError>();
    error::<DrainError>();
    copy::<Refusal>();
    handle::<admit::AnyGate>();
    owned::<admit::AnyRequest>();
    owned::<admit::AnyAcquire>();
    owned::<admit::AnyPermit>();
    error::<admit::scope::Error>();
};

#[test]
fn what_travels_with_each_request_is_small() {
    assert_eq!(size_of::<Gate>(), size_of::<usize>());
    assert!(size_of::<Result<Permit<'_>, Refusal>>() <= 32);
    assert!(size_of::<Refusal>() <= size_of::<u64>());
    assert!(size_of::<Acquire<'_>>() <= 144);
}
