//! The handle that users hold, and its builder.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
    sync::Arc,
};

use admit::__scope::{Terms, check_name};

use crate::{
    Drain, Entry, Error, Failure, Permit, Request, Stats, Status, UNLIMITED,
    folder::{Place, SETTINGS, io_failure},
    root,
    settings::Settings,
    visit::{PATIENCE, Visit, patience},
};

/// How to find or create a gate, from [`HostGate::builder`].
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// use admit_host::HostGate;
///
/// let builder = HostGate::builder("builds").dir(dir.path());
/// builder.clone().limit(4).build()?;
/// assert_eq!(builder.limit(9).build()?.limit()?, 4); // the stored limit stands
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder finds no gate until `build` is called"]
pub struct Builder {
    name: String,
    dir: Option<PathBuf>,
    limit: Option<usize>,
    per_key: usize,
}

impl Builder {
    /// Creates the gate with this limit if it does not exist. If it does, its stored settings stand.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    /// The cap for each key, if the gate is created. The default is none.
    pub fn per_key(self, per_key: usize) -> Self {
        Self { per_key, ..self }
    }

    /// The directory of gates, in place of `$ADMIT_DIR` or else `~/.local/state/admit`.
    ///
    /// Gates inherit its permissions, so a group can share one that is group-writable and setgid.
    pub fn dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Finds or creates the gate.
    ///
    /// # Errors
    ///
    /// If the name or the directory is not allowed, or there is no such gate and no limit was given.
    pub fn build(self) -> Result<HostGate, Failure> {
        check_name(&self.name)?;
        let dir = root::find(self.dir)?;
        let place = Place { path: dir.join(&self.name), name: self.name };
        match (fs::symlink_metadata(&place.path), self.limit) {
            (Ok(_), _) => root::check_local(&dir)?,
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                return Err(place.failure(error));
            }
            (Err(_), None) => return Err(place.not_found()),
            (Err(_), Some(limit)) => {
                let mode = root::create(&dir)?;
                root::check_local(&dir)?;
                let settings = Settings { limit, per_key: self.per_key, closed: false };
                place
                    .create(settings, mode)
                    .map_err(|error| io_failure("create", &place.path, error))?;
            }
        }
        Ok(HostGate { place: Arc::new(place) })
    }
}

/// Bounds how many units of work run at once, among all the processes that use its name.
///
/// Waiters are served in order of arrival, passing over those whose key is at its cap. Each call
/// briefly locks the gate's directory, and fails if that is damaged or cannot be written.
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// let gate = admit_host::HostGate::builder("builds").limit(4).dir(dir.path()).build()?;
/// gate.set_limit(2)?;
/// gate.close()?;
/// gate.drained().blocking()?;
/// gate.remove()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct HostGate {
    place: Arc<Place>,
}

impl HostGate {
    /// Starts to find or create the gate `name`: up to 64 ASCII letters, digits, `_`, `-` and `.`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder { name: name.into(), dir: None, limit: None, per_key: UNLIMITED }
    }

    /// The sorted names of the gates in `dir`, or in the directory that a builder would use.
    pub fn names(dir: Option<&Path>) -> Result<Vec<String>, Failure> {
        let dir = root::find(dir.map(PathBuf::from))?;
        let entries = match fs::read_dir(&dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries.map_err(|error| io_failure("read", &dir, error))?,
        };
        let gates = entries.flatten().filter(|entry| entry.path().join("lock").exists());
        let mut names: Vec<String> =
            gates.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        names.retain(|name| check_name(name).is_ok());
        names.sort();
        Ok(names)
    }

    /// The gate's name.
    pub fn name(&self) -> &str {
        &self.place.name
    }

    /// The gate's own directory.
    pub fn path(&self) -> &Path {
        &self.place.path
    }

    /// Starts a request for one unit. It has no key, and so no cap.
    pub fn acquire(&self) -> Request {
        Request { place: Arc::clone(&self.place), terms: Terms::new(None) }
    }

    /// Starts a request for one unit on behalf of `key`: at most 100 bytes, with no control characters.
    pub fn acquire_for(&self, key: impl Into<String>) -> Request {
        Request { place: Arc::clone(&self.place), terms: Terms::new(Some(key.into())) }
    }

    /// Takes one unit without waiting: short for `acquire().now()`.
    pub fn try_acquire(&self) -> Result<Permit, Error> {
        self.acquire().now()
    }

    /// The limit in force.
    pub fn limit(&self) -> Result<usize, Failure> {
        Ok(self.settings()?.limit)
    }

    /// The cap for each key.
    pub fn per_key(&self) -> Result<usize, Failure> {
        Ok(self.settings()?.per_key)
    }

    /// Changes the limit for everyone, as [`admit::Gate::set_limit`] does. 0 pauses the gate.
    pub fn set_limit(&self, limit: usize) -> Result<(), Failure> {
        self.visit()?.change(|settings| settings.limit = limit)
    }

    /// Changes the cap for each key.
    pub fn set_per_key(&self, cap: usize) -> Result<(), Failure> {
        self.visit()?.change(|settings| settings.per_key = cap)
    }

    /// The settings, the counts and everyone in the gate, at one instant.
    pub fn status(&self) -> Result<Status, Failure> {
        self.visit()?.status()
    }

    /// The counts of [`status`](Self::status). A waiter that dies counts as cancelled.
    pub fn stats(&self) -> Result<Stats, Failure> {
        Ok(self.status()?.stats)
    }

    /// The holders of [`status`](Self::status).
    pub fn holders(&self) -> Result<Vec<Entry>, Failure> {
        Ok(self.status()?.holders)
    }

    /// Refuses waiters and later requests until the gate is [opened](Self::open). Holders go on.
    pub fn close(&self) -> Result<(), Failure> {
        self.visit()?.change(|settings| settings.closed = true)
    }

    /// Undoes [`close`](Self::close).
    pub fn open(&self) -> Result<(), Failure> {
        self.visit()?.change(|settings| settings.closed = false)
    }

    /// Whether the gate is closed.
    pub fn is_closed(&self) -> Result<bool, Failure> {
        Ok(self.settings()?.closed)
    }

    /// Waits until the gate is closed and nothing is held. It does not close the gate.
    pub fn drained(&self) -> Drain {
        let place = Arc::clone(&self.place);
        Drain::new(move |left| Visit::begin(&place, None, patience(left))?.status())
    }

    /// Takes a ticket out of the gate, and returns whether it was there.
    ///
    /// No process is signalled: a waiter fails with [`Evicted`](crate::FailureKind::Evicted), and a holder
    /// runs on, uncounted.
    pub fn evict(&self, ticket: u64) -> Result<bool, Failure> {
        let mut visit = self.visit()?;
        let Some(index) = visit.find(ticket) else { return Ok(false) };
        if !visit.tickets[index].held {
            visit.totals.stats.cancelled += 1;
            visit.wake(&visit.tickets[index]);
        }
        visit.remove(index).map(|()| true)
    }

    /// Deletes the gate, even a damaged one.
    ///
    /// # Errors
    ///
    /// [`InUse`](crate::FailureKind::InUse) while it has a holder or a waiter.
    pub fn remove(&self) -> Result<(), Failure> {
        let visit = Visit::salvage(&self.place)?;
        if !visit.tickets.is_empty() {
            return Err(Failure::not_empty(self.name()));
        }
        self.place.remove(&visit.folder).map_err(|error| io_failure("remove", self.path(), error))
    }

    fn visit(&self) -> Result<Visit<'_>, Failure> {
        Visit::begin(&self.place, None, PATIENCE)
    }

    /// The file is replaced in one step, so reading it needs no lock.
    fn settings(&self) -> Result<Settings, Failure> {
        let text = self.place.peek(SETTINGS).unwrap_or_default();
        // A visit says what is wrong.
        Settings::parse(self.name(), &text)?.map_or_else(|| Ok(self.visit()?.settings), Ok)
    }
}
