//! The rounds, for any Rust client and for the Node.js peer.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use admit_bench::Result;
use admit_redis::ClusterGate;
use distributed_lock_core::{DistributedSemaphore, LockHandle, SemaphoreProvider};
use distributed_lock_redis::{RedisDistributedSemaphore, RedisLockProvider};
use futures_util::future::join_all;
use tokio::time::sleep;

pub(crate) const JOBS: usize = 40;
pub(crate) const NOISY: usize = 1000;

/// One connection to a semaphore.
pub(crate) trait Client: Sized {
    type Permit;
    async fn connect(url: &str, limit: u32) -> Result<Self>;
    async fn take(&self) -> Self::Permit;
    async fn give_back(permit: Self::Permit);

    /// A semaphore that has no keys ignores the tenant.
    async fn take_for(&self, _tenant: &str) -> Self::Permit {
        self.take().await
    }
}

impl Client for ClusterGate {
    type Permit = admit_redis::Permit;

    async fn connect(url: &str, limit: u32) -> Result<Self> {
        Ok(Self::builder(format!("limit-{limit}")).limit(limit as usize).connect(url).await?)
    }

    async fn take(&self) -> Self::Permit {
        self.acquire().await.expect("a permit")
    }

    async fn take_for(&self, tenant: &str) -> Self::Permit {
        self.acquire_for(tenant).await.expect("a permit")
    }

    async fn give_back(permit: Self::Permit) {
        permit.release().await.expect("a release");
    }
}

impl Client for RedisDistributedSemaphore {
    type Permit = <Self as DistributedSemaphore>::Handle;

    async fn connect(url: &str, limit: u32) -> Result<Self> {
        Ok(RedisLockProvider::new(url).await?.create_semaphore(&format!("limit-{limit}"), limit))
    }

    async fn take(&self) -> Self::Permit {
        self.acquire(None).await.expect("a permit")
    }

    async fn give_back(permit: Self::Permit) {
        permit.release().await.expect("a release");
    }
}

/// The nanoseconds for each call of `operation`.
pub(crate) async fn repeat(count: u32, mut operation: impl AsyncFnMut()) -> f64 {
    let start = Instant::now();
    for _ in 0..count {
        operation().await;
    }
    (start.elapsed() / count).as_nanos() as f64
}

/// The nanoseconds from each release by one client to the other's admission. The waits differ, so
/// that a client that polls is caught at every phase.
pub(crate) async fn hand_offs<C: Client>([first, second]: &[C; 2], count: u64) -> Vec<f64> {
    let mut times = Vec::new();
    for n in 0..count {
        let held = first.take().await;
        let release = async {
            sleep(Duration::from_millis(2 + n % 20)).await;
            (Instant::now(), C::give_back(held).await)
        };
        let ((permit, acquired), (released, ())) =
            tokio::join!(async { (second.take().await, Instant::now()) }, release);
        times.push((acquired - released).as_nanos() as f64);
        C::give_back(permit).await;
    }
    times
}

/// When each client's job of 100 ms starts, if they arrive 4 ms apart.
pub(crate) async fn jobs<C: Client>(clients: &[C]) -> Vec<f64> {
    let begin = Instant::now();
    let job = async |(client, n): (&C, u64)| {
        sleep(Duration::from_millis(4 * n)).await;
        let (permit, start) = (client.take().await, begin.elapsed());
        sleep(Duration::from_millis(100)).await;
        C::give_back(permit).await;
        start.as_nanos() as f64
    };
    join_all(clients.iter().zip(0..).map(job)).await
}

/// The nanoseconds that one job waits, if it comes 100 ms after another tenant's many jobs of 10
/// ms.
pub(crate) async fn quiet_wait<C: Client>(client: &C) -> f64 {
    let job = async |tenant: &str, delay: u64| {
        sleep(Duration::from_millis(delay)).await;
        let start = Instant::now();
        let (permit, wait) = (client.take_for(tenant).await, start.elapsed());
        sleep(Duration::from_millis(10)).await;
        C::give_back(permit).await;
        wait.as_nanos() as f64
    };
    tokio::join!(job("quiet", 100), join_all((0..NOISY).map(|_| job("noisy", 0)))).0
}

/// `bench/node/peer.js`, which ends when its input does.
pub(crate) struct Node(Child);

impl Node {
    pub(crate) fn start(url: &str) -> Result<Self> {
        let mut command = Command::new("node");
        command.args([concat!(env!("CARGO_MANIFEST_DIR"), "/node/peer.js"), url]);
        let mut node = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
        node.round("pairs 1");
        Ok(node)
    }

    pub(crate) fn round(&mut self, words: &str) -> Vec<f64> {
        let mut line = String::new();
        writeln!(self.0.stdin.as_mut().expect("a pipe"), "{words}").expect("node runs");
        BufReader::new(self.0.stdout.as_mut().expect("a pipe"))
            .read_line(&mut line)
            .expect("node runs");
        line.split_whitespace().map(|word| word.parse().expect("a number")).collect()
    }
}
