//! Finding or creating a gate.

use std::{
    fs,
    io::ErrorKind,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use admit::scope::{Change, check_name};

use crate::{
    Failure, HostGate, failure::io_failure, gate_path::GatePath, root, settings::Settings,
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
    asked: Change,
}

impl HostGate {
    /// Starts to find or create the gate `name`: up to 64 ASCII letters, digits, `_`, `-` and `.`.
    pub fn builder(name: impl Into<String>) -> Builder {
        Builder { name: name.into(), dir: None, asked: Change::default() }
    }
}

impl Builder {
    /// Creates the gate with this limit if it does not exist. If it does, its stored settings stand,
    /// and a different value here gets a [warning](HostGate::warning).
    pub fn limit(mut self, limit: usize) -> Self {
        self.asked.limit = Some(limit);
        self
    }

    /// The cap for each key, if the gate is created. The default is none.
    pub fn per_key(mut self, per_key: usize) -> Self {
        self.asked.per_key = Some(per_key);
        self
    }

    /// Whether keys are served by their shares, if the gate is created; see [`HostGate::set_fair`].
    pub fn fair(mut self, fair: bool) -> Self {
        self.asked.fair = Some(fair);
        self
    }

    /// The most requests that may wait, if the gate is created; see [`HostGate::set_max_waiting`].
    pub fn max_waiting(mut self, max_waiting: usize) -> Self {
        self.asked.max_waiting = Some(max_waiting);
        self
    }

    /// Creates the gate with these names for its units, if it does not exist; see [`HostGate::set_slots`].
    /// The limit is the number of names, unless [`limit`](Self::limit) gives a lower one.
    pub fn slots(mut self, slots: impl IntoIterator<Item: Into<String>>) -> Self {
        self.asked.slots = Some(slots.into_iter().map(Into::into).collect());
        self
    }

    /// Replaces all the settings with which the gate would be created.
    #[doc(hidden)]
    pub fn settings(self, asked: Change) -> Self {
        Self { asked, ..self }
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
    /// If the name, a setting or the directory is not allowed, or there is no such gate and no limit was given.
    pub fn build(self) -> Result<HostGate, Failure> {
        check_name(&self.name)?;
        let initial = Settings::initial(&self.asked)?;
        let dir = root::find(self.dir)?;
        let gate = GatePath::new(self.name, dir.clone());
        // A cleaner of old files may leave an empty directory, which is as good as none.
        let is_vacant = || fs::read_dir(&gate.path).map(|mut names| names.next().is_none());
        let mut stored = gate.peek_settings().ok().flatten();
        match (stored.as_ref().map_or_else(is_vacant, |_| Ok(false)), initial) {
            // If the settings cannot be read, the first call says why.
            (Ok(false), _) => root::check_local(&dir)?,
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                return Err(io_failure("read", &gate.path, error));
            }
            (_, None) => return Err(gate.not_found()),
            (_, Some(settings)) => {
                let root = root::create(&dir)?;
                root::check_local(&dir)?;
                gate.create(&settings, &root)
                    .map_err(|error| io_failure("create", &gate.path, error))?;
                stored = gate.peek_settings().ok().flatten();
            }
        }
        let warning = stored.and_then(|stored| {
            gate.last_limit.store(stored.limit, Relaxed);
            stored.warning(&gate.name, &self.asked)
        });
        warning.iter().for_each(|warning| log::warn!("{warning}"));
        Ok(HostGate { gate: Arc::new(gate), warning: warning.map(Arc::from) })
    }
}
