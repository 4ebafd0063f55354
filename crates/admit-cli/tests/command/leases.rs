//! Jobs on a cluster gate, whose wrapper, guard, network or clock goes wrong.

use std::{
    os::unix::process::{CommandExt, ExitStatusExt},
    time::{Duration, Instant},
};

use admit_testkit::{Proxy, Server, Verdict};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::support::{ADMIT, Process, Site, expect, is_running, start, until, wall_clock, within};

/// A job that ignores `SIGTERM`, and has a child that has left its session. It prints their PIDs and
/// its parent's.
const STUBBORN: &str = "trap '' TERM; setsid sleep 60 & echo $$ $! $PPID; exec sleep 60";

#[test]
fn a_job_and_its_children_are_ended_before_their_permit_goes_to_another() {
    type Fault = fn(&mut Process, Pid, &Proxy, &Site);
    let faults: [(Fault, Option<i32>); 6] = [
        (|wrapper, _, _, _| wrapper.kill_wrapper(), None),
        (
            |wrapper, _, _, _| killpg(Pid::from_raw(wrapper.id() as i32), Signal::SIGKILL).unwrap(),
            None,
        ),
        (|_, guard, _, _| kill(guard, Signal::SIGKILL).unwrap(), None),
        (|wrapper, _, _, _| wrapper.signal(Signal::SIGSTOP), Some(125)),
        (|_, _, proxy, _| proxy.all(Verdict::Drop), Some(125)),
        (|_, _, _, site| _ = site.expect(0, "evict g 1"), Some(125)),
    ];
    for (n, (fault, code)) in faults.into_iter().enumerate() {
        let server = Server::start();
        let (site, proxy) = (Site::on(server.url()), Proxy::new(&server));
        let mut command =
            site.script(&format!("g -j1 --lease 2s --redis {}", proxy.url()), STUBBORN);
        command.process_group(0);
        let mut wrapper = start(command);
        let pids: Vec<i32> = wrapper.line().split(' ').map(|pid| pid.parse().unwrap()).collect();
        let [job, child, guard] = pids[..] else { panic!("{pids:?}") };
        let mut next =
            site.queue("g", &format!("! test -e /proc/{job} && ! test -e /proc/{child}"));
        fault(&mut wrapper, Pid::from_raw(guard), &proxy, &site);
        assert_eq!(next.finish(), Some(0), "fault {n}");
        if code.is_some() {
            wrapper.signal(Signal::SIGCONT);
        }
        assert_eq!(wrapper.finish(), code, "fault {n}");
    }
}

#[test]
fn a_job_is_asked_to_stop_before_it_is_killed_and_a_daemon_of_a_finished_job_is_left_alone() {
    let server = Server::start();
    let site = Site::on(server.url());
    let mut wrapper =
        start(site.script("g -j2", "trap 'echo tidy; exit' TERM; echo; sleep 60 & wait"));
    wrapper.line();
    wrapper.kill_wrapper();
    assert_eq!(wrapper.line(), "tidy");

    let daemon = expect(0, &mut site.script("g", "sleep 60 >&- 2>&- & printf $!"));
    let daemon = Pid::from_raw(daemon.parse().unwrap());
    assert!(is_running(daemon));
    kill(daemon, Signal::SIGKILL).unwrap();
}

#[test]
fn a_job_outlasts_its_lease_and_a_killed_holder_or_waiter_is_gone_within_one() {
    let server = Server::start();
    let site = Site::on(server.url());
    expect(0, &mut site.script("g -j1 --lease 1", "sleep 3"));
    let (mut holder, _) = site.hold("g --lease 1");
    let (mut waiter, mut last) =
        (site.queue("g --lease 1", "touch ran"), site.queue("g --lease 10m", "true"));
    waiter.kill_wrapper();
    holder.kill_wrapper();
    let [seconds, micros]: [u64; 2] = server.ask("TIME");
    let in_one_lease = seconds * 1000 + micros / 1000 + 1000;
    assert_eq!(
        server.ask::<usize>(&format!("ZCOUNT admit:{{g}}:leases ({in_one_lease} ({}", 1_u64 << 52)),
        1
    );
    let killed = Instant::now();
    assert_eq!(last.finish(), Some(0));
    assert!(!site.path("ran").exists() && killed.elapsed() < Duration::from_secs(30));
}

#[test]
fn a_waiter_that_is_told_to_die_gives_up_its_place_unless_it_ignores_the_signal() {
    let server = Server::start();
    let site = Site::on(server.url());
    site.expect(0, "limit g 0");
    let mut command = site.command("env");
    command.args(["--ignore-signal=HUP", ADMIT, "run", "g", "--lease", "10m", "--", "true"]);
    let mut waiter = start(command);
    until(|| site.status()["waiting"] == 1);
    [Signal::SIGHUP, Signal::SIGWINCH, Signal::SIGTERM].into_iter().for_each(|s| waiter.signal(s));
    assert_eq!(waiter.wait().unwrap().signal(), Some(Signal::SIGTERM as i32));
    until(|| site.status()["cancelled"] == 1);
}

#[test]
fn a_client_whose_clock_is_a_minute_fast_takes_nobodys_permit() {
    let server = Server::start();
    let site = Site::on(server.url());
    let fast = |code, words: &str| expect(code, site.admit(words).envs(wall_clock("+60s")));
    let theirs: u64 = fast(0, "run g -j1 -- date +%s").trim().parse().unwrap();
    assert!(theirs > server.ask::<[u64; 2]>("TIME")[0] + 30);
    let (mut holder, _) = site.hold("g");
    fast(75, "run g --no-wait -- true");
    fast(75, "run g --timeout 0.3 -- true");
    assert_eq!(holder.finish(), Some(0));
}

#[test]
fn a_client_whose_clock_is_an_hour_slow_keeps_its_permit() {
    let server = Server::start();
    let site = Site::on(server.url());
    let mut command = site.script("g -j1", "date +%s; exec cat");
    command.envs(wall_clock("-1h"));
    let mut holder = start(command);
    let theirs: u64 = holder.line().parse().unwrap();
    assert!(theirs + 1800 < server.ask::<[u64; 2]>("TIME")[0]);
    site.expect(75, "run g --no-wait -- true");
    assert_eq!(holder.finish(), Some(0));
}

#[test]
fn an_outage_is_admits_own_failure_and_shows_no_password() {
    let mut server = Server::with("maxmemory-policy allkeys-lfu");
    let site = Site::on(server.url().replace("//", "//default:s3cret@"));
    site.expect(0, "run g -j1 -- true");
    server.run("CONFIG SET maxmemory 100mb");
    let text = site.expect(125, "run g -- touch ran");
    assert!(text.contains("allkeys-lfu") && !text.contains("s3cret"), "{text}");
    let proxy = Proxy::new(&server);
    proxy.all(Verdict::Drop);
    site.expect(125, &format!("run g --timeout 0.1 --redis {} -- touch ran", proxy.url()));
    server.kill();
    let url = site.redis.clone().unwrap() + "&db=00000000000000000000000000000000000000000000";
    for words in [
        "run g -- touch ran",
        "status",
        "drain g",
        &format!("status {url}"),
        &format!("limit g {url}"),
    ] {
        let text = site.expect(125, words);
        assert!(!text.contains("s3cret") && !site.path("ran").exists(), "{text}");
    }
    assert!(!site.expect(0, "run --help").contains("s3cret"));
    // A flag goes before the variable.
    site.expect(0, "run g -j1 --dir gates -- true");
    assert!(site.expect(125, "run g --dir gates --lease 5 -- true").contains("for a cluster gate"));
}

#[test]
fn a_waiter_whose_timeout_ends_in_a_short_outage_leaves_no_ticket() {
    let server = Server::start();
    let (site, proxy) = (Site::on(server.url()), Proxy::new(&server));
    let _holder = site.hold("g -j1");
    let words = format!("g --timeout 1s --lease 10m --redis {}", proxy.url());
    let mut waiter = site.queue(&words, "true");
    let end = Instant::now() + Duration::from_millis(1600);
    proxy.rule(move |_, _| if Instant::now() < end { Verdict::Cut } else { Verdict::Pass });
    assert_eq!(waiter.finish(), Some(125));
    assert_eq!(site.status()["waiting"], 0);
}

/// Once the file `suspended` exists, the boot clock is an hour ahead and the others are not.
const SUSPEND: &str = r"
    #define _GNU_SOURCE
    #include <sys/syscall.h>
    #include <time.h>
    #include <unistd.h>
    int clock_gettime(clockid_t clock, struct timespec *time) {
        int result = syscall(SYS_clock_gettime, clock, time);
        if (clock == CLOCK_BOOTTIME && access(FILE, F_OK) == 0) time->tv_sec += 3600;
        return result;
    }";

#[test]
fn a_holder_that_wakes_from_a_suspend_past_its_lease_stops_at_once() {
    let server = Server::start();
    let site = Site::on(server.url());
    std::fs::write(site.path("clock.c"), SUSPEND).unwrap();
    let words = ["-shared", "-fPIC", "-DFILE=\"suspended\"", "-o", "clock.so", "clock.c"];
    expect(0, site.command("cc").args(words));
    for words in ["hold g -j2 --lease 10m", "run g --lease 10m -- cat"] {
        let mut command = site.admit(words);
        command.env("LD_PRELOAD", site.path("clock.so"));
        let mut holder = start(command);
        until(|| site.expect(0, "status").contains("g ") && site.status()["in_use"] == 1);
        assert!(!within(Duration::from_millis(500), || holder.try_wait().unwrap().is_some()));
        std::fs::write(site.path("suspended"), "").unwrap();
        assert!(
            within(Duration::from_secs(10), || holder.try_wait().unwrap().is_some()),
            "{words}"
        );
        assert_eq!(holder.finish(), Some(125));
        std::fs::remove_file(site.path("suspended")).unwrap();
    }
}
