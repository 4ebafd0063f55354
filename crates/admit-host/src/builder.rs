//! Finding or creating a gate.

use std::{
    fs,
    io::ErrorKind,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use admit::scope::{Change, Open, Settings, check_name};

use crate::{
    Failure, FailureKind, HostGate, HostStore,
    disk::{
        Clock, GatePath, root,
        settings::{self, Stored},
    },
    lock::{lock, lock_timeout},
    queue::{status, transaction::Transaction},
    sys::failure::io_failure,
};

/// How to find or create a gate, from [`HostGate::builder`].
///
/// ```
/// # let dir = tempfile::tempdir()?;
/// use admit_host::HostGate;
///
/// let builder = HostGate::builder("builds").dir(dir.path());
/// builder.clone().limit(8).build()?;
/// let gate = builder.clone().limit(4).build()?;
/// assert_eq!(gate.limit()?, 4); // the gate follows the latest declaration
///
/// gate.set_limit(1)?;
/// assert_eq!(builder.limit(9).build()?.limit()?, 1); // but never past an override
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

    /// Finds or creates the gate, and declares this builder's settings.
    ///
    /// If they cannot be stored yet, as while older clients use the gate, the first request
    /// declares them.
    ///
    /// # Errors
    ///
    /// If the name, a setting or the directory is not allowed, or there is no such gate and no
    /// limit was given.
    pub fn build(self) -> Result<HostGate, Failure> {
        check_name(&self.name)?;
        let initial = Settings::initial(&self.asked, 0)?;
        let dir = root::find_dir(self.dir.as_deref())?;
        let gate = Arc::new(GatePath::new(self.name, dir.clone()));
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
            (_, Some(_)) => {
                let clock = Clock::default().read();
                let initial = Settings::initial(&self.asked, clock.time)?;
                let initial = Stored::new(initial.ok_or_else(|| gate.not_found())?, clock);
                let root = root::create(&dir)?;
                root::check_local(&dir)?;
                gate.create(&initial.to_text(), !initial.settings.rates.is_empty(), &root)
                    .map_err(|error| io_failure("create", &gate.path, error))?;
                stored = settings::peek(&gate).ok().flatten();
            }
        }
        let mut settings = stored.map(|stored| status::in_force(&gate, stored).settings);
        if let Some(settings) = &settings {
            gate.last_limit.store(settings.limit, Relaxed);
        }
        if self.asked.is_declaration {
            settings = declare(&gate, &self.asked, settings)?;
        }
        let warning = settings
            .and_then(|settings| settings.warning(&gate.name, &self.asked, "`reset_settings`"));
        if let Some(warning) = &warning {
            log::warn!("{warning}");
        }
        Ok(HostGate::from_store(HostStore { gate, warning }))
    }
}

/// Declares `asked` on a gate whose settings were just `seen`, and returns what they become.
fn declare(
    gate: &Arc<GatePath>,
    asked: &Change,
    seen: Option<Arc<Settings>>,
) -> Result<Option<Arc<Settings>>, Failure> {
    let expected = seen.as_ref().map(|seen| seen.changed(asked, 0)).transpose()?.map(Arc::new);
    if seen.is_some() && expected == seen {
        return Ok(seen);
    }
    let declared = lock(gate, lock_timeout(Duration::ZERO)).and_then(|lock| {
        let mut transaction = Transaction::begin(gate, lock)?;
        transaction.change(asked).map(|()| transaction.stored.settings.clone())
    });
    match declared {
        // If the cause lasts, the request that tries again reports it.
        Err(failure) if failure.kind() != FailureKind::Invalid => {
            gate.declare_later(asked.clone());
            Ok(expected)
        }
        declared => declared.map(Some),
    }
}
