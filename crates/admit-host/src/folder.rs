//! One gate's directory: making it, locking it, and the system calls on its files.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Read, Write},
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::PermissionsExt,
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    thread,
    time::{Duration, Instant, SystemTime},
};

use rustix::{
    fs::{self as sys, AtFlags, FileType, FlockOperation, Mode, OFlags},
    io::Errno,
};

use crate::{Failure, FailureKind, settings::Settings};

pub(crate) const SETTINGS: &str = "settings";
const LOCK: &str = "lock";
/// A file that is not ready to be seen. Only the lock's holder uses it.
const DRAFT: &str = "draft";

/// Where a gate is. It holds nothing open, so it finds a gate that was removed and made again.
#[derive(Debug)]
pub(crate) struct Place {
    pub(crate) name: String,
    pub(crate) path: PathBuf,
}

/// A gate's directory, while its lock is held.
pub(crate) struct Folder {
    dir: OwnedFd,
    pub(crate) lock: File,
    /// The permissions for new files, which follow the directory's.
    mode: Mode,
}

pub(crate) fn io_failure(action: &str, path: &Path, error: impl Into<io::Error>) -> Failure {
    let error: io::Error = error.into();
    let remedy = match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => "free some space there",
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => "make it writable",
        _ => "mend that",
    };
    let message = format!(
        "cannot {action} {path:?}: {error}; {remedy}, or choose another directory with ADMIT_DIR"
    );
    Failure::new(FailureKind::Unavailable, message)
}

impl Place {
    pub(crate) fn failure(&self, error: impl Into<io::Error>) -> Failure {
        io_failure("use", &self.path, error)
    }

    /// Makes the directory whole under another name, then renames it. If another process got there
    /// first, its gate stands.
    pub(crate) fn create(&self, settings: Settings, root_mode: u32) -> io::Result<()> {
        let draft = self.aside();
        fs::create_dir(&draft)?;
        let made = (|| {
            fs::set_permissions(&draft, fs::Permissions::from_mode(root_mode & 0o2777))?;
            for (name, text) in [(LOCK, String::new()), (SETTINGS, settings.to_text())] {
                let mut file = File::create_new(draft.join(name))?;
                file.set_permissions(fs::Permissions::from_mode(root_mode & 0o666))?;
                file.write_all(text.as_bytes())?;
                file.sync_all()?;
            }
            fs::rename(&draft, &self.path)
        })();
        made.or_else(|error| {
            let _ = fs::remove_dir_all(&draft);
            let lost_race =
                [ErrorKind::DirectoryNotEmpty, ErrorKind::AlreadyExists].contains(&error.kind());
            if lost_race { Ok(()) } else { Err(error) }
        })
    }

    /// Takes the gate away in one step. Whoever then gets its lock sees that it has moved.
    pub(crate) fn remove(&self, _locked: &Folder) -> io::Result<()> {
        let trash = self.aside();
        fs::rename(&self.path, &trash)?;
        fs::remove_dir_all(trash)
    }

    /// Opens the lock afresh, since threads that shared a descriptor would share its `flock`.
    pub(crate) fn lock(&self, patience: Duration) -> Result<Folder, Failure> {
        let end = Instant::now() + patience;
        loop {
            let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
            let dir = match sys::open(&self.path, flags, Mode::empty()) {
                Err(Errno::NOENT) => return Err(self.not_found()),
                opened => opened.map_err(|error| self.failure(error))?,
            };
            let stat = sys::fstat(&dir).map_err(|error| self.failure(error))?;
            let moved = || {
                !sys::lstat(&self.path)
                    .is_ok_and(|now| (now.st_dev, now.st_ino) == (stat.st_dev, stat.st_ino))
            };
            let lock = match open_at(&dir, LOCK, OFlags::RDWR, Mode::empty()) {
                Err(Errno::NOENT) if moved() => continue,
                Err(Errno::NOENT) => return Err(self.not_a_gate()),
                opened => File::from(opened.map_err(|error| self.failure(error))?),
            };
            self.take_lock(&lock, end)?;
            let folder = Folder { dir, lock, mode: Mode::from_raw_mode(stat.st_mode & 0o666) };
            if !moved() {
                return Ok(folder);
            }
        }
    }

    /// `flock` has no timeout, and its holder may have been stopped, so this tries until `end`.
    fn take_lock(&self, lock: &File, end: Instant) -> Result<(), Failure> {
        let start = Instant::now();
        loop {
            match sys::flock(lock, FlockOperation::NonBlockingLockExclusive) {
                Err(Errno::WOULDBLOCK | Errno::INTR) if Instant::now() < end => {}
                Err(Errno::WOULDBLOCK | Errno::INTR) => {
                    let path = self.path.join(LOCK);
                    let message = format!(
                        "{path:?} stays locked; look for a stopped process that has it open"
                    );
                    return Err(Failure::new(FailureKind::Unavailable, message));
                }
                locked => return locked.map_err(|error| self.failure(error)),
            }
            // The usual holder is done sooner than the shortest sleep.
            match start.elapsed() {
                waited if waited < Duration::from_micros(200) => thread::yield_now(),
                waited => thread::sleep((waited / 4).min(Duration::from_millis(50))),
            }
        }
    }

    /// Reads a file without the lock.
    pub(crate) fn peek(&self, name: &str) -> io::Result<String> {
        read(open_at(sys::CWD, self.path.join(name), OFlags::RDONLY, Mode::empty())?)
    }

    pub(crate) fn not_found(&self) -> Failure {
        Failure::not_found(
            &self.name,
            format_args!("in {:?}", self.path.parent().unwrap_or(&self.path)),
        )
    }

    fn not_a_gate(&self) -> Failure {
        let message = format!(
            "{:?} has no lock file, so it is no gate or a damaged one; use another name, or delete it if it was a gate",
            self.path
        );
        Failure::new(FailureKind::Unreadable, message)
    }

    /// An unused name beside the gate, which no gate can have.
    fn aside(&self) -> PathBuf {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        // Relaxed: it only has to be unique.
        self.path.with_file_name(format!(
            ".{}-{time}-{}",
            std::process::id(),
            COUNT.fetch_add(1, Relaxed)
        ))
    }
}

/// Never follows a link out of the directory, and never blocks on a pipe.
fn open_at(
    dir: impl AsFd,
    name: impl rustix::path::Arg,
    flags: OFlags,
    mode: Mode,
) -> rustix::io::Result<OwnedFd> {
    sys::openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, mode)
}

/// Up to a mebibyte of a file.
fn read(file: OwnedFd) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(512);
    File::from(file).take(1 << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl Folder {
    pub(crate) fn open(&self, name: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        open_at(&self.dir, name, flags, self.mode)
    }

    pub(crate) fn read(&self, name: &str) -> io::Result<String> {
        read(self.open(name, OFlags::RDONLY)?)
    }

    /// How long ago a file was made or renamed.
    pub(crate) fn age(&self, name: &str) -> Duration {
        let Ok(stat) = sys::statat(&self.dir, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Duration::ZERO;
        };
        let changed =
            Duration::new(stat.st_ctime.try_into().unwrap_or(0), stat.st_ctime_nsec as u32);
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(changed)
    }

    /// Every name, and whether it may be a pipe.
    pub(crate) fn list(&self) -> io::Result<Vec<(String, bool)>> {
        let mut buffer = [std::mem::MaybeUninit::uninit(); 8192];
        let (mut entries, mut names) = (sys::RawDir::new(&self.dir, &mut buffer), Vec::new());
        while let Some(entry) = entries.next().transpose()? {
            let may_be_pipe = matches!(entry.file_type(), FileType::Fifo | FileType::Unknown);
            names.push((entry.file_name().to_string_lossy().into_owned(), may_be_pipe));
        }
        Ok(names)
    }

    /// Opens a new file for appending.
    pub(crate) fn create_file(&self, name: &str, text: &str) -> io::Result<File> {
        let file =
            self.open(name, OFlags::WRONLY | OFlags::APPEND | OFlags::CREATE | OFlags::EXCL)?;
        let mut file = File::from(self.share(file)?);
        file.write_all(text.as_bytes())?;
        Ok(file)
    }

    /// Opens a new pipe at both ends, so that it never reports that its writers have gone.
    pub(crate) fn create_pipe(&self, name: &str) -> io::Result<OwnedFd> {
        // Other users could not tell a dead pipe from one that they may not open yet.
        let first_name = if self.is_shared() { self.draft() } else { name };
        sys::mkfifoat(&self.dir, first_name, self.mode)?;
        let pipe = self.share(self.open(first_name, OFlags::RDWR)?)?;
        if self.is_shared() {
            self.rename(first_name, name)?;
        }
        Ok(pipe)
    }

    pub(crate) fn write_settings(&self, settings: Settings) -> io::Result<()> {
        self.create_file(self.draft(), &settings.to_text())?.sync_all()?;
        self.rename(DRAFT, SETTINGS)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(sys::renameat(&self.dir, from, &self.dir, to)?)
    }

    pub(crate) fn unlink(&self, name: &str) -> io::Result<()> {
        match sys::unlinkat(&self.dir, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Clears away what a crash may have left.
    fn draft(&self) -> &'static str {
        let _ = self.unlink(DRAFT);
        DRAFT
    }

    fn is_shared(&self) -> bool {
        self.mode.intersects(Mode::WGRP | Mode::WOTH)
    }

    /// Undoes the umask, where other users must be able to write.
    fn share(&self, file: OwnedFd) -> io::Result<OwnedFd> {
        if self.is_shared() {
            sys::fchmod(&file, self.mode)?;
        }
        Ok(file)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing would not do: a child that another thread has just forked shares the descriptor.
        let _ = sys::flock(&self.lock, FlockOperation::Unlock);
    }
}
