//! Whether a gate's calls return their results, or something to await.

use std::sync::Arc;

use super::{Acquire, Call, Error, Failure, Store, Terms};

/// How the calls of a [`StoreGate`](super::StoreGate) are answered.
pub trait Mode: Send + Sync + 'static {
    /// What a call returns whose value is a `T`.
    type Output<T>;
    /// What a request returns that does not wait, and whose permit is a `P`.
    type Now<P>;

    /// Makes a call, or leaves that to the caller.
    fn call<T>(call: Call<T>) -> Self::Output<T>;

    /// Makes a request that does not wait, or leaves that to the caller.
    fn now<S: Store>(store: Arc<S>, terms: Terms) -> Self::Now<S::Permit>;
}

/// Each call returns its `Result`. This suits a store that answers within microseconds.
#[derive(Debug)]
pub enum Immediate {}

/// Each call returns a [`Call`], to `.await` or to block on. This suits a store on a network.
#[derive(Debug)]
pub enum Deferred {}

impl Mode for Immediate {
    type Output<T> = Result<T, Failure>;
    type Now<P> = Result<P, Error>;

    fn call<T>(call: Call<T>) -> Result<T, Failure> {
        call.blocking()
    }

    fn now<S: Store>(store: Arc<S>, terms: Terms) -> Result<S::Permit, Error> {
        super::admission::acquire_blocking(&*store, terms)
    }
}

impl Mode for Deferred {
    type Output<T> = Call<T>;
    type Now<P> = Acquire<P>;

    fn call<T>(call: Call<T>) -> Call<T> {
        call
    }

    fn now<S: Store>(store: Arc<S>, terms: Terms) -> Acquire<S::Permit> {
        Acquire::new(async move { super::admission::acquire(&*store, terms).await })
    }
}
