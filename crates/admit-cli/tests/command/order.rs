//! Priorities, shares, bounds on the queue, and what the command says of them.

use std::{fs, io::Write, process::Stdio};

use serde_json::json;

use crate::support::{Process, Site, expect, in_each_scope, start, until};

in_each_scope!(
    jobs_start_by_priority_and_then_by_arrival,
    a_fair_gate_lets_a_quiet_key_pass_a_noisy_one,
    keys_hold_units_in_the_ratio_of_their_shares,
    a_full_queue_refuses_its_lowest_priority,
    a_dead_waiter_that_had_passed_the_others_holds_nobody_up,
    a_key_has_its_own_cap_until_it_is_reset,
    sizes_are_read_and_shown,
    a_bad_value_is_named_and_changes_nothing,
    verbose_tells_of_a_wait_and_quiet_tells_only_of_failures,
    promtool_accepts_the_status
);

/// Queues a job for each set of options, lets them all run, and returns the order in which they did.
fn order_of(site: &Site, jobs: &[&str]) -> String {
    let queue = |(n, words)| site.queue(&format!("g {words}"), &format!("printf {n} >>order"));
    let mut jobs = Vec::from_iter(jobs.iter().enumerate().map(queue));
    site.expect(0, "limit g 1");
    jobs.iter_mut().for_each(|job| assert_eq!(job.finish(), Some(0)));
    fs::read_to_string(site.path("order")).unwrap()
}

fn jobs_start_by_priority_and_then_by_arrival(site: &Site) {
    site.expect(0, "limit g 0");
    let jobs =
        ["", "--priority low", "--priority HIGH", "", "--priority critical", "--priority high"];
    assert_eq!(order_of(site, &jobs), "425031");
}

fn a_fair_gate_lets_a_quiet_key_pass_a_noisy_one(site: &Site) {
    site.expect(0, "limit g 0 --fair");
    assert_eq!(
        order_of(site, &["--key a", "--key a", "--key a", "--key b", "", "--key b"]),
        "034152"
    );
}

fn keys_hold_units_in_the_ratio_of_their_shares(site: &Site) {
    site.expect(0, "limit g 0");
    assert!(site.expect(0, "key g a --share 3").contains("no effect until `admit limit g --fair`"));
    site.expect(0, "limit g --fair");
    let _jobs = Vec::from_iter(
        (0..22).map(|n| site.queue(if n < 11 { "g --key b" } else { "g --key a" }, "exec cat")),
    );
    site.expect(0, "limit g 12");
    until(|| site.status()["admitted"] == 12);
    let text = site.expect(0, "status g");
    assert!(
        text.contains(", fair\n")
            && text.contains("\n  a    9       2        3\n  b    3       8        -\n"),
        "{text}"
    );
}

fn a_full_queue_refuses_its_lowest_priority(site: &Site) {
    site.expect(0, "limit g 0 --max-waiting 2");
    let (mut low, _normal) = (site.queue("g --priority low", "true"), site.queue("g", "true"));
    assert!(site.expect(75, "run g --priority low -- true").contains("--max-waiting 2"));
    let _high = site.queue("g --priority high", "true");
    assert_eq!(low.finish(), Some(75));
    site.expect(0, "limit g --max-waiting 0");
    let status = site.status();
    assert_eq!(
        [&status["waiting"], &status["refused"]["queue_full"], &status["max_waiting"]],
        [2, 2, 0]
    );
    assert_eq!(
        [&status["waiters"][0]["priority"], &status["waiters"][1]["priority"]],
        ["high", "normal"]
    );
}

fn a_dead_waiter_that_had_passed_the_others_holds_nobody_up(site: &Site) {
    let lease = if site.redis.is_some() { "--lease 1" } else { "" };
    let ((mut first, _), _second) = (site.hold("g -j2"), site.hold("g"));
    let mut light = site.queue("g", "true");
    let heavy = site.queue(&format!("g --priority high --weight 2 {lease}"), "true");
    first.finish();
    assert!(light.try_wait().unwrap().is_none());
    drop(heavy);
    assert!(admit_testkit::within(crate::faults::PROMPTLY, || light.try_wait().unwrap().is_some()));
}

fn a_key_has_its_own_cap_until_it_is_reset(site: &Site) {
    site.expect(0, "limit g 9 --per-key 1");
    site.expect(0, "key g a --limit 3 --share 2");
    site.expect(0, "key g b --limit unlimited");
    site.expect(0, "run g --key a --weight 3 -- true");
    assert!(site.expect(75, "run g --key a --weight 4 -- true").contains("the cap of its key"));
    let expected = json!([
        { "key": "a", "limit": 3, "share": 2, "paused": false, "paused_for_seconds": null },
        {
            "key": "b", "limit": "unlimited", "share": 1,
            "paused": false, "paused_for_seconds": null,
        },
    ]);
    assert_eq!(site.status()["key_settings"], expected);
    site.expect(0, "key g a --reset");
    assert_eq!(
        site.expect(0, "key g a"),
        "g: the key \"a\" has the gate's cap of 1 and a share of 1\n"
    );
    site.expect(75, "run g --key a --weight 3 -- true");
}

fn sizes_are_read_and_shown(site: &Site) {
    let _job = site.hold("g -j 64G --weight 15.5gib --per-key 16GB");
    let status = site.status();
    assert_eq!(
        [&status["limit"], &status["in_use"], &status["per_key"]],
        [64_u64 << 30, 31 << 29, 16_000_000_000]
    );
    assert!(site.expect(0, "status g").contains("15.5Gi of 64Gi in use"));
    site.expect(0, "limit g 64G");
    assert!(
        site.expect(0, "run g -j 96G -- true")
            .contains("the limit is 64Gi and not the declared 96Gi, since an operator")
    );
    if site.redis.is_some() {
        return assert!(
            site.expect(125, "limit g auto").contains("give a number for a cluster gate")
        );
    }
    for (limit, cpus) in [("AUTO", 1), ("300%", 3), ("1%", 1)] {
        expect(
            0,
            site.command("taskset").args(["-c", "0", crate::support::ADMIT, "limit", "g", limit]),
        );
        assert_eq!(site.status()["limit"], cpus);
    }
}

fn a_bad_value_is_named_and_changes_nothing(site: &Site) {
    site.expect(0, "limit g 3");
    let (before, many) = (site.status(), vec!["x"; 1025].join(","));
    for (words, named, remedy) in [
        ("limit g", "", "<N|--per-key"),
        ("limit g 4Q", "4Q", "such as 512M"),
        ("limit g 0%", "0%", "such as 50%"),
        ("limit g 5 --fair --slots a,b", "limit of 5", "at most 2"),
        ("limit g --slots a,,b", "a,,b", "give it one"),
        (&format!("limit g --slots {}", "n".repeat(65)), "nnn", "shorten it to 64"),
        (&format!("limit g --slots {many}"), "1025 slots", "at most 1024"),
        ("limit g --slots a\u{1b}b", "a\\u{1b}b", "take it out"),
        ("limit missing --fair", "missing", "`admit limit missing 4`"),
        ("key g a --share 0", "'0'", "1 to 1000"),
        ("key g a --limit 1 --share 1001", "1001", "1 to 1000"),
        ("key g a\u{7} --share 2", "a\\u{7}", "take it out"),
        ("run g --priority urgent -- true", "urgent", "low, normal, high or critical"),
        ("run g --priority high --key \u{7} -- true", "\\u{7}", "take it out"),
        ("run g --weight 1.5 -- true", "1.5", "whole number"),
        ("run g --slot-env A=B -- true", "A=B", "name of a variable"),
        ("run g --slot-env GPUS -- true", "GPUS", "--slots 0,1"),
    ] {
        let text = site.expect(125, words);
        assert!(
            text.contains(named) && text.contains(remedy) && !text.contains(['\u{1b}', '\u{7}']),
            "{words}: {text}"
        );
        assert_eq!(site.status(), before, "{words}");
    }
}

fn verbose_tells_of_a_wait_and_quiet_tells_only_of_failures(site: &Site) {
    assert_eq!(site.expect(0, "run g -j1 -v -- true"), "");
    let (mut holder, _) = site.hold("g");
    assert_eq!(site.expect(75, "run g -j2 -q --no-wait -- true"), "");
    assert!(site.expect(125, "run missing -q -- true").contains("no gate"));
    let mut command = site.command("sh");
    command.args(["-c", "exec $ADMIT run g -v -- true 2>&1"]);
    let mut waiter = start(command);
    assert_eq!(
        waiter.line(),
        "admit: waiting for g: place 1 of 1 in the queue, 1 of 1 in use; the gate is full"
    );
    holder.finish();
    assert!(waiter.line().starts_with("admit: g: waited "));
}

fn promtool_accepts_the_status(site: &Site) {
    site.expect(0, "limit other unlimited");
    let _job = site.hold(r#"g -j2 --key a"b\n --label c\"}"#);
    site.expect(0, r#"key g a"b\n --limit unlimited"#);
    let text = site.expect(0, "status --prometheus");
    for line in [
        r#"admit_limit{gate="other"} +Inf"#,
        r#"admit_key_in_use{gate="g",key="a\"b\\n"} 1"#,
        r#"admit_label_in_use{gate="g",label="c\\\"}"} 1"#,
        r#"admit_refused_total{gate="g",reason="queue_full"} 0"#,
    ] {
        assert!(text.lines().any(|printed| printed == line), "{line} in {text}");
    }
    let promtool =
        site.command("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn();
    let mut promtool = Process(promtool.expect("promtool is installed"));
    promtool.stdin.as_ref().unwrap().write_all(text.as_bytes()).unwrap();
    assert_eq!(promtool.finish(), Some(0));
}

#[test]
fn status_names_the_user_and_man_prints_the_page() {
    let site = Site::new();
    let _job = site.hold("g -j1");
    let user = expect(0, site.command("sh").args(["-c", "id -un 2>/dev/null || true"]));
    assert_eq!(site.status()["holders"][0]["user"], user.trim());
    assert_eq!(site.expect(0, "man"), include_str!("../../admit.1"));
}
