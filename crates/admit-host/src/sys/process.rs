//! What `/proc` and process descriptors say about jobs and about who holds a lock.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::fd::{AsFd, OwnedFd},
};

use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use procfs_core::{FromRead, LockKind, LockType, Locks, process::Stat};
use rustix::{
    fs::{Mode, OFlags},
    io::{Errno, FdFlags},
    process::{Pid, PidfdFlags, pidfd_open, test_kill_process},
};

/// Stands in a job's record where `/proc` hides the boot id, as under systemd's `ProcSubset=pid`.
const UNKNOWN_BOOT: &str = "unknown";

/// A job that still runs.
pub(crate) struct Job {
    pub(crate) pid: u32,
    /// Becomes readable when it ends. A sandbox may refuse to make one.
    pub(crate) pidfd: Option<OwnedFd>,
}

/// What a child calls before `exec`, to keep `pipe` and `dir` open and to append a record of itself
/// to `note`. It makes system calls on memory that it owns, and neither allocates nor locks.
///
/// The record is `job BOOT_ID` and then the process's own `/proc/self/stat`, so the child parses
/// nothing.
pub(crate) fn bind_to_ticket(
    pipe: impl AsFd,
    dir: impl AsFd,
    mut note: File,
) -> impl FnMut() -> io::Result<()> {
    let mut line = [0; 1024];
    let prefix = record_prefix();
    line[..prefix.len()].copy_from_slice(prefix.as_bytes());
    move || {
        for fd in [pipe.as_fd(), dir.as_fd()] {
            rustix::io::fcntl_setfd(fd, FdFlags::empty())?;
        }
        let flags = OFlags::RDONLY | OFlags::CLOEXEC;
        let stat = match rustix::fs::open(c"/proc/self/stat", flags, Mode::empty()) {
            // With no `/proc`, the pipe alone keeps the permit.
            Err(Errno::NOENT) => return Ok(()),
            opened => opened?,
        };
        let length = prefix.len() + rustix::io::read(stat, &mut line[prefix.len()..])?;
        make_one_line(&mut line[prefix.len()..length]);
        // Past `ulimit -f`, the signal would look like the job's own end. After a failed write it
        // stays blocked, so that the child lives to report the error.
        let mask = SigSet::from(Signal::SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        note.write_all(&line[..length])?;
        Ok(mask.thread_set_mask()?)
    }
}

/// Appends the same record for a process that runs already.
pub(crate) fn record_job(mut note: File, pid: i32) -> io::Result<()> {
    let mut stat = fs::read(format!("/proc/{pid}/stat"))?;
    make_one_line(&mut stat);
    note.write_all(&[record_prefix().into_bytes(), stat].concat())
}

fn record_prefix() -> String {
    format!("\njob {} ", boot_id().as_deref().unwrap_or(UNKNOWN_BOOT))
}

/// A process's name may hold anything, and must not break the record.
fn make_one_line(stat: &mut [u8]) {
    for byte in stat.iter_mut().filter(|byte| !byte.is_ascii_graphic()) {
        *byte = b' ';
    }
}

/// A job in a ticket's note that still runs. A PID counts only with its boot and start time.
pub(crate) fn running_job(note: &str) -> Option<Job> {
    note.lines().find_map(|line| {
        let (boot, stat) = line.strip_prefix("job ")?.split_once(' ')?;
        let job = parse_record(stat)?;
        let pid = Pid::from_raw(job.pid.max(0))?;
        if boot != UNKNOWN_BOOT && boot_id().is_some_and(|this_boot| this_boot != boot) {
            return None;
        }
        // Opened before the check, so that it cannot be a later process of the same PID.
        let pidfd = pidfd_open(pid, PidfdFlags::empty()).ok();
        let is_running = match stat_of(job.pid) {
            // A process whose first thread has exited looks like a zombie while the others run.
            Some(now) => {
                now.starttime == job.starttime
                    && !("ZX".contains(now.state) && now.num_threads <= 1)
            }
            // A process that `/proc` hides from this user counts as the job.
            None => test_kill_process(pid) != Err(Errno::SRCH),
        };
        is_running.then_some(Job { pid: job.pid as u32, pidfd })
    })
}

/// A note may be cut short or damaged, and the parser panics unless the name is whole.
fn parse_record(stat: &str) -> Option<Stat> {
    let (pid, rest) = stat.split_once(" (")?;
    let fields = rest.rsplit_once(')')?.1.strip_prefix(' ')?;
    (pid.parse::<u32>().is_ok() && !fields.trim().is_empty())
        .then(|| Stat::from_read(stat.as_bytes()).ok())?
}

fn stat_of(pid: i32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

pub(super) fn boot_id() -> Option<String> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(text.trim().chars().take(64).collect())
}

/// The process that holds an exclusive `flock` on `file`, if `/proc` shows it.
pub(crate) fn lock_holder(file: OwnedFd) -> Option<Stat> {
    let (file, Locks(locks)) =
        (rustix::fs::fstat(file).ok()?, Locks::from_file("/proc/locks").ok()?);
    // Each holder is listed before those who wait for it.
    let mut on_inode = locks.iter().filter(|lock| {
        lock.inode == file.st_ino
            && matches!((&lock.lock_type, &lock.kind), (LockType::FLock, LockKind::Write))
    });
    // On btrfs and overlayfs, the device that is listed is not the one that `fstat` gives.
    let on_device =
        on_inode.clone().find(|lock| rustix::fs::makedev(lock.devmaj, lock.devmin) == file.st_dev);
    stat_of(on_device.or_else(|| on_inode.next())?.pid?)
}

#[test]
fn a_record_that_is_cut_anywhere_causes_no_panic() {
    let record = format!("job unknown {}", fs::read_to_string("/proc/self/stat").unwrap());
    let alive = (0..=record.len()).filter(|&end| running_job(&record[..end]).is_some());
    assert!(alive.min().unwrap() > record.find(')').unwrap() + 40);
    for garbage in ["job b (", "job b () ", "job b 1 (a)é", "job b 1 ) (", "job b 1 (a) "] {
        assert!(running_job(garbage).is_none());
    }
}
