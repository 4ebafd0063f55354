//! What the command says when a call may not do what its user meant.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
    time::Duration,
};

use admit_testkit::{Proxy, Server};
use serde_json::Value;

use crate::support::{Site, in_each_scope, start, until};

in_each_scope!(
    a_new_gate_with_nearly_the_name_of_another_is_pointed_out,
    limit_tells_a_script_that_it_has_created_a_gate,
    status_says_where_it_has_read,
    a_run_that_fails_for_its_options_creates_no_gate,
    a_number_of_slots_is_pointed_to_weight,
    a_gate_with_free_units_is_not_called_full,
    a_waiter_on_a_fair_gate_is_told_no_place
);

fn a_new_gate_with_nearly_the_name_of_another_is_pointed_out(site: &Site) {
    site.expect(0, "limit builds 1");
    for words in ["run Builds -j1 -- true", "run buidls --slots a -- true", "limit build 1"] {
        let (text, name) = (site.expect(0, words), words.split(' ').nth(1).unwrap());
        assert!(text.contains(&format!("{name} is a new gate; did you mean builds?")), "{text}");
        assert_eq!(site.expect(0, words), "");
        site.expect(0, &format!("remove {name}"));
    }
    for name in ["backups", "gpu0", "gpu1", "ci", "cd"] {
        assert_eq!(site.expect(0, &format!("run {name} -j1 -- true")), "");
    }
}

#[test]
fn a_user_who_may_not_scan_creates_a_gate_without_a_hint() {
    let server = Server::with("user worker on >token ~* &* +@all -scan");
    let site = Site::on(server.url().replace("://", "://worker:token@"));
    for name in ["builds", "build"] {
        assert_eq!(site.expect(0, &format!("run {name} -j1 -- true")), "");
    }
}

#[test]
fn a_server_with_many_keys_does_not_hold_up_a_new_gate() {
    let server = Server::with("enable-debug-command yes");
    server.run("debug populate 200000");
    // A whole scan takes 200 round trips, or four seconds.
    let proxy = Proxy::distant(&server, Duration::from_millis(20));
    let site = Site::on(proxy.url());
    let _job = site.hold("g -j1");

    until(|| !server.ask::<String>("client list").contains("cmd=scan"));
    let stats: String = server.ask("info commandstats");
    let calls = stats.split_once("cmdstat_scan:calls=").map_or("0,", |(_, calls)| calls);
    assert!(calls.split(',').next().unwrap().parse::<u32>().unwrap() < 100, "{stats}");
}

fn limit_tells_a_script_that_it_has_created_a_gate(site: &Site) {
    let output = site.admit("limit g 2").output().unwrap();
    let text = String::from_utf8(output.stderr).unwrap();
    assert!(text.starts_with("admit: created the gate g ") && output.stdout.is_empty(), "{text}");
    assert_eq!(site.expect(0, "limit g 2"), "");
}

fn status_says_where_it_has_read(site: &Site) {
    let place = site.redis.clone().unwrap_or(site.path("gates").display().to_string());
    assert!(site.expect(0, "status").contains(&place));
    site.expect(0, "limit g 1");
    for words in ["status", "status g", "status --prometheus"] {
        let text = site.expect(0, words);
        assert!(text.contains(&place), "{text}");
    }
    let all: Value = serde_json::from_str(&site.expect(0, "status --json")).unwrap();
    assert_eq!([&all[0]["location"], &site.status()["location"]], [&place; 2]);
}

#[test]
fn status_names_its_server_without_the_password() {
    let server = Server::with("requirepass hunter2");
    let site = Site::on(server.url().replace("://", "://:hunter2@"));
    for words in ["status", "limit g 1", "status", "status g --json", "status --prometheus"] {
        let text = site.expect(0, words);
        assert!(text.contains("redis://:***@127.0.0.1") && !text.contains("hunter2"), "{text}");
    }
}

fn a_run_that_fails_for_its_options_creates_no_gate(site: &Site) {
    for (options, remedy) in [
        ("-j2 --slot-env GPU", "--slots 0,1"),
        ("--slot-env GPU", "--slots 0,1"),
        (&format!("--slots a --slot-env GPU --key {}", "k".repeat(101)), "100"),
    ] {
        let text = site.expect(125, &format!("run g {options} -- true"));
        assert!(text.contains(remedy), "{text}");
        assert_eq!(site.expect(0, "status --json"), "[]\n");
    }
    assert_eq!(site.expect(0, "run g --slots a --slot-env GPU -- printenv GPU"), "a\n");
}

fn a_number_of_slots_is_pointed_to_weight(site: &Site) {
    site.expect(0, "limit named --slots 0,1,2,3");
    site.expect(0, "limit plain 4");
    for (code, words) in [(0, "named"), (0, "plain"), (0, "new"), (125, "named -j4")] {
        let text = site.expect(code, &format!("run {words} --slots 2 -- true"));
        assert!(text.contains("--weight 2") && !text.contains("admit limit"), "{text}");
    }
    assert_eq!(site.expect(0, "run new --slots 2 -- true"), "");
}

fn a_gate_with_free_units_is_not_called_full(site: &Site) {
    let _holder = site.hold("g -j4 --weight 3");
    for wait in ["--no-wait", "--timeout 0", "--timeout 0.05"] {
        let text = site.expect(75, &format!("run g --weight 2 {wait} -- true"));
        assert!(!text.contains("full"), "{text}");
    }
    let text = site.expect(75, "run g --weight 2 --no-wait -- true");
    assert!(text.contains("it needs 2 units, and 3 of 4 are in use"), "{text}");
    let _heavy = site.queue("g --weight 2", "true");
    let text = site.expect(75, "run g --no-wait -- true");
    assert!(text.contains("3 of 4 are in use, but other jobs are ahead"), "{text}");
}

fn a_waiter_on_a_fair_gate_is_told_no_place(site: &Site) {
    let _holder = site.hold("g -j3 --fair --key a");
    let _heavy = site.queue("g --key a --weight 3", "true");
    let mut command = site.admit("run g -v --key b -- true");
    command.stderr(Stdio::piped());
    let mut light = start(command);
    let line = BufReader::new(light.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(
        line,
        "admit: waiting for g: one of 2 waiters, 1 of 3 in use; the free units are kept for a heavier job"
    );
}
