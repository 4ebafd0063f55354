//! The scripts, and what goes to and from them.

mod budget;
mod operation;
mod report;
mod stored;

use std::{sync::OnceLock, time::Duration};

use admit::fork::PerProcess;
use redis::Script;

pub(crate) use self::{
    operation::{Control, Declared, Description, Ending, Extent, Mode, Operation},
    report::{Answer, Reading, Record, Report, failure},
    stored::{Stored, check_bounds},
};

macro_rules! script {
    ($($file:literal),*) => { concat!($(include_str!(concat!("lua/", $file, ".lua"))),*) };
}

pub(crate) const GATE: &str =
    script!("header", "short", "store", "reading", "rates", "order", "queue", "operations");
/// Stands in for [`GATE`] while the gate has an older format.
pub(crate) const MIGRATE: &str = script!("header", "store", "reading", "migrate");
pub(crate) const CHECK: &str = script!("check");
pub(crate) const REMOVE: &str = script!("remove");

/// The name of [`GATE`] in a server's cache.
pub(crate) fn gate_sha() -> &'static str {
    // A child of `fork` would wait for ever on a `OnceLock` that its parent was filling.
    static SHA: PerProcess<OnceLock<String>> = PerProcess::new();
    SHA.get().get_or_init(|| Script::new(GATE).get_hash().into())
}

/// A gate's keys, and then those that only formats 1 and 2 have.
pub(crate) type Keys = [String; 11];
/// How many of them a gate has now.
pub(crate) const CURRENT_KEYS: usize = 6;

/// The braces put all of a gate's keys and channels on one shard.
pub(crate) fn keys(name: &str) -> Keys {
    [
        "gate", "tickets", "leases", "usage", "index", "spent", "granted", "line", "ready",
        "turns", "shed",
    ]
    .map(|part| format!("admit:{{{name}}}:{part}"))
}

pub(crate) fn channel(name: &str, client: &str) -> String {
    format!("admit:{{{name}}}:wake:{client}")
}

/// The operations of one script call.
#[derive(Debug)]
pub(crate) struct Batch {
    pub(crate) operations: Vec<Operation>,
    /// The newest settings that the handle has. A reply leaves them out if they still stand.
    pub(crate) known: Option<Stored>,
    /// Whether the script should make the gate from those, if it finds none or an older one.
    pub(crate) restores: bool,
    /// How long to wait for the reply.
    pub(crate) timeout: Duration,
}

impl Batch {
    pub(crate) fn is_remove(&self) -> bool {
        self.operations.first().is_some_and(Operation::is_remove)
    }
}
