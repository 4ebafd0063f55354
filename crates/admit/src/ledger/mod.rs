//! Slots that outlive the tasks that work in them.

mod reconcile;

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    error::Error,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

pub use self::reconcile::{Evidence, Report};
use crate::{
    Gate, Permit,
    local::engine::Engine,
    machine::Claim,
    util::sync::{Mutex, MutexGuard, lock},
};

/// Keeps one permit of a gate for each id, through several phases and owners.
///
/// A permit is *assigned* while a task works in it, and *parked* while it waits on the outside
/// world. It stays the same permit throughout. Nothing expires and nothing is stored: after a
/// restart,
/// [`reconcile`](Self::reconcile) rebuilds the ledger. Clones share one ledger, and dropping the
/// last one releases its permits.
///
/// ```
/// use admit::{Gate, Ledger};
///
/// let gate = Gate::new(3);
/// let ledger: Ledger<String, &str> = Ledger::new(&gate);
///
/// ledger.occupy("fix-login".into(), "build", gate.try_acquire()?)?;
/// ledger.assign("fix-login", "merge");
/// ledger.park("fix-login", "review");
/// assert_eq!((ledger.phase("fix-login"), gate.available()), (Some("review"), 2));
///
/// assert!(ledger.release("fix-login"));
/// assert!(!ledger.release("fix-login"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Ledger<Id, Phase> {
    inner: Arc<Inner<Id, Phase>>,
}

struct Inner<Id, Phase> {
    gate: Arc<Engine>,
    /// Taken before the gate's lock, and held until the gate agrees with it.
    book: Mutex<Book<Id, Phase>>,
}

struct Book<Id, Phase> {
    held: BTreeMap<Id, Held<Phase>>,
    stray_releases: u64,
}

struct Held<Phase> {
    claim: Claim,
    serial: u64,
    /// Shared, so that a phase is cloned and dropped outside the lock.
    phase: Arc<Phase>,
    parked: bool,
    /// Whether evidence has shown it waiting, so that its absence from later evidence means
    /// something.
    seen_waiting: bool,
}

/// Numbers the admissions of all ledgers, so that a ticket matches in no other.
fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    // Relaxed: it orders nothing, and only has to be unique.
    NEXT.fetch_add(1, Relaxed)
}

impl<Id: Ord + Clone, Phase> Ledger<Id, Phase> {
    /// Makes an empty ledger. Other ledgers and plain permits may share its gate.
    pub fn new(gate: &Gate) -> Self {
        let book = Mutex::new(Book { held: BTreeMap::new(), stray_releases: 0 });
        Self { inner: Arc::new(Inner { gate: Arc::clone(&gate.engine), book }) }
    }

    /// Keeps `permit` for `id`, assigned to a task.
    ///
    /// # Errors
    ///
    /// If `id` already has one, or `permit` is another gate's. It is then released.
    pub fn occupy(
        &self,
        id: Id,
        phase: Phase,
        permit: Permit<'_>,
    ) -> Result<LedgerTicket<Id>, OccupyError> {
        let claim = permit.claim_on(&self.inner.gate).ok_or(OccupyError::WrongGate)?;
        let ticket = LedgerTicket { id: id.clone(), serial: next_serial() };
        let phase = Arc::new(phase);
        let entry =
            Held { claim, serial: ticket.serial, phase, parked: false, seen_waiting: false };
        let mut book = self.book();
        if book.held.contains_key(&id) {
            return Err(OccupyError::AlreadyOccupied);
        }
        book.held.insert(id, entry);
        permit.disarm();
        Ok(ticket)
    }

    /// Moves `id` to a phase in which a task owns its permit. Returns whether it has a permit.
    ///
    /// [`reconcile`](Self::reconcile) never releases an assigned permit.
    pub fn assign<Q: Ord + ?Sized>(&self, id: &Q, phase: Phase) -> bool
    where
        Id: Borrow<Q>,
    {
        self.change_phase(id, phase, false)
    }

    /// Moves `id` to a phase in which no task owns its permit. Returns whether it has a permit.
    pub fn park<Q: Ord + ?Sized>(&self, id: &Q, phase: Phase) -> bool
    where
        Id: Borrow<Q>,
    {
        self.change_phase(id, phase, true)
    }

    /// Gives back the permit of `id`. Returns `true` exactly once for each permit.
    pub fn release<Q: Ord + ?Sized>(&self, id: &Q) -> bool
    where
        Id: Borrow<Q>,
    {
        self.release_if(id, |_| true)
    }

    /// Like [`release`](Self::release), but never frees a later admission of the same id.
    pub fn release_ticket(&self, ticket: &LedgerTicket<Id>) -> bool {
        self.release_if(&ticket.id, |entry| entry.serial == ticket.serial)
    }

    /// Gives back every permit, and returns how many there were.
    pub fn clear(&self) -> usize {
        let mut book = self.book();
        let held = std::mem::take(&mut book.held);
        self.inner.release(Some(book), held.values());
        held.len()
    }

    /// The phase of `id`, if it has a permit.
    pub fn phase<Q: Ord + ?Sized>(&self, id: &Q) -> Option<Phase>
    where
        Id: Borrow<Q>,
        Phase: Clone,
    {
        let phase = self.book().held.get(id).map(|entry| Arc::clone(&entry.phase));
        phase.map(Arc::unwrap_or_clone)
    }

    /// Every permit at one instant, in order of id.
    pub fn entries(&self) -> Vec<LedgerEntry<Id, Phase>>
    where
        Phase: Clone,
    {
        let mut held = Vec::new();
        for (id, entry) in &self.book().held {
            held.push((id.clone(), Arc::clone(&entry.phase), entry.parked));
        }
        let entry =
            |(id, phase, parked)| LedgerEntry { id, phase: Arc::unwrap_or_clone(phase), parked };
        held.into_iter().map(entry).collect()
    }

    fn change_phase<Q: Ord + ?Sized>(&self, id: &Q, phase: Phase, parked: bool) -> bool
    where
        Id: Borrow<Q>,
    {
        let mut phase = Arc::new(phase);
        let mut book = self.book();
        let Some(entry) = book.held.get_mut(id) else { return false };
        std::mem::swap(&mut entry.phase, &mut phase);
        entry.parked = parked;
        entry.seen_waiting &= parked;
        true
    }

    fn release_if<Q: Ord + ?Sized>(&self, id: &Q, matches: impl Fn(&Held<Phase>) -> bool) -> bool
    where
        Id: Borrow<Q>,
    {
        let mut book = self.book();
        let found = book.held.get(id).is_some_and(matches);
        let Some((_id, entry)) = found.then(|| book.held.remove_entry(id)).flatten() else {
            book.stray_releases += 1;
            return false;
        };
        self.inner.release(Some(book), [&entry]);
        true
    }
}

impl<Id, Phase> Ledger<Id, Phase> {
    /// How many ids have a permit.
    pub fn len(&self) -> usize {
        self.book().held.len()
    }

    /// Whether no id has a permit.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many releases have freed nothing. A rising count shows results that arrive twice.
    pub fn stray_releases(&self) -> u64 {
        self.book().stray_releases
    }

    /// A guard that is declared after a foreign value is dropped before it.
    fn book(&self) -> MutexGuard<'_, Book<Id, Phase>> {
        lock(&self.inner.book)
    }
}

impl<Id, Phase> Inner<Id, Phase> {
    /// Tells the gate before unlocking `book`, so that no pass adopts an id whose old permit still
    /// counts.
    fn release<'s>(
        &self,
        book: Option<MutexGuard<'_, Book<Id, Phase>>>,
        held: impl IntoIterator<Item = &'s Held<Phase>>,
    ) where
        Phase: 's,
    {
        let now = self.gate.watch_time();
        let mut state = self.gate.enter();
        for entry in held {
            state.release(entry.claim, now);
        }
        let woken = self.gate.leave(state);
        drop(book);
        self.gate.follow_up(woken);
    }
}

impl<Id, Phase> Drop for Inner<Id, Phase> {
    fn drop(&mut self) {
        let held = std::mem::take(&mut lock(&self.book).held);
        self.release(None, held.values());
    }
}

impl<Id, Phase> Clone for Ledger<Id, Phase> {
    fn clone(&self) -> Self {
        Self { inner: Arc::clone(&self.inner) }
    }
}

impl<Id, Phase> fmt::Debug for Ledger<Id, Phase> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ledger").field("len", &self.len()).finish_non_exhaustive()
    }
}

/// Names one admission of one id. Dropping it releases nothing.
///
/// ```
/// let gate = admit::Gate::new(1);
/// let ledger = admit::Ledger::new(&gate);
/// let first = ledger.occupy(7, (), gate.try_acquire()?)?;
/// ledger.release(first.id());
/// ledger.occupy(7, (), gate.try_acquire()?)?;
///
/// assert!(!ledger.release_ticket(&first)); // a late result of the first attempt
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerTicket<Id> {
    id: Id,
    serial: u64,
}

impl<Id> LedgerTicket<Id> {
    /// The id that was admitted.
    pub fn id(&self) -> &Id {
        &self.id
    }
}

/// One permit, from [`Ledger::entries`].
///
/// ```
/// let gate = admit::Gate::new(1);
/// let ledger = admit::Ledger::new(&gate);
/// ledger.occupy(7, "build", gate.try_acquire()?)?;
///
/// let entry = &ledger.entries()[0];
/// assert_eq!((entry.id, entry.phase, entry.parked), (7, "build", false));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LedgerEntry<Id, Phase> {
    /// Whose permit it is.
    pub id: Id,
    /// Its phase.
    pub phase: Phase,
    /// Whether no task owns it.
    pub parked: bool,
}

/// Why [`Ledger::occupy`] refused a permit, and released it.
///
/// ```
/// use admit::{Gate, Ledger, OccupyError};
///
/// let (gate, other) = (Gate::new(1), Gate::new(1));
/// let result = Ledger::new(&gate).occupy(7, (), other.try_acquire()?);
/// assert_eq!(result, Err(OccupyError::WrongGate));
/// # Ok::<(), admit::Refusal>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OccupyError {
    /// The id has a permit already.
    AlreadyOccupied,
    /// The permit is not from the ledger's gate.
    WrongGate,
}

impl fmt::Display for OccupyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AlreadyOccupied => {
                "the id has a permit already; use `assign` to change its phase"
            }
            Self::WrongGate => "the permit is another gate's; acquire it from the ledger's gate",
        })
    }
}

impl Error for OccupyError {}
