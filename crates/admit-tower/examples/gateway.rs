//! A gateway to a vendor's API, with a cap for each tenant and a limit for the vendor.
//!
//! Tenants that wait take turns, and a 429 from the vendor pauses all of them for as long as it
//! asks.
//!
//! The vendor's limit is kept in this process. With `--redis`, all replicas share it.
//!
//! ```text
//! cargo run --example server &      # stands in for the vendor
//! cargo run --example gateway -- --redis redis://127.0.0.1:6379
//! curl -H 'x-tenant: acme' 127.0.0.1:4000/work
//! curl 127.0.0.1:4000/metrics
//! ```

use std::{net::Ipv4Addr, time::Duration};

use admit::{AnyGate, Gate};
use admit_redis::ClusterGate;
use admit_tower::HttpLayer;
use axum::{
    BoxError, Router,
    body::Body,
    extract::Request,
    http::{HeaderMap, StatusCode, Uri, header::RETRY_AFTER, request::Parts, uri::Authority},
    routing::get,
};
use clap::Parser;
use hyper_util::{client::legacy::Client, rt::TokioExecutor};
use metrics_exporter_prometheus::PrometheusBuilder;

#[derive(Parser)]
struct Options {
    /// The port for requests; 0 picks a free one
    #[arg(long, default_value_t = 4000)]
    port: u16,
    /// The vendor's host and port
    #[arg(long, default_value = "127.0.0.1:3000")]
    vendor: Authority,
    /// The most requests that the vendor may have in progress
    #[arg(long, default_value_t = 8)]
    limit: usize,
    /// The most that one tenant may have in progress at this replica
    #[arg(long, default_value_t = 4)]
    per_tenant: usize,
    /// The longest that a request waits, in milliseconds
    #[arg(long, default_value_t = 1000)]
    wait_ms: u64,
    /// Share the vendor's limit with the other replicas, on this server
    #[arg(long, value_name = "URL")]
    redis: Option<String>,
    /// This replica's own limit while Redis is down
    #[arg(long, default_value_t = 2)]
    fallback: usize,
}

/// The longest pause that the vendor can ask for.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The vendor's limit. This is all that differs between one process and a fleet.
#[derive(Clone)]
struct Vendor {
    /// It has the whole limit, or else this replica's part while Redis is down. It has keys, and so
    /// is fair.
    local: Gate<String>,
    fleet: Option<ClusterGate>,
}

impl Vendor {
    fn new(options: &Options) -> Result<Self, BoxError> {
        // The builder declares its settings, so a deploy with another `--limit` changes the limit.
        let builder = ClusterGate::builder("vendor").limit(options.limit).fair(true);
        let fleet = options.redis.as_ref().map(|url| builder.connect_lazy(url)).transpose()?;
        let limit = if fleet.is_some() { options.fallback } else { options.limit };
        Ok(Self { local: Gate::builder(limit).per_key(admit::UNLIMITED).build()?, fleet })
    }

    fn gate(&self) -> AnyGate {
        match self.fleet.clone() {
            Some(fleet) => AnyGate::from(fleet).or_if_unavailable(self.local.clone()),
            None => self.local.clone().into(),
        }
    }

    /// Pauses if the vendor asks for that. Of several pauses, the one that ends last stands.
    async fn obey(&self, status: StatusCode, headers: &HeaderMap) {
        let seconds = headers.get(RETRY_AFTER).and_then(|text| text.to_str().ok()?.parse().ok());
        let Some(seconds) = seconds.filter(|_| status == StatusCode::TOO_MANY_REQUESTS) else {
            return;
        };
        let length = Duration::from_secs(seconds).min(LONGEST_PAUSE);
        self.local.pause_for(length);
        if let Some(fleet) = &self.fleet
            && let Err(failure) = fleet.pause_for(length).await
        {
            eprintln!("gateway: only this replica is paused: {failure}");
        }
    }
}

/// A real gateway would take the tenant from its authentication, not on the caller's word.
fn tenant(head: &Parts) -> String {
    let header = head.headers.get("x-tenant");
    header.map(|name| String::from_utf8_lossy(name.as_bytes()).into()).unwrap_or_default()
}

async fn serve(options: Options) -> Result<(), BoxError> {
    let metrics = PrometheusBuilder::new().install_recorder()?;
    // The tenant's cap comes first, so that a tenant at its cap holds none of the vendor's units.
    let tenants: Gate<String> = Gate::builder(1000).per_key(options.per_tenant).build()?;
    let vendor = Vendor::new(&options)?;
    let gate = AnyGate::from(tenants).and(vendor.gate().metrics("vendor"));

    let client = Client::builder(TokioExecutor::new()).build_http();
    let forward = async move |mut request: Request| {
        let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
        let uri = Uri::builder().scheme("http").authority(options.vendor).path_and_query(path);
        *request.uri_mut() = uri.build().map_err(|_| StatusCode::BAD_REQUEST)?;
        let response = client.request(request).await.map_err(|_| StatusCode::BAD_GATEWAY)?;
        vendor.obey(response.status(), response.headers()).await;
        Ok::<_, StatusCode>(response.map(Body::new))
    };
    let app = Router::new()
        .fallback(forward)
        .layer(HttpLayer::any_keyed(gate, tenant).timeout(Duration::from_millis(options.wait_ms)))
        .route("/metrics", get(async move || metrics.render()));

    let port = options.port;
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
    let listener = listener
        .map_err(|error| format!("cannot listen on port {port}: {error}; choose another"))?;
    println!("requests on {}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

#[tokio::main]
async fn main() {
    if let Err(error) = serve(Options::parse()).await {
        eprintln!("gateway: {error}");
        std::process::exit(1);
    }
}
