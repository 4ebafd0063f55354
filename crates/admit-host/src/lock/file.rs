//! The `flock` itself.

use std::fs::File;

use rustix::{
    fs::{self as sys, FlockOperation, OFlags},
    io::{Errno, retry_on_intr},
};

use crate::{
    Failure,
    disk::{CROWDED_LENGTH, GateDir, GatePath, LOCK, is_same_file},
    sys::uninherited::Uninherited,
};

/// A gate's lock, held until this is dropped.
pub(crate) struct Lock {
    pub(crate) dir: GateDir,
    pub(crate) file: Uninherited<File>,
}

/// Returns `None` if the lock is busy.
pub(crate) fn try_lock(gate: &GatePath) -> Result<Option<Lock>, Failure> {
    take(gate, [FlockOperation::NonBlockingLockShared, FlockOperation::NonBlockingLockExclusive])
}

/// Sleeps in the kernel until the lock is free, with no way to give up.
pub(super) fn wait_for_lock(gate: &GatePath) -> Result<Lock, Failure> {
    Ok(take(gate, [FlockOperation::LockShared, FlockOperation::LockExclusive])?
        .expect("a blocking `flock` waits"))
}

/// Opens the file afresh, since threads that shared a descriptor would share its lock.
fn take(
    gate: &GatePath,
    [shared, exclusive]: [FlockOperation; 2],
) -> Result<Option<Lock>, Failure> {
    loop {
        let dir = gate.open()?;
        let file = match Uninherited::open(|| dir.open(LOCK, OFlags::RDWR).map(File::from)) {
            Err(Errno::NOENT) if !gate.open()?.is_same_as(&dir) => continue,
            Err(Errno::NOENT) if dir.list().is_ok_and(|names| names.is_empty()) => {
                return Err(gate.not_found());
            }
            Err(Errno::NOENT) => {
                return Err(gate.check_own(&dir).err().unwrap_or(gate.not_a_gate()));
            }
            opened => opened.map_err(|error| gate.failure(error))?,
        };
        let held = sys::fstat(&file).map_err(|error| gate.failure(error))?;
        // A cleaner of old files locks the directory while it is inside. The tickets of a crowded
        // gate keep it out anyway, and there the kernel's list of their locks is long.
        let is_crowded = held.st_size as usize > CROWDED_LENGTH;
        let cleaner_is_out =
            if is_crowded { Ok(()) } else { retry_on_intr(|| sys::flock(&dir, shared)) };
        match cleaner_is_out.and_then(|()| retry_on_intr(|| sys::flock(&file, exclusive))) {
            Err(Errno::WOULDBLOCK) => return Ok(None),
            locked => locked.map_err(|error| gate.failure(error))?,
        }
        let lock = Lock { dir, file };
        // The gate may have been removed since the file was opened.
        if sys::lstat(gate.path.join(LOCK)).is_ok_and(|now| is_same_file(&now, &held)) {
            return Ok(Some(lock));
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing would not do: a child that is being started shares the descriptor for a moment.
        let _ = sys::flock(&self.file, FlockOperation::Unlock);
    }
}
