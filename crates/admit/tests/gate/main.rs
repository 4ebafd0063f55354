//! The gate, through its public interface.

mod adaptive;
mod allocation;
mod executors;
#[cfg(feature = "tokio")]
mod fair_shares;
mod foreign_code;
mod keys;
mod ledger;
mod ledger_model;
mod limits;
mod order;
mod shutdown;
mod stress;
mod support;
#[cfg(feature = "tokio")]
mod tokio_time;
mod traits;
mod watching;
