//! The subcommands, as an operator uses them.

use std::io::{BufRead, BufReader};

use serde_json::json;

use crate::support::{Site, expect, start, until};

fn a_job_creates_the_gate_and_an_operator_changes_it(site: &Site) {
    assert!(site.expect(125, "run g -- true").contains("--limit"));
    assert_eq!(
        site.expect(0, "run g -j 2 -- true") + &site.expect(0, "run g --limit 2 -- true"),
        ""
    );

    let (mut holder, _) = site.hold("g");
    site.expect(0, "limit g 0");
    assert!(site.expect(75, "run g --no-wait -- true").contains("is 0; `admit limit g N`"));
    let mut waiter = site.queue("g", "true");
    assert_eq!(holder.finish(), Some(0));
    assert!(site.expect(0, "status g").contains("0 of 0 in use, 1 waiting\n"));
    site.expect(0, "limit g unlimited --per-key 3");
    assert_eq!(waiter.finish(), Some(0));
    assert_eq!((&site.status()["limit"], &site.status()["per_key"]), (&json!(null), &json!(3)));
}

fn a_refused_job_never_starts(site: &Site) {
    let _holder = site.hold("g -j1");
    assert!(site.expect(75, "run g --no-wait -- touch ran").contains("the gate is full"));
    let timed_out = site.expect(75, "run g --timeout 0.4 -- touch ran");
    assert_eq!(timed_out, "admit: g: refused: the wait for a permit timed out; try again later\n");
    assert!(
        site.expect(75, "run g --weight 2 -- touch ran")
            .contains("--weight 2 is above the limit, which is 1;")
    );
    site.expect(0, "run g --no-wait --refused-exit-code 0 -- touch ran");
    assert!(!site.path("ran").exists());
}

fn jobs_run_in_order_of_arrival(site: &Site) {
    site.expect(0, "limit g 0");
    let mut jobs: Vec<_> =
        (0..12).map(|n| site.queue("g", &format!("printf '{n} ' >> order"))).collect();
    jobs.remove(5);
    site.expect(0, "limit g 1");
    assert!(jobs.iter_mut().all(|job| job.finish() == Some(0)));
    assert_eq!(std::fs::read_to_string(site.path("order")).unwrap(), "0 1 2 3 4 6 7 8 9 10 11 ");
}

fn status_shows_who_holds_and_who_waits(site: &Site) {
    assert_eq!(site.expect(0, "status --json"), "[]\n");
    let (holder, _) = site.hold("g -j4 --weight 3 --key acme --label export");
    let waiter = site.queue("g --weight 2", "true");
    site.expect(75, "run g --no-wait -- true");

    let mut status = site.status();
    for (list, process) in [("holders", &holder), ("waiters", &waiter)] {
        let entry = status[list][0].as_object_mut().unwrap();
        assert_eq!(entry.remove("pid").unwrap(), process.id());
        assert_eq!(entry.remove("host").unwrap().is_string(), site.redis.is_some());
        assert_eq!(entry.remove("user").unwrap().is_string(), site.redis.is_none());
        assert!((0.0..60.0).contains(&entry.remove("age_seconds").unwrap().as_f64().unwrap()));
    }
    let (word, location) = match &site.redis {
        Some(url) => ("on", url.clone()),
        None => ("in", site.path("gates").display().to_string()),
    };
    let expected = json!({
        "location": location,
        "name": "g", "limit": 4, "per_key": null, "closed": false, "in_use": 3, "waiting": 1, "keys": 1,
        "admitted": 1, "queued": 1, "cancelled": 0,
        "format": 3, "fair": false, "max_waiting": null, "slots": [], "key_settings": [],
        "slot_env": null, "key_by": "none", "paused": false, "paused_for_seconds": null,
        "unapplied": [], "rates": [],
        "refused": {
            "closed": 0, "too_large": 0, "no_time": 0, "full": 1, "key_full": 0, "queue_full": 0, "timed_out": 0,
            "paused": 0, "rate_limited": 0, "cost_missing": 0,
        },
        "holders": [{"ticket": 1, "weight": 3, "key": "acme", "label": "export", "priority": "normal", "slots": []}],
        "waiters": [{"ticket": 2, "weight": 2, "key": null, "label": "sh", "priority": "normal", "slots": []}],
    });
    assert_eq!(status, expected);

    let text = site.expect(0, "status");
    assert!(text.starts_with("g  [###############.....]  3 of 4 in use, 1 waiting\n"), "{text}");
    assert!(
        text.contains(&format!("holding  {}", holder.id())) && text.contains("acme  export"),
        "{text}"
    );
    assert!(
        text.ends_with(&format!("totals: 1 admitted, 1 queued, 1 refused (1 full), 0 cancelled\nstored {word} {location}\n")),
        "{text}"
    );
    let mut watch = start(site.admit("status g --watch --json"));
    assert!(watch.line().starts_with('{') && watch.line().starts_with('{'));
    watch.stdout = None;
    assert_eq!(watch.finish(), Some(0));
}

fn drain_evict_open_and_remove(site: &Site) {
    let (mut holder, _) = site.hold("g -j1 --label slow");
    let (mut evicted, mut closed_out) =
        (site.queue("g", "touch ran"), site.queue("g", "touch ran"));
    site.expect(0, "evict g 2");
    assert_eq!(evicted.finish(), Some(125));
    assert!(site.expect(125, "evict g 2").contains("no ticket 2"));
    assert!(site.expect(125, "remove g").contains("drain it first"));

    assert!(site.expect(75, "drain g --timeout 10ms").contains(
        "1 unit still held; wait longer or stop the work that holds them\n  ticket 1 (slow)"
    ));
    assert_eq!(closed_out.finish(), Some(75));
    let mut drain = start(site.admit("drain g"));
    assert!(site.expect(75, "run g -- touch ran").contains("admit open g"));
    assert_eq!((holder.finish(), drain.finish()), (Some(0), Some(0)));
    assert!(!site.path("ran").exists());

    site.expect(0, "open g");
    site.expect(0, "run g -- true");
    until(|| site.admit("remove g").status().unwrap().success());
    assert!(site.expect(125, "status g").contains("no gate \"g\""));
}

fn names_keys_and_labels_are_checked(site: &Site) {
    let long = |length| "x".repeat(length);
    let run = |code, name: &str, flag: &str, value: &str| {
        let mut command = site.admit("run -j1");
        let text = expect(code, command.arg(format!("{flag}={value}")).args([name, "--", "true"]));
        assert!(!text.trim_end().contains(|c: char| c.is_control() || c == '\u{202e}'), "{text:?}");
        text
    };
    for name in ["../up", "a/b", "..", ".hidden", "", "a b", "é", "a\x1b[2J", "{a}", &long(65)] {
        assert!(run(125, name, "--label", "x").contains("name"));
    }
    for flag in ["--key", "--label"] {
        for text in ["a\nb", "\x1b[2J", "\u{9b}", "\u{202e}"] {
            assert!(run(125, "g", flag, text).contains("control character"));
        }
    }
    assert!(run(125, "g", "--key", &long(101)).contains("shorten it to 100"));
    assert!(run(125, "g", "--label", &long(201)).contains("shorten it to 200"));
    for (flag, text) in
        [("--key", &*long(100)), ("--key", "../../é"), ("--key", ""), ("--label", &long(200))]
    {
        run(0, &long(64), flag, text);
    }
    assert!(!site.path("up").exists());
}

crate::support::in_each_scope!(
    a_job_creates_the_gate_and_an_operator_changes_it,
    a_refused_job_never_starts,
    jobs_run_in_order_of_arrival,
    status_shows_who_holds_and_who_waits,
    drain_evict_open_and_remove,
    names_keys_and_labels_are_checked
);

#[test]
fn usage_errors_are_admits_own_failures() {
    let site = Site::new();
    assert!(site.expect(125, "run g -j -1 -- true").contains("give a whole number"));
    assert!(site.expect(125, "run g -j1 --timeout soon -- true").contains("1h30m"));
    site.expect(125, "run g -j1 --timeout 1 --no-wait -- true");
    assert!(site.expect(125, "run g -j1 echo hi").contains("put `--` before"));
    site.expect(125, "run g -j1");
    assert!(site.expect(0, "completions bash").contains("--per-key"));
    assert!(site.expect(0, "--help").contains("Exit status"));
}

#[test]
fn a_watch_outlasts_an_outage() {
    let mut server = admit_testkit::Server::with("appendonly yes\nappendfsync always");
    let site = Site::on(server.url());
    site.expect(0, "limit g 1");
    let mut command = site.admit("status --watch --json");
    command.stderr(std::process::Stdio::piped());
    let mut watch = start(command);
    watch.line();
    server.kill();
    let mut errors = BufReader::new(watch.stderr.take().unwrap()).lines();
    assert!(errors.next().unwrap().unwrap().contains("cannot use Redis"));
    server.restart();
    site.expect(0, "limit g 7");
    until(|| watch.line().contains("\"limit\":7"));
}
