//! Webhooks from many tenants: a cap for the instance, and one for each adapter and tenant.
//!
//! Shutdown is close, cancel the work, drain for a bounded time, then tear down.

use std::time::Duration;

use admit::{ConfigError, DrainError, Gate, Refusal};
use tokio::{sync::watch, time::sleep};

/// An adapter and a tenant. The empty tenant is a tenant like any other.
type Source = (&'static str, String);

struct Receiver {
    gate: Gate<Source>,
    cancel: watch::Sender<bool>,
}

impl Receiver {
    fn new() -> Result<Self, ConfigError> {
        Ok(Self { gate: Gate::builder(5).per_key(2).build()?, cancel: watch::Sender::new(false) })
    }

    /// Starts the work, or says at once why the sender must try again. Once cancelled, the work
    /// takes `cleanup` to stop.
    fn accept(
        &self,
        adapter: &'static str,
        tenant: &str,
        cleanup: Duration,
    ) -> Result<(), Refusal> {
        let permit = self.gate.acquire_for((adapter, tenant.to_owned())).now()?.into_owned();
        let mut cancel = self.cancel.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                () = sleep(Duration::from_secs(60)) => {}
                _ = async { cancel.wait_for(|&cancelled| cancelled).await.is_ok() } => {
                    sleep(cleanup).await;
                }
            }
            drop(permit);
        });
        Ok(())
    }

    async fn shut_down(&self) -> Result<(), DrainError> {
        self.gate.close();
        self.cancel.send_replace(true);
        self.gate.drained().timeout(Duration::from_secs(10)).await
    }
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let receiver = Receiver::new()?;
    for tenant in ["acme", "acme", "acme", "", "", "globex", "initech"] {
        match receiver.accept("chat", tenant, Duration::from_secs(1)) {
            Ok(()) => println!("{tenant:?}: accepted"),
            Err(refusal) => println!("{tenant:?}: {refusal}"),
        }
    }
    receiver.shut_down().await?;
    println!("drained, safe to tear down: {}", receiver.gate.stats());
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn both_caps_hold_and_shutdown_is_bounded() {
    use admit::Reason::*;
    let receiver = Receiver::new().unwrap();
    let accept = |adapter, tenant, cleanup| {
        receiver.accept(adapter, tenant, Duration::from_secs(cleanup)).err().map(|r| r.reason())
    };
    assert_eq!([(); 3].map(|()| accept("chat", "", 1)), [None, None, Some(KeyFull)]);
    assert_eq!([(); 2].map(|()| accept("mail", "", 1)), [None, None]);
    assert_eq!([(); 2].map(|()| accept("chat", "stuck", 30)), [None, Some(Full)]);

    let start = tokio::time::Instant::now();
    assert_eq!(receiver.shut_down().await.unwrap_err().in_use(), 1);
    assert_eq!(start.elapsed(), Duration::from_secs(10));
    assert_eq!(accept("chat", "late", 1), Some(Closed));
    assert_eq!(receiver.gate.key_stats()[0].key, ("chat", "stuck".into()));
}
