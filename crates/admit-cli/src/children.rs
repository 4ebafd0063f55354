//! Ending everything that a job has started, in a process that adopts its orphans.

use std::{
    collections::HashSet,
    fs, thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        signal::{Signal, kill},
        wait::{WaitPidFlag, waitpid},
    },
    unistd::{Pid, getpid},
};

/// This process's children, dead or alive.
pub(crate) fn list() -> Vec<Pid> {
    let own = getpid().to_string();
    let child = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?);
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The state and the parent follow the name, which may hold anything.
        let stat = String::from_utf8_lossy(&stat);
        (stat.rsplit_once(") ")?.1.split(' ').nth(1)? == own).then_some(pid)
    };
    fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(child).collect()
}

/// A child that has ended, and its raw status.
pub(crate) fn reap_one() -> Option<(Pid, i32)> {
    let (pid, status) = rustix::process::wait(rustix::process::WaitOptions::NOHANG).ok()??;
    Some((Pid::from_raw(pid.as_raw_nonzero().get()), status.as_raw()))
}

/// Sends `SIGTERM`, and after `grace` `SIGKILL`, until no child is left but the `spared`.
///
/// Only children are signalled, since until they are reaped their PIDs cannot be anyone else's. Their
/// own children are adopted as they die, and come next.
pub(crate) fn end_all(grace: Duration, spared: &[Pid]) {
    let (start, mut warned) = (Instant::now(), HashSet::new());
    loop {
        let children: Vec<Pid> = list().into_iter().filter(|pid| !spared.contains(pid)).collect();
        if children.is_empty() {
            return;
        }
        for child in children {
            if start.elapsed() >= grace {
                let _ = kill(child, Signal::SIGKILL);
            } else if warned.insert(child) {
                let _ = (kill(child, Signal::SIGTERM), kill(child, Signal::SIGCONT));
            }
            let _ = waitpid(child, Some(WaitPidFlag::WNOHANG));
        }
        // One that has changed its user may be out of reach for long.
        thread::sleep(
            (start.elapsed().saturating_sub(grace) / 8)
                .clamp(Duration::from_millis(1), Duration::from_secs(1)),
        );
    }
}
