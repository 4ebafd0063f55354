//! A store of your own: a shared gate that lives in this process's memory.
//!
//! A real store would keep the state of `store.rs` in a database, and make each update a
//! transaction. Run it with `cargo run --example memory_store --features conformance`.

mod store;

use admit::{SharedGate, scope::Error};

use self::store::MemoryStore;

fn main() -> Result<(), Error> {
    let gate = SharedGate::new(MemoryStore::new("gpus", 2));
    gate.set_slots(["gpu0", "gpu1"]).blocking()?;
    let permit = gate.acquire().label("training").blocking()?;
    println!("running on {}; {}", permit.slots()[0], gate.stats().blocking()?);
    Ok(())
}

#[test]
fn the_store_conforms() {
    admit::scope::conformance::check(|name| MemoryStore::new(name, 1));
}
