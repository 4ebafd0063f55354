//! The cases in which more than the limit or the rate can run, as `docs/promises.md` lists them.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use admit_testkit::{SKIP_WAIT, Server};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::support::{
    ADMIT, CLOSE_ALL, Process, Site, expect, in_each_scope, in_own_mounts, is_root, is_running,
    start, until, wall_clock,
};

in_each_scope!(
    a_job_with_no_key_is_bound_by_no_cap_and_no_rate_for_each_key,
    a_gate_that_is_removed_forgets_what_was_spent
);

/// Starts a job that closes its inherited descriptors, and ends when its input closes.
fn start_without_descriptors(mut wrapper: Command) -> (Process, Pid) {
    wrapper.args(["bash", "-c", &format!("{CLOSE_ALL}; echo $$; exec cat")]);
    let mut wrapper = start(wrapper);
    let job = wrapper.read_pid();
    (wrapper, job)
}

fn a_job_with_no_key_is_bound_by_no_cap_and_no_rate_for_each_key(site: &Site) {
    site.expect(0, "limit g 9 --per-key 1 --key-rate 1/day");
    let _holders = [site.hold("g --key a"), site.hold("g")];
    site.expect(75, "run g --key a --no-wait -- true");
    site.expect(0, "run g --no-wait -- true");
}

fn a_gate_that_is_removed_forgets_what_was_spent(site: &Site) {
    let run = |code| site.expect(code, "run g --rate 1/day --no-wait -- true");
    run(0);
    run(75);
    site.expect(0, "remove g");
    run(0);
}

#[test]
fn two_users_have_separate_gates_by_default() {
    if !is_root() {
        return;
    }
    let script = r#"unset ADMIT_DIR; cp $ADMIT admit; chmod 755 . admit
        for user in 0 65001; do
            install -d -o $user home$user; echo "user$user:x:$user:$user::$PWD/home$user:"
        done > passwd
        chmod 644 passwd; mount --bind passwd /etc/passwd
        for user in 0 65001; do
            ./admit run g -j1 -q -- env -u ADMIT_HELD setpriv --reuid $user \
                ./admit run g -j1 -q --no-wait -- echo runs || echo exit $?
        done"#;
    let text = expect(0, Site::new().command("unshare").args(["--mount", "sh", "-ec", script]));
    assert_eq!(text, "exit 75\nruns\n");
}

#[test]
fn a_gate_whose_directory_is_deleted_forgets_its_jobs_and_what_was_spent() {
    let site = Site::new();
    let (_wrapper, job) = site.hold("g -j1 --rate 1/day");
    let run = |code| site.expect(code, "run g -j1 --rate 1/day --no-wait -- true");
    run(75);
    fs::remove_dir_all(site.path("gates/g")).unwrap();
    run(0);
    assert!(is_running(job));
}

#[test]
fn a_job_with_no_wrapper_and_no_descriptors_looks_dead_if_its_note_is_damaged() {
    let site = Site::new();
    let (mut wrapper, job) = start_without_descriptors(site.admit("run g -j1 --"));
    wrapper.kill_wrapper();
    site.expect(75, "run g --no-wait -- true");
    fs::write(site.path("gates/g/1.note"), "").unwrap();
    site.expect(0, "run g --no-wait -- true");
    assert!(is_running(job));
}

#[test]
fn a_job_with_no_wrapper_and_no_descriptors_looks_dead_from_another_pid_or_time_namespace() {
    for namespace in ["--pid --mount-proc", "--time --boottime 1000"] {
        let site = Site::new();
        let run_in = |namespace: &str, code| {
            let mut command = site.command("unshare");
            command.args(["--map-root-user", "--fork"]).args(namespace.split(' ')).arg(ADMIT);
            expect(code, command.args("run g --no-wait -- true".split(' ')));
        };
        let (mut wrapper, job) = start_without_descriptors(site.admit("run g -j1 --"));
        run_in(namespace, 75);
        wrapper.kill_wrapper();
        run_in("--mount", 75);
        run_in(namespace, 0);
        assert!(is_running(job));
    }
}

#[test]
fn a_container_sees_a_running_job_through_a_bind_mount_but_not_through_overlayfs() {
    let site = Site::new();
    let (_wrapper, job) = site.hold("g -j1");
    let text = in_own_mounts(
        &site,
        "mkdir layers bound overlaid; mount -t tmpfs none layers; mkdir layers/upper layers/work
        mount --bind gates bound
        layers=lowerdir=gates,upperdir=layers/upper,workdir=layers/work
        mount -t overlay -o $layers,userxattr none overlaid
        for dir in bound overlaid; do
            unshare --pid --fork --mount-proc \
                $ADMIT run g --dir $dir -q --no-wait -- echo runs || echo exit $?
        done",
    );
    assert_eq!(text, "exit 75\nruns\n");
    assert!(is_running(job));
}

#[test]
fn a_charge_is_not_synced_and_is_lost_if_its_write_is() {
    let site = Site::new();
    site.expect(0, "run g --rate 2/day -- true");
    let on_disk = fs::read(site.path("gates/g/spent")).unwrap();
    let mut command = site.command("strace");
    command.args(["-f", "-y", "-o", "trace", "-e", "trace=/sync|write", ADMIT]);
    expect(0, command.args("run g -- true".split(' ')));
    let trace = fs::read_to_string(site.path("trace")).unwrap();
    let syncs = ["sync(", "syncfs(", "sync_file_range("].iter().any(|call| trace.contains(call));
    assert!(trace.contains("/spent>") && !syncs, "{trace}");
    site.expect(75, "run g --no-wait -- true");

    // This is what a power cut can leave.
    fs::write(site.path("gates/g/spent"), on_disk).unwrap();
    site.expect(0, "run g --no-wait -- true");
}

/// A process that cannot read the boot id does what every process does after a reboot.
#[test]
fn without_the_boot_id_a_wall_clock_that_steps_forward_frees_a_budget() {
    let later = wall_clock("+3d").map(|(name, value)| format!("{name}='{value}'")).join(" ");
    let script = format!(
        r#"try() {{ env "$@" $ADMIT run g -q --rate 1/day --no-wait -- echo runs || echo exit $?; }}
        try; try {later}
        mount -t tmpfs none /proc/sys/kernel/random
        try; try {later}"#
    );
    let text = in_own_mounts(&Site::new(), &script);
    assert!(text.starts_with("runs\nexit 75\nexit 75\nruns\n"), "{text}");
}

#[test]
fn a_job_that_is_frozen_past_its_lease_is_ended_only_after_it_resumes() {
    let server = Server::start();
    let site = Site::on(server.url());
    // In a group of their own, stopped processes cannot earn the other tests a `SIGHUP`.
    let mut command = site.script("g -j1 --lease 1", "echo $$; exec cat");
    command.process_group(0);
    let mut wrapper = start(command);
    let job = wrapper.read_pid();
    let frozen = [wrapper.guard(), job];
    wrapper.stop();
    for pid in frozen {
        kill(pid, Signal::SIGSTOP).unwrap();
    }
    let _next = site.hold("g --timeout 20");
    assert!(is_running(job));

    for pid in frozen.into_iter().rev() {
        kill(pid, Signal::SIGCONT).unwrap();
    }
    wrapper.signal(Signal::SIGCONT);
    until(|| wrapper.try_wait().unwrap().is_some());
    assert!(wrapper.finish() == Some(125) && !is_running(job));
}

#[test]
fn the_child_of_a_job_runs_on_when_the_wrapper_and_the_guard_are_killed_together() {
    let server = Server::start();
    let site = Site::on(server.url());
    let mut wrapper =
        start(site.script("g -j1 --lease 1", "echo $$; sh -c 'echo $$; exec cat'; :"));
    let (job, child) = (wrapper.read_pid(), wrapper.read_pid());
    wrapper.kill_wrapper_and_guard();
    site.expect(0, "run g --timeout 20 -- true");
    assert!(!is_running(job) && is_running(child));
}

/// The guard has a copy of the descriptor through which the kernel kills the job.
#[test]
fn a_job_with_another_user_and_no_descriptors_dies_with_its_wrapper_and_guard() {
    if !is_root() {
        return;
    }
    let server = Server::start();
    let site = Site::on(server.url());
    let command = site.admit("run g -j1 --lease 1 -- setpriv --reuid 65001");
    let (mut wrapper, job) = start_without_descriptors(command);
    wrapper.kill_wrapper_and_guard();
    site.expect(0, "run g --timeout 20 -- true");
    assert!(!is_running(job));
}

#[test]
fn only_a_guard_that_runs_as_root_ends_a_job_that_has_changed_its_user() {
    if !is_root() {
        return;
    }
    let server = Server::start();
    let site = Site::on(server.url());
    expect(0, site.command("install").args([ADMIT, "admit"]));
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    for user in ["0", "65002"] {
        // The capability lets the job change its user, as `sudo` would.
        let mut command = site.command("setpriv");
        command.args(["--reuid", user, "--inh-caps", "+setuid", "--ambient-caps", "+setuid"]);
        command.args("./admit run g -j1 --lease 1 -- setpriv --reuid 65001 sh -c".split(' '));
        command.arg("echo $$; exec cat");
        let mut wrapper = start(command);
        let job = wrapper.read_pid();
        wrapper.kill_wrapper();
        site.expect(0, "run g --timeout 20 -- true");
        assert_eq!(is_running(job), user != "0");
    }
}

/// Once the file `jumped` exists, the wall clock that Redis reads is a day ahead. libfaketime would
/// also replace calls that the server's allocator makes.
const JUMP: &str = r#"
    #define _GNU_SOURCE
    #include <sys/time.h>
    #include <time.h>
    #include <unistd.h>
    int gettimeofday(struct timeval *time, void *zone) {
        struct timespec now;
        clock_gettime(CLOCK_REALTIME, &now);
        time->tv_sec = now.tv_sec + (access("jumped", F_OK) == 0 ? 86400 : 0);
        time->tv_usec = now.tv_nsec / 1000;
        return 0;
    }"#;

#[test]
fn a_jump_of_the_servers_clock_ends_leases_pauses_and_charges_early() {
    let mut site = Site::new();
    fs::write(site.path("clock.c"), JUMP).unwrap();
    expect(0, site.command("cc").args(["-shared", "-fPIC", "-o", "clock.so", "clock.c"]));
    let program = std::env::var("ADMIT_TEST_SERVER").unwrap_or("redis-server".into());
    let mut command = site.command(&program);
    command.args(["--port", "0", "--unixsocket", "socket", "--save", "", "--logfile", "log"]);
    command.env("LD_PRELOAD", site.path("clock.so"));
    let _server = start(command);
    until(|| site.path("socket").exists());
    site.redis = Some(format!("unix://{}{SKIP_WAIT}", site.path("socket").display()));

    let (_wrapper, job) = site.hold("held -j1 --lease 10m");
    for words in ["limit paused 1", "pause paused --for 1h", "run spent --rate 1/h -- true"] {
        site.expect(0, words);
    }
    let run_each = |code| {
        for gate in ["held", "paused", "spent"] {
            site.expect(code, &format!("run {gate} --no-wait -- true"));
        }
    };
    run_each(75);
    fs::write(site.path("jumped"), "").unwrap();
    run_each(0);
    assert!(is_running(job));
}
