//! A host gate whose stored index or counters disagree with its directory.

use std::fs;

use admit::Reason;
use admit_host::{HostGate, MAX_TICKETS};
use nix::{sys::stat::Mode, unistd::mkfifo};

use crate::support::{ADMIT, Site, start, until, wall_clock};

/// Leaves the pipe of a ticket whose owner has died.
fn plant(gate: &HostGate, name: &str) {
    mkfifo(&gate.path().join(name), Mode::S_IRWXU).unwrap();
}

#[test]
fn a_waiter_whose_writes_fail_never_runs_uncounted() {
    let mut runs = 0;
    for first_failure in 1..=12 {
        let site = Site::new();
        let gate = site.gate(1);
        let holder = gate.try_acquire().unwrap();
        let mut command = site.command("strace");
        command.args(["-o", "/dev/null", "-e"]);
        command.arg(format!("inject=pwrite64:error=EIO:when={first_failure}+"));
        command.args([ADMIT, "run", "g", "--", "sh", "-c", "echo runs; exec cat"]);
        let mut waiter = start(command);
        until(|| gate.stats().unwrap().waiting == 1 || waiter.try_wait().unwrap().is_some());
        drop(holder);
        let is_running = waiter.line() == "runs";
        runs += usize::from(is_running);
        assert_eq!(gate.try_acquire().is_err(), is_running, "from write {first_failure} on");
        assert_eq!(waiter.finish(), Some(if is_running { 0 } else { 125 }));
    }
    assert!((1..12).contains(&runs));
}

#[test]
fn a_dead_holder_among_many_does_not_fill_the_queue() {
    for dead in [0, 50, 99] {
        let site = Site::new();
        let gate = site.gate(100);
        gate.set_max_waiting(0).unwrap();
        let mut permits = Vec::from_iter((0..dead).map(|_| gate.try_acquire().unwrap()));
        let mut victim = start(site.admit("hold g"));
        victim.line();
        permits.extend((dead..99).map(|_| gate.try_acquire().unwrap()));
        drop(victim);
        let _last = gate.acquire().blocking().unwrap();
        let refusal = gate.acquire().blocking().unwrap_err().refusal().unwrap();
        assert_eq!(refusal.reason(), Reason::QueueFull);
    }
}

#[test]
fn a_dead_waiter_does_not_fill_the_queue() {
    let site = Site::new();
    let gate = site.gate(1);
    gate.set_max_waiting(3).unwrap();
    let _holder = gate.try_acquire().unwrap();
    let [first, second, third] = [(); 3].map(|()| site.queue("g", "true"));
    // The third is the one that would notice the death.
    third.stop();
    drop(second);
    let message = site.expect(75, "run g --timeout 100ms -- true");
    assert_eq!(gate.stats().unwrap().refused(Reason::QueueFull), 0, "{message}");
    drop(first);
}

#[test]
fn dead_tickets_do_not_count_towards_the_most_that_a_gate_has() {
    let site = Site::new();
    let gate = site.gate(1);
    let _holder = gate.try_acquire().unwrap();
    let first = site.queue("g", "true");
    first.stop();
    for number in 3..=MAX_TICKETS {
        plant(&gate, &format!("{number}-1.wait"));
    }
    // The stored index does not know the planted tickets.
    fs::File::options().write(true).open(gate.path().join("lock")).unwrap().set_len(88).unwrap();
    // The last one lives, so an arrival has no reason to look further ahead.
    let last = gate.path().join(format!("{MAX_TICKETS}-1.wait"));
    let _last = fs::File::options().read(true).write(true).open(last).unwrap();
    let message = site.expect(75, "run g --timeout 1s -- true");
    assert_eq!(gate.stats().unwrap().refused(Reason::QueueFull), 0, "{message}");
}

/// Leaves a gate as a power cut can: `lock` knows only ticket 1, and the directory has `names` too.
fn cut_power(gate: &HostGate, names: &[&str]) {
    let permit = gate.try_acquire().unwrap();
    let lock = fs::read(gate.path().join("lock")).unwrap();
    drop(permit);
    fs::write(gate.path().join("lock"), lock).unwrap();
    for name in names {
        match name.ends_with(".note") {
            true => fs::write(gate.path().join(name), "").unwrap(),
            false => plant(gate, name),
        }
    }
}

#[test]
fn tickets_that_the_index_lost_in_a_power_cut_are_cleared_away() {
    for names in [&["2-1.held", "2.note", "3.note"][..], &["2-1.held"], &["2-5.held", "3-1.wait"]] {
        let site = Site::new();
        let gate = site.gate(1);
        cut_power(&gate, names);
        let permit = gate.try_acquire().unwrap();
        assert!(gate.try_acquire().is_err());
        drop(permit);
        assert_eq!(fs::read_dir(gate.path()).unwrap().count(), 2, "{names:?}");
    }
}

#[test]
fn a_ticket_whose_name_is_taken_gets_another_and_the_owner_keeps_its_units() {
    let site = Site::new();
    let gate = site.gate(3);
    let _first = gate.try_acquire().unwrap();
    let lock = fs::read(gate.path().join("lock")).unwrap();
    let _second = gate.try_acquire().unwrap();
    fs::write(gate.path().join("lock"), lock).unwrap();
    let third = gate.try_acquire().unwrap();
    assert_eq!((third.ticket(), gate.stats().unwrap().in_use), (3, 3));
}

#[test]
fn the_files_that_a_copy_has_in_place_of_pipes_fail_no_request() {
    let site = Site::new();
    let gate = site.gate(1);
    for name in ["1-1.held", "2-1.held", "3-1.held"] {
        fs::write(gate.path().join(name), "").unwrap();
    }
    site.expect(0, "run g -- true");
}

#[test]
fn short_lived_processes_obey_a_rate_with_nothing_alive_between_them() {
    let (site, start) = (Site::new(), std::time::Instant::now());
    for count in 0..9 {
        site.expect(0, "run g -q --rate 2/200ms -- true");
        assert!(start.elapsed().as_millis() >= 200 * (count / 2));
    }
    let ask = || site.admit("run daily -q --rate 3/day --timeout 0 -- true").output().unwrap();
    assert_eq!([(); 5].map(|()| ask().status.success()), [true, true, true, false, false]);
}

#[test]
fn a_wall_clock_that_steps_either_way_frees_no_budget() {
    let site = Site::new();
    site.expect(0, "run g -q --rate 1/day -- true");
    for step in ["+3d", "-3d", "+0d"] {
        let mut command = site.admit("run g --timeout 0 -- true");
        command.envs(wall_clock(step));
        assert_eq!(command.output().unwrap().status.code(), Some(75), "{step}");
    }
}
