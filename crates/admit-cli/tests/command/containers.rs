//! The command as a container's first process, in a sandbox, and among other users.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    faults::PROMPTLY,
    support::{
        ADMIT, CLOSE_ALL, Process, Site, expect, in_own_mounts, is_root, start, until, within,
    },
};

fn as_first_process(site: &Site, script: &str) -> Process {
    let mut command = site.command("unshare");
    command.args([
        "--map-root-user",
        "--pid",
        "--kill-child",
        "--mount-proc",
        ADMIT,
        "run",
        "g",
        "--",
        "sh",
        "-c",
        script,
    ]);
    start(command)
}

fn the_first_process_leaves_the_queue_on_sigterm(site: &Site) {
    site.expect(0, "limit g 0");
    let mut container = as_first_process(site, "touch ran");
    until(|| site.status()["waiting"] == 1);
    let first = fs::read_to_string(format!("/proc/{0}/task/{0}/children", container.id())).unwrap();
    kill(Pid::from_raw(first.trim().parse().unwrap()), Signal::SIGTERM).unwrap();
    until(|| container.try_wait().unwrap().is_some());
    assert_eq!((container.finish(), &site.status()["waiting"]), (Some(143), &0.into()));
}

fn the_first_process_reaps_orphans(site: &Site) {
    site.expect(0, "limit g 1");
    let script = "orphan=$(sleep 0.1 >&- & echo $!)
        for try in $(seq 300); do test -e /proc/$orphan || exit 0; sleep 0.1; done; exit 1";
    assert_eq!(as_first_process(site, script).finish(), Some(0));
}

crate::support::in_each_scope!(
    the_first_process_leaves_the_queue_on_sigterm,
    the_first_process_reaps_orphans
);

/// `systemd-tmpfiles --clean` skips a directory unless it can take this lock.
#[test]
fn a_gate_in_use_keeps_cleaners_out_even_after_its_wrapper_is_killed() {
    let site = Site::new();
    let clean = |code| expect(code, site.command("flock").args(["--nonblock", "gates/g", "true"]));
    let (mut holder, _) = site.hold("g -j1");
    clean(1);
    holder.kill_wrapper();
    clean(1);
    holder.finish();
    site.expect(0, "run g -- true");
    clean(0);

    // A job that arrives while a cleaner is inside waits for it.
    let mut command = site.command("flock");
    command.args(["gates/g", "sh", "-c", "echo; sleep 0.3"]);
    let mut cleaner = start(command);
    cleaner.line();
    let _holder = site.hold("g");
    cleaner.finish();
    clean(1);
}

#[test]
fn a_job_makes_the_settings_look_recent_to_a_cleaner() {
    let site = Site::new();
    site.gate(1);
    expect(0, site.command("touch").args(["--date=2001-01-01", "gates/g/settings"]));
    site.expect(0, "run g -- true");
    assert!(
        fs::metadata(site.path("gates/g/settings"))
            .unwrap()
            .modified()
            .unwrap()
            .elapsed()
            .unwrap()
            .as_secs()
            < 600
    );
}

#[test]
fn a_job_runs_and_keeps_its_permit_where_proc_has_no_boot_id() {
    // The job closes what it inherited, and kills its wrapper.
    let text = in_own_mounts(
        &Site::new(),
        r#"mount -t tmpfs none /proc/sys/kernel/random
        $ADMIT run g -j1 -- bash -c 'for fd in {3..20}; do eval "exec $fd>&-"; done; kill -9 $PPID; sleep 0.1
            $ADMIT run g --no-wait -- true; echo exit $?' | cat"#,
    );
    assert!(text.starts_with("exit 75\n"), "{text}");
}

#[test]
fn a_waiter_whose_sandbox_refuses_pidfd_open_sees_a_job_end() {
    let site = Site::new();
    let mut command = site.admit("run g -j1 -- bash -c");
    command.arg(format!("{CLOSE_ALL}; echo; exec cat"));
    let mut holder = start(command);
    holder.line();
    holder.kill_wrapper();
    let mut command = site.command("strace");
    command.args([
        "-o",
        "trace",
        "-e",
        "trace=pidfd_open",
        "-e",
        "inject=pidfd_open:error=EPERM",
        ADMIT,
        "run",
        "g",
        "--",
        "true",
    ]);
    let (mut waiter, gate) = (start(command), site.gate(1));
    until(|| gate.glance().unwrap().stats.waiting == 1);
    holder.finish();
    assert!(within(PROMPTLY, || waiter.try_wait().unwrap().is_some()));
    assert!(
        waiter.finish() == Some(0)
            && fs::read_to_string(site.path("trace")).unwrap().contains("INJECTED")
    );
}

#[test]
fn a_gate_from_an_images_lower_layer_can_be_removed() {
    let site = Site::new();
    let text = in_own_mounts(
        &site,
        "mkdir layers gates; mount -t tmpfs none layers; mkdir layers/lower layers/upper layers/work
        $ADMIT limit g 1 --dir layers/lower
        mount -t overlay -o lowerdir=layers/lower,upperdir=layers/upper,workdir=layers/work,userxattr none gates
        $ADMIT run g -- true; $ADMIT remove g; ls -A gates; $ADMIT run g -j2 -- echo again",
    );
    let lower = site.path("layers/lower");
    let expected = format!("again\nadmit: created the gate g in {}\n", lower.display());
    assert_eq!(text, expected);
}

/// A copy of the command, run by a user who owns nothing. It takes root to change the user.
fn as_nobody(site: &Site, words: &str) -> Command {
    if !site.path("admit").exists() {
        expect(0, site.command("cp").args([ADMIT, "admit"]));
        fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let mut command = site.command("./admit");
    command.args(words.split(' ')).uid(65534).gid(65534);
    command
}

#[test]
fn what_root_leaves_in_a_users_directory_does_not_block_that_user() {
    if !is_root() {
        return;
    }
    let site = Site::new();
    expect(0, site.command("install").args(["-d", "-m700", "-o65534", "-g65534", "gates"]));
    let (mut holder, _) = site.hold("g -j2");
    site.expect(0, "limit g 1");
    expect(75, &mut as_nobody(&site, "run g --no-wait -- true"));
    holder.kill_wrapper();
    holder.finish();
    expect(0, &mut as_nobody(&site, "run g --timeout 4 -- true"));
}

#[test]
fn a_user_who_may_only_read_sees_the_gates_or_is_told_why_not() {
    if !is_root() {
        return;
    }
    let site = Site::new();
    expect(0, site.command("install").args(["-d", "-m755", "gates"]));
    let _holder = site.hold("g -j2 --label export");
    let text = expect(0, &mut as_nobody(&site, "status"));
    assert!(text.contains("1 of 2 in use") && text.contains("export"), "{text}");
    assert!(expect(125, &mut as_nobody(&site, "run g -- true")).contains("make it writable"));
    for (path, mode) in [("gates/g", 0o700), ("gates", 0o744)] {
        fs::set_permissions(site.path(path), fs::Permissions::from_mode(mode)).unwrap();
        let text = expect(125, &mut as_nobody(&site, "status"));
        assert!(text.contains("make it readable") && !text.contains("no gates"), "{text}");
    }
}
