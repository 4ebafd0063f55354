//! Rates, costs and `admit settle`.

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use serde_json::{Value, json};

use crate::support::{Site, expect, in_each_scope, start};

in_each_scope!(
    a_rate_alone_makes_a_gate_and_outlives_its_jobs,
    a_missing_or_too_large_cost_is_never_hidden,
    limit_replaces_and_removes_rates_by_unit_and_period,
    a_call_declares_all_its_rates_or_says_nothing_of_them,
    a_job_settles_its_own_ticket_and_no_other,
    settle_fails_outside_a_job_and_after_it,
    a_waiter_says_which_rate_it_waits_for,
    a_nested_wait_for_a_rate_is_no_deadlock,
    a_rate_hides_no_deadlock
);

#[track_caller]
fn has(text: String, part: &str) {
    assert!(text.contains(part), "no {part:?} in {text:?}");
}

fn each_rate(site: &Site, field: &str) -> Value {
    site.status()["rates"].as_array().unwrap().iter().map(|rate| rate[field].clone()).collect()
}

fn a_rate_alone_makes_a_gate_and_outlives_its_jobs(site: &Site) {
    let run = "run g --rate 2/h --key-rate tokens=5k/day --cost tokens=1.2k --no-wait";
    for _ in 0..2 {
        assert_eq!(site.expect(0, &format!("{run} -- true")), "");
    }
    has(site.expect(75, &format!("{run} -- true")), "used up; try again in 1h01m");
    assert_eq!(site.expect(9, &format!("{run} -q --refused-exit-code 9 -- true")), "");
    has(site.expect(75, "run g --cost tokens=1 --timeout 0.1 -- true"), "try again in 1h01m");

    has(site.expect(0, "status g"), "  rate: 2/h, 2 used\n  rate: tokens=5000/day per key\n");
    assert_eq!(site.status()["limit"], Value::Null);
    assert_eq!(each_rate(site, "unit"), json!([null, "tokens"]));
    assert_eq!(each_rate(site, "used"), json!([2, null]));
    assert_eq!(each_rate(site, "period_seconds"), json!([3600.0, 86400.0]));
    let metrics = site.expect(0, "status --prometheus");
    for line in [
        r#"admit_rate_used{gate="g",unit="",period_seconds="3600",per_key="false"} 2"#,
        r#"admit_rate_amount{gate="g",unit="tokens",period_seconds="86400",per_key="true"} 5000"#,
        r#"admit_refused_total{gate="g",reason="rate_limited"} 2"#,
    ] {
        has(metrics.clone(), line);
    }
}

fn a_missing_or_too_large_cost_is_never_hidden(site: &Site) {
    site.expect(0, "limit g --rate tokens=100/h");
    let run = |code, cost| {
        site.expect(code, &format!("run g -q --no-wait --refused-exit-code 0 {cost} -- true"))
    };
    has(run(125, "--cost token=5"), "add --cost tokens=N");
    has(run(75, "--cost tokens=101"), "--cost tokens=101 is above the rate tokens=100/h");
    site.expect(0, "limit g --rate tokens=0/h");
    has(run(0, "--cost tokens=1"), "the rate is tokens=0/h");
}

#[test]
fn a_bad_rate_or_cost_shows_a_right_one_and_makes_no_gate() {
    let site = Site::new();
    for (flags, advice) in [
        ("--rate 500", "500/min"),
        ("--rate -5/min", "500/min"),
        ("--rate 0.5/s", "1/2s"),
        ("--key-rate 20,000/min", "20k"),
        ("--rate 5/min --rate 6/60s", "give one of them"),
        ("--rate tokens=5/min", "--cost tokens=N"),
        ("--cost 1200", "tokens=1200"),
        ("--cost a=1 --cost A=2", "give it once"),
    ] {
        has(site.expect(125, &format!("run g -j 1 {flags} -- true")), advice);
    }
    has(site.expect(125, "limit g --rate 5/min --rate 6/min"), "give one of them");
    has(site.expect(0, "status"), "no gates");
}

fn limit_replaces_and_removes_rates_by_unit_and_period(site: &Site) {
    site.expect(0, "limit g --rate 1/s --rate 2/h --rate t=3/s --rate t=4/h --key-rate t=5/h");
    site.expect(0, "limit g --rate 7/60min");
    assert_eq!(each_rate(site, "amount"), json!([1, 7, 3, 4, 5]));
    assert_eq!(site.expect(0, "limit g --rate T=None"), "");
    assert_eq!(each_rate(site, "amount"), json!([1, 7, 5]));
    has(site.expect(0, "limit g --rate t=none"), "no --rate of t to remove");
    site.expect(0, "limit g --rate none --key-rate t=none");
    assert_eq!(each_rate(site, "amount"), json!([]));

    let limit = |rate| expect(0, site.admit("limit g --rate").arg(rate));
    assert_eq!(limit("9/h paced"), "");
    has(limit("9/h margin 40s"), "9/h margin 40s replaces 9/h paced; to keep");
    has(site.expect(0, "status g"), "rate: 9/h margin 40s, 0 used");
    assert_eq!(limit("8/h margin 50s"), "");
    assert_eq!(each_rate(site, "margin_seconds"), json!([50.0]));
    has(limit("7/h"), "7/h replaces 8/h margin 50s; to keep");
}

fn a_call_declares_all_its_rates_or_says_nothing_of_them(site: &Site) {
    let (mut first, _) = site.hold("g --rate 50/h --rate 90/day");
    assert_eq!(site.expect(0, "run g -j 5 -- true"), "");
    let text = site.expect(0, "run g --rate 60/h -- true");
    has(text.clone(), "the rate is 50/h and not the declared 60/h, until");
    has(text, "the rate is 90/day and not the declared none, until");
    first.finish();
    assert_eq!(site.expect(0, "run g -- true"), "");
    assert_eq!(each_rate(site, "amount"), json!([60]));
    site.expect(0, "run g --rate none -- true");
    assert_eq!(each_rate(site, "amount"), json!([]));
}

fn a_job_settles_its_own_ticket_and_no_other(site: &Site) {
    // The first jobs of two gates have the same ticket.
    let (_other, _) = site.hold("g --rate t=1000/h --cost t=100");
    has(expect(125, &mut site.script("h -j 2", "$ADMIT settle g t=1")), "not a job of the gate g");
    assert_eq!(each_rate(site, "used"), json!([100]));

    expect(0, &mut site.script("g --cost t=500", "$ADMIT run h -- $ADMIT settle g t=30"));
    assert_eq!(each_rate(site, "used"), json!([130]));
    expect(0, &mut site.script("g --cost t=50", "$ADMIT run g --cost t=7 -- $ADMIT settle g t=9"));
    assert_eq!(each_rate(site, "used"), json!([189]));
    has(expect(0, &mut site.script("g --cost t=0", "$ADMIT settle g u=1")), "no rate of u");

    let mut hold = start(site.admit("hold g --cost t=200"));
    let ticket = serde_json::from_str::<Value>(&hold.line()).unwrap()["ticket"].clone();
    site.expect(0, &format!("settle g t=11 --ticket {ticket}"));
    assert_eq!(each_rate(site, "used"), json!([200]));
}

fn settle_fails_outside_a_job_and_after_it(site: &Site) {
    // The inner job has ended by the time of the call, and the outer one must not stand in for it.
    let script = r#"held=$($ADMIT run g --cost t=5 -- printenv ADMIT_HELD)
        ADMIT_HELD=$held $ADMIT settle g t=1"#;
    has(expect(125, &mut site.script("g --rate t=99/h --cost t=20", script)), "estimate stands");
    has(expect(125, site.admit("settle g t=1").env_remove("ADMIT_TICKET")), "inside a job");
    has(site.expect(125, "settle g t=1 --ticket 77"), "ticket 77 holds no permit");
    assert_eq!(each_rate(site, "used"), json!([25]));
}

fn a_waiter_says_which_rate_it_waits_for(site: &Site) {
    site.expect(0, "run g --rate t=10/10min --cost t=8 -- true");
    let wait = |cost: u32| {
        let mut command = site.admit(&format!("run g -v --cost t={cost} -- true"));
        command.stderr(Stdio::piped());
        let mut run = start(command);
        (BufReader::new(run.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap(), run)
    };
    let ((costly, mut first), (cheap, mut second)) = (wait(5), wait(1));
    has(costly.clone(), "; it waits another ");
    has(costly, "s for the rate t=10/10min");
    has(cheap, "; a job ahead waits another ");
    site.expect(0, "limit g --rate t=14/10min");
    assert_eq!((first.finish(), second.finish()), (Some(0), Some(0)));
}

fn a_nested_wait_for_a_rate_is_no_deadlock(site: &Site) {
    site.expect(0, "run g -j 2 --key-rate 1/h --key a -- true");
    // This waiter does not fit beside the outer job, but its key's rate keeps it out of the way.
    let _heavy = site.queue("g --key a --weight 2", "true");
    // A deadlock is reported after a second and a quarter.
    let script = "$ADMIT run g --key b --timeout 1.8 -- true";
    has(expect(75, &mut site.script("g --key b", script)), "for a rate");
}

fn a_rate_hides_no_deadlock(site: &Site) {
    let script = "$ADMIT run g --cost t=1 --timeout 20 -- true";
    has(expect(125, &mut site.script("g -j 1 --rate t=9/h --cost t=1", script)), "own ancestor");
}
