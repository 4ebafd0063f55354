//! The map from a user's keys to their units, or to their lanes in the machine.
//!
//! A permit has no key type, so the shared state cannot have one. The table is stored as `dyn Any`,
//! and functions that were made for its type serve a permit.

use std::{any::Any, hash::Hash};

use hashbrown::HashTable;

use crate::{
    KeySettings,
    machine::{Claim, KeyHash, LaneId, Machine},
    util::{Batch, Id},
};

/// The capacity below which a table is not worth shrinking.
const SMALL_TABLE: usize = 32;

/// What a gate's key must be. Every type that meets the bounds has it.
///
/// ```
/// use admit::{Gate, Key};
///
/// fn has_room<K: Key>(gate: &Gate<K>, key: K) -> bool {
///     gate.acquire_for(key).now().is_ok()
/// }
/// assert!(has_room(&Gate::builder(8).per_key(2).build()?, ("email", 17)));
/// # Ok::<(), admit::ConfigError>(())
/// ```
pub trait Key: Hash + Eq + Clone + Send + Sync + 'static {}

impl<K: Hash + Eq + Clone + Send + Sync + 'static> Key for K {}

/// One key's part in a gate, from [`Gate::key_stats`](crate::Gate::key_stats).
///
/// ```
/// let gate = admit::Gate::builder(8).per_key(4).build()?;
/// let permit = gate.acquire_for("acme").weight(3).now()?;
///
/// let stats = gate.key_stats();
/// assert_eq!((stats[0].key, stats[0].in_use, stats[0].waiting), ("acme", 3, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct KeyStats<K> {
    /// The key.
    pub key: K,
    /// Units held by its permits and uncollected grants.
    pub in_use: usize,
    /// Its requests in the queue that have no grant.
    pub waiting: usize,
}

struct Entry<K> {
    key: K,
    /// The key's hash, and the flags below.
    tag: u64,
    /// The key's lane if it has one, and otherwise its units.
    value: usize,
}

const HAS_LANE: u64 = 1;
/// Permits that name a key by this hash mean this entry. Of keys that share a hash, at most one has
/// it.
const OWNS_HASH: u64 = 2;

impl<K> Entry<K> {
    #[inline(always)]
    fn hash(&self) -> KeyHash {
        KeyHash::new(self.tag)
    }

    #[inline(always)]
    fn owns(&self, hash: KeyHash) -> bool {
        self.tag & !HAS_LANE == hash.bits() | OWNS_HASH
    }

    #[inline(always)]
    fn lane(&self) -> LaneId {
        Id::from_bits(self.value as u32).filter(|_| self.tag & HAS_LANE != 0)
    }

    /// From here on the machine counts its units, until it is idle.
    #[inline(always)]
    fn lane_or_open(&mut self, machine: &mut Machine) -> LaneId {
        if self.tag & HAS_LANE == 0 {
            self.value = Id::to_bits(machine.open_lane(self.hash(), self.value)) as usize;
            self.tag |= HAS_LANE;
        }
        self.lane()
    }
}

const KNOWN: &str = "the key of a holder is in the table";

/// A `HashTable<Entry<K>>`, under the gate's lock.
pub(crate) struct KeyTable(Box<dyn Any + Send>);

impl KeyTable {
    pub(crate) fn new<K: Key>() -> Self {
        Self(Box::new(HashTable::<Entry<K>>::new()))
    }

    #[inline]
    fn entries<K: Key>(&mut self) -> &mut HashTable<Entry<K>> {
        self.0.downcast_mut().expect("a gate's table has its type of key")
    }

    /// Admits a request for a key that has no lane, if there is nothing to decide. The key is taken
    /// only if it is new.
    #[inline(always)]
    pub(crate) fn admit<K: Key>(
        &mut self,
        machine: &mut Machine,
        hash: KeyHash,
        key: &mut Option<K>,
        weight: usize,
    ) -> bool {
        let table = self.entries::<K>();
        match table.find_mut(hash.for_table(), |entry| entry.hash() == hash) {
            Some(entry) => {
                let is_admitted = entry.tag & HAS_LANE == 0
                    && Some(&entry.key) == key.as_ref()
                    && machine.admit_without_lane(weight, entry.value);
                entry.value += if is_admitted { weight } else { 0 };
                is_admitted
            }
            None => {
                let Some(key) = key.take_if(|_| machine.admit_without_lane(weight, 0)) else {
                    return false;
                };
                let entry = Entry { key, tag: hash.bits() | OWNS_HASH, value: weight };
                table.insert_unique(hash.for_table(), entry, |entry| entry.hash().for_table());
                true
            }
        }
    }

    /// Releases units that were [admitted](Self::admit) here. It returns their key if that is now
    /// idle, to be dropped once the lock is released.
    #[inline(always)]
    pub(crate) fn release<K: Key>(
        &mut self,
        machine: &mut Machine,
        hash: KeyHash,
        weight: usize,
    ) -> Option<K> {
        let table = self.entries::<K>();
        let mut entry =
            table.find_entry(hash.for_table(), |entry| entry.owns(hash)).ok().expect(KNOWN);
        if let lane @ Some(_) = entry.get().lane() {
            machine.release(Claim::new(weight, lane, false));
            return None;
        }
        entry.get_mut().value -= weight;
        let key = (entry.get().value == 0).then(|| entry.remove().0.key);
        machine.release_without_lane(weight, key.is_some());
        key.inspect(|_| shrink(table))
    }

    /// The lane of a key, if it has one.
    #[inline(always)]
    pub(crate) fn lane_of<K: Key>(&mut self, hash: KeyHash, key: &K) -> Option<Id> {
        self.entries::<K>().find(hash.for_table(), |entry| entry.key == *key)?.lane()
    }

    /// The lane of a key that a permit names by its hash.
    pub(crate) fn lane_of_hash<K: Key>(&mut self, machine: &mut Machine, hash: KeyHash) -> LaneId {
        self.entries::<K>()
            .find_mut(hash.for_table(), |entry| entry.owns(hash))
            .expect(KNOWN)
            .lane_or_open(machine)
    }

    /// Returns the key's lane, and whether the key is new. It is taken only if it is.
    #[inline(always)]
    pub(crate) fn find_or_open<K: Key>(
        &mut self,
        machine: &mut Machine,
        hash: KeyHash,
        key: &mut Option<K>,
    ) -> (LaneId, bool) {
        let table = self.entries::<K>();
        if let Some(entry) =
            table.find_mut(hash.for_table(), |entry| Some(&entry.key) == key.as_ref())
        {
            return (entry.lane_or_open(machine), false);
        }
        let mut entry =
            Entry { key: key.take().expect("it was just hashed"), tag: hash.bits(), value: 0 };
        let lane = entry.lane_or_open(machine);
        table.insert_unique(hash.for_table(), entry, |entry| entry.hash().for_table());
        (lane, true)
    }

    /// Forgets the idle keys that have a lane, and returns them to be dropped once the lock is
    /// released.
    #[inline(always)]
    pub(crate) fn sweep<K: Key>(&mut self, machine: &mut Machine) -> Batch<K> {
        let (table, mut forgotten) = (self.entries::<K>(), Batch::default());
        machine.sweep_lanes(|lane, hash| {
            if let Ok(entry) = table.find_entry(hash.for_table(), |entry| entry.lane() == lane) {
                let key = entry.remove().0.key;
                if std::mem::needs_drop::<K>() {
                    forgotten.push(key);
                }
            }
        });
        shrink(table);
        forgotten
    }

    /// Adds each key that has settings of its own to `all`.
    pub(crate) fn read_settings<K: Key>(
        &mut self,
        machine: &Machine,
        all: &mut Vec<KeySettings<K>>,
    ) {
        for entry in self.entries::<K>().iter().filter(|entry| entry.lane().is_some()) {
            all.extend(machine.key_settings(entry.lane(), &entry.key));
        }
    }

    /// Adds each key that has a holder or a waiter to `all`.
    pub(crate) fn read_stats<K: Key>(&mut self, machine: &Machine, all: &mut Vec<KeyStats<K>>) {
        for entry in self.entries::<K>() {
            let stats =
                entry.lane().map_or(Some((entry.value, 0)), |lane| machine.lane_stats(Some(lane)));
            if let Some((in_use, waiting)) = stats {
                all.push(KeyStats { key: entry.key.clone(), in_use, waiting });
            }
        }
    }
}

#[inline(always)]
fn shrink<K>(table: &mut HashTable<Entry<K>>) {
    if table.num_buckets() > SMALL_TABLE.max(table.len() * 8) {
        table.shrink_to(table.len() * 2, |entry| entry.hash().for_table());
    }
}
