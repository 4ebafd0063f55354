//! A quick share of the simulations: one seed, with no phase over ten minutes.

use admit_bench::simulation::{
    Contender, fleet, misses, run,
    scenario::{self, Discipline, Setting, USUAL},
};

fn check(setting: Setting, count: usize) {
    for mut scenario in scenario::all(setting).into_iter().take(count) {
        for phase in &mut scenario.phases {
            phase.seconds = phase.seconds.min(600.0);
        }
        let mut score = run(&scenario, Contender::Adaptive, 1);
        let missed = misses(&scenario, &score);
        score.seconds.clear();
        assert!(missed.is_empty(), "{} misses {missed:?}: {score:?}", scenario.name);
    }
}

#[test]
fn every_scenario_meets_its_targets() {
    check(USUAL, usize::MAX);
}

#[test]
fn so_does_a_large_and_slow_server() {
    check(Setting { workers: 200.0, seconds: 0.4 }, 6);
}

/// The first readings of these runs are far too low, which must not lead to probes. The ramp and
/// such probes come early, so 90 s are run, against the budget of the scenario's full 600 s.
#[test]
fn a_healthy_server_with_a_low_first_limit_is_refused_little() {
    for (workers, seconds, seed) in [(100.0, 0.1, 2), (200.0, 0.4, 2), (200.0, 0.4, 37)] {
        let mut healthy = scenario::all(Setting { workers, seconds }).remove(5);
        healthy.phases[0].seconds = 90.0;
        let score = run(&healthy, Contender::Adaptive, seed);
        let (all, later) = (score.refused * 90.0 / 600.0, score.later_refused);
        assert!(all <= 0.005 && later <= 0.001, "{workers} workers: {all}, and {later} later");
    }
}

#[test]
fn few_slow_workers_are_kept_busy() {
    for scenario in &scenario::all(Setting { workers: 8.0, seconds: 0.4 })[2..5] {
        let goodput = run(scenario, Contender::Adaptive, 5).goodput;
        assert!(goodput >= 0.88, "{}: {goodput}", scenario.name);
    }
}

#[test]
fn a_spike_begins_on_time_after_a_quiet_phase() {
    let spike = scenario::all(Setting { workers: 8.0, seconds: 0.4 }).remove(7);
    let offered = run(&spike, Contender::Fixed(8), 0).seconds[660].offered;
    assert!(offered > 50.0, "{offered} of about 100 requests came in its first second");
}

fn check_fleet(discipline: Discipline, gates: usize) {
    for scenario in fleet::scenarios(USUAL, discipline, gates) {
        // A gate admits one request at least, so fifty of them cannot make room for ungated load.
        if gates == 50 && scenario.fleet.ungated > 0.0 {
            continue;
        }
        let mut score = run(&scenario, Contender::Adaptive, 1);
        let missed = fleet::misses(&scenario, &score);
        score.seconds.clear();
        assert!(missed.is_empty(), "{} misses {missed:?}: {score:?}", scenario.name);
    }
}

#[test]
fn four_gates_share_a_server_that_queues() {
    check_fleet(Discipline::FirstComeFirstServed, 4);
}

#[test]
fn ten_gates_share_a_server_that_slows_down() {
    check_fleet(Discipline::ProcessorSharing, 10);
}

#[test]
fn fifty_gates_share_a_server_that_queues() {
    check_fleet(Discipline::FirstComeFirstServed, 50);
}

#[test]
fn a_blip_does_not_collapse_the_limit() {
    let [pauses, overloads] =
        scenario::blips(USUAL).map(|scenario| run(&scenario, Contender::Adaptive, 1));
    assert_eq!((pauses.lowest_limit, overloads.lowest_limit), (100, 50));
    assert_eq!(overloads.seconds[65].limit, 100, "three seconds after the overloads");
}

#[test]
fn the_simulated_server_behaves_as_theory_says() {
    let mut scenario = scenario::all(USUAL).remove(0);
    scenario.phases[0].seconds = 30.0;
    let [half, double] = [20, 80].map(|limit| run(&scenario, Contender::Fixed(limit), 1));
    assert!((half.goodput - 0.5).abs() < 0.02 && (half.mean - 1.0).abs() < 0.02);
    assert!(
        (double.goodput - 1.0).abs() < 0.02
            && (double.mean - 2.0).abs() < 0.06
            && (double.p99 - 2.0).abs() < 0.1
    );
    assert_eq!(misses(&scenario, &double)[0], "mean");
}
