//! The example server with no limiter, with tower's pair, and with admit.

use std::{sync::Arc, time::Instant};

use admit::Gate;
use admit_bench::{
    Result, chart,
    load::{Call, Server},
    quantile,
    table::{Row, report},
    time_each,
};
use admit_tower::HttpLayer;
use axum::{
    BoxError, Router,
    body::Body,
    error_handling::HandleErrorLayer,
    http::{Request, StatusCode},
    routing::get,
};
use http_body_util::BodyExt;
use tokio::{runtime::Runtime, task::JoinSet};
use tower::{Service, limit::GlobalConcurrencyLimitLayer, load_shed::LoadShedLayer};

const LIMITERS: [&str; 3] = ["none", "tower", "admit"];
/// The server's 16 workers take 20 ms, and tokio's timer adds about 1 ms.
const CAPACITY: f64 = 16.0 / 0.021;
const SECONDS: f64 = 8.0;

fn served(calls: &[Call]) -> impl Iterator<Item = f64> {
    calls.iter().filter_map(|call| call.latency)
}

/// Goodput a second, p99 in ms, and the percentage of the quiet tenant's requests that were served.
async fn drive(limiter: &str, load: f64) -> Result<[f64; 3]> {
    let server = Server::start(&["--limiter", limiter])?;
    let (noisy, quiet) = tokio::join!(
        server.offer("noisy", (load - 0.1) * CAPACITY, SECONDS),
        server.offer("quiet", 0.1 * CAPACITY, SECONDS),
    );
    let all = || served(&noisy).chain(served(&quiet));
    let quiet_share = served(&quiet).count() as f64 / quiet.len() as f64;
    Ok([all().count() as f64 / SECONDS, 1e3 * quantile(all(), 0.99), 100.0 * quiet_share])
}

/// Eight clients that send as fast as they are answered, to a backend that takes no time.
fn flat_out(runtime: &Runtime, server: &Arc<Server>) -> f64 {
    const EACH: usize = 600;
    let client = |server: Arc<Server>| async move {
        for _ in 0..EACH {
            assert!(server.call("only").await, "nothing is refused below the limit");
        }
    };
    let clients = async {
        (0..8).map(|_| client(Arc::clone(server))).collect::<JoinSet<()>>().join_all().await
    };
    time_each(8 * EACH, || drop(runtime.block_on(clients)))
}

/// A request through an axum router and to the end of its body, with no socket.
fn in_process(runtime: &Runtime, app: &mut Router) -> f64 {
    const REQUESTS: usize = 50_000;
    let start = Instant::now();
    runtime.block_on(async {
        for _ in 0..REQUESTS {
            let Ok(response) = app.call(Request::new(Body::empty())).await;
            assert!(response.status().is_success() && response.collect().await.is_ok());
        }
    });
    start.elapsed().as_nanos() as f64 / REQUESTS as f64
}

fn under_load(runtime: &Runtime) -> Result {
    println!("| load | limiter | goodput a second | p99 of those served | quiet tenant served |");
    println!("|---|---|---:|---:|---:|");
    let labels =
        ["goodput, % of capacity", "p99, % of the 1 s that clients wait", "quiet tenant served, %"];
    let mut groups: Vec<chart::Group> = labels.map(|label| (label.into(), Vec::new())).into();
    for (load, limiter) in [2.0, 0.7].into_iter().flat_map(|load| LIMITERS.map(|name| (load, name)))
    {
        let [goodput, p99, quiet] = runtime.block_on(drive(limiter, load))?;
        println!("| {load} x | {limiter} | {goodput:.0} | {p99:.0} ms | {quiet:.1}% |");
        for (group, value) in groups.iter_mut().zip([100.0 * goodput / CAPACITY, p99 / 10.0, quiet])
        {
            group.1.extend((load > 1.0).then_some(Some(value)));
        }
    }
    println!();
    chart::bars(
        "server.svg",
        "twice the server's capacity, with one noisy tenant",
        &LIMITERS,
        &groups,
    )
}

fn main() -> Result {
    let runtime = &tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    if std::env::args().len() == 1 {
        under_load(runtime)?;
    }

    let hello = || Router::new().route("/", get(async || "hello"));
    let shed = HandleErrorLayer::new(async |_: BoxError| StatusCode::SERVICE_UNAVAILABLE);
    let apps = [
        hello(),
        hello().layer((shed.clone(), LoadShedLayer::new(), GlobalConcurrencyLimitLayer::new(16))),
        hello().layer(HttpLayer::new(Gate::new(16))),
    ];
    let mut through = Row::new("a request through the router", 21);
    let mut sockets = Row::new("a request to the example, flat out", 21);
    for (limiter, app) in LIMITERS.into_iter().zip(apps) {
        // `with_state` makes the routes' services once, as `axum::serve` does.
        let mut app: Router = app.with_state(());
        through = through.with(limiter, move || in_process(runtime, &mut app));
        let server =
            Arc::new(Server::start(&["--limiter", limiter, "--work-ms=0", "--unwatched"])?);
        sockets = sockets.with(limiter, move || flat_out(runtime, &server));
    }
    let watched = Arc::new(Server::start(&["--work-ms=0"])?);
    sockets = sockets.with("admit with metrics and holders", move || flat_out(runtime, &watched));
    let limit = (shed, LoadShedLayer::new(), GlobalConcurrencyLimitLayer::new(16));
    let mut offering: Router = hello().layer((limit, axum::Extension(Arc::new(0)))).with_state(());
    through = through.with("tower, with an extension", move || in_process(runtime, &mut offering));
    report(vec![through], "tower", None)?;
    report(vec![sockets], "none", None)
}
