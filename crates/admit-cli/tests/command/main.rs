//! The `admit` command, as real processes.

mod containers;
mod crashes;
mod declaring;
mod exceptions;
mod faults;
mod hints;
mod holding;
mod jobs;
mod leases;
mod messages;
mod nesting;
mod operating;
mod order;
mod pausing;
mod rates;
mod recipes;
mod safety;
mod slots;
mod stopping;
mod storage;
mod support;
mod upgrading;
