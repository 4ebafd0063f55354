//! A job that is told to stop, and the processes that it has started.

use std::{fs, io::Write, os::unix::process::ExitStatusExt};

use nix::sys::signal::{Signal, kill};

use crate::support::{CLOSE_ALL, Site, Terminal, is_running, start, until};

/// Prints its PID, and then `told` for a signal. It ends only once the file `go` exists.
const WORKER: &str = r#"perl -e '$| = 1; $SIG{$_} = sub { print "told\n" } for qw(TERM INT USR1); print "$$\n";
    select undef, undef, undef, 0.01 until -e "go" or ++$n > 6000'"#;

fn the_permit_is_kept_until_the_workers_of_a_stopped_job_are_gone(site: &Site) {
    for (script, signal, ending) in [
        (format!("{WORKER}; echo done"), Signal::SIGTERM, (None, Some(15))),
        (format!("trap 'exit 3' TERM; {WORKER} & wait"), Signal::SIGTERM, (Some(3), None)),
        // The worker is an orphan before the signal comes.
        (format!("({WORKER} &); exec cat"), Signal::SIGTERM, (None, Some(15))),
        (format!("{WORKER}; echo done"), Signal::SIGUSR1, (None, Some(Signal::SIGUSR1 as i32))),
    ] {
        let mut wrapper = start(site.script("g -j1", &script));
        let worker = wrapper.line();
        let mut next =
            site.queue("g", &format!("test -e go && ! test -e /proc/{worker}/cwd && rm go"));
        wrapper.signal(signal);
        assert_eq!(wrapper.line(), "told", "{script}");
        site.expect(75, "run g --timeout 0.3 -- true");
        assert_eq!(site.status()["waiting"], 1, "{script}");
        fs::write(site.path("go"), "").unwrap();
        let status = wrapper.wait().unwrap();
        assert_eq!(
            ((status.code(), status.signal()), next.finish()),
            (ending, Some(0)),
            "{script}"
        );
    }
}

fn a_daemon_of_a_stopped_job_is_left_alone_and_keeps_no_permit(site: &Site) {
    let mut wrapper =
        start(site.script("g -j1", "setsid sh -c 'echo $$; exec sleep 60' & exec sleep 60"));
    let daemon = wrapper.read_pid();
    wrapper.signal(Signal::SIGTERM);
    assert_eq!(wrapper.wait().unwrap().signal(), Some(15));
    site.expect(0, "run g --no-wait -- true");
    assert!(is_running(daemon));
    kill(daemon, Signal::SIGKILL).unwrap();
}

fn a_stop_spares_the_jobs_cleanup_and_the_children_of_the_shell_that_became_the_wrapper(
    site: &Site,
) {
    let job = "trap 'sleep 0.3 && echo tidy; exit' TERM; sleep 60 & echo ready; wait";
    let mut command = site.command("sh");
    command.args(["-c", "sleep 60 >&- & echo $!; exec $ADMIT run g -j1 -- sh -c \"$0\"", job]);
    let mut wrapper = start(command);
    let (bystander, _) = (wrapper.read_pid(), wrapper.line());
    wrapper.signal(Signal::SIGTERM);
    assert_eq!(wrapper.line(), "tidy");
    wrapper.finish();
    assert!(is_running(bystander));
    kill(bystander, Signal::SIGKILL).unwrap();
}

fn ctrl_c_keeps_the_permit_for_a_worker_that_outlives_the_job(site: &Site) {
    let mut terminal =
        Terminal::run(site, site.script("g -j1", &format!("{WORKER} & exec sleep 60")));
    terminal.read_until("\n");
    terminal.keyboard.write_all(b"\x03").unwrap();
    terminal.read_until("told");
    site.expect(75, "run g --timeout 0.3 -- true");
    fs::write(site.path("go"), "").unwrap();
    assert_eq!(terminal.process.wait().unwrap().signal(), Some(2));
    until(|| site.status()["in_use"] == 0);
}

fn workers_that_start_while_the_job_is_stopped_are_stopped_too(site: &Site) {
    for script in [
        "for i in 1 2 3 4; do (for j in $(seq 300); do sleep 90 & sleep 0.002; done; wait) & done; sleep 0.1; echo; wait",
        "trap 'exit 1' TERM; (sleep 0.1; echo) & for j in $(seq 1000); do sleep 90 & sleep 0.002; done; wait",
    ] {
        for _ in 0..4 {
            let mut wrapper = start(site.script("g -j1", script));
            wrapper.line();
            wrapper.signal(Signal::SIGTERM);
            until(|| wrapper.try_wait().unwrap().is_some());
        }
    }
}

fn a_job_that_reloads_on_sighup_keeps_its_workers(site: &Site) {
    let script = "trap 'echo reload; reloaded=1' HUP; sleep 600 & worker=$!; sleep 0.1; echo; until [ $reloaded ]; do sleep 0.02; done; sleep 0.2; kill $worker; wait $worker; echo $?";
    let mut wrapper = start(site.script("g -j1", script));
    wrapper.line();
    wrapper.signal(Signal::SIGHUP);
    assert_eq!([wrapper.line(), wrapper.line()], ["reload", "143"]);
}

fn a_nested_job_is_told_once(site: &Site) {
    let mut wrapper =
        start(site.script("g -j1", &format!("exec $ADMIT run inner -j1 -- {WORKER}")));
    wrapper.line();
    site.expect(75, "run g --timeout 0.1 -- true");
    wrapper.signal(Signal::SIGTERM);
    assert_eq!(wrapper.line(), "told");
    site.expect(75, "run g --timeout 1.3 -- true");
    fs::write(site.path("go"), "").unwrap();
    assert_eq!((wrapper.line(), wrapper.finish()), (String::new(), Some(0)));
}

fn a_second_ctrl_c_ends_a_worker_that_ignores_the_first(site: &Site) {
    let mut terminal =
        Terminal::run(site, site.script("g -j1", "sleep 600 & sleep 0.1; echo; wait"));
    terminal.read_until("\n");
    terminal.keyboard.write_all(b"\x03").unwrap();
    terminal.read_until("(sleep) runs on and keeps the permit");
    terminal.keyboard.write_all(b"\x03").unwrap();
    until(|| terminal.process.try_wait().unwrap().is_some());
}

#[test]
fn a_stopped_jobs_worker_keeps_the_permit_when_the_wrapper_is_killed_next() {
    let site = Site::new();
    let mut command = site.admit("run g -j1 -- bash -c");
    command.arg(format!("{CLOSE_ALL}; {WORKER}; echo done"));
    let mut wrapper = start(command);
    wrapper.line();
    wrapper.signal(Signal::SIGTERM);
    assert_eq!(wrapper.line(), "told");
    site.expect(75, "run g --timeout 0.3 -- true");
    wrapper.kill_wrapper();
    site.expect(75, "run g --no-wait -- true");
    fs::write(site.path("go"), "").unwrap();
    site.expect(0, "run g --timeout 4 -- true");
}

crate::support::in_each_scope!(
    workers_that_start_while_the_job_is_stopped_are_stopped_too,
    a_job_that_reloads_on_sighup_keeps_its_workers,
    a_nested_job_is_told_once,
    a_second_ctrl_c_ends_a_worker_that_ignores_the_first,
    the_permit_is_kept_until_the_workers_of_a_stopped_job_are_gone,
    a_daemon_of_a_stopped_job_is_left_alone_and_keeps_no_permit,
    a_stop_spares_the_jobs_cleanup_and_the_children_of_the_shell_that_became_the_wrapper,
    ctrl_c_keeps_the_permit_for_a_worker_that_outlives_the_job
);
