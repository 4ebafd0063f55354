//! The manual's shell code, run as it stands. Small scripts stand in for the reader's programs.

use std::{
    fs,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    process::Command,
};

use admit_testkit::manual::{blocks, sections};
use serde_json::{Value, json};

use crate::support::{ADMIT, Site, expect, in_each_scope, is_root, start, until};

const README: &str = include_str!("../../../../README.md");
const SHELL: &str = include_str!("../../../../docs/shell.md");
const MACHINE: &str = include_str!("../../../../docs/machine.md");
const ORDER: &str = include_str!("../../../../docs/order.md");
const SETTINGS: &str = include_str!("../../../../docs/settings.md");
const VENDOR: &str = include_str!("../../../../docs/vendor.md");
const OPERATIONS: &str = include_str!("../../../../docs/operations.md");
const METRICS: &str = include_str!("../../../../docs/reference/metrics.md");

in_each_scope!(
    a_cron_job_is_skipped_in_silence_or_run_late,
    a_cron_job_that_cannot_run_until_a_person_acts_is_reported,
    jobs_get_different_gpus,
    an_operator_caps_a_user_and_takes_a_gpu_out,
    five_jobs_fit_the_budget_of_memory,
    two_runs_of_xargs_share_the_limit,
    a_time_limit_on_the_run_ends_the_job,
    make_is_told_its_weight,
    a_nested_job_holds_both_gates,
    a_follow_up_runs_after_its_job,
    a_coprocess_holds_a_permit,
    the_examples_of_order_set_what_they_say,
    the_examples_of_settings_give_the_limits_that_they_say,
    the_example_of_rates_leaves_the_rates_that_it_says,
    the_examples_of_pauses_pause_what_they_say
);

fn code(page: &'static str, heading: &str, language: &str) -> Vec<&'static str> {
    let (_, text) = sections(page).find(|(title, _)| *title == heading).expect(heading);
    blocks(text, language)
}

fn recipe(heading: &str) -> &'static str {
    let is_for_the_shell = sections(SHELL).any(|(title, _)| title == heading);
    code(if is_for_the_shell { SHELL } else { MACHINE }, heading, "sh")[0]
}

/// Makes a program that can be run as `NAME` and as `./NAME`.
fn program(site: &Site, name: &str, script: &str) {
    fs::write(site.path("text"), format!("#!/bin/sh\n{script}\n")).unwrap();
    // A file that this process has written could still be open in another test's child.
    expect(0, site.command("install").args(["text", name]));
}

fn shell(site: &Site, script: &str) -> Command {
    let (admit, own) = (ADMIT.rsplit_once('/').unwrap().0, site.path(""));
    let mut command = site.command("sh");
    command.env("PATH", format!("{}:{admit}:{}", own.display(), std::env::var("PATH").unwrap()));
    command.args(["-ec", script]);
    command
}

fn status(site: &Site, gate: &str) -> Value {
    let output = site.admit(&format!("status {gate} --json")).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

fn the_example_of_rates_leaves_the_rates_that_it_says(site: &Site) {
    let text = expect(0, &mut shell(site, code(VENDOR, "Use rates in the shell", "sh")[0]));
    assert!(text.contains("rate: tokens=20000/min, 830 used"), "{text}");
    let rates = &status(site, "vendor")["rates"];
    assert_eq!(json!([rates[0]["amount"], rates[1]["amount"], rates[2]]), json!([600, 5000, null]));
}

fn a_cron_job_is_skipped_in_silence_or_run_late(site: &Site) {
    program(site, "backup", "echo started; exec cat");
    let skip = recipe("Keep cron jobs from overlapping");
    let late = code(SHELL, "Keep cron jobs from overlapping", "sh")[1];
    let mut first = start(shell(site, skip));
    assert_eq!(first.line(), "started");
    assert_eq!(expect(0, &mut shell(site, skip)), "");

    let mut second = start(shell(site, late));
    until(|| status(site, "backup")["waiting"] == 1);
    assert_eq!(expect(0, &mut shell(site, late)), "");
    assert_eq!(
        (first.finish(), second.line(), second.finish()),
        (Some(0), "started".into(), Some(0))
    );
    assert_eq!(expect(0, &mut shell(site, skip)), "started\n");
}

fn a_cron_job_that_cannot_run_until_a_person_acts_is_reported(site: &Site) {
    program(site, "backup", "echo started");
    site.expect(0, "limit backup 1");
    for script in code(SHELL, "Keep cron jobs from overlapping", "sh") {
        let line = script.lines().last().unwrap();
        let heavy = line.replace(" -- ", " --weight 2 -- ");
        assert!(expect(75, &mut shell(site, &heavy)).contains("--weight 2 is above the limit"));
        site.expect(0, "drain backup");
        assert!(expect(0, &mut shell(site, line)).contains("the gate is closed"));
        site.expect(0, "open backup");
        site.expect(0, "limit backup 0 --max-waiting 0");
        assert!(expect(0, &mut shell(site, line)).contains("the limit is 0"));
        site.expect(0, "limit backup 1");
        site.expect(0, "pause backup");
        assert!(expect(0, &mut shell(site, line)).contains("the gate is paused"));
        site.expect(0, "resume backup");
    }
}

fn jobs_get_different_gpus(site: &Site) {
    program(site, "train", "echo $CUDA_VISIBLE_DEVICES; exec cat");
    for script in [blocks(README, "sh")[0], recipe("Give each job its own GPUs")] {
        let jobs = ["0,1", "2,3"].map(|gpus| {
            let mut job = start(shell(site, script));
            assert_eq!(job.line(), gpus);
            job
        });
        for mut job in jobs {
            assert_eq!(job.finish(), Some(0));
        }
    }
}

#[test]
fn the_readmes_third_job_waits_for_one_of_the_first_two() {
    let site = Site::new();
    program(&site, "sleep", "exec cat");
    let script = code(README, "Try it", "sh")[0].replace("cargo run --bin admit --", "admit");
    let mut jobs = [true, true, false].map(|has_room| {
        let mut job = start(shell(&site, &script));
        assert!(!has_room || job.line() == "started");
        job
    });
    until(|| status(&site, "demo")["waiting"] == 1);
    assert_eq!((jobs[0].finish(), jobs[2].line()), (Some(0), "started".into()));
    assert_eq!((jobs[1].finish(), jobs[2].finish()), (Some(0), Some(0)));
}

#[test]
fn a_job_with_the_variable_of_a_server_uses_a_cluster_gate() {
    let (site, server) = (Site::new(), admit_testkit::Server::start());
    program(&site, "sync", "admit status vendor");
    let script = recipe("Run jobs on many hosts");
    let script = script.replace("redis://:PASSWORD@cache:6379", &format!("'{}'", server.url()));
    let text = expect(0, &mut shell(&site, &script));
    assert!(text.contains("1 of 20 in use") && text.contains("redis://"), "{text}");
}

fn an_operator_caps_a_user_and_takes_a_gpu_out(site: &Site) {
    program(site, "train", "true");
    expect(0, &mut shell(site, recipe("Give each job its own GPUs")));
    expect(0, &mut shell(site, recipe("Look after the GPUs")));
    site.expect(75, "run gpus --key alice --weight 3 -- true");
    let slots = site.expect(0, "run gpus --weight 3 -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!((&*slots, &status(site, "gpus")["limit"]), ("0,1,2\n", &json!(3)));
}

fn five_jobs_fit_the_budget_of_memory(site: &Site) {
    program(site, "link", "exec cat");
    let mut jobs = [(); 6].map(|()| start(shell(site, recipe("Stay within a budget of memory"))));
    until(|| status(site, "memory")["waiting"] == 1);
    assert_eq!(status(site, "memory")["in_use"], 60_u64 << 30);
    jobs.iter_mut().for_each(|job| drop(job.stdin.take()));
    jobs.iter_mut().for_each(|job| assert_eq!(job.finish(), Some(0)));
}

fn two_runs_of_xargs_share_the_limit(site: &Site) {
    program(site, "encode", r#"until [ -e go ]; do sleep 0.05; done; rm -f "$1.todo""#);
    expect(0, &mut shell(site, r#"for n in $(seq 20); do touch "$n a.wav" "$n a.wav.todo"; done"#));
    let mut runs =
        [(); 2].map(|()| start(shell(site, recipe("Share a limit between runs of xargs"))));
    until(|| status(site, "encode")["waiting"] == 2 * 16 - 4);
    assert_eq!(status(site, "encode")["in_use"], 4);
    fs::write(site.path("go"), "").unwrap();
    runs.iter_mut().for_each(|run| assert_eq!(run.finish(), Some(0)));
    assert_eq!(expect(0, &mut shell(site, "find . -name '*.todo'")), "");
}

fn a_time_limit_on_the_run_ends_the_job(site: &Site) {
    program(site, "report", "exec sleep 600");
    let script = recipe("Put a time limit on a job");
    expect(124, &mut shell(site, &script.replace("1h", "0.1")));
    assert_eq!(status(site, "reports")["in_use"], 0);
    site.expect(0, "limit reports 0");
    expect(75, &mut shell(site, &script.replace("5m", "0.5")));
}

fn make_is_told_its_weight(site: &Site) {
    program(site, "make", r#"echo "$@""#);
    let script = recipe("Give make as many cores as it was granted");
    assert_eq!(expect(0, &mut shell(site, script)), "-j4\n");
}

fn a_nested_job_holds_both_gates(site: &Site) {
    program(site, "train", "admit status");
    site.expect(0, "limit gpus 2");
    let text = expect(0, &mut shell(site, recipe("Take permits of two gates")));
    assert!(text.contains("1 of 2 in use") && text.contains("8Gi of 64Gi in use"), "{text}");
}

fn a_follow_up_runs_after_its_job(site: &Site) {
    program(site, "publish", "echo published");
    program(
        site,
        "build",
        &format!("{}\necho built", recipe("Start a run from a job on the same gate")),
    );
    let text = expect(0, &mut shell(site, "admit run builds -j 1 -- ./build"));
    assert_eq!(text, "built\npublished\n");
}

fn a_coprocess_holds_a_permit(site: &Site) {
    let script = code(SHELL, "Use a gate from another language", "bash")[0];
    let script = script.replace("\nexec", "\nadmit status gpus\nexec");
    let text = expect(0, shell(site, r#"bash -c "$0""#).arg(script));
    assert!(text.contains(r#""slots":["0"]"#) && text.contains("1 of 4 in use"), "{text}");
    site.expect(0, "run gpus --weight 4 --no-wait -- true");
}

#[test]
fn the_users_of_a_group_share_a_limit() {
    if !is_root() {
        return;
    }
    let site = Site::new();
    program(&site, "make", "echo started; exec cat");
    expect(0, site.command("cp").args([ADMIT, "admit"]));
    fs::set_permissions(site.path(""), fs::Permissions::from_mode(0o755)).unwrap();
    let here = |script: &str| {
        script
            .replace("/var/lib/admit", site.path("gates").to_str().unwrap())
            .replace("builders", "65000")
    };
    let [create, run] = code(MACHINE, "Share a gate between users", "sh")[..] else { panic!() };
    expect(0, &mut shell(&site, &here(create)));

    let mut jobs = [1, 2, 3, 4, 5].map(|user| {
        let mut command = shell(&site, &here(run));
        command.uid(65000 + user).gid(65000).env_remove("ADMIT_DIR");
        let mut job = start(command);
        assert!(user == 5 || job.line() == "started");
        job
    });
    until(|| status(&site, "builds")["waiting"] == 1);
    jobs.iter_mut().for_each(|job| assert_eq!(job.finish(), Some(0)));
}

#[test]
fn containers_with_one_bind_mount_share_a_limit() {
    let site = Site::new();
    program(&site, "make", "echo started; exec cat");
    // What a container engine does with those options: new namespaces, a bind mount and a variable.
    program(
        &site,
        "docker",
        r#"from=${3%:*} to=${3#*:}; export "$5" from to; shift 6; mkdir -p $from $to
        exec unshare --map-root-user --mount-proc --pid --fork sh -ec 'mount --bind $from $to; exec "$@"' - "$@""#,
    );
    let script = recipe("Share a gate between containers").replace("/gates", "$PWD/inside");
    let script = script.replace("/var/lib/admit", "$PWD/gates");
    let mut jobs = [(); 5].map(|()| start(shell(&site, &script)));
    until(|| status(&site, "builds")["waiting"] == 1);
    assert_eq!(status(&site, "builds")["in_use"], 4);
    jobs.iter_mut().for_each(|job| drop(job.stdin.take()));
    jobs.iter_mut().for_each(|job| assert_eq!(job.finish(), Some(0)));
}

#[test]
fn every_recipe_is_run() {
    for (heading, text) in sections(SHELL).chain(sections(MACHINE)) {
        let is_run = include_str!("recipes.rs").contains(heading);
        assert!(is_run || blocks(text, "sh").is_empty(), "{heading} has no test");
    }
}

fn the_examples_of_order_set_what_they_say(site: &Site) {
    program(site, "sync", "true");
    program(site, "make", "true");
    expect(0, &mut shell(site, &blocks(ORDER, "sh").concat()));
    let vendor = status(site, "vendor");
    assert_eq!(
        json!([vendor["per_key"], vendor["fair"], vendor["max_waiting"], vendor["key_settings"]]),
        json!([3, true, 500, [
            { "key": "acme", "limit": 12, "share": 3, "paused": false, "paused_for_seconds": null }
        ]])
    );
}

fn the_examples_of_settings_give_the_limits_that_they_say(site: &Site) {
    program(site, "sync", "true");
    for line in code(SETTINGS, "Declare and override", "sh")[0].lines() {
        expect(0, &mut shell(site, line));
        let (_, limit) = line.rsplit_once(' ').unwrap();
        assert_eq!(status(site, "vendor")["limit"].to_string(), limit, "{line}");
    }
}

fn the_examples_of_pauses_pause_what_they_say(site: &Site) {
    site.expect(0, "limit vendor 1");
    let lines = code(SETTINGS, "Pause a gate or a key", "sh")[0].lines();
    let states = lines.map(|line| {
        expect(0, &mut shell(site, line));
        let status = status(site, "vendor");
        let has_end = status["paused_for_seconds"].is_number();
        (status["paused"] == true, has_end, status["key_settings"][0]["paused"] == true)
    });
    let expected =
        [(true, true, false), (true, false, false), (false, false, false), (false, false, true)];
    assert_eq!(Vec::from_iter(states), expected);
}

#[test]
fn the_table_of_metrics_has_each_series_that_the_command_collects() {
    let site = Site::new();
    site.expect(0, "limit g 1");
    site.expect(0, "limit damaged 1");
    fs::write(site.path("gates/damaged/settings"), "").unwrap();
    let collect = format!("set +e; {}", code(OPERATIONS, "Collect the metrics", "sh")[0]);
    assert!(expect(0, &mut shell(&site, &collect)).contains("damaged"));
    let text = fs::read_to_string(site.path("admit.prom")).unwrap();
    assert!(text.contains(r#"admit_limit{gate="g"} 1"#), "{text}");
    for name in text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(METRICS.contains(&format!("`{name}`")), "{name} is not in the table");
    }
}

#[test]
fn the_file_of_metrics_is_never_replaced_by_an_empty_one() {
    let mut server = admit_testkit::Server::start();
    let site = Site::on(server.url());
    site.expect(0, "limit g 1");
    let script = format!("set +e; {}", code(OPERATIONS, "Collect the metrics", "sh")[0]);
    let collect = || {
        shell(&site, &script).output().unwrap();
        fs::read_to_string(site.path("admit.prom")).unwrap()
    };
    assert!(collect().contains("\nadmit_readable{gate=\"g\"} 1\n"));
    server.kill();
    let outage = collect();
    assert!(outage.contains("\nadmit_readable{gate=\"\"} 0\n"), "{outage}");
    expect(0, &mut shell(&site, "promtool check metrics < admit.prom"));

    program(&site, "admit", "kill -KILL $$");
    assert_eq!(collect(), outage);
}

#[test]
fn each_alert_fires_for_its_fault_and_not_for_a_busy_gate() {
    let site = Site::new();
    fs::write(site.path("rules.yaml"), code(OPERATIONS, "Alert on what matters", "yaml")[0])
        .unwrap();
    fs::write(site.path("alerts.yaml"), include_str!("alerts.yaml")).unwrap();
    expect(0, site.command("promtool").args(["test", "rules", "alerts.yaml"]));
}
