//! `GateLayer` on a plain service and on a client.

use std::{convert::Infallible, pin::pin, time::Duration};

use admit::{Gate, Reason, Refusal};
use admit_tower::GateLayer;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};

use crate::support::{send, serve, text};

async fn nap(ms: u64) -> Result<(), Infallible> {
    sleep(Duration::from_millis(ms)).await;
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_call_waits_half_a_second_by_default_and_a_refusal_downcasts() {
    let (gate, start) = (Gate::new(1), Instant::now());
    let nap = service_fn(nap);
    // The inner limit panics if it is called without having reported ready.
    let service =
        ServiceBuilder::new().layer(GateLayer::new(gate)).concurrency_limit(9).service(nap);
    let call = async |ms| (service.clone().oneshot(ms).await, start.elapsed().as_millis());
    let (first, second, third) = tokio::join!(biased; call(400), call(400), call(400));
    assert!(matches!((first, second), ((Ok(()), 400), (Ok(()), 800))));
    let refusal = third.0.unwrap_err().downcast::<Refusal>().unwrap();
    assert_eq!((refusal.reason(), third.1), (Reason::TimedOut, 500));
}

#[tokio::test]
async fn a_client_holds_a_permit_for_its_host_until_the_response_comes() {
    let address = serve(axum::Router::new().fallback(async || "hello")).await;
    let gate = Gate::builder(8).per_key(1).build().unwrap();
    let client = service_fn(async |address| Ok::<_, Infallible>(send(address, "GET /", "").await));
    let mut client = GateLayer::keyed(gate.clone(), |&address| address).layer(client);
    let mut future = pin!(client.ready().await.unwrap().call(address));
    assert_eq!(gate.key_stats()[0].key, address);
    assert_eq!(text(future.as_mut().await.unwrap()).await, "hello");
    assert_eq!(gate.stats().in_use, 0);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_reserves_nothing_in_the_inner_service() {
    let gate = Gate::builder(10).per_key(1).build().unwrap();
    let nap = service_fn(|_| nap(100));
    let service = ServiceBuilder::new()
        .layer(GateLayer::keyed(gate, |&key: &char| key))
        .concurrency_limit(2)
        .service(nap);
    let start = Instant::now();
    let call = async |key| {
        service.clone().oneshot(key).await.map(|()| start.elapsed().as_millis()).unwrap()
    };
    assert_eq!(
        tokio::join!(biased; call('a'), call('a'), call('b'), call('c')),
        (100, 200, 100, 200)
    );
}
