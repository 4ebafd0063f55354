//! The `admit` command, as real processes.

mod crashes;
mod faults;
mod jobs;
mod leases;
mod operating;
mod support;
