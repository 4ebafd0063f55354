//! The example gateway, as two replicas in front of one vendor.

use std::{net::SocketAddr, sync::Arc};

use admit_testkit::Server;
use axum::Router;
use http::{HeaderMap, StatusCode};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Child,
    sync::{mpsc, watch},
    task::JoinSet,
};

use crate::support::{send, serve, start_example, text, until};

#[derive(Clone, Copy, Default)]
struct Load {
    running: usize,
    peak: usize,
    /// While this is set, no request finishes.
    is_stalled: bool,
}

struct Vendor {
    address: SocketAddr,
    load: Arc<watch::Sender<Load>>,
}

impl Vendor {
    async fn start() -> Self {
        let load = Arc::new(watch::Sender::new(Load::default()));
        let shared = load.clone();
        let work = async move || {
            shared.send_modify(|load| {
                (load.running, load.peak) = (load.running + 1, load.peak.max(load.running + 1))
            });
            drop(shared.subscribe().wait_for(|load| !load.is_stalled).await);
            shared.send_modify(|load| load.running -= 1);
            "done"
        };
        Self { address: serve(Router::new().fallback(work)).await, load }
    }

    async fn replica(&self, options: &str) -> (Child, SocketAddr) {
        start_replica(self.address, &format!("--limit=3 --per-tenant=2 --fallback=1 {options}"))
            .await
    }

    /// Stalls, and sends four requests of each tenant to each replica. Returns how many reached the
    /// vendor at once, and the statuses of the rest, which time out.
    async fn flood(&self, replicas: &[SocketAddr], tenants: &[&'static str]) -> (usize, Vec<u16>) {
        self.load.send_replace(Load { is_stalled: true, ..Load::default() });
        let (mut requests, mut refused) = (JoinSet::new(), Vec::new());
        for (&replica, &tenant) in replicas.iter().flat_map(|r| tenants.iter().map(move |t| (r, t)))
        {
            for _ in 0..4 {
                requests.spawn(async move {
                    send(replica, "GET /work", tenant).await.status().as_u16()
                });
            }
        }
        until(async || {
            refused.extend(std::iter::from_fn(|| requests.try_join_next()).map(Result::unwrap));
            requests.len() == self.load.borrow().running
        })
        .await;
        self.load.send_modify(|load| load.is_stalled = false);
        assert!(requests.join_all().await.iter().all(|&status| status == 200));
        (self.load.borrow().peak, refused)
    }
}

async fn start_replica(vendor: SocketAddr, options: &str) -> (Child, SocketAddr) {
    let options = format!("--port=0 --vendor={vendor} {options}");
    let mut child = start_example("gateway", &Vec::from_iter(options.split_whitespace()));
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next_line().await;
    (child, line.unwrap().unwrap().rsplit(' ').next().unwrap().parse().unwrap())
}

async fn series(replica: SocketAddr, name: &str) -> u64 {
    let scrape = text(send(replica, "GET /metrics", "").await).await;
    let line = scrape.lines().find(|line| line.starts_with(name)).expect(&scrape);
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[tokio::test]
async fn alone_it_caps_each_tenant_and_limits_the_vendor() {
    let vendor = Vendor::start().await;
    let (_child, replica) = vendor.replica("").await;
    assert_eq!(vendor.flood(&[replica], &["acme"]).await, (2, vec![429; 2]));
    assert_eq!(vendor.flood(&[replica], &["acme", "other"]).await.0, 3);
}

#[tokio::test]
async fn two_replicas_share_the_limit_fall_back_while_redis_is_down_and_then_share_it_again() {
    let (vendor, mut redis) = (Vendor::start().await, Server::start());
    let option = format!("--redis={}", redis.url());
    let ((_a, a), (_b, b)) = (vendor.replica(&option).await, vendor.replica(&option).await);
    assert_eq!(vendor.flood(&[a, b], &["acme", "other"]).await.0, 3);
    assert_eq!(series(a, "admit_fallbacks_total").await, 0);

    redis.kill();
    assert_eq!(vendor.flood(&[a, b], &["acme", "other"]).await.0, 2);
    assert!(series(a, "admit_fallbacks_total").await > 0 && series(b, "admit_limit").await == 1);

    redis.restart();
    for replica in [a, b] {
        until(async || {
            assert_eq!(text(send(replica, "GET /work", "acme").await).await, "done");
            series(replica, "admit_limit").await == 3
        })
        .await;
    }
    assert_eq!(vendor.flood(&[a, b], &["acme", "other"]).await.0, 3);
}

#[tokio::test]
async fn a_tenant_with_one_request_does_not_wait_behind_the_backlog_of_another() {
    let redis = Server::start();
    for scope in [String::new(), format!("--redis={}", redis.url())] {
        let ((arrived, mut arrivals), (open, opened)) =
            (mpsc::unbounded_channel(), watch::channel(false));
        let work = async move |headers: HeaderMap| {
            arrived.send(headers["x-tenant"].clone()).unwrap();
            drop(opened.clone().wait_for(|&open| open).await);
        };
        let vendor = serve(Router::new().fallback(work)).await;
        let options = format!("--limit=1 --per-tenant=9 --wait-ms=600000 {scope}");
        let (_child, replica) = start_replica(vendor, &options).await;
        let mut requests = JoinSet::new();
        requests.spawn(send(replica, "GET /work", "acme"));
        arrivals.recv().await.unwrap();
        for (ahead, tenant) in (0..).zip(["acme", "acme", "acme", "acme", "other"]) {
            requests.spawn(send(replica, "GET /work", tenant));
            until(async || series(replica, "admit_waiting").await == ahead + 1).await;
        }
        open.send_replace(true);
        requests.join_all().await;
        let order = Vec::from_iter(std::iter::from_fn(|| arrivals.try_recv().ok()));
        assert!(order[..2].iter().any(|tenant| tenant == "other"), "{scope}: {order:?}");
    }
}

#[tokio::test]
async fn a_429_from_the_vendor_pauses_every_replica() {
    let (redis, refuse) =
        (Server::start(), async || (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "200")]));
    let (vendor, option) =
        (serve(Router::new().fallback(refuse)).await, format!("--redis={}", redis.url()));
    let ((_a, a), (_b, b)) =
        (start_replica(vendor, &option).await, start_replica(vendor, &option).await);
    let (_alone, alone) = start_replica(vendor, "").await;
    for (first, second) in [(a, b), (alone, alone)] {
        assert_eq!(send(first, "GET /work", "acme").await.status(), 429);
        let response = send(second, "GET /work", "other").await;
        assert_eq!(response.status(), 503);
        let left: u64 = response.headers()["retry-after"].to_str().unwrap().parse().unwrap();
        assert!((100..=200).contains(&left), "{left}");
    }
}
