//! Rows of contenders, measured in interleaved rounds and reported as ratios to a peer.

use crate::{Result, chart, median};

/// One job, and each contender's way to measure one round of it in nanoseconds.
#[derive(Debug)]
pub struct Row<'a> {
    name: String,
    rounds: usize,
    contenders: Vec<Contender<'a>>,
}

struct Contender<'a> {
    name: &'static str,
    round: Box<dyn FnMut() -> f64 + 'a>,
    times: Vec<f64>,
}

impl std::fmt::Debug for Contender<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name)
    }
}

impl<'a> Row<'a> {
    /// A row of `rounds` rounds, after one to warm up.
    pub fn new(name: impl Into<String>, rounds: usize) -> Self {
        Self { name: name.into(), rounds, contenders: Vec::new() }
    }

    /// Adds a contender.
    pub fn with(mut self, name: &'static str, round: impl FnMut() -> f64 + 'a) -> Self {
        self.contenders.push(Contender { name, round: Box::new(round), times: Vec::new() });
        self
    }

    /// Takes a contender out.
    pub fn without(mut self, name: &str) -> Self {
        self.contenders.retain(|contender| contender.name != name);
        self
    }

    fn measure(&mut self) {
        let count = self.contenders.len();
        for round in 0..=self.rounds {
            // Each round starts with another contender, so none always follows the same one.
            for turn in 0..count {
                let contender = &mut self.contenders[(round + turn) % count];
                let time = (contender.round)();
                contender.times.extend((round > 0).then_some(time));
            }
        }
    }

    fn times(&self, name: &str) -> Option<&[f64]> {
        self.contenders.iter().find(|c| c.name == name).map(|c| &*c.times)
    }

    /// The median, over rounds, of one contender's time to another's in the same round.
    fn ratio(&self, name: &str, peer: &str) -> Option<f64> {
        Some(median(self.times(name)?.iter().zip(self.times(peer)?).map(|(a, b)| a / b)))
    }
}

/// Measures the rows and prints a Markdown table of ratios to `peer`.
///
/// Words on the command line select rows. If there are none, `chart` is drawn too.
pub fn report(mut rows: Vec<Row<'_>>, peer: &str, chart: Option<&str>) -> Result {
    let filters: Vec<String> = std::env::args().skip(1).collect();
    rows.retain(|row| filters.is_empty() || filters.iter().any(|word| row.name.contains(word)));
    let mut columns: Vec<&str> = Vec::new();
    for contender in rows.iter().flat_map(|row| &row.contenders) {
        if !columns.contains(&contender.name) {
            columns.push(contender.name);
        }
    }
    println!("| | {} |\n|---|{}", columns.join(" | "), "---:|".repeat(columns.len()));
    for row in &mut rows {
        row.measure();
        let cells: Vec<String> = columns.iter().map(|name| cell(row, name, peer)).collect();
        println!("| {} | {} |", row.name, cells.join(" | "));
    }
    println!();
    let Some(file) = chart.filter(|_| filters.is_empty()) else { return Ok(()) };
    let ratios = |row: &Row<'_>| columns.iter().map(|name| row.ratio(name, peer)).collect();
    let groups: Vec<chart::Group> =
        rows.iter().map(|row| (row.name.clone(), ratios(row))).collect();
    chart::bars(
        file,
        &format!("time as a multiple of {peer}'s (shorter is better)"),
        &columns,
        &groups,
    )
}

fn cell(row: &Row<'_>, name: &str, peer: &str) -> String {
    let Some(times) = row.times(name) else { return String::new() };
    let time = match median(times.iter().copied()) {
        ns if ns < 100.0 => format!("{ns:.1} ns"),
        ns if ns < 1e4 => format!("{ns:.0} ns"),
        ns if ns < 1e6 => format!("{:.1} µs", ns / 1e3),
        ns => format!("{:.2} ms", ns / 1e6),
    };
    match row.ratio(name, peer) {
        Some(ratio) if name != peer => format!("{ratio:.2} x ({time})"),
        _ => time,
    }
}
