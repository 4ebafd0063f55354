//! A database cap that operators turn.
//!
//! A flag is applied again every 5 s, between 1 and a ceiling. Callers wait 1 s in order and are
//! then shed. The permit lives inside the transaction.

use std::time::Duration;

use admit::{ConfigError, Gate, Permit, Refusal};
use tokio::{sync::watch, task::JoinSet, time::sleep};

struct Database {
    gate: Gate,
}

/// Commit, rollback, an early return and a panic all give the permit back.
struct Transaction {
    _permit: Permit<'static>,
}

impl Database {
    fn open(flag: watch::Receiver<usize>) -> Result<Self, ConfigError> {
        let gate = Gate::builder(1).name("db").floor(1).ceiling(64).build()?;
        gate.set_limit(*flag.borrow());
        let turned = gate.clone();
        tokio::spawn(async move {
            while !turned.is_closed() {
                sleep(Duration::from_secs(5)).await;
                // The same value again does nothing, and a wild one is clamped.
                turned.set_limit(*flag.borrow());
            }
        });
        Ok(Self { gate })
    }

    async fn begin(&self) -> Result<Transaction, Refusal> {
        let permit = self.gate.acquire().timeout(Duration::from_secs(1)).await?;
        Ok(Transaction { _permit: permit.into_owned() })
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.gate.close();
    }
}

/// Starts `callers` at once, each with a query of 400 ms. Returns who was served, in order.
async fn rush(database: &std::sync::Arc<Database>, callers: usize) -> Vec<usize> {
    let mut tasks = JoinSet::new();
    for caller in 0..callers {
        let database = database.clone();
        tasks.spawn(async move {
            let _transaction = database.begin().await.ok()?;
            sleep(Duration::from_millis(400)).await;
            Some(caller)
        });
    }
    tasks.join_all().await.into_iter().flatten().collect()
}

#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn main() -> Result<(), ConfigError> {
    let (operator, flag) = watch::channel(2);
    let database = Database::open(flag)?.into();
    for value in [2, 0, 1000] {
        operator.send_replace(value);
        sleep(Duration::from_secs(6)).await;
        let served = rush(&database, 20).await.len();
        println!("flag {value}: limit {}, served {served} of 20", database.gate.limit());
    }
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn callers_are_served_in_order_for_a_second_under_the_clamped_flag() {
    let (operator, flag) = watch::channel(0);
    let database = Database::open(flag).unwrap().into();
    assert_eq!(rush(&database, 9).await, [0, 1, 2]);
    assert_eq!(database.gate.stats().refused(admit::Reason::TimedOut), 6);

    operator.send_replace(1000);
    assert_eq!(database.gate.limit(), 1);
    sleep(Duration::from_secs(5)).await;
    assert_eq!(rush(&database, 200).await.len(), 3 * 64);
    assert_eq!(database.gate.stats().in_use, 0);
}
