//! Descriptors that a child of `fork` does not keep.
//!
//! A ticket lives, and a `flock` is held, while any process has its descriptor. `CLOEXEC` is no
//! help in a child that runs no other program. So these descriptors are listed, and handlers of
//! `fork` replace them in the child. They are opened and closed under the list's lock, which `fork`
//! takes too.

use std::{
    cell::Cell,
    collections::BTreeSet,
    mem::ManuallyDrop,
    ops::Deref,
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{
            AtomicBool,
            Ordering::{Acquire, Release},
        },
    },
};

use admit::fork::PerProcess;
use rustix::{
    fs::{Mode, OFlags},
    io::{DupFlags, Errno},
};

type List = MutexGuard<'static, BTreeSet<RawFd>>;

thread_local! {
    /// The list, while this thread forks. With no destructor, it works on a thread that is ending.
    static LOCKED: Cell<Option<ManuallyDrop<List>>> = const { Cell::new(None) };
    /// The descriptor that this thread's child is meant to keep.
    static HANDED_ON: Cell<Option<RawFd>> = const { Cell::new(None) };
}

fn list() -> List {
    static LIST: PerProcess<Mutex<BTreeSet<RawFd>>> = PerProcess::new();
    LIST.get().lock().unwrap_or_else(PoisonError::into_inner)
}

/// An open file. In a child of `fork`, its descriptor stays valid but refers to nothing of use.
pub(crate) struct Uninherited<F: AsFd = OwnedFd>(Option<F>);

impl<F: AsFd> Uninherited<F> {
    /// `open` must not block, since every `fork` in the process waits for it.
    pub(crate) fn open(open: impl FnOnce() -> Result<F, Errno>) -> Result<Self, Errno> {
        install_handlers()?;
        let mut list = list();
        let file = open()?;
        list.insert(file.as_fd().as_raw_fd());
        Ok(Self(Some(file)))
    }
}

impl<F: AsFd> Deref for Uninherited<F> {
    type Target = F;

    fn deref(&self) -> &F {
        self.0.as_ref().expect("only the drop takes the file")
    }
}

impl<F: AsFd> AsFd for Uninherited<F> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        (**self).as_fd()
    }
}

impl<F: AsFd> Drop for Uninherited<F> {
    fn drop(&mut self) {
        let mut list = list();
        list.remove(&self.as_fd().as_raw_fd());
        self.0 = None;
    }
}

/// Lets the child that `spawn` starts on this thread keep `fd`.
pub(crate) fn hand_on<T>(fd: RawFd, spawn: impl FnOnce() -> T) -> T {
    HANDED_ON.set(Some(fd));
    let spawned = spawn();
    HANDED_ON.set(None);
    spawned
}

/// A `Once` could be inherited half done. So threads that race each install the handlers, which do
/// their work only once however often they run.
fn install_handlers() -> Result<(), Errno> {
    static IS_INSTALLED: AtomicBool = AtomicBool::new(false);
    // Acquire: pairs with the store below.
    if IS_INSTALLED.load(Acquire) {
        return Ok(());
    }
    // SAFETY: `pthread_atfork` has no safe wrapper. The handler in the child makes only system
    // calls, and neither allocates nor locks.
    match unsafe { nix::libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child)) } {
        0 => IS_INSTALLED.store(true, Release),
        error => return Err(Errno::from_raw_os_error(error)),
    }
    Ok(())
}

extern "C" fn before_fork() {
    LOCKED.set(LOCKED.take().or_else(|| Some(ManuallyDrop::new(list()))));
}

extern "C" fn in_parent() {
    drop(LOCKED.take().map(ManuallyDrop::into_inner));
}

/// The parent's list stays locked, since the child makes its own.
extern "C" fn in_child() {
    let Some(list) = LOCKED.take().filter(|list| !list.is_empty()) else { return };
    // Closing them would leave their owners with numbers that other files then get. So a child that
    // has no descriptor to spare keeps them.
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let Ok(stand_in) = rustix::fs::open(c"/", flags, Mode::empty()) else { return };
    for &fd in list.iter().filter(|&&fd| Some(fd) != HANDED_ON.get()) {
        // SAFETY: `dup3` has no safe wrapper for a descriptor that is owned elsewhere. A listed one
        // is open, and stays so.
        let mut fd = ManuallyDrop::new(unsafe { OwnedFd::from_raw_fd(fd) });
        let _ = rustix::io::dup3(&stand_in, &mut fd, DupFlags::CLOEXEC);
    }
}
