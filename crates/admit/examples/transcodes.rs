//! Work ahead or throttle: a video server lets a few transcodes run flat out, and throttles the
//! rest.
//!
//! The limit lives in the server's settings and is read before each decision. A refusal is a
//! downgrade.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use admit::{Gate, Permit};

struct Server {
    /// The setting. 0 is valid, and throttles everything.
    max_flat_out: AtomicUsize,
    /// It only counts: the bound comes with each request, so there is no copy of it to go stale.
    flat_out: Gate,
}

enum Pace<'a> {
    FlatOut { _permit: Permit<'a> },
    Throttled,
}

impl Server {
    fn new(max_flat_out: usize) -> Self {
        Self { max_flat_out: max_flat_out.into(), flat_out: Gate::unlimited() }
    }

    fn choose_pace(&self) -> Pace<'_> {
        match self.flat_out.acquire().now_capped(self.max_flat_out.load(Relaxed)) {
            Ok(_permit) => Pace::FlatOut { _permit },
            Err(_) => Pace::Throttled,
        }
    }
}

fn count_flat_out(transcodes: &[Pace<'_>]) -> usize {
    transcodes.iter().filter(|pace| matches!(pace, Pace::FlatOut { .. })).count()
}

fn main() {
    let server = Server::new(2);
    for setting in [2, 0, 4] {
        server.max_flat_out.store(setting, Relaxed);
        let transcodes = [(); 5].map(|()| server.choose_pace());
        println!("setting {setting}: {} of 5 run flat out", count_flat_out(&transcodes));
    }
}

#[test]
fn racing_viewers_get_exactly_the_setting_that_is_in_force() {
    let server = Server::new(0);
    let start_eight = || {
        std::thread::scope(|s| {
            [(); 8].map(|()| s.spawn(|| server.choose_pace())).map(|t| t.join().unwrap())
        })
    };
    assert_eq!(count_flat_out(&start_eight()), 0);
    server.max_flat_out.store(3, Relaxed);
    let running = start_eight();
    assert_eq!(count_flat_out(&running), 3);
    server.max_flat_out.store(1, Relaxed);
    assert_eq!(count_flat_out(&start_eight()), 0);
    drop(running);
    assert_eq!(count_flat_out(&start_eight()), 1);
}
