//! Everything that only Linux has: `/proc`, process descriptors and file system types.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::{fd::OwnedFd, unix::process::CommandExt},
    path::Path,
    process::Command,
};

use rustix::{
    fs::{Mode, OFlags},
    io::FdFlags,
    process::{Pid, PidfdFlags, pidfd_open},
};

/// Whether a ticket's owner lives, and if so what to `poll` for its death.
pub(crate) enum Life {
    Dead,
    Alive(Option<OwnedFd>),
}

/// Has the command's process inherit `pipe`, and append a record of itself to `note`, before it runs.
///
/// The record is `job BOOT_ID` and then the process's own `/proc/self/stat`, so the child parses nothing.
pub(crate) fn bind_to_ticket(
    command: &mut Command,
    pipe: OwnedFd,
    mut note: File,
) -> io::Result<()> {
    let mut line = [0; 1024];
    let prefix = format!("\njob {} ", boot_id()?);
    line[..prefix.len()].copy_from_slice(prefix.as_bytes());
    let record = move || {
        rustix::io::fcntl_setfd(&pipe, FdFlags::empty())?;
        let stat =
            rustix::fs::open(c"/proc/self/stat", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
        let length = prefix.len() + rustix::io::read(stat, &mut line[prefix.len()..])?;
        // A process's name may hold anything, and must not break the record.
        line[prefix.len()..length]
            .iter_mut()
            .filter(|b| !b.is_ascii_graphic())
            .for_each(|b| *b = b' ');
        note.write_all(&line[..length])
    };
    // SAFETY: there is no safe way to run code between fork and exec. The closure makes system
    // calls on memory that it owns, and neither allocates nor locks.
    unsafe { command.pre_exec(record) };
    Ok(())
}

/// Whether any job in a ticket's note still runs. A PID counts only with its boot and start time.
pub(crate) fn job_life(note: &str) -> Life {
    for record in note.lines().filter_map(|line| line.strip_prefix("job ")) {
        let Some((boot, stat)) = record.split_once(' ') else { continue };
        let Some(job) = Stat::parse(stat) else { continue };
        if boot_id().is_ok_and(|this_boot| this_boot != boot) {
            continue;
        }
        // Opened before the check, so that it cannot be a later process of the same PID.
        let pidfd = pidfd_open(job.pid, PidfdFlags::empty());
        if matches!(pidfd, Err(rustix::io::Errno::SRCH)) {
            continue;
        }
        // A process that `/proc` hides from this user counts as the job.
        let now = fs::read(format!("/proc/{}/stat", job.pid.as_raw_nonzero())).ok();
        let now = now.and_then(|bytes| Stat::parse(&String::from_utf8_lossy(&bytes)));
        if now.is_none_or(|now| now.start == job.start && !now.exited) {
            return Life::Alive(pidfd.ok());
        }
    }
    Life::Dead
}

struct Stat {
    pid: Pid,
    start: u64,
    exited: bool,
}

impl Stat {
    fn parse(stat: &str) -> Option<Self> {
        let pid =
            stat.split(' ').next()?.parse().ok().filter(|&pid| pid > 0).and_then(Pid::from_raw)?;
        // The fields after the name are numbered from 3 in proc_pid_stat(5).
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let (state, threads, start) = (fields.first()?, fields.get(20 - 3)?, fields.get(22 - 3)?);
        // A process whose first thread has exited looks like a zombie while the others run.
        let exited = ["Z", "X"].contains(state) && ["0", "1"].contains(threads);
        Some(Self { pid, start: start.parse().ok()?, exited })
    }
}

fn boot_id() -> io::Result<String> {
    Ok(fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim().chars().take(64).collect())
}

/// The kind of network file system that `path` is on, if any. The numbers are from statfs(2).
pub(crate) fn network_file_system(path: &Path) -> Option<&'static str> {
    // The type's width differs between architectures, and every number fits 32 bits.
    match rustix::fs::statfs(path).ok()?.f_type as u32 {
        0x6969 => Some("NFS"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => Some("SMB"),
        0x0102_1997 => Some("9P"),
        0x00c3_6400 => Some("Ceph"),
        0x5346_414f | 0x6b41_4653 => Some("AFS"),
        0x0bd0_0bd0 => Some("Lustre"),
        0x0116_1970 | 0x7461_636f | 0x4750_4653 => Some("a cluster file system"),
        0x6573_5546 => Some("FUSE, which may be remote"),
        _ => None,
    }
}
