//! A gate in an older format opens whole, and is migrated once its older clients have left.
//!
//! The fixtures are never edited: they stand for the gates that are stored out there. Those that
//! are named after a commit are copies of what its command wrote, with its `status --json` beside
//! them.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::Path,
    thread,
    time::{Duration, SystemTime},
};

use admit_host::{FailureKind, HostGate, Reason};
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::Value;
use tempfile::TempDir;

/// Git stores no named pipe, so a fixture's file `pipes` lists them. They are returned open, so
/// that this process stands in for their owners.
fn open(fixture: &str) -> (TempDir, HostGate, Vec<File>) {
    let (root, fixture) = (tempfile::tempdir().unwrap(), Path::new("tests").join(fixture));
    let dir = root.path().join("g");
    fs::create_dir(&dir).unwrap();
    for name in fs::read_dir(&fixture).unwrap().map(|file| file.unwrap().file_name()) {
        if name != "pipes" && name != "status.json" {
            fs::copy(fixture.join(&name), dir.join(&name)).unwrap();
        }
    }
    let mut pipes = Vec::new();
    for name in fs::read_to_string(fixture.join("pipes")).unwrap().lines() {
        mkfifoat(CWD, dir.join(name), Mode::RWXU).unwrap();
        pipes.push(File::options().read(true).write(true).open(dir.join(name)).unwrap());
    }
    let gate = HostGate::builder("g").dir(root.path()).build().unwrap();
    (root, gate, pipes)
}

/// The time and the bytes of each file.
fn contents(gate: &HostGate) -> BTreeMap<String, (SystemTime, Option<Vec<u8>>)> {
    let read = |file: fs::DirEntry| {
        let metadata = file.metadata().unwrap();
        let bytes = metadata.is_file().then(|| fs::read(file.path()).unwrap());
        (file.file_name().into_string().unwrap(), (metadata.modified().unwrap(), bytes))
    };
    fs::read_dir(gate.path()).unwrap().flatten().map(read).collect()
}

/// Checks that `new` says all that `old` does, but for what depends on the time or the machine.
fn assert_covers(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(fields) => {
            for (name, old) in fields {
                if !["name", "age_seconds", "user"].contains(&name.as_str()) {
                    assert_covers(&new[name], old, &format!("{path}.{name}"));
                }
            }
        }
        Value::Array(items) => {
            assert_eq!(new.as_array().unwrap().len(), items.len(), "{path}");
            for (at, old) in items.iter().enumerate() {
                assert_covers(&new[at], old, path);
            }
        }
        _ => assert_eq!(new, old, "{path}"),
    }
}

/// A timeout that no request here should reach.
const LONG: Duration = Duration::from_secs(10);
const WRITTEN: [&str; 3] = ["written-by-39c8937", "written-by-daf61e2", "closed-by-39c8937"];
const IN_USE: [&str; 2] = [WRITTEN[0], WRITTEN[1]];

#[test]
fn reading_an_older_gate_shows_what_its_own_command_did_and_writes_nothing() {
    for fixture in WRITTEN {
        let (_root, gate, pipes) = open(fixture);
        let before = contents(&gate);
        let old = fs::read(format!("tests/{fixture}/status.json")).unwrap();
        let new = serde_json::to_value(gate.status().unwrap()).unwrap();
        assert_covers(&new, &serde_json::from_slice(&old).unwrap(), fixture);
        drop(pipes);
        assert_eq!(gate.stats().unwrap().in_use, 0);
        assert_eq!(gate.glance().unwrap().settings(), gate.settings().unwrap());
        assert_eq!(contents(&gate), before);
    }
}

#[test]
fn one_live_ticket_keeps_an_older_gate_as_it_is() {
    for (fixture, pid) in IN_USE.into_iter().zip([8508, 22206]) {
        let (_root, gate, mut pipes) = open(fixture);
        let _last_waiter = pipes.pop();
        drop(pipes);
        let before = contents(&gate);
        let host = fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        for failure in [gate.set_limit(1), gate.close(), gate.force_evict(2).map(drop)] {
            let failure = failure.unwrap_err();
            assert_eq!(failure.kind(), FailureKind::InUse);
            let client = format!("(pid {pid} on {})", host.trim());
            assert!(failure.to_string().contains(&client), "{failure}");
        }
        assert_eq!(gate.remove().unwrap_err().kind(), FailureKind::InUse);
        for (request, reason) in [
            (gate.acquire().no_wait(), Reason::Full),
            (gate.acquire().timeout(Duration::from_millis(20)), Reason::TimedOut),
            (gate.acquire().weight(5).timeout(LONG), Reason::TooLarge),
            (gate.acquire_for("acme").weight(4).timeout(LONG), Reason::TooLarge),
        ] {
            assert_eq!(request.blocking().unwrap_err().refusal().unwrap().reason(), reason);
        }
        assert_eq!(contents(&gate), before);
    }
}

#[test]
fn a_closed_older_gate_refuses_at_once_while_a_job_runs_and_stays_closed_afterwards() {
    let (_root, gate, _) = open("closed-by-39c8937");
    let pipe = gate.path().join("1-1.held");
    mkfifoat(CWD, &pipe, Mode::RWXU).unwrap();
    let job = File::options().read(true).write(true).open(pipe).unwrap();
    for (job, format) in [(Some(job), 1), (None, 3)] {
        let error = gate.acquire().timeout(LONG).blocking().unwrap_err();
        assert_eq!(error.refusal().unwrap().reason(), Reason::Closed);
        assert_eq!(gate.status().unwrap().format, format);
        drop(job);
    }
}

#[test]
fn a_request_waits_for_the_older_clients_and_then_migrates_the_gate_whole() {
    for fixture in IN_USE {
        let (_root, gate, pipes) = open(fixture);
        let old = gate.status().unwrap();
        let permit = thread::scope(|scope| {
            let request = scope.spawn(|| smol::block_on(gate.acquire().into_future()));
            assert!(!admit_testkit::within(Duration::from_millis(250), || request.is_finished()));
            drop(pipes);
            request.join().unwrap().unwrap()
        });
        let new = gate.status().unwrap();
        assert_eq!((new.format, new.settings()), (3, old.settings()));
        assert!(old.waiters.iter().all(|waiter| waiter.ticket < permit.ticket()));
        assert_eq!(permit.slots().first(), old.slots.first());
        let mut expected = old.stats;
        (expected.in_use, expected.waiting, expected.keys) = (1, 0, 0);
        expected.admitted += 1;
        expected.cancelled += old.waiters.len() as u64;
        assert_eq!(new.stats, expected);
    }
}

#[test]
fn a_declaration_waits_for_the_older_clients_and_changes_nothing_until_a_reset() {
    for fixture in IN_USE {
        let (root, old, pipes) = open(fixture);
        let (before, limit) = (contents(&old), old.limit().unwrap());
        let gate = HostGate::builder("g").dir(root.path()).limit(1).build().unwrap();
        assert!(gate.warning().unwrap().contains("overridden"));
        assert_eq!(contents(&gate), before);
        drop(pipes);
        drop(gate.try_acquire().unwrap());
        assert_eq!(gate.limit().unwrap(), limit);
        gate.reset_settings().unwrap();
        assert_eq!(gate.limit().unwrap(), 1);
    }
}

#[test]
fn an_older_gate_whose_clients_have_left_can_be_removed() {
    for fixture in WRITTEN {
        let (root, gate, _) = open(fixture);
        gate.remove().unwrap();
        assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);
    }
}

/// Older clients report a newer format only if the first line has nothing after the number.
#[test]
fn the_settings_of_a_new_gate_start_with_the_line_that_older_clients_look_for() {
    let root = tempfile::tempdir().unwrap();
    let gate = HostGate::builder("g").dir(root.path()).limit(1).build().unwrap();
    let text = fs::read_to_string(gate.path().join("settings")).unwrap();
    assert_eq!(text.lines().next(), Some("admit-host 3"));
}

#[test]
fn a_gate_in_format_1_opens_whole() {
    let (_root, gate, mut pipes) = open("format-1");
    let dir = gate.path();
    let proc = |path| fs::read_to_string(path).unwrap().trim().to_owned();
    let job = fs::read_to_string(dir.join("14.note")).unwrap();
    let job = job.replace("BOOT_ID", &proc("/proc/sys/kernel/random/boot_id"));
    fs::write(dir.join("14.note"), job.replace("STAT", &proc("/proc/self/stat"))).unwrap();
    // Ticket 14 lives by its job alone.
    pipes.pop();

    let status = gate.status().unwrap();
    let expected = "3 of 3 in use, 2 waiting; 7 admitted, 4 queued, 21 refused, 1 cancelled";
    assert_eq!((&*status.stats.to_string(), status.per_key, status.closed), (expected, 2, false));
    let refused = [
        Reason::Closed,
        Reason::TooLarge,
        Reason::NoTime,
        Reason::Full,
        Reason::KeyFull,
        Reason::TimedOut,
    ];
    assert_eq!(refused.map(|reason| status.stats.refused(reason)), [1, 2, 3, 4, 5, 6]);
    let entries = status.holders.iter().chain(&status.waiters);
    let entries =
        entries.map(|e| (e.ticket, e.weight, e.key.as_deref(), e.label.as_deref(), e.pid));
    assert_eq!(
        Vec::from_iter(entries),
        [
            (11, 2, Some("acme"), Some("export"), Some(4242)),
            (14, 1, None, Some("orphan"), Some(4245)),
            (12, 1, Some("acme"), None, Some(4243)),
            (13, 1, None, None, Some(4244)),
        ]
    );

    // That job alone keeps the gate from being migrated.
    drop(pipes);
    let message = gate.set_limit(5).unwrap_err().to_string();
    assert!(message.contains("older admit"), "{message}");
}

#[test]
fn a_gate_in_format_2_opens_whole() {
    let (_root, gate, _pipes) = open("format-2");
    let status = gate.status().unwrap();
    assert_eq!(
        status.stats.to_string(),
        "3 of 3 in use, 3 waiting; 7 admitted, 4 queued, 28 refused, 1 cancelled"
    );
    assert_eq!(
        (status.format, status.fair, status.max_waiting, status.slots.join("|")),
        (2, true, 50, "a|a|b c|d".into())
    );
    let keys = status.key_settings.iter().map(|own| (&*own.key, own.limit, own.share));
    assert_eq!(Vec::from_iter(keys), [("acme", None, 3), ("big co", Some(usize::MAX), 1)]);
    let entries = status.holders.iter().chain(&status.waiters);
    let entries =
        entries.map(|e| format!("{} {} {}", e.ticket, e.priority.as_str(), e.slots.join("|")));
    assert_eq!(
        Vec::from_iter(entries),
        ["11 high a|b c", "12 normal a", "14 normal ", "15 normal ", "13 low "]
    );
    assert_eq!(status.holders[0].user.as_deref(), Some("4000000000"));
}
