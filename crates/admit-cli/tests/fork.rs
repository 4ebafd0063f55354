//! What a child of `fork` may do with its copies of permits and handles.
//!
//! This is the only test in its program, so no other thread holds a lock at the fork.

use std::{
    pin::Pin,
    task::{Context, Waker},
};

use admit::scope::{Error, block_on};
use admit_host::HostGate;
use admit_redis::ClusterGate;
use nix::{
    libc,
    sys::wait::{WaitStatus, waitpid},
    unistd::{ForkResult, alarm, fork},
};

#[test]
fn a_child_releases_nothing_of_its_parents_and_is_told_what_it_cannot_use() {
    let (dir, server) = (tempfile::tempdir().unwrap(), admit_testkit::Server::start());
    let host = HostGate::builder("g").dir(dir.path()).limit(1).build().unwrap();
    let cluster = ClusterGate::builder("g").limit(1).connect(server.url()).blocking().unwrap();
    let permits = (host.try_acquire().unwrap(), cluster.acquire().blocking().unwrap());
    let mut waiter = host.acquire().into_future();
    assert!(Pin::new(&mut waiter).poll(&mut Context::from_waker(Waker::noop())).is_pending());
    admit_testkit::until(|| host.stats().unwrap().waiting == 1);

    // SAFETY: `fork` has no safe wrapper. The other threads are idle, and glibc's allocator survives it.
    let ForkResult::Parent { child } = unsafe { fork() }.unwrap() else {
        alarm::set(30);
        let says_fork = |error: Error| !error.is_outage() && error.to_string().contains("fork");
        let checks = [
            cluster.acquire().blocking().is_err_and(says_fork),
            cluster.stats().blocking().map_err(Error::from).is_err_and(says_fork),
            block_on(host.acquire().into_future()).is_err_and(says_fork),
            host.try_acquire().is_err_and(|error| error.refusal().is_some()),
            ClusterGate::builder("g").connect(server.url()).blocking().is_ok(),
        ];
        drop((permits, waiter, cluster));
        // SAFETY: `_exit` has no safe wrapper. It keeps the child out of the test harness.
        unsafe { libc::_exit(checks.iter().position(|passed| !passed).map_or(0, |n| n as i32 + 1)) }
    };
    assert_eq!(waitpid(child, None), Ok(WaitStatus::Exited(child, 0)));
    assert_eq!(host.stats().map(|stats| (stats.in_use, stats.waiting)).unwrap(), (1, 1));
    assert_eq!(cluster.stats().blocking().unwrap().in_use, 1);
    drop(permits);
    assert!(block_on(waiter).is_ok());
}
