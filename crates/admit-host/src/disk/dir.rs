//! The system calls on the files of a gate.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::{AsFd, OwnedFd},
    path::Path,
    time::{Duration, SystemTime},
};

use rustix::{
    fs::{
        self as sys, AtFlags, FileType, FlockOperation, Gid, Mode, OFlags, SeekFrom, Stat,
        Timespec, Timestamps, Uid,
    },
    io::Errno,
};

use super::Record;
use crate::sys::uninherited::Uninherited;

/// How the file `settings` starts.
pub(super) const MAGIC: &str = "admit-host ";
pub(crate) const SETTINGS: &str = "settings";
pub(crate) const LOCK: &str = "lock";
pub(crate) const SLOTS: &str = "slots";
/// A file that is not ready to be seen. Only the lock's holder uses it.
pub(crate) const DRAFT: &str = "draft";

/// A gate's directory, open. Whoever adds or renames a file must hold the gate's lock, except that
/// a holder may add to what it [owes](super::receipt).
#[derive(Debug)]
pub(crate) struct GateDir {
    fd: OwnedFd,
    stat: Stat,
}

/// Never follows a link out of the directory, and never blocks on a pipe.
pub(crate) fn open_at(
    dir: impl AsFd,
    name: impl rustix::path::Arg,
    flags: OFlags,
    mode: Mode,
) -> rustix::io::Result<OwnedFd> {
    sys::openat(dir, name, flags | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, mode)
}

/// Up to a mebibyte of a file.
pub(crate) fn read(file: OwnedFd) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(512);
    File::from(file).take(1 << 20).read_to_end(&mut bytes)?;
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

pub(crate) fn is_same_file(a: &Stat, b: &Stat) -> bool {
    (a.st_dev, a.st_ino) == (b.st_dev, b.st_ino)
}

/// Whom root gives its files to in someone else's directory, who could not open them otherwise.
fn owner_for(dir: &Stat) -> Option<(Uid, Gid)> {
    (dir.st_uid != 0 && rustix::process::geteuid().is_root())
        .then(|| (Uid::from_raw(dir.st_uid), Gid::from_raw(dir.st_gid)))
}

impl GateDir {
    pub(crate) fn at(path: &Path) -> rustix::io::Result<Self> {
        let fd = open_at(sys::CWD, path, OFlags::RDONLY | OFlags::DIRECTORY, Mode::empty())?;
        Ok(Self { stat: sys::fstat(&fd)?, fd })
    }

    /// Makes a directory that has its parent's permissions and, if root makes it, its parent's
    /// owner.
    pub(crate) fn create(path: &Path, parent: &Stat) -> io::Result<Self> {
        sys::mkdir(path, Mode::RWXU)?;
        let Self { fd, .. } = Self::at(path)?;
        give_away(&fd, parent);
        sys::fchmod(&fd, Mode::from_raw_mode(parent.st_mode & 0o2777))?;
        Ok(Self { stat: sys::fstat(&fd)?, fd })
    }

    pub(crate) fn is_same_as(&self, other: &Self) -> bool {
        is_same_file(&self.stat, &other.stat)
    }

    /// A copy that holds a shared `flock` on the directory. `systemd-tmpfiles` takes that as a sign
    /// that the directory is in use, and deletes nothing in it.
    pub(crate) fn protected_from_cleaners(&self) -> io::Result<Self> {
        // Taking the gate's lock has waited for any cleaner that was inside.
        let _ = sys::flock(&self.fd, FlockOperation::NonBlockingLockShared);
        self.try_clone()
    }

    pub(super) fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { fd: self.fd.try_clone()?, stat: self.stat })
    }

    pub(crate) fn open(&self, name: &str, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        open_at(&self.fd, name, flags, self.file_mode())
    }

    pub(crate) fn read(&self, name: &str) -> io::Result<String> {
        read(self.open(name, OFlags::RDONLY)?)
    }

    /// How long ago a file was made or renamed.
    pub(crate) fn age(&self, name: &str) -> Duration {
        let Ok(stat) = sys::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW) else {
            return Duration::ZERO;
        };
        let changed =
            Duration::new(stat.st_ctime.try_into().unwrap_or(0), stat.st_ctime_nsec as u32);
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(changed)
    }

    /// Every name, with its type.
    pub(crate) fn list(&self) -> io::Result<Vec<(String, FileType)>> {
        sys::seek(&self.fd, SeekFrom::Start(0))?;
        let (mut buffer, mut names) = (Vec::with_capacity(8192), Vec::new());
        let mut entries = sys::RawDir::new(&self.fd, buffer.spare_capacity_mut());
        while let Some(entry) = entries.next().transpose()? {
            let kind = match entry.file_type() {
                // Some file systems do not list it.
                FileType::Unknown => {
                    let stat = sys::statat(&self.fd, entry.file_name(), AtFlags::SYMLINK_NOFOLLOW);
                    stat.map_or(FileType::Fifo, |stat| FileType::from_raw_mode(stat.st_mode))
                }
                kind => kind,
            };
            names.push((entry.file_name().to_string_lossy().into_owned(), kind));
        }
        names.retain(|(name, _)| name != "." && name != "..");
        Ok(names)
    }

    pub(crate) fn create_file(&self, name: &str, text: impl AsRef<[u8]>) -> io::Result<File> {
        let mut file = File::from(self.open(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?);
        self.share(&file)?;
        file.write_all(text.as_ref())?;
        Ok(file)
    }

    /// Adds to the end of a file, which it creates if there is none.
    pub(super) fn append(&self, name: &str, text: &str) -> io::Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::APPEND;
        let mut file = File::from(self.open(name, flags)?);
        self.share(&file)?;
        file.write_all(text.as_bytes())
    }

    /// Opens a pipe at both ends. Its ticket lives for as long as that stays open.
    pub(super) fn open_pipe(&self, name: &str) -> rustix::io::Result<Uninherited> {
        Uninherited::open(|| self.open(name, OFlags::RDWR))
    }

    /// Opens a new pipe at both ends, so that it never reports that its writers have gone.
    pub(crate) fn create_pipe(&self, name: &str) -> io::Result<Uninherited> {
        // Other users could not tell a dead pipe from one that they may not open yet.
        let is_for_others = self.is_shared() || owner_for(&self.stat).is_some();
        let first_name = if is_for_others { self.draft() } else { name };
        sys::mkfifoat(&self.fd, first_name, self.file_mode())?;
        let pipe = self.open_pipe(first_name)?;
        if is_for_others {
            // Those users could have put a link to another file in its place.
            let stat = sys::fstat(&pipe)?;
            if FileType::from_raw_mode(stat.st_mode) != FileType::Fifo || stat.st_nlink != 1 {
                return Err(Errno::EXIST.into());
            }
            self.share(&pipe)?;
            self.rename(first_name, name)?;
        }
        Ok(pipe)
    }

    /// Makes the settings as recent as the lock file, so that a cleaner takes both or neither.
    pub(crate) fn touch_settings(&self) {
        let now = Timespec { tv_sec: 0, tv_nsec: sys::UTIME_NOW };
        let times = Timestamps { last_access: now, last_modification: now };
        let _ = sys::utimensat(&self.fd, SETTINGS, &times, AtFlags::SYMLINK_NOFOLLOW);
    }

    /// Replaces a file in one step. With `sync`, a power cut too leaves the old text or the new.
    pub(super) fn replace(&self, name: &str, text: impl AsRef<[u8]>, sync: bool) -> io::Result<()> {
        let file = self.create_file(self.draft(), text)?;
        if sync {
            file.sync_all()?;
        }
        self.rename(DRAFT, name)
    }

    pub(crate) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        Ok(sys::renameat(&self.fd, from, &self.fd, to)?)
    }

    pub(crate) fn unlink(&self, name: &str) -> io::Result<()> {
        match sys::unlinkat(&self.fd, name, AtFlags::empty()) {
            Ok(()) | Err(Errno::NOENT) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Deletes a ticket's files. The first step ends the ticket at once, so this needs no lock.
    pub(crate) fn delete(&self, ticket: &Record<'_>) -> io::Result<()> {
        self.unlink(&ticket.pipe_name())?;
        self.unlink(&ticket.note_name())
    }

    /// Clears away what a crash may have left.
    fn draft(&self) -> &'static str {
        let _ = self.unlink(DRAFT);
        DRAFT
    }

    /// The permissions for new files, which follow the directory's.
    fn file_mode(&self) -> Mode {
        Mode::from_raw_mode(self.stat.st_mode & 0o666)
    }

    fn is_shared(&self) -> bool {
        self.file_mode().intersects(Mode::WGRP | Mode::WOTH)
    }

    /// Lets everyone who may write to the directory use a new file, whatever the umask.
    fn share(&self, file: impl AsFd) -> io::Result<()> {
        give_away(&file, &self.stat);
        if self.is_shared() {
            sys::fchmod(&file, self.file_mode())?;
        }
        Ok(())
    }
}

fn give_away(file: impl AsFd, dir: &Stat) {
    if let Some((user, group)) = owner_for(dir) {
        // Root in a container may lack the right. The file then still serves root itself.
        let _ = sys::fchown(file, Some(user), Some(group));
    }
}

impl AsFd for GateDir {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.fd.as_fd()
    }
}
