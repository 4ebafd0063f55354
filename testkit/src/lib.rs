//! Redis servers and a faulty network, on loopback, for admit's tests and benchmarks.

pub mod history;
pub mod manual;
mod proxy;
mod server;

use std::time::{Duration, Instant};

pub use self::{
    proxy::{Proxy, Toward, Verdict},
    server::{Server, free_port},
};

/// Waits for `condition`, and panics if that takes a minute.
#[track_caller]
pub fn until(condition: impl FnMut() -> bool) {
    assert!(within(Duration::from_secs(60), condition), "the condition never came true");
}

/// Returns whether `condition` came true in `time`.
pub fn within(time: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > time {
            return false;
        }
        std::thread::sleep((start.elapsed() / 50).max(Duration::from_micros(500)));
    }
    true
}

/// The option in a URL that spares a test the wait for a new server.
pub const SKIP_WAIT: &str = "?recovery_wait=false";
