//! Seeded simulations of tenants that share a gate, on paused time.

use std::time::Duration;

use admit::{Gate, UNLIMITED};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

const SECONDS: f64 = 60.0;

/// Offers Poisson arrivals of jobs for a minute. Returns how many a second were served.
async fn tenant(gate: Gate<u64>, key: u64, per_second: f64, job: Duration) -> f64 {
    let (mut rng, mut jobs) = (fastrand::Rng::with_seed(key), JoinSet::new());
    let (start, mut at) = (Instant::now(), 0.0);
    while at < SECONDS {
        at -= (1.0 - rng.f64()).ln() / per_second;
        sleep_until(start + Duration::from_secs_f64(at)).await;
        let request = gate.acquire_for(key).timeout(Duration::from_secs(1)).into_owned();
        jobs.spawn(async move {
            let Ok(_permit) = request.await else { return 0.0 };
            let in_time = start.elapsed().as_secs_f64() < SECONDS;
            sleep(job).await;
            f64::from(in_time)
        });
    }
    jobs.join_all().await.iter().sum::<f64>() / SECONDS
}

/// What each tenant, given as arrivals a second and a job's milliseconds, is served a second.
async fn simulate(permits: usize, tenants: &[(f64, u64)]) -> Vec<f64> {
    let gate = Gate::builder(permits).per_key(UNLIMITED).build().unwrap();
    let run = |(key, &(rate, ms))| {
        tokio::spawn(tenant(gate.clone(), key, rate, Duration::from_millis(ms)))
    };
    let mut served = Vec::new();
    for tenant in (1..).zip(tenants).map(run).collect::<Vec<_>>() {
        served.push(tenant.await.unwrap());
    }
    println!("{tenants:?} were served {served:.1?} a second");
    served
}

#[tokio::test(start_paused = true)]
async fn quiet_tenants_get_what_they_offer_and_the_noisy_one_gets_the_rest() {
    let served = simulate(12, &[(150.0, 100), (50.0, 100), (10.0, 100)]).await;
    for (served, expected) in served.into_iter().zip([60.0, 50.0, 10.0]) {
        assert!((served - expected).abs() < 2.0, "{served} for {expected}");
    }
}

#[tokio::test(start_paused = true)]
async fn busy_tenants_hold_equal_numbers_of_permits_whatever_their_jobs_lengths() {
    let tenants = [(400.0, 20), (60.0, 200), (20.0, 1000)];
    for (served, (_, ms)) in simulate(12, &tenants).await.into_iter().zip(tenants) {
        let permits = served * ms as f64 / 1000.0;
        assert!((permits - 4.0).abs() < 0.2, "jobs of {ms} ms held {permits} permits");
    }
}
