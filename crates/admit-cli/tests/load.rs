//! Hundreds and thousands of real processes at one host gate.

#[expect(dead_code, unused_imports, unused_macros, reason = "the other tests use the rest")]
#[path = "command/support.rs"]
mod support;

use std::{
    fs::File,
    process::{Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::Duration,
};

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::support::{ADMIT, Process, Site, until, within};

/// Each test fills the machine, so they take turns.
fn site() -> (Site, MutexGuard<'static, ()>) {
    static TURN: Mutex<()> = Mutex::new(());
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    (Site::new(), TURN.lock().unwrap_or_else(PoisonError::into_inner))
}

fn spawn(mut command: Command) -> Process {
    let command = command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null()).stderr(Stdio::null());
    Process(command.spawn().unwrap())
}

fn queue(site: &Site, count: usize, words: &str) -> Vec<Process> {
    let jobs = Vec::from_iter((0..count).map(|_| spawn(site.admit(words))));
    let gate = site.gate(0);
    until(|| gate.glance().unwrap().stats.waiting == count);
    jobs
}

#[track_caller]
fn all_exit(jobs: Vec<Process>, code: i32) {
    let others = jobs.into_iter().map(|mut job| job.finish()).filter(|&exit| exit != Some(code));
    assert_eq!(Vec::from_iter(others), []);
}

#[test]
fn three_hundred_jobs_that_show_their_place_on_a_terminal_all_run() {
    let (site, _turn) = site();
    let pty = nix::pty::openpty(None, None).unwrap();
    let screen = thread::spawn(move || {
        let mut text = Vec::new();
        // The end of a terminal's output is an error.
        let _ = std::io::copy(&mut File::from(pty.master), &mut text);
        String::from_utf8(text).unwrap()
    });
    let script = "seq 300 | xargs -P0 -n1 $ADMIT run g -j2 -- sh -c 'sleep 0.02; echo' | wc -l";
    let output = site.command("sh").args(["-c", script]).stderr(pty.slave).output().unwrap();
    assert_eq!(output.stdout, b"300\n");
    assert!(screen.join().unwrap().contains("; the gate is full"));
}

#[test]
fn five_hundred_waiters_whose_timeouts_end_together_are_all_refused() {
    let (site, _turn) = site();
    let gate = site.gate(0);
    let end = std::time::Instant::now() + Duration::from_secs(8);
    let left = || end.saturating_duration_since(std::time::Instant::now()).as_secs_f64();
    all_exit(
        Vec::from_iter(
            (0..500).map(|_| spawn(site.admit(&format!("run g --timeout {} -- true", left())))),
        ),
        75,
    );
    assert_eq!(gate.stats().unwrap().refused(admit::Reason::TimedOut), 500);
}

#[test]
fn a_thousand_waiters_are_drained_or_let_in_together() {
    let (site, _turn) = site();
    for (words, code) in [("limit g 1000", 0), ("drain g --timeout 1m", 75)] {
        site.expect(0, "limit g 0");
        let jobs = queue(&site, 1000, "run g -- true");
        site.expect(0, words);
        all_exit(jobs, code);
    }
}

#[test]
fn three_thousand_waiters_all_run_though_every_tenth_is_killed() {
    let (site, _turn) = site();
    let gate = site.gate(0);
    let mut jobs = queue(&site, 3000, "run g -- true");
    for killed in 1..=300 {
        drop(jobs.remove(9 * killed));
        // A process that is killed while it counts another's death would lose that count.
        until(|| gate.stats().unwrap().cancelled == killed as u64);
    }
    gate.set_limit(4).unwrap();
    all_exit(jobs, 0);
    let stats = gate.stats().unwrap();
    assert_eq!((stats.admitted, stats.cancelled, stats.in_use), (2700, 300, 0));
}

#[test]
fn the_permit_of_one_among_two_thousand_holders_returns_without_the_backstop() {
    let (site, _turn) = site();
    let gate = site.gate(2000);
    // With too few descriptors to watch all the holders, and with enough.
    for files in [256, 8192] {
        let hold = |count| Vec::from_iter((0..count).map(|_| gate.try_acquire().unwrap()));
        let (_before, (mut victim, _), _after) = (hold(1000), site.hold("g"), hold(999));
        let mut command = site.command("prlimit");
        command.args([&format!("--nofile={files}"), ADMIT, "run", "g", "--", "true"]);
        let mut next = spawn(command);
        // From here on nobody else takes the lock, so only the waiter can notice the death.
        until(|| gate.glance().unwrap().stats.waiting == 1);
        victim.kill_wrapper();
        victim.finish();
        assert!(within(Duration::from_secs(4), || next.try_wait().unwrap().is_some()));
    }
}
