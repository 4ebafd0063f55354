//! The defaults: no file is lost, no secret shows, and no second gate appears by mistake.

use std::{fs, os::unix::process::CommandExt, path::Path};

use admit_testkit::Server;
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::support::{Site, expect, in_each_scope, is_root, is_running, start, until};

in_each_scope!(
    the_descendants_of_a_job_that_a_signal_ends_are_stopped_before_the_next_job,
    hold_outlives_the_signals_that_are_meant_for_its_parent,
    no_flag_hides_a_job_that_is_too_large_or_a_closed_gate
);

fn contents(dir: &Path) -> Vec<(String, Vec<u8>)> {
    let read = |entry: fs::DirEntry| {
        (entry.file_name().into_string().unwrap(), fs::read(entry.path()).unwrap_or_default())
    };
    let mut all = Vec::from_iter(fs::read_dir(dir).unwrap().flatten().map(read));
    all.sort();
    all
}

#[test]
fn no_subcommand_changes_a_folder_that_has_someone_elses_files() {
    let site = Site::new();
    let dir = site.path("gates/db");
    for files in [
        &[("lock", ""), ("data.txt", "precious")][..],
        &[("lock", "4242\n")],
        &[("lock", ""), ("settings", "colour = red")],
        &[("lock", ""), ("1.note", "buy milk")],
        &[("lock", ""), ("draft", "Dear reader")],
        &[("lock", ""), ("1-1.held", "orders")],
        &[("lock", ""), ("slots/monday", "9:00")],
    ] {
        for (name, text) in files {
            fs::create_dir_all(dir.join(name).parent().unwrap()).unwrap();
            fs::write(dir.join(name), text).unwrap();
        }
        let before = contents(&dir);
        for words in [
            "remove db",
            "run db -j1 -- true",
            "limit db 1",
            "key db a --limit 1",
            "drain db",
            "open db",
            "evict db 1",
            "status db",
        ] {
            let text = site.expect(125, words);
            assert!(text.contains("which admit did not write"), "{files:?}, {words}: {text}");
            assert_eq!(contents(&dir), before, "{words}");
        }
        fs::remove_dir_all(&dir).unwrap();
    }
}

#[test]
fn a_stray_file_in_a_gate_stops_no_job_and_survives_remove() {
    let site = Site::new();
    site.expect(0, "limit g 1");
    fs::write(site.path("gates/g/orders.wait"), "precious").unwrap();
    site.expect(0, "run g -- true");
    assert!(site.expect(125, "remove g").contains("orders.wait"));
    assert_eq!(fs::read_to_string(site.path("gates/g/orders.wait")).unwrap(), "precious");
    assert_eq!(site.status()["admitted"], 1);
}

fn parent_of(pid: Pid) -> Pid {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    Pid::from_raw(parent.trim().parse().unwrap())
}

#[test]
fn no_wrapper_or_guard_shows_a_password_in_its_arguments() {
    let server = Server::with("requirepass hunter2");
    let (site, url) = (Site::new(), server.url().replace("://", "://:hunter2@"));
    let (wrapper, job) = site
        .hold(&format!("a -j1 --redis {url} -- {} run b -j1 --redis={url}", crate::support::ADMIT));
    let (mut pid, mut seen) = (job, 0);
    while pid.as_raw() as u32 != wrapper.id() {
        pid = parent_of(pid);
        let arguments = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        assert!(!arguments.contains("hunter2"), "{arguments:?}");
        seen += usize::from(arguments.contains("://:*******@127.0.0.1"));
    }
    assert_eq!(seen, 3);
}

#[test]
fn a_command_that_starts_with_a_variable_fails_at_once_and_no_label_shows_a_secret() {
    let site = Site::new();
    site.expect(0, "limit g 0");
    let text = site.expect(127, "run g --timeout 1 -- PGPASSWORD=hunter2 psql");
    assert!(text.contains("env PGPASSWORD=") && !text.contains("hunter2"), "{text}");
    assert_eq!(site.status()["queued"], 0);

    let mut one_word = site.admit("run g --");
    one_word.arg("psql postgres://me:hunter2@db");
    let _waiter = start(one_word);
    until(|| site.status()["waiting"] == 1);
    assert_eq!(site.status()["waiters"][0]["label"], "psql");
}

#[test]
fn a_variable_that_would_choose_other_gates_is_an_error_unless_a_flag_overrides_it() {
    let site = Site::new();
    for (variable, value, remedy) in [
        ("ADMIT_REDIS", "", "ADMIT_REDIS is set but empty; give it a URL"),
        ("ADMIT_DIR", "", "ADMIT_DIR is set but empty; give it a directory"),
        ("ADMIT_DIR", "gates", "\"gates\", which would give each working directory"),
        ("ADMIT_DIR", "redis://:hunter2@cache", "with --redis or ADMIT_REDIS"),
    ] {
        for words in ["run g -j1 -- true", "status", "limit g 1"] {
            let text = expect(125, site.admit(words).env(variable, value));
            assert!(text.contains(remedy) && !text.contains("hunter2"), "{text}");
        }
        expect(0, site.admit("run g -j1 --dir other -- true").env(variable, value));
    }
    assert!(site.expect(125, "limit g 1 --dir redis://cache").contains("so it is a URL"));
    assert_eq!(fs::read_dir(site.path("")).unwrap().count(), 1);
}

fn the_descendants_of_a_job_that_a_signal_ends_are_stopped_before_the_next_job(site: &Site) {
    for signal in [Signal::SIGKILL, Signal::SIGSEGV, Signal::SIGTERM] {
        let mut wrapper = start(site.script("g -j1", "sleep 100 & echo $$; echo $!; wait"));
        let (shell, worker) = (wrapper.line().parse().unwrap(), wrapper.line());
        let mut next = site.queue("g", &format!("! test -e /proc/{worker}/cwd"));
        kill(Pid::from_raw(shell), signal).unwrap();
        assert_eq!((next.finish(), wrapper.finish()), (Some(0), None), "{signal}");
    }
}

fn hold_outlives_the_signals_that_are_meant_for_its_parent(site: &Site) {
    let mut command = site.admit("hold g -j1");
    command.process_group(0);
    let mut holder = start(command);
    holder.line();
    for signal in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        killpg(Pid::from_raw(holder.id() as i32), signal).unwrap();
    }
    site.expect(75, "run g --timeout 0.3 -- true");
    assert_eq!(holder.finish(), Some(0));
    site.expect(0, "run g --no-wait -- true");
}

#[test]
fn a_running_job_is_evicted_from_a_host_gate_only_by_force() {
    let site = Site::new();
    let (wrapper, job) = site.hold("g -j1");
    let text = site.expect(125, "evict g 1");
    assert!(text.contains(&format!("`kill {}`, or add --force", wrapper.id())), "{text}");
    site.expect(75, "run g --no-wait -- true");
    site.expect(0, "evict g 1 --force");
    site.expect(0, "run g --no-wait -- true");
    assert!(is_running(job));
}

#[test]
fn a_job_that_has_changed_its_user_dies_with_its_wrapper_and_guard() {
    if !is_root() {
        return;
    }
    let server = Server::start();
    let site = Site::on(server.url());
    let (mut wrapper, job) =
        site.hold("g -j1 -- setpriv --reuid 65001 --regid 65001 --clear-groups");
    wrapper.kill_wrapper_and_guard();
    until(|| !is_running(job));
}

fn no_flag_hides_a_job_that_is_too_large_or_a_closed_gate(site: &Site) {
    let run = |code, more| site.expect(code, &format!("run g -j1 -q --refused-exit-code 0 {more}"));
    assert!(run(75, "--weight 2 -- true").contains("--weight 2 is above the limit"));
    site.expect(0, "drain g");
    assert!(run(0, "-- true").contains("the gate is closed"));
}

#[test]
fn a_limit_on_the_size_of_files_is_admits_own_failure() {
    let site = Site::new();
    site.expect(0, "limit g 1");
    let mut codes = Vec::new();
    for bytes in (0..1000).step_by(20) {
        let mut command = site.command("prlimit");
        let output = command.arg(format!("--fsize={bytes}")).arg(crate::support::ADMIT);
        let output = output.args("run g --no-wait -- true".split(' ')).output().unwrap();
        let text = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() || text.contains("ulimit -f"), "{bytes}: {text}");
        codes.push(output.status.code());
    }
    codes.dedup();
    assert_eq!(codes, [Some(125), Some(0)]);
}

#[test]
fn the_metrics_say_when_redis_cannot_be_read() {
    let site = Site::on(format!("redis://127.0.0.1:{}", admit_testkit::free_port()));
    assert!(site.expect(125, "status --prometheus").contains("\nadmit_readable{gate=\"\"} 0\n"));
}
