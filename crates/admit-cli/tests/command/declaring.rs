//! Settings that jobs declare and operators override.

use admit_testkit::Server;
use serde_json::json;

use crate::support::{Site, Terminal, expect, in_each_scope, start, until};

in_each_scope!(
    a_lower_limit_applies_at_once_and_in_silence,
    a_higher_limit_waits_for_the_earlier_jobs,
    no_deploy_undoes_an_override_until_it_is_reset,
    a_gate_that_an_operator_made_ignores_a_stray_limit,
    crontab_lines_that_disagree_never_start_under_a_looser_limit,
    a_job_with_no_key_gets_the_name_of_its_user,
    every_job_gets_the_stored_variable,
    a_count_that_is_given_as_slots_does_not_shrink_the_gate
);

fn a_lower_limit_applies_at_once_and_in_silence(site: &Site) {
    let _old = site.hold("g -j8");
    assert_eq!(site.expect(0, "run g -j4 --per-key 2 --max-waiting 9 --fair -- true"), "");
    let status = site.status();
    assert_eq!(
        json!([status["limit"], status["per_key"], status["max_waiting"], status["fair"]]),
        json!([4, 2, 9, true])
    );
    assert_eq!(site.expect(75, "run g -j1 --no-wait -q -- true"), "");
    assert_eq!(site.status()["limit"], 1);
}

fn a_higher_limit_waits_for_the_earlier_jobs(site: &Site) {
    let (mut old, _) = site.hold("g -j1");
    let why = "the limit is 1 and not the declared 3, until the earlier holders and waiters";
    let mut shell = site.command("sh");
    shell.args(["-c", "exec $ADMIT run g -j3 -- cat 2>&1"]);
    let mut new = start(shell);
    assert!(new.line().contains(why));
    let text = site.expect(0, "status g");
    assert!(text.contains(why) && !text.contains("--reset"), "{text}");
    assert_eq!(old.finish(), Some(0));
    until(|| site.status()["limit"] == 3);
    assert_eq!(new.finish(), Some(0));
    assert_eq!(site.expect(0, "run g -j5 -- true"), "");
    assert_eq!((&site.status()["limit"], &site.status()["unapplied"]), (&json!(5), &json!([])));
}

fn no_deploy_undoes_an_override_until_it_is_reset(site: &Site) {
    site.expect(0, "run g -j8 -- true");
    site.expect(0, "limit g 0");
    for limit in [8, 4, 4, 16] {
        let text = site.expect(75, &format!("run g -j{limit} --no-wait -- true"));
        let why = format!("the limit is 0 and not the declared {limit}, since an operator");
        assert!(text.contains(&why) && text.contains("`admit limit g --reset`"), "{text}");
    }
    assert!(site.expect(0, "status g").contains("`admit limit g --reset`"));
    let series = "admit_unapplied{gate=\"g\",setting=\"limit\"} 1\n";
    assert!(site.expect(0, "status g --prometheus").contains(series));
    Terminal::run(site, site.admit("limit g --reset")).read_until("was 0 and is now 16");
    assert_eq!(site.expect(0, "run g -j16 -- true"), "");
    site.expect(125, "limit other --reset");
    site.expect(125, "status other");
}

fn a_gate_that_an_operator_made_ignores_a_stray_limit(site: &Site) {
    site.expect(0, "limit g 8");
    assert!(site.expect(0, "run g -j1 -- true").contains("the limit is 8 and not the declared 1"));
    assert_eq!(site.expect(0, "run g -j2 -q -- true"), "");
    assert_eq!(site.status()["limit"], 8);
}

fn crontab_lines_that_disagree_never_start_under_a_looser_limit(site: &Site) {
    let jobs = [1, 4, 2, 4].repeat(6).into_iter().map(|limit| {
        (limit, start(site.script(&format!("g -q -j{limit}"), "$ADMIT status g --json")))
    });
    for (limit, mut job) in Vec::from_iter(jobs) {
        let status: serde_json::Value = serde_json::from_str(&job.line()).unwrap();
        assert!(status["limit"].as_u64().unwrap() <= limit, "{limit}: {status}");
        assert_eq!(job.finish(), Some(0));
    }
}

#[test]
fn a_running_job_does_not_put_back_a_limit_that_a_person_set_after_a_loss() {
    let server = Server::start();
    let site = Site::on(server.url());
    let (mut job, _) = site.hold("g -j8 --per-key 3 --lease 4");
    job.stop();
    server.run("FLUSHALL");
    site.expect(0, "limit g 1");
    job.signal(nix::sys::signal::Signal::SIGCONT);
    until(|| site.status()["per_key"] == 3);
    job.finish();
    site.expect(0, "run g -j8 -- true");
    assert_eq!(site.status()["limit"], 1);
}

fn a_job_with_no_key_gets_the_name_of_its_user(site: &Site) {
    let user = expect(0, site.command("sh").args(["-c", "id -un 2>/dev/null"]));
    site.expect(0, "limit g 4 --per-key 1 --key-by user");
    let _first = site.hold("g");
    assert_eq!(site.status()["holders"][0]["key"], user.trim());
    assert!(site.expect(75, "run g --no-wait -- true").contains("the key is at its cap"));
    site.expect(0, "run g --no-wait --key other -- true");
    assert!(site.expect(0, "status g").contains(", keyed by user"));
    assert!(site.expect(125, "limit g --key-by group").contains("give user or none"));
    site.expect(0, "limit g --key-by none");
    site.expect(0, "run g --no-wait -- true");
}

fn every_job_gets_the_stored_variable(site: &Site) {
    let show = |words| expect(0, site.script(words, "echo $GPUS ${OWN-}").env("GPUS", "all"));
    site.expect(0, "limit g 0 --slots 4,5");
    let mut waiter = site.queue("g", "echo $GPUS");
    site.expect(0, "limit g 2 --slot-env GPUS");
    assert_eq!((waiter.line(), waiter.finish()), ("4".into(), Some(0)));
    assert_eq!([show("g"), show("g --slot-env OWN")], ["4\n", "4 4\n"]);
    assert!(site.expect(0, "status g").contains("slots: 4,5 (in GPUS)"));
    for bad in ["A=B", "ADMIT_HELD", "LD_PRELOAD", "PATH"] {
        site.expect(125, &format!("limit g --slot-env {bad}"));
    }
    site.expect(0, "limit g --slot-env=");
    assert_eq!(show("g"), "all\n");
    site.expect(0, "limit g --slots= --slot-env GPUS");
    assert_eq!(show("g"), "all\n");
}

fn a_count_that_is_given_as_slots_does_not_shrink_the_gate(site: &Site) {
    site.expect(0, "run g --slots 0,1,2,3 -- true");
    assert!(site.expect(0, "run g --slots 2 -- true").contains("--weight 2"));
    assert_eq!(site.status()["limit"], 4);
    assert_eq!(expect(0, &mut site.script("g --slots 2,", "echo $ADMIT_SLOTS")), "2\n");
}
