//! Telling whether two handles lead to one gate.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use crate::{Gate, local::engine::Engine};

/// Equal for all handles to one gate, within this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GateId(Origin);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Origin {
    /// Of an in-process gate. Its permits keep that address in use.
    Address(usize),
    /// The hash of a store's own id.
    Name(u64),
    Serial(u64),
}

impl GateId {
    /// The id of an in-process gate.
    pub fn of<K>(gate: &Gate<K>) -> Self {
        Self::at(&gate.engine)
    }

    pub(super) fn at(engine: &Arc<Engine>) -> Self {
        Self(Origin::Address(Arc::as_ptr(engine).addr()))
    }

    pub(super) fn named(name: &str) -> Self {
        Self(Origin::Name(BuildHasherDefault::<DefaultHasher>::new().hash_one(name)))
    }

    pub(super) fn unique() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        // Relaxed: it only has to be unique.
        Self(Origin::Serial(NEXT.fetch_add(1, Relaxed)))
    }
}
