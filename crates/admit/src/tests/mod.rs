//! The tests that need the inside of the crate. Here, every visit to the lock validates the
//! machine.

#[cfg(not(admit_loom))]
mod fast_path;
#[cfg(admit_loom)]
pub(crate) mod loom;
#[cfg(all(feature = "tokio", not(admit_loom)))]
mod model;
#[cfg(all(feature = "tokio", not(admit_loom)))]
mod operations;
#[cfg(all(feature = "tokio", not(admit_loom)))]
mod property;
