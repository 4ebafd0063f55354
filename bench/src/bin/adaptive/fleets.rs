//! The simulator's tables and chart for many gates in front of one server.

use admit::UNLIMITED;
use admit_bench::{
    Result, chart,
    simulation::{
        Algorithm, Contender, Score, Second, fleet, run,
        scenario::{Discipline, Scenario, Setting, USUAL},
    },
};

use crate::{
    page::Table,
    simulated::{in_parallel, refusals, worst},
};

const LARGE: Setting = Setting { workers: 200.0, seconds: 0.1 };
const DISCIPLINES: [(&str, Discipline); 2] =
    [("shares", Discipline::ProcessorSharing), ("queues", Discipline::FirstComeFirstServed)];

fn overload(gates: usize) -> Scenario {
    fleet::scenarios(USUAL, Discipline::ProcessorSharing, gates).remove(0)
}

fn cell(score: &Score) -> String {
    format!("{:.0}%, {:.1}", 100.0 * score.settled_goodput, score.settled_mean)
}

fn targets_row(setting: Setting, discipline: Discipline, gates: usize) -> Result<String> {
    let scenarios = fleet::scenarios(setting, discipline, gates);
    let scores = Vec::from_iter(scenarios.iter().map(|scenario| worst(scenario, 4)));
    let missed = scenarios.iter().zip(&scores).filter_map(|(scenario, score)| {
        let missed = fleet::misses(scenario, score);
        (!missed.is_empty()).then(|| format!("{}: {}", scenario.name, missed.join(", ")))
    });
    let missed = Vec::from_iter(missed).join("; ");
    let [overload, latecomer, uneven, ungated, slowdown, healthy] = &scores[..] else {
        return Err("the table has no column for a new scenario".into());
    };
    let gated = [latecomer, uneven, slowdown].into_iter().cloned();
    let gated = gated.fold(overload.clone(), Score::worst);
    Ok(format!(
        "{:.1}% | {:.2} x | {} s | {:.2} x | {} | {missed}",
        100.0 * gated.settled_goodput,
        gated.settled_mean,
        gated.hard_recovery,
        ungated.settled_mean,
        refusals(healthy)
    ))
}

pub(crate) fn targets(table: &mut Table) -> Result {
    table.header(
        "C, S | server | gates | goodput | mean | recovery | mean beside ungated load | \
         refused when healthy | after a minute | misses",
        &format!("---|---|{}---|", "---:|".repeat(7)),
    );
    for (setting, counts) in [(USUAL, &[1, 2, 4, 10, 50][..]), (LARGE, &[4, 10, 50])] {
        for (name, discipline) in DISCIPLINES {
            for &gates in counts {
                let label = format!("{setting} | {name} | {gates}");
                table.row(&label, || targets_row(setting, discipline, gates))?;
            }
        }
    }
    Ok(())
}

/// The same fixed limit at each gate: the one with the most goodput that meets the latency target.
fn best_fixed(scenario: &Scenario) -> String {
    let share = scenario.setting.workers / scenario.fleet.gates as f64;
    let limits = [1.0, 1.25, 1.5, 2.0].map(|times| (times * share).ceil() as usize);
    let scores = in_parallel(&limits, |&limit| run(scenario, Contender::Fixed(limit), 0));
    let quick = scores.iter().zip(limits);
    let quick = quick.filter(|(score, _)| score.settled_mean <= scenario.fleet.latency());
    let best = quick.reduce(|best, next| {
        if next.0.settled_goodput > best.0.settled_goodput + 0.002 { next } else { best }
    });
    best.map_or("none".into(), |(score, limit)| format!("{} at {limit}", cell(score)))
}

pub(crate) fn rivals(table: &mut Table) -> Result {
    let titles = "gates | admit | no limit | AIMD | Vegas | Gradient2 | best fixed";
    table.header(titles, &"---:|".repeat(7));
    let rivals = [Algorithm::Aimd, Algorithm::Vegas, Algorithm::Gradient2];
    let rivals = rivals.map(|algorithm| Contender::Rival(algorithm, true));
    let contenders = [&[Contender::Adaptive, Contender::Fixed(UNLIMITED)][..], &rivals].concat();
    for gates in [2, 4, 10, 50] {
        table.row(&gates.to_string(), || {
            let scenario = overload(gates);
            let scores = in_parallel(&contenders, |&contender| run(&scenario, contender, 0));
            let cells = Vec::from_iter(scores.iter().map(cell)).join(" | ");
            Ok(format!("{cells} | {}", best_fixed(&scenario)))
        })?;
    }
    Ok(())
}

pub(crate) fn skews(table: &mut Table) -> Result {
    table.header("clocks apart by up to | goodput, mean", "---|---:|");
    for skew in [0.1, 0.5, 2.0, 16.0] {
        let mut scenario = overload(10);
        scenario.fleet.skew = skew;
        table.row(&format!("{skew} s"), || Ok(cell(&worst(&scenario, 4))))?;
    }
    Ok(())
}

pub(crate) fn chart() -> Result {
    let counts = [4, 10, 50];
    let scores = in_parallel(&counts, |&gates| run(&overload(gates), Contender::Adaptive, 0));
    let panel = |title: &str, value: fn(&Second) -> f64| {
        let points =
            |score: &Score| (1..=180).map(f64::from).zip(score.seconds.iter().map(value)).collect();
        let names = counts.iter().map(|gates| format!("{gates} gates"));
        (title.to_owned(), names.zip(scores.iter().map(points)).collect())
    };
    let limit = panel("the sum of the limits, for 40 workers", |second| second.limit as f64);
    let latency =
        panel("mean latency, as a multiple of the unloaded one", |s| s.latency / s.finished);
    chart::lines("adaptive-fleet.svg", &[limit, latency])
}
