//! Where a gate's directory is: making it, opening it and removing it.

use std::{
    fs,
    io::{self, ErrorKind},
    path::PathBuf,
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::SystemTime,
};

use admit::scope::Change;
use rustix::{
    fs::{self as sys, Mode, OFlags, Stat},
    io::Errno,
};

use super::{
    budgets,
    dir::{GateDir, LOCK, SETTINGS, open_at},
    last_settings::LastSettings,
    ownership::find_foreign,
};
use crate::{Failure, FailureKind, sys::failure::io_failure};

/// Where a gate is. It holds nothing open, so it finds a gate that was removed and made again.
#[derive(Debug, Default)]
pub(crate) struct GatePath {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
    /// The limit that was last read. Relaxed throughout: it is only ever shown.
    pub(crate) last_limit: AtomicUsize,
    /// The ticket that last joined the queue through this handle. Relaxed for the same reason.
    pub(crate) last_queued: AtomicU64,
    pub(super) last_settings: LastSettings,
    /// The builder's declaration, if the builder could not store it.
    declaration: OnceLock<Change>,
    /// Whether a request has stored it since. Relaxed: the gate's lock guards it.
    is_declared: AtomicBool,
    /// The descriptor that this handle's tickets share.
    protected: Mutex<Weak<GateDir>>,
}

impl GatePath {
    pub(crate) fn new(name: String, root: PathBuf) -> Self {
        Self { path: root.join(&name), name, ..Self::default() }
    }

    /// Leaves a declaration to the first request.
    pub(crate) fn declare_later(&self, declaration: Change) {
        let _ = self.declaration.set(declaration);
    }

    /// The declaration that the next request must make.
    pub(crate) fn undeclared(&self) -> Option<&Change> {
        self.declaration.get().filter(|_| !self.is_declared.load(Relaxed))
    }

    pub(crate) fn mark_declared(&self) {
        self.is_declared.store(true, Relaxed);
    }

    pub(crate) fn failure(&self, error: impl Into<io::Error>) -> Failure {
        io_failure("use", &self.path, error)
    }

    /// Makes the directory whole under another name, then renames it. If another process got there
    /// first, its gate stands. An empty directory is replaced.
    pub(crate) fn create(&self, settings: &str, has_rates: bool, root: &Stat) -> io::Result<()> {
        let draft = self.aside();
        let made = GateDir::create(&draft, root).and_then(|dir| {
            let spent = has_rates.then(|| (budgets::SPENT, budgets::empty_file()));
            for (name, text) in
                [(LOCK, Vec::new()), (SETTINGS, settings.into())].into_iter().chain(spent)
            {
                let file = dir.create_file(name, text)?;
                sys::fchmod(&file, Mode::from_raw_mode(root.st_mode & 0o666))?;
                file.sync_all()?;
            }
            fs::rename(&draft, &self.path)
        });
        made.or_else(|error| {
            let _ = fs::remove_dir_all(&draft);
            let lost_race =
                [ErrorKind::DirectoryNotEmpty, ErrorKind::AlreadyExists].contains(&error.kind());
            if lost_race { Ok(()) } else { Err(error) }
        })
    }

    /// Takes the gate away, with its lock held. Whoever gets the lock next sees that it is gone.
    pub(crate) fn remove(&self, dir: &GateDir) -> io::Result<()> {
        let trash = self.aside();
        match fs::rename(&self.path, &trash) {
            // overlayfs cannot rename a directory that came from a lower layer, such as an image.
            Err(error) if error.kind() == ErrorKind::CrossesDevices => {
                let names = dir.list()?.into_iter().map(|(name, _)| name);
                let others = names.filter(|name| name != LOCK);
                for name in others.chain([LOCK.into()]) {
                    dir.unlink(&name)?;
                }
                // The directory is empty, so someone may have made a new gate there already.
                let _ = fs::remove_dir(&self.path);
                Ok(())
            }
            renamed => renamed.and_then(|()| fs::remove_dir_all(trash)),
        }
    }

    pub(crate) fn open(&self) -> Result<GateDir, Failure> {
        GateDir::at(&self.path).map_err(|error| match error {
            Errno::NOENT => self.not_found(),
            error => self.failure(error),
        })
    }

    /// Fails if the directory has anything that admit has not written.
    pub(crate) fn check_own(&self, dir: &GateDir) -> Result<(), Failure> {
        let Some(name) = find_foreign(dir).map_err(|error| self.failure(error))? else {
            return Ok(());
        };
        let message = format!(
            "{:?} has {name:?}, which admit did not write, so nothing there was changed; \
             move that away, or use another name for the gate",
            self.path
        );
        Err(Failure::new(FailureKind::Unreadable, message))
    }

    /// A descriptor of `dir` that keeps cleaners of old files out for as long as a ticket has it.
    pub(crate) fn protect(&self, dir: &GateDir) -> io::Result<Arc<GateDir>> {
        let mut shared = self.protected.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(protected) = shared.upgrade().filter(|protected| protected.is_same_as(dir)) {
            return Ok(protected);
        }
        let protected = Arc::new(dir.protected_from_cleaners()?);
        *shared = Arc::downgrade(&protected);
        Ok(protected)
    }

    /// Opens a file for reading, without the lock.
    pub(crate) fn peek(&self, name: &str) -> rustix::io::Result<std::os::fd::OwnedFd> {
        open_at(sys::CWD, self.path.join(name), OFlags::RDONLY, Mode::empty())
    }

    pub(crate) fn not_found(&self) -> Failure {
        let root = self.path.parent().unwrap_or(&self.path);
        Failure::not_found(&self.name, format_args!("in {root:?}"))
    }

    pub(crate) fn not_a_gate(&self) -> Failure {
        let message = format!(
            "{:?} has no lock file, so it is no gate or a damaged one; \
             use another name, or remove the gate",
            self.path
        );
        Failure::new(FailureKind::Unreadable, message)
    }

    /// An unused name beside the gate, which no gate can have.
    fn aside(&self) -> PathBuf {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        // Relaxed: it only has to be unique.
        let count = COUNT.fetch_add(1, Relaxed);
        self.path.with_file_name(format!(".{}-{time}-{count}", std::process::id()))
    }
}
