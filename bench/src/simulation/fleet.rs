//! Many gates in front of one server: the scenarios, and their targets.

use super::{
    Score,
    scenario::{Discipline, Fleet, Phase, Scenario, Setting, Twist},
};

/// Every scenario for so many gates.
pub fn scenarios(setting: Setting, discipline: Discipline, gates: usize) -> Vec<Scenario> {
    let (fleet, overload) =
        (Fleet { gates, discipline, ..Fleet::ONE }, vec![Phase::new(600.0, 2.0)]);
    let plain = |name, fleet| Scenario {
        name,
        setting,
        start: 20,
        phases: overload.clone(),
        twist: Twist::None,
        fleet,
    };
    let slowdown = [1.0, 3.0, 1.0].map(|slowness| Phase { slowness, ..Phase::new(240.0, 0.7) });
    vec![
        plain("overload", fleet),
        plain("a latecomer", Fleet { has_latecomer: true, ..fleet }),
        plain("loads of 10 to 1", Fleet { least_load: 0.1, ..fleet }),
        plain("ungated load", Fleet { ungated: 0.5, ..fleet }),
        Scenario { phases: slowdown.into(), ..plain("slowdown", fleet) },
        Scenario {
            phases: vec![Phase::new(600.0, 0.5)],
            twist: Twist::Mixed,
            ..plain("healthy", fleet)
        },
    ]
}

/// The targets that `score` misses.
pub fn misses(
    Scenario { fleet, twist, phases, .. }: &Scenario,
    score: &Score,
) -> Vec<&'static str> {
    let targets = [
        ("goodput", score.settled_goodput >= 0.95),
        ("mean", score.settled_mean <= fleet.latency()),
        ("drift", phases.len() > 1 || score.drift <= 1.1),
        ("recovery", score.hard_recovery <= fleet.recovery()),
        ("refused", *twist != Twist::Mixed || score.refused <= 0.001),
        ("later refused", *twist != Twist::Mixed || score.later_refused <= 0.001),
    ];
    targets.into_iter().filter(|(_, is_met)| !is_met).map(|(name, _)| name).collect()
}
