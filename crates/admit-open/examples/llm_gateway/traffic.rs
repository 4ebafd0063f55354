//! Tenants that send requests at random times, whether or not their earlier ones have been
//! answered.

use std::{fmt, net::SocketAddr, time::Duration};

use tokio::{task::JoinSet, time::Instant};

use crate::vendor::{Client, Limits, Prompt, Reply};

#[derive(Clone)]
pub(crate) struct Tenant {
    pub(crate) name: &'static str,
    pub(crate) most_tokens: u64,
    /// The mean time between two requests.
    pub(crate) gap: Duration,
}

/// What became of one tenant's requests.
pub(crate) struct Served {
    pub(crate) name: &'static str,
    pub(crate) sent: usize,
    pub(crate) served: usize,
    /// The tokens of the calls that began while the tenants were still sending.
    pub(crate) tokens: u64,
    /// For each that was served, the time that the vendor did not take.
    pub(crate) waits: Vec<Duration>,
}

impl Tenant {
    /// One that asks for `share` of the vendor's tokens.
    pub(crate) fn asking_for(
        name: &'static str,
        share: f64,
        most_tokens: u64,
        limits: Limits,
    ) -> Self {
        let gap = limits.period.mul_f64(most_tokens as f64 / limits.tokens as f64 / share);
        Self { name, most_tokens, gap }
    }

    pub(crate) fn one_floods(limits: Limits) -> Vec<Self> {
        let shares = [("flood", 3.0), ("quiet-1", 0.07), ("quiet-2", 0.07), ("quiet-3", 0.07)];
        shares.map(|(name, share)| Self::asking_for(name, share, 400, limits)).into()
    }

    async fn send(self, replicas: Vec<Client>, seed: u64, length: Duration) -> Served {
        let (mut random, mut requests) = (fastrand::Rng::with_seed(seed), JoinSet::new());
        let (mut next, end) = (Instant::now(), Instant::now() + length);
        while next < end {
            tokio::time::sleep_until(next).await;
            let replica = replicas[random.usize(..replicas.len())].clone();
            let prompt = Prompt { tenant: self.name.into(), most_tokens: self.most_tokens };
            requests.spawn(async move {
                let Ok(Reply::Completed(answer)) = replica.ask(&prompt).await else { return None };
                let began = Instant::now() - answer.took;
                Some((
                    if began < end { answer.tokens } else { 0 },
                    began.saturating_duration_since(next),
                ))
            });
            next += self.gap.mul_f64(-(1.0 - random.f64()).ln());
        }
        let sent = requests.len();
        let (tokens, waits): (Vec<u64>, Vec<_>) =
            requests.join_all().await.into_iter().flatten().unzip();
        Served { name: self.name, sent, served: waits.len(), tokens: tokens.iter().sum(), waits }
    }
}

pub(crate) async fn run(
    replicas: &[SocketAddr],
    tenants: &[Tenant],
    length: Duration,
) -> Vec<Served> {
    let replicas = Vec::from_iter(replicas.iter().copied().map(Client::new));
    let start = |(seed, tenant): (u64, &Tenant)| {
        tokio::spawn(tenant.clone().send(replicas.clone(), seed, length))
    };
    let mut all = Vec::new();
    for tenant in Vec::from_iter((0..).zip(tenants).map(start)) {
        all.push(tenant.await.expect("a tenant does not panic"));
    }
    all
}

impl fmt::Display for Served {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, sent, served, tokens, waits } = self;
        let longest = waits.iter().max().copied().unwrap_or_default();
        write!(f, "{name}: {served} of {sent} served, {tokens} tokens, longest wait {longest:.2?}")
    }
}
