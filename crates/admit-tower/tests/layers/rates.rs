//! Costs and rates, in each scope.

use std::time::Duration;

use admit::{AnyGate, Gate, Rate};
use admit_host::HostGate;
use admit_redis::ClusterGate;
use admit_testkit::Server;
use admit_tower::{GrpcLayer, HttpLayer, SharedPermit};
use axum::{Extension, Router};
use http::request::Parts;

use crate::support::{send, serve, text};

const WAIT: Duration = Duration::from_millis(50);

fn rate() -> Rate {
    "tokens=100/h margin 0s".parse().unwrap()
}

/// The path is the estimate.
fn costs(head: &Parts) -> Option<(&'static str, u64)> {
    Some(("tokens", head.uri.path()[1..].parse().ok()?))
}

/// Every request really costs 30.
fn app() -> Router {
    Router::new().fallback(async |Extension(permit): Extension<SharedPermit>| {
        permit.settle("tokens", 30);
    })
}

#[tokio::test]
async fn a_handler_settles_its_cost_and_each_refusal_has_its_status() {
    let (dir, redis) = (tempfile::tempdir().unwrap(), Server::start());
    let gates: [AnyGate; 3] = [
        Gate::<()>::builder(9).rate(rate()).build().unwrap().into(),
        HostGate::builder("g").rate(rate()).dir(dir.path()).build().unwrap().into(),
        ClusterGate::builder("g").rate(rate()).connect(redis.url()).await.unwrap().into(),
    ];
    for gate in gates {
        let patient = serve(app().layer(HttpLayer::any(gate.clone()).costs(costs))).await;
        // The second fits only because the first has been settled.
        for line in ["GET /90", "GET /70"] {
            let response = send(patient, line, "").await;
            assert_eq!((response.status().as_u16(), text(response).await), (200, "".into()));
        }
        for (waits, status, code) in [(false, 429, "8"), (true, 503, "14")] {
            let http = HttpLayer::any(gate.clone()).costs(costs).timeout(WAIT);
            let grpc = GrpcLayer::any(gate.clone()).costs(costs).timeout(WAIT);
            let (http, grpc) = if waits { (http, grpc) } else { (http.no_wait(), grpc.no_wait()) };
            let (http, grpc) = (serve(app().layer(http)).await, serve(app().layer(grpc)).await);
            for (line, status, code) in
                [("GET /41", status, code), ("GET /101", 413, "9"), ("GET /", 500, "13")]
            {
                let (http, grpc) = (send(http, line, "").await, send(grpc, line, "").await);
                assert_eq!(http.status(), status, "{gate:?} {waits}");
                assert_eq!(grpc.headers()["grpc-status"], code);
                let seconds = http.headers().get("retry-after");
                let seconds = seconds.map(|it| it.to_str().unwrap().parse::<u32>().unwrap());
                assert_eq!(seconds.map(|it| it.div_ceil(100)), (line == "GET /41").then_some(36));
                assert_eq!(
                    grpc.headers().contains_key("grpc-retry-pushback-ms"),
                    seconds.is_some()
                );
            }
        }
    }
}

#[tokio::test]
async fn a_rate_holds_for_a_layer_that_would_take_the_fast_path() {
    let gate = Gate::builder(9).rate(rate()).build().unwrap();
    let server = serve(app().layer(HttpLayer::new(gate.clone()).costs(costs).timeout(WAIT))).await;
    assert_eq!(send(server, "GET /90", "").await.status(), 200);
    assert_eq!(send(server, "GET /71", "").await.status(), 503);
    assert_eq!(gate.rates()[0].used, Some(30));
}
