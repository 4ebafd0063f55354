//! A gateway that keeps all of a vendor's limits, together with its other replicas.

use std::{net::SocketAddr, time::Duration};

use admit::{Rate, SharedGate};
use axum::{
    Json, Router,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Response},
    routing::post,
};

use crate::vendor::{Client, Limits, Prompt, Reply, Result, Vendor, serve};

#[derive(Clone)]
struct Gateway {
    gate: SharedGate,
    vendor: Client,
    longest_wait: Duration,
}

pub(crate) async fn start_replicas(
    name: &str,
    address: &str,
    limits: Limits,
    vendor: &Vendor,
) -> Result<Vec<SocketAddr>> {
    let mut replicas = Vec::new();
    for _ in 0..4 {
        // Without pacing, a flood would spend a whole period's amount in its first moment, and a
        // quiet tenant would then have to wait until that has expired.
        let gate = admit_open::builder(name)
            .limit(limits.at_once)
            .rate(Rate::new(limits.requests, limits.period).paced())
            .rate(Rate::new(limits.tokens, limits.period).of("tokens").paced())
            .fair(true)
            .open(address)
            .await?;
        let gateway = Gateway { gate, vendor: vendor.client(), longest_wait: limits.period };
        replicas.push(serve(Router::new().route("/", post(complete)).with_state(gateway)).await?);
    }
    Ok(replicas)
}

async fn complete(State(gateway): State<Gateway>, Json(prompt): Json<Prompt>) -> Response {
    let request = gateway.gate.acquire_for(&prompt.tenant).cost("tokens", prompt.most_tokens);
    let permit = match request.timeout(gateway.longest_wait).await {
        Ok(permit) => permit,
        Err(error) => return (StatusCode::SERVICE_UNAVAILABLE, error.to_string()).into_response(),
    };
    match gateway.vendor.ask(&prompt).await {
        Ok(Reply::Completed(completion)) => {
            permit.settle("tokens", completion.tokens);
            Json(completion).into_response()
        }
        Ok(Reply::TooMany { retry_after }) => {
            permit.settle("tokens", 0);
            // If this fails, the next 429 tries again.
            let _ = gateway.gate.pause_for(retry_after).await;
            StatusCode::TOO_MANY_REQUESTS.into_response()
        }
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
