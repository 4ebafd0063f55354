//! The cluster gate against real servers. The scenarios that all scopes share are in `admit-cli`.

mod any;
mod connecting;
mod exceptions;
mod history;
mod leases;
mod migration;
mod model;
mod outages;
mod pauses;
mod rates;
mod recovery;
mod resharding;
mod restoring;
mod storage;
mod support;
#[cfg(feature = "ring")]
mod tls;
mod topologies;
