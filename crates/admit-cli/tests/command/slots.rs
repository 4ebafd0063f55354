//! Names for a gate's units, and the variables that a job gets.

use std::{
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Duration,
};

use serde_json::json;

use crate::support::{Site, expect, in_each_scope, start};

in_each_scope!(
    a_job_gets_the_first_free_names,
    a_name_is_shared_only_when_no_other_is_free,
    a_variable_that_does_not_apply_is_not_inherited,
    a_new_list_leaves_holders_their_names,
    no_slot_is_out_twice_under_kills_and_changes_of_the_list
);

const SHOW: &str = r#"echo "$ADMIT_SLOTS"; exec cat"#;

fn a_job_gets_the_first_free_names(site: &Site) {
    expect(0, site.admit("limit g --slots").arg(" 0, 1 ,$(x) y, 3,"));
    let _first = site.hold("g");
    let text = expect(
        0,
        &mut site.script(
            "g --weight 2 --slot-env GPUS",
            r#"echo "$GPUS|$ADMIT_SLOTS|$ADMIT_WEIGHT|$ADMIT_TICKET""#,
        ),
    );
    assert_eq!(text, "1,$(x) y|1,$(x) y|2|2\n");
    assert_eq!(site.status()["holders"][0]["slots"], json!(["0"]));
    assert!(site.expect(0, "status g").contains("\n  slots: 0,1,$(x) y,3\n"));
}

fn a_name_is_shared_only_when_no_other_is_free(site: &Site) {
    site.expect(0, "limit g --slots 0,0,1,1");
    assert_eq!(expect(0, &mut site.script("g --weight 2", "echo $ADMIT_SLOTS")), "0,1\n");
    let jobs = [(); 4].map(|()| {
        let mut job = start(site.script("g", SHOW));
        (job.line(), job)
    });
    assert_eq!(jobs.each_ref().map(|(slots, _)| slots), ["0", "1", "0", "1"]);
}

fn a_variable_that_does_not_apply_is_not_inherited(site: &Site) {
    let mut command = site.script("g -j1", "echo ${ADMIT_SLOTS-none} ${ADMIT_TOKEN-none}");
    let text = expect(0, command.env("ADMIT_SLOTS", "outer").env("ADMIT_TOKEN", "outer"));
    let (slots, token) = text.trim().split_once(' ').unwrap();
    assert_eq!(
        (slots, token == "none", token.parse::<u64>().is_ok()),
        ("none", site.redis.is_none(), site.redis.is_some())
    );
}

fn a_new_list_leaves_holders_their_names(site: &Site) {
    let next = |words| {
        let mut job = start(site.script(words, SHOW));
        (job.line(), job)
    };
    let first = next("g --slots a,a,b --weight 2");
    site.expect(0, "limit g --slots c,a,b,d");
    let second = next("g --weight 2");
    assert_eq!([first.0, second.0], ["a,b", "c,d"]);
    for (words, limit) in [
        ("3", 3),
        ("--slots c,a,b,d", 3),
        ("--slots=", 3),
        ("0", 0),
        ("--slots x,y", 0),
        ("1 --slots y,x", 1),
    ] {
        site.expect(0, &format!("limit g {words}"));
        assert_eq!(site.status()["limit"], limit, "{words}");
    }
    site.expect(125, "limit g unlimited");
}

/// The kernel keeps the books: a job locks a file for each of its slots, or reports an overlap.
const LOCKING_JOB: &str = r#"
    fd=4
    for slot in $(echo $ADMIT_SLOTS | tr , ' '); do
        eval "exec $fd>slot-$slot"
        flock -n $fd || touch overlap
        fd=$((fd + 1))
    done
    [ $fd = $((4 + ADMIT_WEIGHT)) ] || touch miscounted
    exec sleep 0.0$1"#;

fn no_slot_is_out_twice_under_kills_and_changes_of_the_list(site: &Site) {
    let jobs = std::env::var("ADMIT_TEST_JOBS").map_or(150, |jobs| jobs.parse().unwrap());
    let (lease, next) = (if site.redis.is_some() { "--lease 2" } else { "" }, AtomicUsize::new(0));
    site.expect(0, "limit g --slots 0,1,2,3 --fair");
    let worker = || {
        while let job = next.fetch_add(1, SeqCst)
            && job < jobs
        {
            let mut rng = fastrand::Rng::with_seed(job as u64);
            if job % 8 == 0 {
                let mut names = ["0", "1", "2", "3", "4", "5"];
                rng.shuffle(&mut names);
                site.expect(0, &format!("limit g --slots {}", names[..rng.usize(2..=6)].join(",")));
            }
            let (priority, weight) = (["low", "normal", "high"][rng.usize(..3)], rng.u8(1..=2));
            let mut command = site.script(
                &format!("g --weight {weight} --key {} --priority {priority} {lease}", rng.u8(..3)),
                LOCKING_JOB,
            );
            let mut wrapper = command
                .args(["sh", &rng.u8(..4).to_string()])
                .stdin(Stdio::null())
                .spawn()
                .unwrap();
            let is_killed = rng.u8(..if site.redis.is_some() { 20 } else { 3 }) == 0;
            if is_killed {
                thread::sleep(Duration::from_micros(rng.u64(..100_000)));
                wrapper.kill().unwrap();
            }
            assert!(wrapper.wait().unwrap().success() || is_killed);
        }
    };
    thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(worker)));
    site.expect(0, "limit g --slots 0,1,2,3,4,5");
    assert_eq!(
        expect(0, &mut site.script("g --weight 6 --timeout 30", "echo $ADMIT_SLOTS")),
        "0,1,2,3,4,5\n"
    );
    assert!(!site.path("overlap").exists() && !site.path("miscounted").exists());
}
