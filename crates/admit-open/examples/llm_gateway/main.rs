//! Four replicas of a gateway share the limits of a language-model vendor.
//!
//! ```text
//! cargo run -p admit-open --example llm_gateway -- redis://127.0.0.1:6379
//! ```
//!
//! `gateway.rs` is the part to copy. The vendor is a mock on loopback, whose minute lasts 6 s. One
//! tenant asks for three times what the vendor allows, and three are quiet. Each replica has a port
//! and a connection of its own, as it would in a process of its own.
//!
//! With `--vendor MILLISECONDS` in place of the address, only the vendor runs, so that you can try
//! another client on it. Its minute lasts that long. It prints its URL, and ends with its input.

mod gateway;
mod traffic;
mod vendor;

use std::{io, time::Duration};

use traffic::Tenant;
use vendor::{Limits, Result, Vendor};

#[tokio::main]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let address =
        arguments.next().ok_or("give the gate's address, such as redis://127.0.0.1:6379")?;
    if address == "--vendor" {
        let minute = arguments.next().ok_or("give the length of a minute in milliseconds")?;
        return run_vendor_alone(Duration::from_millis(minute.parse()?)).await;
    }
    let limits = Limits::per(Duration::from_secs(6));
    let vendor = Vendor::start(limits).await?;
    let replicas =
        gateway::start_replicas("llm-gateway-example", &address, limits, &vendor).await?;
    let tenants = Tenant::one_floods(limits);
    for served in traffic::run(&replicas, &tenants, 4 * limits.period).await {
        println!("{served}");
    }
    println!("{}", vendor.report());
    Ok(())
}

async fn run_vendor_alone(minute: Duration) -> Result<()> {
    let vendor = Vendor::start(Limits::per(minute)).await?;
    println!("http://{}/", vendor.address);
    tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    println!("{}", vendor.report());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the flood against a vendor whose real limit of tokens is this share of the stated one.
    async fn flood(percent: u64) -> (vendor::Report, Vec<traffic::Served>, bool) {
        let (server, limits) =
            (admit_testkit::Server::start(), Limits::per(Duration::from_secs(2)));
        let vendor = Vendor::start(Limits { tokens: limits.tokens * percent / 100, ..limits })
            .await
            .unwrap();
        let replicas = gateway::start_replicas("g", &server.url(), limits, &vendor).await.unwrap();
        let gate = admit_open::builder("g").open(server.url()).await.unwrap();
        let (tenants, mut was_paused) = (Tenant::one_floods(limits), false);
        let mut traffic = std::pin::pin!(traffic::run(&replicas, &tenants, 2 * limits.period));
        loop {
            tokio::select! {
                served = &mut traffic => return (vendor.report(), served, was_paused),
                () = tokio::time::sleep(Duration::from_millis(20)) => {
                    was_paused |= gate.glance().await.unwrap().paused;
                }
            }
        }
    }

    #[tokio::test]
    async fn the_flood_is_held_back_and_the_quiet_tenants_are_served() {
        let (report, served, _) = flood(110).await;
        assert_eq!(report.rejected, 0);
        assert!(served[0].served < served[0].sent / 2 && served[0].served > 0, "{}", served[0]);
        assert!(served[1..].iter().all(|quiet| quiet.served == quiet.sent));
    }

    #[tokio::test]
    async fn a_429_pauses_every_replica() {
        let (report, _, was_paused) = flood(30).await;
        assert!(was_paused && (1..40).contains(&report.rejected), "{report}");
    }
}
