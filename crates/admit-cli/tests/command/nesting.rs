//! Runs that a job starts on the gate whose permit it holds.

use std::{io::Write, time::Duration};

use crate::support::{ADMIT, Process, Site, start, until, within};

/// Longer than it takes a nested run to give up.
const PATIENCE: Duration = Duration::from_millis(2500);

/// Starts a job that runs `script` when it is told to [`go`].
fn job(site: &Site, words: &str, script: &str) -> Process {
    let mut job = start(site.script(words, &format!("echo; read line; {script}")));
    job.line();
    job
}

/// Lets a job go on, and waits until its nested run is in the queue.
fn go(site: &Site, job: &mut Process) {
    let queued = site.status()["queued"].as_u64().unwrap();
    writeln!(job.stdin.as_mut().unwrap()).unwrap();
    until(|| site.status()["queued"] == queued + 1);
}

#[track_caller]
fn exit_code(job: &mut Process) -> Option<i32> {
    let has_ended = within(Duration::from_secs(15), || job.try_wait().unwrap().is_some());
    if !has_ended {
        // Unlike SIGKILL, this also ends the nested run.
        job.signal(nix::sys::signal::Signal::SIGTERM);
    }
    assert!(has_ended, "the job still waits");
    job.finish()
}

fn the_newest_nested_run_fails_when_every_holder_waits_for_one(site: &Site) {
    let [mut a, mut b] = [(); 2].map(|()| job(site, "g -j2", "$ADMIT run g -- true 2>&1"));
    go(site, &mut b);
    go(site, &mut a);
    assert_eq!([exit_code(&mut a), exit_code(&mut b)], [Some(125), Some(0)]);
    let message = a.line();
    assert!(message.contains("deadlock") && message.contains("ticket 2 (sh)"), "{message}");
    assert_eq!((&site.status()["in_use"], &site.status()["waiting"]), (&0.into(), &0.into()));
}

fn a_deadlock_is_found_through_several_levels_and_for_hold(site: &Site) {
    let mut a = job(site, &format!("g -j3 -- {ADMIT} run g"), "$ADMIT run g -- true");
    let mut b = job(site, "g", "$ADMIT hold g");
    go(site, &mut a);
    go(site, &mut b);
    assert_eq!([exit_code(&mut b), exit_code(&mut a)], [Some(125), Some(0)]);
}

fn a_nested_run_waits_for_a_holder_that_can_finish(site: &Site) {
    let (mut other, _) = site.hold("g -j2");
    let mut parent = job(site, "g", "$ADMIT run g --label inner -- true");
    go(site, &mut parent);
    assert_eq!(site.status()["waiters"][0]["label"], "inner");
    assert!(!within(PATIENCE, || parent.try_wait().unwrap().is_some()));
    other.finish();
    assert_eq!(exit_code(&mut parent), Some(0));
}

fn a_nested_run_that_only_waits_behind_a_deadlock_is_spared(site: &Site) {
    let mut jobs = [("a", "b"), ("b", "a"), ("d", "c"), ("c", "a")].map(|(key, wanted)| {
        let words = format!("g -j9 --per-key 1 --key {key}");
        job(site, &words, &format!("$ADMIT run g --key {wanted} -- true"))
    });
    for job in &mut jobs {
        go(site, job);
    }
    assert_eq!(jobs.each_mut().map(exit_code), [Some(0), Some(125), Some(0), Some(0)]);
}

fn a_lower_limit_can_turn_a_wait_into_a_deadlock(site: &Site) {
    let (mut other, _) = site.hold("g -j2");
    let mut parent = job(site, "g", "$ADMIT run g -- true");
    go(site, &mut parent);
    site.expect(0, "limit g 1");
    other.finish();
    assert_eq!(exit_code(&mut parent), Some(125));
}

fn a_follow_up_in_its_own_session_waits_however_long_its_job_runs(site: &Site) {
    // The subshell makes the follow-up an orphan, which the wrapper adopts.
    let mut parent = job(site, "g -j1", "(setsid $ADMIT run g -- touch done &); read line");
    go(site, &mut parent);
    assert!(!within(PATIENCE, || site.status()["waiting"] == 0));
    parent.finish();
    until(|| site.path("done").exists() && site.status()["in_use"] == 0);
}

fn a_follow_up_in_the_background_runs_if_its_job_exits_at_once(site: &Site) {
    let mut parent = job(site, "g -j1", "$ADMIT run g -- touch done & read line");
    go(site, &mut parent);
    parent.finish();
    until(|| site.path("done").exists() && site.status()["in_use"] == 0);
}

fn a_job_that_leads_its_own_session_still_has_nested_runs(site: &Site) {
    let mut command = site.admit("run g -j1 -- setsid sh -c");
    command.arg("$ADMIT run g -- true; exit $?");
    assert_eq!(exit_code(&mut start(command)), Some(125));
}

crate::support::in_each_scope!(
    the_newest_nested_run_fails_when_every_holder_waits_for_one,
    a_deadlock_is_found_through_several_levels_and_for_hold,
    a_nested_run_waits_for_a_holder_that_can_finish,
    a_nested_run_that_only_waits_behind_a_deadlock_is_spared,
    a_lower_limit_can_turn_a_wait_into_a_deadlock,
    a_follow_up_in_its_own_session_waits_however_long_its_job_runs,
    a_follow_up_in_the_background_runs_if_its_job_exits_at_once,
    a_job_that_leads_its_own_session_still_has_nested_runs
);

#[test]
fn a_cluster_gate_is_known_under_another_url() {
    let server = admit_testkit::Server::start();
    let (site, other) = (Site::on(server.url()), server.url().replace("127.0.0.1", "localhost"));
    assert_ne!(other, server.url());
    let script = format!("$ADMIT run g --redis {other} -- true");
    assert_eq!(exit_code(&mut start(site.script("g -j1", &script))), Some(125));
}

#[test]
fn a_gate_of_the_same_name_on_another_server_is_another_gate() {
    let servers = [(); 2].map(|()| admit_testkit::Server::start());
    let [outer, inner] = servers.each_ref().map(|server| Site::on(server.url()));
    let (mut holder, _) = inner.hold("g -j1");
    let script = format!("$ADMIT run g --redis {} -- true", servers[1].url());
    let mut parent = job(&outer, "g -j1", &script);
    go(&inner, &mut parent);
    assert!(!within(PATIENCE, || parent.try_wait().unwrap().is_some()));
    holder.finish();
    assert_eq!(exit_code(&mut parent), Some(0));
}
