//! The layers on host and cluster gates, which can fail as well as refuse.

use std::{convert::Infallible, future::pending, time::Duration};

use admit::{
    AnyGate, Reason, Refusal,
    scope::{Failure, FailureKind},
};
use admit_redis::ClusterGate;
use admit_testkit::Server;
use admit_tower::{GateLayer, GrpcLayer, HttpLayer, SharedPermit};
use axum::{Extension, Router, body::Body};
use http::{Request, Response, request::Parts};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use crate::support::{send, serve, text, until};

const WAIT: Duration = Duration::from_millis(50);

fn tenant(head: &Parts) -> String {
    head.headers["x-tenant"].to_str().unwrap().into()
}

fn cluster(redis: &Server) -> ClusterGate {
    ClusterGate::builder("g").limit(2).per_key(1).connect(redis.url()).blocking().unwrap()
}

/// The HTTP status, and the gRPC status.
async fn statuses(gate: &AnyGate, key: &str) -> (u16, String) {
    let app = || Router::new().fallback(async || [("grpc-status", "0")]);
    let http = serve(app().layer(HttpLayer::any_keyed(gate.clone(), tenant).timeout(WAIT))).await;
    let grpc = serve(app().layer(GrpcLayer::any_keyed(gate.clone(), tenant).timeout(WAIT))).await;
    let (http, grpc) = (send(http, "GET /", key).await, send(grpc, "GET /", key).await);
    (http.status().as_u16(), grpc.headers()["grpc-status"].to_str().unwrap().into())
}

#[tokio::test]
async fn each_refusal_and_failure_has_its_status() {
    let (dir, mut redis) = (tempfile::tempdir().unwrap(), Server::start());
    let host = admit_host::HostGate::builder("g").limit(2).per_key(1).dir(dir.path()).build();
    let gates = [AnyGate::from(host.unwrap()), cluster(&redis).into()];
    for gate in &gates {
        let _noisy = gate.acquire_for("noisy").await.unwrap();
        assert_eq!(statuses(gate, "quiet").await, (200, "0".into()));
        assert_eq!(statuses(gate, "noisy").await, (429, "8".into()));
        assert_eq!(statuses(gate, &"long".repeat(26)).await, (400, "3".into()));
        let _rest = gate.acquire().await.unwrap();
        assert_eq!(statuses(gate, "quiet").await, (503, "14".into()));
    }
    redis.kill();
    drop(dir);
    for gate in &gates {
        assert_eq!(statuses(gate, "quiet").await, (503, "14".into()));
    }
}

#[tokio::test]
async fn a_failure_skips_on_refusal_and_is_in_the_extensions_but_not_the_body() {
    let mut redis = Server::start();
    let gate = cluster(&redis);
    let http = HttpLayer::any(gate.clone()).timeout(WAIT).on_refusal(|_, _| Response::new("mine"));
    let http =
        async || http.layer(Router::new()).oneshot(Request::new(Body::empty())).await.unwrap();
    let plain = GateLayer::any_keyed(gate.clone(), |key: &&str| (*key).into()).timeout(WAIT);
    let plain = plain.layer(service_fn(async |_| Ok::<_, Infallible>(())));

    plain.clone().oneshot("acme").await.unwrap();
    gate.close().await.unwrap();
    assert_eq!(http().await.collect().await.unwrap().to_bytes(), "mine");
    let error = plain.clone().oneshot("acme").await.unwrap_err();
    assert_eq!(error.downcast_ref::<Refusal>().unwrap().reason(), Reason::Closed);

    redis.kill();
    let response = http().await;
    assert!(response.extensions().get::<Failure>().unwrap().is_outage());
    assert_eq!((response.status().as_u16(), response.extensions().get::<Refusal>()), (503, None));
    assert_eq!(
        response.collect().await.unwrap().to_bytes(),
        "the server cannot take this request now; try again later"
    );
    let error = plain.oneshot("acme").await.unwrap_err();
    assert_eq!(error.downcast_ref::<Failure>().unwrap().kind(), FailureKind::Unavailable);
}

#[tokio::test]
async fn a_request_whose_lease_is_lost_is_ended_in_every_layer() {
    let redis = Server::start();
    let gate = cluster(&redis);
    let evict = async || {
        until(async || gate.stats().await.unwrap().in_use == 1).await;
        gate.evict(gate.holders().await.unwrap()[0].ticket).await.unwrap();
        until(async || gate.stats().await.unwrap().in_use == 0).await;
    };
    let stream = async || {
        let (sender, body) = http_body_util::Channel::<bytes::Bytes>::new(1);
        std::mem::forget(sender);
        Body::new(body)
    };
    let app = Router::new().route("/stream", axum::routing::get(stream)).fallback(pending::<()>);
    let http = serve(app.clone().layer(HttpLayer::any(gate.clone()))).await;
    let grpc = serve(app.layer(GrpcLayer::any(gate.clone()))).await;

    assert_eq!(tokio::join!(send(http, "GET /", ""), evict()).0.status(), 503);
    assert_eq!(tokio::join!(send(grpc, "GET /", ""), evict()).0.headers()["grpc-status"], "14");
    let response = send(http, "GET /stream", "").await;
    assert_eq!(response.status(), 200);
    assert!(tokio::join!(response.collect(), evict()).0.is_err());

    let never = service_fn(|()| pending::<Result<(), Infallible>>());
    let call = GateLayer::any(gate.clone()).layer(never).oneshot(());
    let error = tokio::join!(call, evict()).0.unwrap_err();
    assert_eq!(error.downcast_ref::<Failure>().unwrap().kind(), FailureKind::Evicted);
}

#[tokio::test]
async fn behind_a_fallback_an_outage_ends_no_request_but_an_eviction_does() {
    let mut redis = Server::start();
    let builder = ClusterGate::builder("g").limit(2).lease(Duration::from_millis(600));
    let gate = builder.connect(redis.url()).await.unwrap();
    let handler = async |Extension(permit): Extension<SharedPermit>| {
        permit.lost().await;
        tokio::task::yield_now().await;
    };
    let tolerant = AnyGate::from(gate.clone()).or_if_unavailable(admit::Gate::new(1));
    let address = serve(Router::new().fallback(handler).layer(HttpLayer::any(tolerant))).await;
    for expected in [503, 200] {
        until(async || gate.stats().await.unwrap().in_use == 0).await;
        let response = tokio::spawn(send(address, "GET /", ""));
        until(async || gate.stats().await.unwrap().in_use == 1).await;
        match expected {
            503 => _ = gate.evict(gate.holders().await.unwrap()[0].ticket).await.unwrap(),
            _ => redis.kill(),
        }
        assert_eq!(response.await.unwrap().status(), expected);
    }
}

#[tokio::test]
async fn a_layer_can_let_a_request_whose_lease_is_lost_run_on_and_its_handler_can_tell() {
    let redis = Server::start();
    let gate = cluster(&redis);
    let handler = async |Extension(permit): Extension<SharedPermit>| {
        permit.lost().await;
        permit.is_lost().to_string()
    };
    // The lease is the outer layer's.
    let app = Router::new().fallback(handler).layer(HttpLayer::new(admit::Gate::new(1)));
    let address = serve(app.layer(HttpLayer::any(gate.clone()).continue_on_lost_lease())).await;
    let response = tokio::spawn(send(address, "GET /export?secret", ""));
    until(async || gate.stats().await.unwrap().in_use == 1).await;
    let holder = gate.holders().await.unwrap().remove(0);
    assert_eq!(holder.label.as_deref(), Some("GET /export"));
    gate.evict(holder.ticket).await.unwrap();
    assert_eq!(text(response.await.unwrap()).await, "true");
}

#[tokio::test]
async fn a_layer_passes_on_the_priority_and_the_handler_gets_the_slots() {
    let (dir, redis) = (tempfile::tempdir().unwrap(), Server::start());
    let host = admit_host::HostGate::builder("g").slots(["gpu"]).dir(dir.path()).build().unwrap();
    let cluster = ClusterGate::builder("g").slots(["gpu"]).connect(redis.url()).await.unwrap();
    for gate in [AnyGate::from(host.clone()), cluster.clone().into()] {
        let (host, cluster) = (host.clone(), cluster.clone());
        let handler = async move |Extension(permit): Extension<SharedPermit>| {
            let holders = [host.holders().unwrap(), cluster.holders().await.unwrap()].concat();
            format!("{:?} {:?}", permit.slots(), holders.last().unwrap().priority)
        };
        let layer =
            HttpLayer::any(gate.and(admit::Gate::new(1))).priority(|_| admit::Priority::High);
        let server = serve(Router::new().fallback(handler).layer(layer)).await;
        assert_eq!(text(send(server, "GET /", "a").await).await, r#"["gpu"] High"#);
    }
}
