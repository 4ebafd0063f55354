//! The gate, through its public interface.

mod allocation;
mod executors;
mod foreign_code;
mod limits;
mod order;
mod shutdown;
mod stress;
mod support;
#[cfg(feature = "tokio")]
mod tokio_time;
mod traits;
