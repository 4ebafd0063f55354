//! `GrpcLayer` on tonic, with its ready-made health service, so that no `protoc` is needed.

use std::time::Duration;

use admit::{Gate, Key};
use admit_tower::GrpcLayer;
use tonic::{
    Code, Request,
    transport::{Channel, Endpoint, Server, server::TcpIncoming},
};
use tonic_health::pb::{HealthCheckRequest, health_client::HealthClient};

use tower::Layer;

use crate::support::{LONG, until};

async fn connect<K: Key>(layer: GrpcLayer<K>) -> HealthClient<Channel> {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let (_, service) = tonic_health::server::health_reporter();
    tokio::spawn(Server::builder().layer(layer).add_service(service).serve_with_incoming(incoming));
    HealthClient::new(Channel::from_shared(url).unwrap().connect().await.unwrap())
}

async fn check(client: &HealthClient<Channel>, tenant: &str, timeout: Duration) -> Code {
    let mut request = Request::new(HealthCheckRequest::default());
    request.metadata_mut().insert("x-tenant", tenant.parse().unwrap());
    request.set_timeout(timeout);
    client.clone().check(request).await.map_or_else(|status| status.code(), |_| Code::Ok)
}

#[tokio::test]
async fn each_refusal_has_its_status() {
    let gate = Gate::builder(2).per_key(1).build().unwrap();
    let layer = GrpcLayer::keyed(gate.clone(), |head| head.headers["x-tenant"] == "noisy")
        .timeout(Duration::from_millis(5))
        .weight(|head| if head.headers["x-tenant"] == "huge" { 9 } else { 1 });
    let client = connect(layer).await;
    let _noisy = gate.acquire_for(true).now().unwrap();
    assert_eq!(check(&client, "quiet", LONG).await, Code::Ok);
    assert_eq!(check(&client, "noisy", LONG).await, Code::ResourceExhausted);
    assert_eq!(check(&client, "huge", LONG).await, Code::FailedPrecondition);
    gate.set_limit(1);
    assert_eq!(check(&client, "quiet", LONG).await, Code::Unavailable);
    gate.close();
    assert_eq!(check(&client, "noisy", LONG).await, Code::Unavailable);
}

#[tokio::test]
async fn the_deadline_comes_from_grpc_timeout() {
    let (gate, minute) = (Gate::new(1), Duration::from_secs(60));
    let client = connect(GrpcLayer::new(gate.clone()).timeout(LONG).min_remaining(minute)).await;
    assert_eq!(check(&client, "", minute / 2).await, Code::DeadlineExceeded);
    assert_eq!(check(&client, "", minute * 2).await, Code::Ok);
    gate.set_limit(0);
    assert_eq!(
        check(&client, "", minute + Duration::from_millis(50)).await,
        Code::DeadlineExceeded
    );
    assert_eq!(gate.stats().admitted, 1);
}

#[tokio::test]
async fn a_server_stream_holds_its_permit_until_the_client_leaves() {
    let gate = Gate::new(1);
    let mut client = connect(GrpcLayer::new(gate.clone()).timeout(Duration::ZERO)).await;
    let mut stream = client.watch(HealthCheckRequest::default()).await.unwrap().into_inner();
    assert!(stream.message().await.unwrap().is_some());
    assert_eq!(check(&client, "", LONG).await, Code::Unavailable);
    drop(stream);
    until(async || gate.available() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_wait_at_one_layer_counts_against_the_deadline_at_the_next() {
    use tower::{Layer, ServiceExt};

    let outer = Gate::new(0);
    let inner = GrpcLayer::new(Gate::new(1)).min_remaining(Duration::from_millis(300));
    let service = GrpcLayer::new(outer.clone()).layer(inner.layer(axum::Router::new()));
    let request =
        http::Request::builder().header("grpc-timeout", "500m").body(axum::body::Body::empty());
    let response = tokio::spawn(service.oneshot(request.unwrap()));
    tokio::time::sleep(Duration::from_millis(400)).await;
    outer.set_limit(1);
    assert_eq!(response.await.unwrap().unwrap().headers()["grpc-status"], "4");
}

/// Serves calls that never finish, until tonic's timeout ends them.
async fn stuck_server(layer: GrpcLayer, timeout: Duration) -> Endpoint {
    let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let stuck = axum::Router::new().fallback(std::future::pending::<()>);
    let mut server = Server::builder().timeout(timeout).layer(layer);
    tokio::spawn(server.add_routes(stuck.into()).serve_with_incoming(incoming));
    Channel::from_shared(url).unwrap()
}

async fn call_until_the_limit_falls<F: Future<Output = Code> + Send + 'static>(
    gate: &Gate,
    call: impl Fn() -> F,
) {
    until(async || {
        let codes = tokio::task::JoinSet::from_iter((0..64).map(|_| call())).join_all().await;
        assert!(codes.contains(&Code::Cancelled), "{codes:?}");
        gate.limit() < 64
    })
    .await;
}

#[tokio::test]
async fn an_adaptive_gate_learns_of_tonics_timeouts_in_the_server_and_in_the_client() {
    let (short, adaptive) = (Duration::from_millis(50), || Gate::builder(64).adaptive().build());
    macro_rules! call {
        ($channel:expr) => {
            || {
                let mut client = HealthClient::new($channel.clone());
                async move { client.check(HealthCheckRequest::default()).await.unwrap_err().code() }
            }
        };
    }
    // The timeout is outside the layer, whether or not the layer knows of it.
    for is_told in [true, false] {
        let gate = adaptive().unwrap();
        let layer = GrpcLayer::new(gate.clone());
        let layer = if is_told { layer.outer_timeout(short) } else { layer };
        let channel = stuck_server(layer, short).await.connect().await.unwrap();
        call_until_the_limit_falls(&gate, call!(channel)).await;
    }
    // It is inside: the server's arrives as a status, and the channel's own as an error.
    for (server, client) in [(short, LONG), (LONG, short)] {
        let endpoint = stuck_server(GrpcLayer::new(Gate::unlimited()), server).await;
        let channel = endpoint.timeout(client).connect().await.unwrap();
        let gate = adaptive().unwrap();
        let service = GrpcLayer::new(gate.clone()).layer(channel.clone());
        call_until_the_limit_falls(&gate, call!(service)).await;
    }
}
