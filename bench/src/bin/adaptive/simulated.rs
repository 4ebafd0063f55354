//! The simulator's tables and chart for one gate.

use std::thread;

use admit::UNLIMITED;
use admit_bench::{
    Result, chart,
    simulation::{
        Algorithm, Contender, Score, Second, misses, run,
        scenario::{self, Scenario, Setting, USUAL},
    },
};

use crate::page::Table;

/// The seeds for each setting but the usual one.
const SEEDS: u64 = 10;

/// Maps on two threads, and keeps the order.
pub(crate) fn in_parallel<T: Sync>(items: &[T], run: impl Fn(&T) -> Score + Sync) -> Vec<Score> {
    let (first, second) = items.split_at(items.len() / 2);
    thread::scope(|scope| {
        let first = scope.spawn(|| first.iter().map(&run).collect::<Vec<_>>());
        let second: Vec<_> = second.iter().map(&run).collect();
        first.join().expect("a run").into_iter().chain(second).collect()
    })
}

fn worst_of(scenario: &Scenario, contender: Contender, seeds: u64) -> Score {
    let scores = in_parallel(&Vec::from_iter(0..seeds), |&seed| run(scenario, contender, seed));
    scores.into_iter().reduce(Score::worst).expect("a seed")
}

pub(crate) fn worst(scenario: &Scenario, seeds: u64) -> Score {
    worst_of(scenario, Contender::Adaptive, seeds)
}

/// Two cells: the refusals of the whole run, and those after its first minute.
pub(crate) fn refusals(score: &Score) -> String {
    format!("{:.2}% | {:.2}%", 100.0 * score.refused, 100.0 * score.later_refused)
}

fn recovery(score: &Score) -> String {
    let show = |seconds: f64| if seconds == 0.0 { String::new() } else { format!("{seconds} s") };
    format!("{} | {}", show(score.hard_recovery), show(score.easy_recovery))
        .replace("inf s", "never")
}

fn targets_row(scenario: &Scenario) -> String {
    let score @ Score { goodput, mean, p99, refused, favoured_refused, drift, .. } =
        worst(scenario, 30);
    let also = match scenario.name {
        "drift" => format!("drift {drift:.2}"),
        "healthy" => format!(
            "{:.3}% refused, {:.3}% after a minute",
            100.0 * refused,
            100.0 * score.later_refused
        ),
        "server rejects" => format!("{:.1}% rejected by the server", 100.0 * favoured_refused),
        _ if favoured_refused > 0.0 => format!(
            "{:.1}% of the favoured refused, {:.0}% of all",
            100.0 * favoured_refused,
            100.0 * refused
        ),
        _ => String::new(),
    };
    let (goodput, missed) = (100.0 * goodput, misses(scenario, &score).join(", "));
    format!("{goodput:.1}% | {mean:.2} x | {p99:.2} x | {} | {also} | {missed}", recovery(&score))
}

pub(crate) fn targets(table: &mut Table) -> Result {
    table.header(
        "worst of 30 seeds | goodput | mean | p99 | recovery: start, fault | other | also | misses",
        "---|---:|---:|---:|---:|---:|---|---|",
    );
    for scenario in scenario::all(USUAL) {
        table.row(scenario.name, || Ok(targets_row(&scenario)))?;
    }
    Ok(())
}

fn settings_row(setting: Setting) -> String {
    let scenarios = scenario::all(setting);
    let scores: Vec<_> =
        scenarios[..8].iter().map(|scenario| (scenario, worst(scenario, SEEDS))).collect();
    let missed = scores.iter().filter(|(scenario, score)| !misses(scenario, score).is_empty());
    let missed = Vec::from_iter(missed.map(|(scenario, _)| scenario.name)).join(", ");
    let refused = refusals(&scores[5].1);
    let score =
        scores.into_iter().map(|(_, score)| score).reduce(Score::worst).expect("a scenario");
    let (goodput, mean) = (100.0 * score.goodput, score.mean);
    format!("{goodput:.1}% | {mean:.2} x | {} | {refused} | {missed}", recovery(&score))
}

fn setting(workers: u32, ms: u32) -> Setting {
    Setting { workers: workers.into(), seconds: f64::from(ms) / 1000.0 }
}

pub(crate) fn settings(table: &mut Table) -> Result {
    table.header(
        "C, S | goodput | mean | recovery: start, fault | other | refused when healthy | \
         after a minute | misses",
        "---|---:|---:|---:|---:|---:|---:|---|",
    );
    let many = [(8, 10), (20, 20), (100, 100), (200, 400), (20, 400)];
    for (workers, ms) in many.into_iter().chain([(8, 400), (2, 10), (4, 5000), (16, 20_000)]) {
        let setting = setting(workers, ms);
        table.row(&setting.to_string(), || Ok(settings_row(setting)))?;
    }
    Ok(())
}

fn fixed_row(scenario: &Scenario) -> String {
    let cell = |score: &Score| format!("{:.1}%, {:.2}", 100.0 * score.goodput, score.mean);
    let scores = [1.0, 1.25, 1.5, 2.0, 2.5, 3.0].map(|share| {
        worst_of(scenario, Contender::Fixed((share * scenario.setting.workers) as usize), SEEDS)
    });
    let best = |slowest: f64| {
        let quick = scores.iter().filter(|score| score.mean <= slowest);
        let best = quick.reduce(|best, next| if next.goodput > best.goodput { next } else { best });
        best.map_or("none".into(), |best| format!("{} at {}", cell(best), best.lowest_limit))
    };
    format!("{} | {} | {}", cell(&worst(scenario, SEEDS)), best(1.8), best(f64::INFINITY))
}

/// What a fixed limit can do, on the same seeds, where the gate misses its target for goodput.
pub(crate) fn fixed(table: &mut Table) -> Result {
    table.header(
        "C, S | scenario | admit | best fixed, with a mean of 1.8 x at most | best fixed",
        "---|---|---:|---:|---:|",
    );
    let slow = ["overload", "drift", "slowdown", "lost workers", "low start", "spike"];
    for (workers, ms, names) in [(2, 10, &["drift"][..]), (4, 5000, &slow), (16, 20_000, &slow)] {
        let setting = setting(workers, ms);
        for scenario in scenario::all(setting).iter().filter(|s| names.contains(&s.name)) {
            table.row(&format!("{setting} | {}", scenario.name), || Ok(fixed_row(scenario)))?;
        }
    }
    Ok(())
}

/// The fixed limit with the most goodput among those whose latency is within its targets.
fn best_fixed(scenario: &Scenario) -> Score {
    let limits = [0.2, 0.35, 0.5, 0.75, 1.0, 1.25, 1.45, 2.0]
        .map(|share| (share * scenario.setting.workers) as usize);
    let scores = in_parallel(&limits, |&limit| run(scenario, Contender::Fixed(limit), 0));
    let quick = scores.into_iter().filter(|score| score.mean <= 1.5 && score.p99 <= 2.0);
    // The lowest limit that is as good as any.
    quick
        .reduce(|best, next| if next.goodput > best.goodput + 0.002 { next } else { best })
        .expect("a low limit")
}

pub(crate) fn rivals(table: &mut Table) -> Result {
    let rivals = [Algorithm::Aimd, Algorithm::Vegas, Algorithm::Gradient2];
    let rivals = rivals
        .into_iter()
        .flat_map(|name| [false, true].map(|windowed| Contender::Rival(name, windowed)));
    let contenders = Vec::from_iter(
        [Contender::Adaptive, Contender::Fixed(UNLIMITED)].into_iter().chain(rivals),
    );
    table.header(
        "scenario | admit | no limit | AIMD | 1 s | Vegas | 1 s | Gradient2 | 1 s | best fixed",
        &format!("---|{}", "---:|".repeat(9)),
    );
    for scenario in scenario::all(USUAL) {
        table.row(scenario.name, || {
            let cell = |score: &Score| format!("{:.0}%, {:.1}", 100.0 * score.goodput, score.mean);
            let cells: Vec<_> = in_parallel(&contenders, |&contender| run(&scenario, contender, 0))
                .iter()
                .map(cell)
                .collect();
            let best = best_fixed(&scenario);
            Ok(format!("{} | {} at {}", cells.join(" | "), cell(&best), best.seconds[0].limit))
        })?;
    }
    Ok(())
}

pub(crate) fn blips(table: &mut Table) -> Result {
    table.header("worst of 30 seeds | lowest limit, from 100 | refused", "---|---:|---:|");
    for scenario in scenario::blips(USUAL) {
        table.row(scenario.name, || {
            let Score { lowest_limit, refused, .. } = worst(&scenario, 30);
            Ok(format!("{lowest_limit} | {:.2}%", 100.0 * refused))
        })?;
    }
    Ok(())
}

pub(crate) fn chart() -> Result {
    let scenarios = &scenario::all(USUAL)[3..5];
    let scores = in_parallel(scenarios, |scenario| run(scenario, Contender::Adaptive, 0));
    let panel = |title: &str, value: fn(&Second) -> f64| {
        let points =
            |score: &Score| (1..).map(f64::from).zip(score.seconds.iter().map(value)).collect();
        let names = scenarios.iter().map(|scenario| scenario.name.to_owned());
        (title.to_owned(), names.zip(scores.iter().map(points)).collect())
    };
    let limit =
        panel("the limit; each fault lasts from 60 s to 180 s", |second| second.limit as f64);
    let latency =
        panel("mean latency, as a multiple of the unloaded one", |s| s.latency / s.finished);
    chart::lines("adaptive.svg", &[limit, latency])
}
