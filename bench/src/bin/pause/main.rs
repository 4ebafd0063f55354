//! Waiters behind a timed pause in each scope: what they cost, and how soon the first one starts.

mod crowd;
mod processes;
mod tasks;

use std::{
    env, thread,
    time::{Duration, SystemTime},
};

use admit_bench::{Result, median};
use admit_testkit::Server;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};

use crate::{
    crowd::Crowd,
    processes::{LEASE, Processes},
    tasks::Tasks,
};

const ROUNDS: usize = 3;
const PAUSE: Duration = Duration::from_millis(600);
/// Time for everyone to go back to sleep after a change.
const SETTLE: Duration = Duration::from_millis(200);
/// The units that each pause's end finds free. A killed waiter of a cluster gate is granted one.
const ROOM: usize = 2;

/// The CPU time, in milliseconds, that everyone uses while this thread sleeps for `window`.
fn cpu_in(crowd: &impl Crowd, window: Duration) -> Result<f64> {
    let own =
        || getrusage(UsageWho::RUSAGE_SELF).map(|usage| usage.user_time() + usage.system_time());
    thread::sleep(SETTLE);
    let (others_before, own_before) = (crowd.cpu_of_others()?, own()?);
    thread::sleep(window);
    let own = Duration::from_micros((own()? - own_before).num_microseconds().try_into()?);
    Ok((own + crowd.cpu_of_others()?.saturating_sub(others_before)).as_secs_f64() * 1e3)
}

/// Milliseconds from the end of a pause to the first start. `meanwhile` runs during the pause.
fn delay<C: Crowd>(
    crowd: &mut C,
    length: Duration,
    meanwhile: impl FnOnce(&mut C) -> Result,
) -> Result<f64> {
    let start = SystemTime::now();
    crowd.pause_and_raise_limit(length, ROOM)?;
    meanwhile(crowd)?;
    if start.elapsed()? >= length {
        return Err("the pause ended before the round was set up; use a quieter machine".into());
    }
    let first = crowd.first_start_after(start)?;
    Ok((first.duration_since(start)?.as_secs_f64() - length.as_secs_f64()) * 1e3)
}

fn row(name: &str, mut crowd: impl Crowd, waiters: usize, window: Duration) -> Result {
    crowd.fill(waiters)?;
    let (full, mut paused) = (cpu_in(&crowd, window)?, 0.0);
    delay(&mut crowd, window + 2 * PAUSE, |crowd| cpu_in(crowd, window).map(|cpu| paused = cpu))?;
    let mut delays = [Vec::new(), Vec::new()];
    for _ in 0..ROUNDS {
        for (delays, kills) in delays.iter_mut().zip([false, true]) {
            crowd.fill(waiters)?;
            let meanwhile = |crowd: &mut _| if kills { Crowd::kill_front(crowd) } else { Ok(()) };
            delays.push(delay(&mut crowd, PAUSE, meanwhile)?);
        }
    }
    let [alive, killed] = delays.map(median);
    let ratio = paused / full;
    println!(
        "| {name} | {full:.2} ms | {ratio:.2} x ({paused:.2} ms) | {alive:.1} ms | {killed:.1} ms |"
    );
    Ok(())
}

fn main() -> Result {
    let words = Vec::from_iter(env::args().skip(1));
    if let [flag, place] = &words[..]
        && flag == processes::WAITER
    {
        return processes::wait_at(place);
    }
    let waiters = env::var("ADMIT_BENCH_WAITERS").map_or(Ok(1000), |count| count.parse())?;
    let is_chosen = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
    println!(
        "| {waiters} waiters | CPU at a full gate | CPU behind a pause | first start \
         | with the front waiter killed |\n|---|---:|---:|---:|---:|"
    );
    if is_chosen("in-process") {
        row("in-process", Tasks::new()?, waiters, Duration::from_secs(1))?;
    }
    if is_chosen("host") {
        let dir = tempfile::tempdir()?;
        let place = dir.path().to_str().ok_or("the temporary directory's name is not UTF-8")?;
        row("host", Processes::new(place, None)?, waiters, LEASE)?;
    }
    if is_chosen("cluster") {
        let server = Server::start();
        row("cluster", Processes::new(&server.url(), Some(&server))?, waiters, LEASE)?;
    }
    Ok(())
}
