//! `HttpLayer` on axum and hyper.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use admit::{Gate, Priority, Reason};
use admit_tower::{HttpLayer, SharedPermit};
use axum::{
    Extension, Router,
    body::{Body, Bytes},
    routing::{get, post},
};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, channel::Channel};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, watch},
    task::JoinSet,
};
use tower::{Layer, ServiceExt};

use crate::support::{LONG, send, serve, text, until};

fn hello() -> Router {
    Router::new().fallback(async || "hello")
}

#[tokio::test]
async fn clones_that_are_ready_and_never_called_keep_nobody_out() {
    let service = HttpLayer::new(Gate::new(2)).timeout(Duration::ZERO).layer(hello());
    let ready = |service| ServiceExt::<Request<Body>>::ready_oneshot(service);
    let _idle = [ready(service.clone()).await.unwrap(), ready(service.clone()).await.unwrap()];
    assert_eq!(service.oneshot(Request::new(Body::empty())).await.unwrap().status(), 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn five_of_fifty_run_wherever_the_layer_is_applied() {
    for place in ["router", "method router", "two routes"] {
        let (gate, started) = (Gate::new(5), Arc::new(AtomicUsize::new(0)));
        let (open, opened) = watch::channel(false);
        let counter = started.clone();
        let handler = move || async move {
            counter.fetch_add(1, SeqCst);
            opened.clone().wait_for(|&open| open).await.unwrap();
        };
        let (layer, methods) =
            (HttpLayer::new(gate.clone()).timeout(LONG), get(handler.clone()).post(handler));
        let two = |methods: axum::routing::MethodRouter| {
            Router::new().route("/a", methods.clone()).route("/b", methods)
        };
        let address = serve(match place {
            "router" => two(methods).layer(layer),
            "method router" => Router::new().route("/{any}", methods.layer(layer)),
            _ => Router::new()
                .route("/a", methods.clone().layer(layer.clone()))
                .route("/b", methods.layer(layer)),
        })
        .await;
        let lines = ["GET /a", "POST /a", "GET /b", "POST /b"].into_iter().cycle().take(50);
        let clients: JoinSet<_> = lines.map(|line| send(address, line, "")).collect();
        until(async || gate.stats().waiting == 45 && started.load(SeqCst) >= 5).await;
        assert_eq!(started.load(SeqCst), 5, "{place}");
        open.send_replace(true);
        assert!(clients.join_all().await.iter().all(|response| response.status() == 200));
    }
}

#[tokio::test]
async fn a_streaming_response_keeps_the_next_request_out_until_it_ends_fails_or_is_dropped() {
    let (gate, (senders, mut streams)) = (Gate::new(1), mpsc::unbounded_channel());
    let stream = move || async move {
        let (sender, body) = Channel::<Bytes, std::io::Error>::new(1);
        senders.send(sender).unwrap();
        ([("trailer", "sum")], Body::new(body))
    };
    let layer = HttpLayer::new(gate.clone()).timeout(Duration::ZERO);
    let address = serve(hello().route("/stream", get(stream)).layer(layer)).await;
    for ending in ["ends", "fails", "is dropped"] {
        let response = send(address, "GET /stream", "").await;
        let mut stream = streams.recv().await.unwrap();
        stream.send_data("part".into()).await.unwrap();
        assert_eq!(send(address, "GET /", "").await.status(), 503);
        match ending {
            "ends" => {
                let trailers = HeaderMap::from_iter([("sum".parse().unwrap(), 7.into())]);
                stream.send_trailers(trailers.clone()).await.unwrap();
                assert_eq!(response.collect().await.unwrap().trailers(), Some(&trailers));
            }
            "fails" => {
                stream.abort(std::io::ErrorKind::Other.into());
                assert!(response.collect().await.is_err());
            }
            _ => drop(response),
        }
        until(async || gate.available() == 1).await;
    }
    assert_eq!(send(address, "GET /", "").await.headers()["content-length"], "5");
}

#[tokio::test]
async fn a_finished_body_that_is_kept_holds_no_permit() {
    let gate = Gate::new(1);
    let service = HttpLayer::new(gate.clone()).layer(hello());
    let mut body = service.oneshot(Request::new(Body::empty())).await.unwrap().into_body();
    assert_eq!((http_body::Body::size_hint(&body).exact(), gate.available()), (Some(5), 0));
    body.frame().await.unwrap().unwrap();
    assert_eq!(gate.available(), 1);
}

#[tokio::test]
async fn queued_uploads_that_fill_an_http2_window_are_shed_and_the_admitted_one_finishes() {
    const WINDOW: usize = 65_535;
    let gate = Gate::new(1);
    let upload = post(async |body: Bytes| body.len().to_string());
    let app = Router::new().route("/", upload).layer(HttpLayer::new(gate.clone()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    let server = TokioIo::new(listener.accept().await.unwrap().0);
    let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    builder.initial_connection_window_size(WINDOW as u32);
    tokio::spawn(builder.serve_connection(server, TowerToHyperService::new(app)));
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(client));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let mut upload =
        |body| tokio::spawn(sender.send_request(Request::post("http://test/").body(body).unwrap()));

    let (mut stream, body) = Channel::<Bytes>::new(1);
    let admitted = upload(Body::new(body));
    until(async || gate.stats().in_use == 1).await;
    let queued = [(); 4].map(|()| upload(vec![0; WINDOW].into()));
    until(async || gate.stats().queued == 4).await;
    stream.send_data(vec![0; 4 * WINDOW].into()).await.unwrap();
    drop(stream);

    assert_eq!(text(admitted.await.unwrap().unwrap()).await, (4 * WINDOW).to_string());
    // It could not have finished while they held the window.
    assert!(gate.stats().refused(Reason::TimedOut) > 0);
    let mut shed = 0;
    for response in queued {
        shed += u64::from(response.await.unwrap().unwrap().status() == 503);
    }
    assert_eq!(shed, gate.stats().refused_total());
}

#[tokio::test]
async fn a_client_that_hangs_up_while_it_waits_frees_its_place() {
    let gate = Gate::new(0);
    let address = serve(hello().layer(HttpLayer::new(gate.clone()).timeout(LONG))).await;
    let mut client = TcpStream::connect(address).await.unwrap();
    client.write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n").await.unwrap();
    until(async || gate.stats().waiting == 1).await;
    drop(client);
    until(async || gate.stats().waiting == 0).await;
    assert_eq!(gate.stats().cancelled, 1);
}

#[tokio::test]
async fn the_status_says_whose_fault_it_is_and_echoes_nothing() {
    let gate = Gate::builder(2).per_key(1).build().unwrap();
    let layer = HttpLayer::keyed(gate.clone(), |head| {
        head.headers["x-tenant"].to_str().unwrap().to_owned()
    })
    .timeout(Duration::from_millis(5))
    .retry_after(Duration::from_millis(2500))
    .weight(|head| if head.uri.path() == "/huge" { 9 } else { 1 })
    .bypass(|head| head.uri.path() == "/health");
    let address = serve(hello().layer(layer)).await;
    let check = async |line, tenant, status: u16, retry_after: Option<&str>| {
        let response = send(address, line, tenant).await;
        assert_eq!(response.status(), status, "{line} for {tenant}");
        assert_eq!(response.headers().get("retry-after").map(|v| v.to_str().unwrap()), retry_after);
        assert!(
            !format!("{:?}{}", response.headers().clone(), text(response).await).contains("secret")
        );
    };
    let _own = gate.acquire_for("secret".into()).now().unwrap();
    check("GET /secret", "secret", 429, Some("3")).await;
    check("GET /huge?secret", "other", 413, None).await;
    check("GET /", "other", 200, None).await;
    gate.set_limit(1);
    check("GET /secret", "other", 503, Some("3")).await;
    gate.close();
    check("GET /", "secret", 503, Some("3")).await;
    check("GET /health", "secret", 200, None).await;
}

#[tokio::test]
async fn priorities_labels_and_a_custom_response_reach_the_gate_and_the_client() {
    let gate = Gate::builder(0).max_waiting(1).track_holders().build().unwrap();
    let layer = HttpLayer::new(gate.clone())
        .timeout(LONG)
        .priority(|head| if head.method == "POST" { Priority::High } else { Priority::Low })
        .on_refusal(|refusal, head| Response::new(format!("{} {}", head.method, refusal.reason())));
    let holders = gate.clone();
    let label = async move || holders.holders()[0].label.clone().unwrap();
    let address = serve(Router::new().fallback(label).layer(layer)).await;
    let low = tokio::spawn(send(address, "GET /", ""));
    until(async || gate.stats().waiting == 1).await;
    let high = tokio::spawn(send(address, "POST /path?token", ""));
    assert_eq!(text(low.await.unwrap()).await, "GET queue_full");
    gate.set_limit(1);
    assert_eq!(text(high.await.unwrap()).await, "POST /path");
}

#[tokio::test]
async fn a_handler_takes_every_layers_permit_along_into_an_upgraded_connection() {
    let gates = [Gate::new(1), Gate::new(1)];
    let upgrade = async |Extension(permit): Extension<SharedPermit>, mut request: Request<Body>| {
        let upgraded = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let mut socket = TokioIo::new(upgraded.await.unwrap());
            socket.write_all(b"!").await.unwrap();
            socket.read_to_end(&mut Vec::new()).await.unwrap();
            drop(permit);
        });
        (
            http::StatusCode::SWITCHING_PROTOCOLS,
            [("connection", "upgrade"), ("upgrade", "websocket")],
        )
    };
    let app = Router::new().route("/", get(upgrade));
    let address =
        serve(gates.iter().fold(app, |app, gate| app.layer(HttpLayer::new(gate.clone())))).await;
    let mut client = TcpStream::connect(address).await.unwrap();
    let request =
        b"GET / HTTP/1.1\r\nhost: test\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n";
    client.write_all(request).await.unwrap();
    while client.read_u8().await.unwrap() != b'!' {}
    assert_eq!(gates.each_ref().map(Gate::available), [0, 0]);
    client.shutdown().await.unwrap();
    until(async || gates.each_ref().map(Gate::available) == [1, 1]).await;
}

#[tokio::test(start_paused = true)]
async fn a_pause_is_answered_with_the_time_that_is_left() {
    let gate: Gate<&str> = Gate::builder(2).per_key(2).build().unwrap();
    let ask = async |timeout: Duration| {
        let http = HttpLayer::keyed(gate.clone(), |_| "acme").timeout(timeout).layer(hello());
        let grpc = admit_tower::GrpcLayer::keyed(gate.clone(), |_| "acme").timeout(timeout);
        let request = || Request::new(Body::empty());
        let (http, grpc) =
            tokio::join!(http.oneshot(request()), grpc.layer(hello()).oneshot(request()));
        let (http, grpc) = (http.unwrap(), grpc.unwrap());
        let show = |headers: &HeaderMap, name: &str| {
            headers.get(name).map_or("-", |text| text.to_str().unwrap()).to_owned()
        };
        let [code, pushback] =
            ["grpc-status", "grpc-retry-pushback-ms"].map(|name| show(grpc.headers(), name));
        let after = show(http.headers(), "retry-after");
        format!("{} {after} {code} {pushback}", http.status().as_u16())
    };
    gate.pause_for(Duration::from_millis(30_500));
    assert_eq!(ask(Duration::ZERO).await, "503 31 14 30500");
    assert_eq!(ask(Duration::from_secs(10)).await, "503 21 14 20500");
    gate.pause();
    assert_eq!(ask(Duration::ZERO).await, "503 1 14 -");
    gate.resume();
    gate.pause_key_for("acme", Duration::from_secs(7));
    assert_eq!(ask(Duration::ZERO).await, "429 7 8 7000");
}

#[tokio::test]
async fn a_task_that_a_handler_spawns_counts_only_if_it_is_given_the_permit() {
    for (is_given, status) in [(true, 503), (false, 200)] {
        let handler = move |Extension(permit): Extension<SharedPermit>| async move {
            let permit = is_given.then_some(permit);
            tokio::spawn(async move {
                let _permit = permit;
                std::future::pending::<()>().await;
            });
        };
        let app = Router::new().fallback(handler).layer(HttpLayer::new(Gate::new(1)).no_wait());
        let call =
            async || app.clone().oneshot(Request::new(Body::empty())).await.unwrap().status();
        assert_eq!([call().await, call().await], [200, status]);
    }
}
