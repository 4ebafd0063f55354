//! Finding or creating a gate.

use std::{
    fs,
    io::ErrorKind,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use admit::scope::{Change, Open, Settings, check_name};

use crate::{
    Failure, HostGate, HostStore,
    disk::{
        GatePath, root,
        settings::{self, Stored},
    },
    sys::failure::io_failure,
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

impl Open for HostStore {
    type Builder = Builder;

    fn builder(name: String) -> Builder {
        Builder { name, dir: None, asked: Change::default() }
    }
}

impl Builder {
    admit::settings_methods!(asked);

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
    /// If the name, a setting or the directory is not allowed, or there is no such gate and no
    /// limit was given.
    pub fn build(self) -> Result<HostGate, Failure> {
        check_name(&self.name)?;
        let initial = Settings::initial(&self.asked)?;
        let dir = root::find_dir(self.dir.as_deref())?;
        let gate = GatePath::new(self.name, dir.clone());
        // A cleaner of old files may leave an empty directory, which is as good as none.
        let is_vacant = || fs::read_dir(&gate.path).map(|mut names| names.next().is_none());
        let mut stored = settings::peek(&gate).ok().flatten();
        match (stored.as_ref().map_or_else(is_vacant, |_| Ok(false)), initial) {
            // If the settings cannot be read, the first call says why.
            (Ok(false), _) => root::check_local(&dir)?,
            (Err(error), _) if error.kind() != ErrorKind::NotFound => {
                return Err(io_failure("read", &gate.path, error));
            }
            (_, None) => return Err(gate.not_found()),
            (_, Some(initial)) => {
                let root = root::create(&dir)?;
                root::check_local(&dir)?;
                gate.create(&settings::to_text(&initial), &root)
                    .map_err(|error| io_failure("create", &gate.path, error))?;
                stored = settings::peek(&gate).ok().flatten();
            }
        }
        let warning = stored.and_then(|Stored { settings, .. }| {
            gate.last_limit.store(settings.limit, Relaxed);
            settings.warning(&gate.name, &self.asked)
        });
        if let Some(warning) = &warning {
            log::warn!("{warning}");
        }
        Ok(HostGate::from_store(HostStore { gate: Arc::new(gate), warning }))
    }
}
