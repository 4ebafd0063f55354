//! A host gate among stale files, reused PIDs, daemons, other users and broken directories.

use std::{
    fs,
    os::unix::fs::{FileExt, PermissionsExt},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use admit::Reason;
use admit_host::HostGate;
use nix::sys::{signal::Signal, stat::Mode};

use crate::support::{ADMIT, Site, expect, in_own_mounts, is_running, start, until, within};

/// Shorter than the backstop, so that what happens within it happened by a wake-up.
pub(crate) const PROMPTLY: Duration = Duration::from_secs(4);

fn plant(site: &Site, pipe: &str, note: &str) {
    nix::unistd::mkfifo(&site.path(&format!("gates/g/{pipe}")), Mode::S_IRWXU).unwrap();
    fs::write(site.path(&format!("gates/g/{}.note", pipe.split('-').next().unwrap())), note)
        .unwrap();
}

#[test]
fn stale_files_and_reused_pids_block_nobody_and_nobody_is_signalled() {
    let site = Site::new();
    site.gate(1);
    let mut bystander = start(site.command("cat"));
    let stat = fs::read_to_string(format!("/proc/{}/stat", bystander.id())).unwrap();
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap();
    let mut earlier: Vec<&str> = stat.split(' ').collect();
    earlier[21] = "1";
    plant(
        &site,
        "1-1.held",
        &format!("pid {}\n\njob {} {}", bystander.id(), boot.trim(), earlier.join(" ")),
    );
    plant(&site, "2-1.held", &format!("job another-boot {stat}"));
    plant(&site, "3-1.wait", "\0\0\0");
    for copied in ["4-1.held", "5.note", "draft"] {
        fs::write(site.path("gates/g").join(copied), "").unwrap();
    }
    fs::write(site.path("gates/g/lock"), [0xff; 50]).unwrap();
    site.expect(0, "run g --no-wait -- true");
    site.expect(0, "limit g 2");
    assert_eq!(fs::read_dir(site.path("gates/g")).unwrap().count(), 2);

    // The same record, in this boot and with the right start time, does hold a permit.
    plant(&site, "9-2.held", &format!("label \x1b[2J\njob {} {stat}", boot.trim()));
    site.expect(75, "run g --no-wait -- true");
    assert!(site.expect(0, "status").contains("?[2J"));
    site.expect(0, "evict g 9 --force");
    assert_eq!(bystander.finish(), Some(0));
}

#[test]
fn a_job_keeps_its_permit_when_its_wrapper_is_killed_even_with_its_descriptors_closed() {
    let site = Site::new();
    let close_all = "for fd in 3 4 5 6 7 8 9 10 11 12 13 14 15; do eval \"exec $fd>&-\"; done;";
    for prelude in ["", close_all] {
        let mut command = site.admit("run g -j1 -- bash -c");
        command.arg(format!("{prelude} echo $$; exec cat"));
        let mut wrapper = start(command);
        let job = wrapper.read_pid();
        let mut next = site.queue("g", "true");
        wrapper.kill_wrapper();
        site.expect(75, "run g --timeout 50ms -- true");
        assert_eq!(site.status()["waiting"], 1);
        assert_eq!(site.status()["holders"][0]["job_pid"], job.as_raw());
        assert!(site.expect(0, "status g").contains(&format!(" {job} ")));
        nix::sys::signal::kill(job, Signal::SIGKILL).unwrap();
        assert!(within(PROMPTLY, || next.try_wait().unwrap().is_some()));
    }
}

#[test]
fn a_daemon_that_a_job_leaves_behind_keeps_no_permit() {
    let site = Site::new();
    let mut wrapper = start(site.script("g -j1", "sleep 60 >/dev/null & echo $!; read line"));
    let daemon = wrapper.read_pid();
    let mut next = site.queue("g", "true");
    wrapper.finish();
    assert!(within(PROMPTLY, || next.try_wait().unwrap().is_some()) && is_running(daemon));
    nix::sys::signal::kill(daemon, Signal::SIGKILL).unwrap();
}

#[test]
fn a_stopped_first_waiter_delays_the_others_only_until_the_backstop() {
    let site = Site::new();
    let (mut holder, _) = site.hold("g -j2 --weight 2");
    let (first, mut second) = (site.queue("g", "true"), site.queue("g", "true"));
    first.signal(Signal::SIGSTOP);
    holder.kill_wrapper();
    holder.finish();
    until(|| second.try_wait().unwrap().is_some());
}

#[test]
fn a_timed_pause_ends_on_time_although_the_first_waiters_are_killed_or_stopped() {
    let site = Site::new();
    let gate = site.gate(9);
    let holder = gate.acquire().weight(9).now().unwrap();
    let mut killed = [(); 4].map(|()| site.queue("g", "true"));
    // The pause may end before the waiter is stopped, so its job must not exit.
    let [stopped, _next, mut last] = ["cat", "true", "true"].map(|job| site.queue("g", job));
    gate.pause_for(Duration::from_secs(1)).unwrap();
    drop(holder);
    for waiter in &mut killed {
        waiter.kill_wrapper();
    }
    // A glance takes no lock and wakes nobody.
    until(|| gate.glance().unwrap().stats.cancelled == 4 || !gate.glance().unwrap().paused);
    // With the lock held here, the waiter cannot be stopped while it has it.
    let lock = fs::File::open(site.path("gates/g/lock")).unwrap();
    let lock = nix::fcntl::Flock::lock(lock, nix::fcntl::FlockArg::LockExclusive).unwrap();
    stopped.stop();
    drop(lock);
    assert!(within(PROMPTLY, || last.try_wait().unwrap().is_some()));
    assert!(last.finish() == Some(0) && !gate.glance().unwrap().paused);
}

#[test]
fn the_pause_of_a_key_ends_on_time_for_a_waiter_far_back_in_the_queue() {
    let site = Site::new();
    let gate = site.gate(1);
    gate.pause_key("stays").unwrap();
    let _ahead = [(); 5].map(|()| site.queue("g --key stays", "true"));
    let holder = gate.try_acquire().unwrap();
    let mut waiter = site.queue("g --key ends", "true");
    gate.pause_key_for("ends", Duration::from_millis(500)).unwrap();
    drop(holder);
    assert!(within(PROMPTLY, || waiter.try_wait().unwrap().is_some()));
    assert_eq!((waiter.finish(), gate.key_settings().unwrap().len()), (Some(0), 1));
}

#[test]
fn waiters_do_not_poll_during_a_timed_pause() {
    let site = Site::new();
    let gate = site.gate(1);
    gate.pause_for(Duration::from_secs(3600)).unwrap();
    let _waiters = [(); 5].map(|()| site.queue("g", "true"));
    // Every look at the gate changes this file.
    let lock = || fs::read(site.path("gates/g/lock")).unwrap();
    until(|| {
        let before = lock();
        !within(Duration::from_secs(1), || lock() != before)
    });
}

#[test]
fn a_declaration_applies_when_the_last_earlier_job_dies_with_nobody_to_notice() {
    let reads: [fn(&Site, &HostGate) -> usize; 4] = [
        |_, gate| gate.limit().unwrap(),
        |_, gate| gate.glance().unwrap().stats.limit,
        |_, gate| gate.status().unwrap().stats.limit,
        |site, _| if site.gate(4).warning().is_none() { 4 } else { 1 },
    ];
    for read in reads {
        let site = Site::new();
        let (mut holder, job) = site.hold("g -j1");
        let gate = site.gate(4);
        holder.kill_wrapper();
        assert_eq!(read(&site, &gate), 1);
        holder.finish();
        until(|| !is_running(job));
        assert_eq!(read(&site, &gate), 4);
    }
}

#[test]
fn a_waiter_applies_a_declaration_when_the_last_earlier_job_dies() {
    let site = Site::new();
    let (mut holder, _) = site.hold("g -j2");
    let _later = site.gate(3).try_acquire().unwrap();
    let mut waiter = site.queue("g --weight 2", "true");
    holder.kill_wrapper();
    holder.finish();
    assert!(within(PROMPTLY, || waiter.try_wait().unwrap().is_some()));
    assert_eq!(waiter.finish(), Some(0));
}

#[test]
fn remove_racing_with_run_never_yields_two_holders() {
    let (site, done, removals) = (Site::new(), AtomicBool::new(false), AtomicUsize::new(0));
    thread::scope(|scope| {
        scope.spawn(|| {
            let gate = site.gate(1);
            while !done.load(SeqCst) {
                removals.fetch_add(gate.remove().is_ok().into(), SeqCst);
            }
        });
        let runner = || {
            // On a busy machine the gate is seldom empty, so it may take more rounds to be removed.
            for round in (0..3000).take_while(|&round| round < 60 || removals.load(SeqCst) < 2) {
                expect(0, &mut site.script("g -j1", "mkdir only && rmdir only"));
                thread::sleep(Duration::from_millis(round % 10 * (1 + round / 60)));
            }
        };
        let results = [(); 3].map(|()| scope.spawn(runner)).map(|runner| runner.join());
        done.store(true, SeqCst);
        assert!(results.iter().all(Result::is_ok) && removals.load(SeqCst) > 1);
    });
}

#[test]
fn a_damaged_or_newer_gate_admits_nobody() {
    let site = Site::new();
    let old = "admit-host 1\nlimit 12\nper_key unlimited\nclosed false\n";
    let new = fs::read_to_string(site.gate(1).path().join("settings")).unwrap();
    for damaged in [
        "",
        "\0\0\0\0",
        &old[..20],
        &old.replace("12", "-1"),
        &old.replace("false", "no"),
        &new.replace("limit\t1", "limit\t9"),
    ] {
        site.gate(1);
        fs::write(site.path("gates/g/settings"), damaged).unwrap();
        assert!(site.expect(125, "run g -j1 -- touch ran").contains("damaged"));
        site.expect(0, "remove g");
    }
    site.gate(1);
    plant(&site, "7-x.held", "");
    assert!(site.expect(125, "run g -- touch ran").contains("\"7-x.held\" is no ticket"));

    fs::write(site.path("gates/g/settings"), "admit-host 4\nwho knows\n").unwrap();
    site.expect(0, "limit other 1");
    for words in ["run g -j1 -- touch ran", "limit g 3", "remove g", "status"] {
        assert!(site.expect(125, words).contains("newer than this admit"));
    }
    assert!(site.expect(125, "status").contains("other  [") && !site.path("ran").exists());
}

#[test]
fn a_full_or_read_only_disk_admits_nobody() {
    let site = Site::new();
    let text = in_own_mounts(
        &site,
        "mkdir gates; mount -t tmpfs -o size=64k none gates; $ADMIT run g -j1 -- true
        try() { $ADMIT run $1 -- touch ran || echo exit $?; }
        cat /dev/zero > gates/.filler 2>/dev/null || true
        try g; try 'new -j1'
        rm gates/.filler; $ADMIT run g --no-wait -- true
        mount -o remount,ro,bind gates
        try g; try 'new -j1'",
    );
    let count = |words| text.matches(words).count();
    assert_eq!(["exit 125", "free some space", "make it writable"].map(count), [4, 2, 2], "{text}");
    assert!(!site.path("ran").exists());
}

#[test]
fn a_shell_cron_and_systemd_reach_one_default_gate_that_must_be_private() {
    let text = in_own_mounts(
        &Site::new(),
        "unset ADMIT_DIR; cp $ADMIT admit; mkdir home; echo \"root:x:0:0::$PWD/home:\" > passwd
        mount --bind passwd /etc/passwd
        HOME=/nowhere XDG_RUNTIME_DIR=/nowhere XDG_STATE_HOME=/nowhere TMPDIR=/nowhere \
            ./admit run g -j1 -- env -i ./admit run g --no-wait -- true || echo exit $?
        chmod g+w home/.local/state/admit
        ./admit run g -- true || echo exit $?",
    );
    assert!(text.starts_with("exit 75\nexit 125\n") && text.contains("chmod go-w"), "{text}");
}

#[test]
fn files_in_a_group_writable_directory_are_group_writable_whatever_the_umask() {
    let site = Site::new();
    fs::create_dir(site.path("gates")).unwrap();
    fs::set_permissions(site.path("gates"), fs::Permissions::from_mode(0o2770)).unwrap();
    let script = format!(
        "umask 077; {ADMIT} limit g 1; {ADMIT} limit g 2; \
         {ADMIT} run g -- sh -c 'stat -c %a gates/g gates/g/*'"
    );
    let created = format!("admit: created the gate g in {}\n", site.path("gates").display());
    let text = expect(0, site.command("sh").args(["-c", &script]));
    assert_eq!(text, format!("2770\n660\n660\n660\n660\n{created}"));
}

#[test]
fn a_stuck_lock_holds_up_a_timed_call_only_briefly() {
    let site = Site::new();
    let gate = site.gate(1);
    let lock = fs::File::open(site.path("gates/g/lock")).unwrap();
    let _stuck = nix::fcntl::Flock::lock(lock, nix::fcntl::FlockArg::LockExclusive).unwrap();
    let start = std::time::Instant::now();
    assert!(site.expect(125, "run g --timeout 0.1 -- true").contains("stays locked"));
    assert!(gate.drained().timeout(Duration::ZERO).blocking().is_err());
    assert!(start.elapsed() < Duration::from_secs(9));
}

#[test]
fn a_stopped_process_that_holds_the_lock_is_named() {
    let site = Site::new();
    site.gate(1);
    let mut command = site.command("flock");
    command.args(["--close", "gates/g/lock", "sh", "-c", "echo; exec cat"]);
    let mut culprit = start(command);
    culprit.line();
    culprit.signal(Signal::SIGSTOP);
    let text = site.expect(125, "run g --timeout 0.1 -- true");
    assert!(
        text.contains(&format!(
            "stays locked by process {} (flock), which is stopped",
            culprit.id()
        )),
        "{text}"
    );
}

#[test]
fn a_lock_that_keeps_changing_hands_is_waited_for_beyond_any_timeout() {
    let site = Site::new();
    site.gate(1);
    let lock = fs::File::options().write(true).open(site.path("gates/g/lock")).unwrap();
    let lock = nix::fcntl::Flock::lock(lock, nix::fcntl::FlockArg::LockExclusive).unwrap();
    let mut job = start(site.admit("run g --timeout 0.1 -- true"));
    // This is what others' transactions look like from outside.
    for admitted in 1..300_u64 {
        lock.write_all_at(&admitted.to_le_bytes(), 8).unwrap();
        thread::sleep(Duration::from_millis(10));
    }
    drop(lock);
    assert_eq!(job.finish(), Some(0));
}

#[test]
fn the_waiter_behind_an_evicted_stopped_one_notices_a_crash() {
    let site = Site::new();
    let (mut holder, _) = site.hold("g -j1");
    let (first, mut second) = (site.queue("g", "true"), site.queue("g", "true"));
    first.stop();
    site.expect(0, "evict g 2");
    holder.kill_wrapper();
    holder.finish();
    assert!(within(PROMPTLY, || second.try_wait().unwrap().is_some()));
}

#[test]
fn a_close_or_a_shrink_refuses_a_waiter_even_if_it_is_undone_before_the_waiter_looks() {
    let site = Site::new();
    let gate = site.gate(3);
    let _holder = gate.acquire().weight(3).now().unwrap();
    let changes: [(&dyn Fn(bool), _); 3] = [
        (&|on| if on { gate.close() } else { gate.open() }.unwrap(), Reason::Closed),
        (&|on| gate.set_limit(if on { 1 } else { 3 }).unwrap(), Reason::TooLarge),
        (&|on| gate.set_per_key(if on { 1 } else { 3 }).unwrap(), Reason::TooLarge),
    ];
    for (change, reason) in changes {
        let (mut waiter, before) =
            (site.queue("g --key a --weight 2", "true"), gate.stats().unwrap());
        waiter.stop();
        change(true);
        change(false);
        assert_eq!(gate.stats().unwrap().waiting, 0);
        waiter.signal(Signal::SIGCONT);
        assert_eq!(waiter.finish(), Some(75));
        let after = gate.stats().unwrap();
        assert_eq!((after.refused(reason), after.cancelled), (before.refused(reason) + 1, 0));
    }
}

#[test]
fn a_gate_with_no_lock_file_can_be_removed_but_a_directory_of_other_files_cannot() {
    let site = Site::new();
    site.gate(1);
    fs::remove_file(site.path("gates/g/lock")).unwrap();
    assert!(site.expect(125, "run g -j1 -- true").contains("no lock file"));
    site.expect(0, "remove g");
    // An empty directory is no gate, and is in nobody's way.
    fs::create_dir(site.path("gates/g")).unwrap();
    site.expect(0, "run g -j1 -- true");

    for file in ["thesis.txt", "settings"] {
        let dir = site.path(&format!("gates/has-{file}"));
        fs::create_dir(&dir).unwrap();
        fs::write(dir.join(file), "mine").unwrap();
        site.expect(125, &format!("remove has-{file}"));
        assert_eq!(fs::read_dir(dir).unwrap().count(), 1);
    }
}
