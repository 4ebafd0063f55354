//! The example server under real load: alone with a backend that slows down, and as replicas.

use std::time::Duration;

use admit_bench::{
    Result, chart,
    load::{Call, Server},
    median, quantile,
};
use axum::http::Method;
use futures_util::future::join_all;
use tokio::runtime::Runtime;

use crate::page::Table;

/// The seconds before the slowdown, in it and after it; the backend's milliseconds; and what it can
/// serve in a second, given that tokio's timer adds about one.
const PHASES: [(f64, f64, f64); 3] =
    [(15.0, 20.0, 760.0), (30.0, 60.0, 262.0), (15.0, 20.0, 760.0)];
const OFFERED: f64 = 530.0;

/// Returns the calls, and the limit twice a second.
async fn run(options: &[&str]) -> Result<(Vec<Call>, Vec<(f64, f64)>)> {
    let server =
        Server::start(&[&["--per-key=1000", "--wait-ms=0", "--unwatched"], options].concat())?;
    let operate = async {
        let (mut ticks, mut limits) =
            (tokio::time::interval(Duration::from_millis(500)), Vec::new());
        for (seconds, ms, _) in PHASES {
            for tick in 0..2 * seconds as usize {
                ticks.tick().await;
                if tick == 0 {
                    server.admin(Method::PUT, &format!("/work-ms/{ms}")).await?;
                }
                let stats: admit::Stats =
                    serde_json::from_slice(&server.admin(Method::GET, "/stats").await?)?;
                limits.push((limits.len() as f64 / 2.0, stats.limit as f64));
            }
        }
        Result::Ok(limits)
    };
    let (calls, limits) =
        tokio::join!(server.offer("one", OFFERED, PHASES.iter().map(|p| p.0).sum()), operate);
    Ok((calls, limits?))
}

fn served(calls: &[Call], from: f64, seconds: f64) -> Vec<f64> {
    let within = calls.iter().filter(|call| (from..from + seconds).contains(&call.at));
    within.filter_map(|call| Some(1000.0 * call.latency?)).collect()
}

pub(crate) fn report(table: &mut Table) -> Result {
    table.header("goodput, median and p99 | before | slowed | after", "---|---:|---:|---:|");
    let (mut limits, mut latencies) = (Vec::new(), Vec::new());
    for (name, options) in [
        ("adaptive, from 100", &["--limit=100", "--adaptive"][..]),
        ("adaptive, from 2", &["--limit=2", "--adaptive"]),
        ("fixed at 100", &["--limit=100"]),
        ("fixed at 20", &["--limit=20"]),
        ("no limit", &["--limiter=none"]),
    ] {
        table.row(name, || {
            let ((calls, limit), mut from) = (Runtime::new()?.block_on(run(options))?, 0.0);
            let cells = PHASES.map(|(seconds, _, capacity)| {
                let times = served(&calls, from, seconds);
                from += seconds;
                let goodput = 100.0 * times.len() as f64 / seconds / OFFERED.min(capacity);
                format!(
                    "{goodput:.0}%, {:.0} ms, {:.0} ms",
                    median(times.clone()),
                    quantile(times, 0.99)
                )
            });
            if limits.len() < 3 {
                latencies.push((
                    name.into(),
                    limit.iter().map(|&(at, _)| (at, median(served(&calls, at, 0.5)))).collect(),
                ));
                limits.push((name.into(), limit));
            }
            Ok(cells.join(" | "))
        })?;
    }
    if !table.is_whole() {
        return Ok(());
    }
    let limits = ("the limit; the backend is slow from 15 s to 45 s".into(), limits);
    chart::lines(
        "adaptive-server.svg",
        &[limits, ("median latency in milliseconds".into(), latencies)],
    )
}

/// Offers twice the capacity of one backend to several replicas in front of it.
async fn run_replicas(count: u32, option: &str) -> Result<String> {
    const CAPACITY: f64 = 390.0;
    const SETTLING: f64 = 40.0;
    const SECONDS: f64 = 32.0;
    let backend = Server::start(&["--limiter=none", "--work-ms=40"])?;
    let url = format!("--backend={}", backend.url());
    let options = ["--limit=20", "--per-key=1000", "--wait-ms=0", "--unwatched", &url, option];
    let replicas = (0..count).map(|_| Server::start(&options)).collect::<Result<Vec<_>>>()?;
    // The rate seeds the arrivals, so each replica's differs a little.
    let offers = replicas.iter().zip(0..).map(|(replica, n)| {
        let rate = 2.0 * CAPACITY / f64::from(count) + f64::from(n) / 1000.0;
        replica.offer("one", rate, SETTLING + SECONDS)
    });
    let times = served(&join_all(offers).await.concat(), SETTLING, SECONDS);
    Ok(format!(
        "{:.0}% | {:.0} ms | {:.0} ms",
        100.0 * times.len() as f64 / SECONDS / CAPACITY,
        median(times.clone()),
        quantile(times, 0.99)
    ))
}

pub(crate) fn replicas(table: &mut Table) -> Result {
    table.header("replicas | limit | goodput | median | p99", "---:|---|---:|---:|---:|");
    for (count, name, option) in [
        (4, "adaptive", "--adaptive"),
        (10, "adaptive", "--adaptive"),
        (4, "fixed", "--limiter=admit"),
    ] {
        let cells = || Runtime::new()?.block_on(run_replicas(count, option));
        table.row(&format!("{count} | {name}"), cells)?;
    }
    Ok(())
}
