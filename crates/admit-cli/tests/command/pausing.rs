//! `admit pause` and `admit resume`.

use std::time::{Duration, Instant};

use serde_json::json;

use crate::support::{Site, Terminal, in_each_scope, start, until, within};

in_each_scope!(
    a_pause_lasts_until_it_is_resumed_whatever_is_declared,
    a_timed_pause_ends_by_itself,
    the_pause_that_ends_later_stands,
    a_paused_key_holds_up_no_other,
    a_bad_pause_changes_nothing,
    a_pause_is_not_taken_for_a_deadlock
);

fn a_pause_lasts_until_it_is_resumed_whatever_is_declared(site: &Site) {
    let (mut holder, _) = site.hold("g -j2");
    assert_eq!(site.expect(0, "pause g"), "");
    let text = site.expect(75, "run g -j1 --no-wait -q -- true");
    assert_eq!(text, "admit: g: refused: the gate is paused; `admit resume g` resumes it\n");
    let mut waiter = Terminal::run(site, site.admit("run g -j5 -- true"));
    waiter.read_until("; the gate is paused");
    assert_eq!(holder.finish(), Some(0));
    site.expect(0, "limit g 3");
    site.expect(0, "limit g --reset");
    assert!(site.expect(0, "status g").contains("0 of 5 in use, 1 waiting, paused\n"));
    let status = site.status();
    assert_eq!(
        json!([status["paused"], status["paused_for_seconds"], status["refused"]["paused"]]),
        json!([true, null, 1])
    );
    let metrics = site.expect(0, "status g --prometheus");
    assert!(metrics.contains("admit_paused{gate=\"g\"} 1\n"), "{metrics}");
    assert!(metrics.contains("admit_paused_for_seconds{gate=\"g\"} +Inf\n"), "{metrics}");
    assert_eq!(site.expect(0, "resume g"), "");
    assert_eq!((waiter.process.finish(), &site.status()["paused"]), (Some(0), &json!(false)));
}

fn a_timed_pause_ends_by_itself(site: &Site) {
    site.expect(0, "limit g 1");
    let start = Instant::now();
    site.expect(0, "pause g --for 0.7");
    site.expect(0, "run g --timeout 30 -- true");
    assert!(start.elapsed() >= Duration::from_millis(690));
    assert_eq!(site.status()["paused"], false);
}

fn the_pause_that_ends_later_stands(site: &Site) {
    site.expect(0, "limit g 1");
    site.expect(0, "pause g --for 10m30s");
    Terminal::run(site, site.admit("pause g --for 1")).read_until("paused for another 10m");
    Terminal::run(site, site.admit("open g")).read_until("is open, but the gate is paused");
    let left = site.status()["paused_for_seconds"].as_f64().unwrap();
    assert!((600.0..=630.0).contains(&left), "{left}");
    for wait in ["--no-wait", "--timeout 0.05"] {
        let text = site.expect(75, &format!("run g {wait} -- true"));
        assert!(text.contains("the gate is paused for another 10m"), "{text}");
        assert_eq!(site.expect(75, &format!("run g {wait} -q -- true")), "");
    }
}

fn a_paused_key_holds_up_no_other(site: &Site) {
    site.expect(0, "limit g 1");
    site.expect(0, "pause g --key acme");
    let mut waiter = site.queue("g --key acme", "true");
    site.expect(0, "run g --key other --no-wait -- true");
    let text = site.expect(75, "run g --key acme --no-wait -- true");
    assert!(text.contains("\"acme\" is paused; `admit resume g --key=acme`"), "{text}");
    site.expect(0, "key g acme --reset");
    Terminal::run(site, site.admit("resume g")).read_until("but the key \"acme\" is paused");
    assert!(site.expect(0, "key g acme").ends_with(", and is paused\n"));
    assert!(site.expect(0, "status g").contains("  paused\n"));
    let series = "admit_key_paused{gate=\"g\",key=\"acme\"} 1\n";
    assert!(site.expect(0, "status g --prometheus").contains(series));
    let own = &site.status()["key_settings"][0];
    assert_eq!(json!([own["paused"], own["paused_for_seconds"]]), json!([true, null]));
    site.expect(0, "resume g --key acme");
    assert_eq!((waiter.finish(), &site.status()["key_settings"]), (Some(0), &json!([])));
}

fn a_bad_pause_changes_nothing(site: &Site) {
    for action in ["pause", "resume"] {
        assert!(site.expect(125, &format!("{action} g")).contains("\"g\""));
    }
    assert_eq!(site.expect(0, "status --json"), "[]\n");
    site.expect(0, "limit g 1");
    let before = site.status();
    for length in ["soon", "-5", "inf"] {
        assert!(site.expect(125, &format!("pause g --for {length}")).contains("give a duration"));
    }
    assert!(site.expect(125, &format!("pause g --key {}", "k".repeat(101))).contains("100"));
    assert_eq!(site.status(), before);
}

#[test]
fn a_key_past_the_most_that_have_settings_cannot_be_paused() {
    let site = Site::new();
    let gate = site.gate(1);
    for key in 0..1024 {
        gate.pause_key(key.to_string()).unwrap();
    }
    assert!(site.expect(125, "pause g --key more").contains("1024 other keys"));
    site.expect(0, "run g --key more --no-wait -- true");
}

fn a_pause_is_not_taken_for_a_deadlock(site: &Site) {
    site.expect(0, "limit g 2");
    for which in ["", "--key acme"] {
        let script = format!("$ADMIT pause g {which}; $ADMIT run g --key acme -- true");
        let mut job = start(site.script("g", &script));
        until(|| site.status()["waiting"] == 1);
        assert!(!within(Duration::from_secs(2), || job.try_wait().unwrap().is_some()));
        site.expect(0, &format!("resume g {which}"));
        assert_eq!(job.finish(), Some(0));
    }
}
