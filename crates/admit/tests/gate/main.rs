//! The gate, through its public interface.

mod adaptive;
mod allocation;
mod any;
mod exceptions;
mod executors;
#[cfg(feature = "tokio")]
mod fair_shares;
mod foreign_code;
mod keys;
mod ledger;
mod ledger_model;
mod limits;
#[cfg(feature = "metrics")]
mod metrics;
mod order;
mod pauses;
mod rate_text;
#[cfg(feature = "tokio")]
mod rates;
mod resizing;
mod shutdown;
mod stress;
mod support;
#[cfg(feature = "tokio")]
mod tokio_time;
mod traits;
mod watching;
