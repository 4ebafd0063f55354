//! The adaptive gate: in simulation, on the example server, and what it costs.

mod fleets;
mod page;
mod real;
mod simulated;

use admit::{Gate, Outcome};
use admit_bench::{
    Result, repeat,
    table::{Row, report},
};

use self::page::Table;

fn cost() -> Result {
    let (fixed, adaptive) = (Gate::new(8), Gate::builder(8).adaptive().build()?);
    let record = |gate: &Gate| {
        repeat(100_000, || gate.try_acquire().expect("room").record(Outcome::Success))
    };
    let row = Row::new("cost of an acquire, a `record` and a release", 21);
    report(
        vec![row.with("fixed", || record(&fixed)).with("adaptive", || record(&adaptive))],
        "fixed",
        None,
    )
}

/// The arguments name the parts to run. Any other argument selects rows of those parts.
fn main() -> Result {
    let parts = [
        ("cost", (|_| cost()) as fn(&mut Table) -> Result),
        ("server", real::report),
        ("replicas", real::replicas),
        ("chart", |_| simulated::chart()),
        ("targets", simulated::targets),
        ("settings", simulated::settings),
        ("fixed", simulated::fixed),
        ("rivals", simulated::rivals),
        ("blips", simulated::blips),
        ("fleet-chart", |_| fleets::chart()),
        ("fleet-targets", fleets::targets),
        ("fleet-rivals", fleets::rivals),
        ("fleet-clocks", fleets::skews),
    ];
    let (names, words): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|word| parts.iter().any(|(name, _)| word == name));
    if let ([], [word, ..]) = (&names[..], &words[..]) {
        let names = parts.map(|(name, _)| name).join(" ");
        return Err(format!("there is no part '{word}'; choose from: {names}").into());
    }
    for (name, measure) in parts {
        if names.is_empty() || names.iter().any(|wanted| wanted == name) {
            page::update(name, &words, measure)?;
        }
    }
    Ok(())
}
