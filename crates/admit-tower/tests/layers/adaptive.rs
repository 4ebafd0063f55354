//! What the layers tell an adaptive gate.

use std::{convert::Infallible, time::Duration};

use admit::{Gate, Outcome};
use admit_tower::{GateLayer, GrpcLayer, HttpLayer};
use axum::body::Body;
use http::{Request, Response};
use tower::{BoxError, Layer, Service, ServiceExt, service_fn, timeout::TimeoutLayer};

/// Calls a service from eight clients. Successes raise the limit of 4, and overloads lower it.
async fn lesson<S: Service<Request<Body>> + Clone>(make: impl Fn(Gate) -> S) -> Option<Outcome> {
    let gate = Gate::builder(4).adaptive().wall_time(Duration::from_secs(1)).build().unwrap();
    let service = make(gate.clone());
    for _ in 0..40 {
        let call = || async { drop(service.clone().oneshot(Request::default()).await) };
        tokio::join!(call(), call(), call(), call(), call(), call(), call(), call());
    }
    (gate.limit() != 4).then(|| if gate.limit() > 4 { Outcome::Success } else { Outcome::Overload })
}

async fn respond(status: u16, grpc: &str) -> Result<Response<Body>, Infallible> {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let mut response = Response::builder().status(status);
    if !grpc.is_empty() {
        response = response.header("grpc-status", grpc);
    }
    Ok(response.body(Body::empty()).unwrap())
}

const SUCCESS: Option<Outcome> = Some(Outcome::Success);
const OVERLOAD: Option<Outcome> = Some(Outcome::Overload);

#[tokio::test(start_paused = true)]
async fn statuses_are_classified_and_the_classifier_can_be_replaced() {
    for (status, expected) in [
        (200, SUCCESS),
        (304, SUCCESS),
        (404, None),
        (429, None),
        (500, None),
        (503, OVERLOAD),
        (504, OVERLOAD),
    ] {
        let inner = service_fn(move |_| respond(status, ""));
        assert_eq!(lesson(|gate| HttpLayer::new(gate).layer(inner)).await, expected, "{status}");
        let own = |gate| {
            HttpLayer::new(gate)
                .classify(|ending| OVERLOAD.filter(|_| ending.head().unwrap().status == 429))
        };
        assert_eq!(lesson(|gate| own(gate).layer(inner)).await, OVERLOAD.filter(|_| status == 429));
    }
    for (status, expected) in
        [("", SUCCESS), ("0", SUCCESS), ("5", None), ("8", None), ("4", OVERLOAD), ("14", OVERLOAD)]
    {
        let inner = service_fn(move |_| respond(200, status));
        assert_eq!(lesson(|gate| GrpcLayer::new(gate).layer(inner)).await, expected, "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_gates_refusals_teach_the_outer_nothing() {
    let inner = HttpLayer::new(Gate::new(0)).layer(service_fn(|_| respond(200, "")));
    assert_eq!(lesson(|gate| HttpLayer::new(gate).layer(inner.clone())).await, None);
}

#[tokio::test(start_paused = true)]
async fn the_outcome_is_recorded_at_the_head_while_the_body_keeps_the_permit() {
    let gate = Gate::builder(1000).adaptive().build().unwrap();
    let busy = |_| async { Response::builder().status(503).body(Body::from("busy")) };
    let (service, mut unread) = (HttpLayer::new(gate.clone()).layer(service_fn(busy)), Vec::new());
    while gate.limit() == 1000 {
        unread.push(service.clone().oneshot(Request::new(())).await.unwrap());
    }
    assert!(gate.stats().in_use == unread.len() && unread.len() < 100);
}

#[tokio::test(start_paused = true)]
async fn a_plain_services_timeouts_are_overloads_and_its_other_errors_nothing() {
    let slow = service_fn(|_| respond(429, ""));
    let timed = |ms| TimeoutLayer::new(Duration::from_millis(ms)).layer(slow);
    assert_eq!(lesson(|gate| GateLayer::new(gate).layer(timed(50))).await, SUCCESS);
    assert_eq!(lesson(|gate| GateLayer::new(gate).layer(timed(5))).await, OVERLOAD);
    let broken = slow.map_result(|_| Err::<(), BoxError>("broken".into()));
    assert_eq!(lesson(|gate| GateLayer::new(gate).layer(broken.clone())).await, None);

    let own = |gate| {
        GateLayer::new(gate).classify(|result: Result<&Response<Body>, _>| {
            OVERLOAD.filter(|_| result.unwrap().status() == 429)
        })
    };
    assert_eq!(lesson(|gate| own(gate).layer(slow)).await, OVERLOAD);
}

/// tonic keeps its timer outside every layer, and drops the call.
#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_at_its_deadline_is_an_overload_and_an_earlier_one_nothing() {
    let never = service_fn(|_| std::future::pending::<Result<Response<Body>, Infallible>>());
    for (header, dropped, expected) in
        [("400m", 390, OVERLOAD), ("400m", 300, None), ("50m", 50, None)]
    {
        let service = |gate| {
            let service = GrpcLayer::new(gate).timeout(Duration::ZERO).layer(never);
            let service = service.map_request(move |mut request: Request<Body>| {
                request.headers_mut().insert("grpc-timeout", header.parse().unwrap());
                request
            });
            TimeoutLayer::new(Duration::from_millis(dropped)).layer(service)
        };
        assert_eq!(lesson(service).await, expected, "{header}, {dropped}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_is_dropped_at_the_outer_timeout_is_an_overload_in_every_layer() {
    let never = service_fn(|_| std::future::pending::<Result<Response<Body>, Infallible>>());
    let (known, wait) = (Duration::from_millis(40), Duration::ZERO);
    for (dropped, expected) in [(40, OVERLOAD), (30, None)] {
        let outer = TimeoutLayer::new(Duration::from_millis(dropped));
        let http = |gate| HttpLayer::new(gate).timeout(wait).outer_timeout(known).layer(never);
        assert_eq!(lesson(|gate| outer.layer(http(gate))).await, expected);
        let plain = |gate| GateLayer::new(gate).timeout(wait).outer_timeout(known).layer(never);
        assert_eq!(lesson(|gate| outer.layer(plain(gate))).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn no_request_waits_for_more_than_half_of_the_outer_timeout() {
    let layer = HttpLayer::new(Gate::new(0)).outer_timeout(Duration::from_millis(200));
    let start = tokio::time::Instant::now();
    let response = layer.layer(service_fn(|_| respond(200, ""))).oneshot(Request::new(())).await;
    assert_eq!((response.unwrap().status().as_u16(), start.elapsed().as_millis()), (503, 100));
}

#[tokio::test(start_paused = true)]
async fn towers_timeout_is_an_overload_inside_or_outside_every_layer() {
    let (slow, wait) = (service_fn(|_| respond(200, "")), Duration::ZERO);
    for (ms, expected) in [(5, OVERLOAD), (50, SUCCESS)] {
        let timeout = TimeoutLayer::new(Duration::from_millis(ms));
        let http = |gate| HttpLayer::new(gate).timeout(wait);
        let grpc = |gate| GrpcLayer::new(gate).timeout(wait);
        let plain = |gate| GateLayer::new(gate).timeout(wait);
        assert_eq!(lesson(|gate| http(gate).layer(timeout.layer(slow))).await, expected);
        assert_eq!(lesson(|gate| grpc(gate).layer(timeout.layer(slow))).await, expected);
        assert_eq!(lesson(|gate| timeout.layer(http(gate).layer(slow))).await, expected);
        assert_eq!(lesson(|gate| timeout.layer(grpc(gate).layer(slow))).await, expected);
        assert_eq!(lesson(|gate| timeout.layer(plain(gate).layer(slow))).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn callers_that_hang_up_within_the_usual_time_do_not_lower_the_limit() {
    let gate = Gate::builder(4).adaptive().build().unwrap();
    let service = HttpLayer::new(gate.clone()).layer(service_fn(|_| respond(200, "")));
    for patience in [[20; 200], [8; 200]].concat() {
        let call = service.clone().oneshot(Request::new(()));
        let _ = tokio::time::timeout(Duration::from_millis(patience), call).await;
    }
    assert_eq!(gate.limit(), 4);
}
