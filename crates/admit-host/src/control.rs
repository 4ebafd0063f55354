//! The calls that read and change a gate's settings.

use admit::scope::{Change, Settings};

use crate::{Failure, HostGate, KeySettings};

impl HostGate {
    /// The limit in force.
    pub fn limit(&self) -> Result<usize, Failure> {
        self.setting(|settings| settings.limit)
    }

    /// The cap for each key.
    pub fn per_key(&self) -> Result<usize, Failure> {
        self.setting(|settings| settings.per_key)
    }

    /// Whether the gate is closed.
    pub fn is_closed(&self) -> Result<bool, Failure> {
        self.setting(|settings| settings.closed)
    }

    /// Every key that has a cap or a share of its own, idle or not, sorted by key.
    pub fn key_settings(&self) -> Result<Vec<KeySettings>, Failure> {
        self.setting(|settings| settings.to_status().completed().key_settings)
    }

    /// Changes the limit for everyone, as [`admit::Gate::set_limit`] does. 0 pauses the gate.
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::FailureKind::Invalid) if the gate has slots, and fewer than `limit`.
    pub fn set_limit(&self, limit: usize) -> Result<(), Failure> {
        self.change(Change { limit: Some(limit), ..Change::default() })
    }

    /// Changes the cap for each key that has none of its own.
    pub fn set_per_key(&self, cap: usize) -> Result<(), Failure> {
        self.change(Change { per_key: Some(cap), ..Change::default() })
    }

    /// Gives one key a cap of its own, or with `None` takes that away. A cap of 0 pauses the key.
    ///
    /// At most 1,024 keys have a cap or a share of their own. Either one [needs format 2](Self::upgrade).
    pub fn set_key_limit(&self, key: impl Into<String>, cap: Option<usize>) -> Result<(), Failure> {
        self.change(Change::key_limit(key.into(), cap))
    }

    /// Sets a key's share, as [`admit::Gate::set_key_share`] does. It has an effect only while the gate is
    /// [fair](Self::set_fair).
    pub fn set_key_share(&self, key: impl Into<String>, share: u32) -> Result<(), Failure> {
        self.change(Change::key_share(key.into(), share))
    }

    /// Chooses the order among waiters of one priority. `true` [needs format 2](Self::upgrade).
    ///
    /// A gate that is not fair serves them in order of arrival. A fair one serves the key that holds the
    /// fewest units for its share, and keys that tie take turns. Requests with no key count as one key.
    pub fn set_fair(&self, fair: bool) -> Result<(), Failure> {
        self.change(Change { fair: Some(fair), ..Change::default() })
    }

    /// Bounds the line, or with [`UNLIMITED`](crate::UNLIMITED) lifts the bound. A bound
    /// [needs format 2](Self::upgrade).
    ///
    /// When a request arrives at a full line, the waiter with the lowest priority is refused with
    /// [`QueueFull`](crate::Reason::QueueFull). Among equals, that is one of the key with the most waiters
    /// if the gate is fair, and then the newest. Lowering the bound refuses nobody who is already waiting.
    pub fn set_max_waiting(&self, max_waiting: usize) -> Result<(), Failure> {
        self.change(Change { max_waiting: Some(max_waiting), ..Change::default() })
    }

    /// Names the gate's units, such as GPUs or ports. This [needs format 2](Self::upgrade).
    ///
    /// A permit gets the first free names, one for each of its units, and has them as
    /// [`slots`](crate::Permit::slots). A name that stands twice is given out twice.
    ///
    /// A new list sets the limit to its length, unless the gate is paused. Holders keep the names that they
    /// have. The same list again does nothing, and an empty one removes the names and leaves the limit.
    ///
    /// ```
    /// # let dir = tempfile::tempdir()?;
    /// # let gate = admit_host::HostGate::builder("gpus").limit(1).dir(dir.path()).build()?;
    /// gate.set_slots(["0", "1", "2", "3"])?;
    /// let (one, two) = (gate.acquire().blocking()?, gate.acquire().weight(2).blocking()?);
    /// assert_eq!([one.slots(), two.slots()], [&["0"][..], &["1", "2"]]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// [`Invalid`](crate::FailureKind::Invalid) unless there are at most 1,024 names, each of 1 to 64 bytes
    /// with no comma or control character.
    pub fn set_slots(&self, slots: impl IntoIterator<Item: Into<String>>) -> Result<(), Failure> {
        self.change(Change {
            slots: Some(slots.into_iter().map(Into::into).collect()),
            ..Change::default()
        })
    }

    /// Moves the gate to format 2 for good, with its settings, totals, holders and waiters.
    ///
    /// Format 2 holds priorities, `fair`, `max_waiting`, slots and the settings of single keys. The first
    /// release of admit cannot use it. A setting that needs it makes this move too.
    ///
    /// # Errors
    ///
    /// [`InUse`](crate::FailureKind::InUse) if an older admit has a ticket. Nothing is changed then.
    pub fn upgrade(&self) -> Result<(), Failure> {
        self.change(Change { upgrade: Some(Upgrade::Now), ..Change::default() })
    }

    /// Refuses waiters and later requests until the gate is [opened](Self::open). Holders go on.
    pub fn close(&self) -> Result<(), Failure> {
        self.change(Change { closed: Some(true), ..Change::default() })
    }

    /// Undoes [`close`](Self::close).
    pub fn open(&self) -> Result<(), Failure> {
        self.change(Change { closed: Some(false), ..Change::default() })
    }

    #[doc(hidden)]
    pub fn settings(&self) -> Result<Settings, Failure> {
        self.setting(|settings| settings)
    }

    #[doc(hidden)]
    pub fn change(&self, change: Change) -> Result<(), Failure> {
        self.transaction()?.change(&change)
    }

    fn setting<T>(&self, pick: fn(Settings) -> T) -> Result<T, Failure> {
        // A transaction says what is wrong.
        let stored = self.gate.peek_settings()?;
        stored.map_or_else(|| Ok(self.transaction()?.settings.clone()), Ok).map(pick)
    }
}
