//! Finding, reaping and ending what a job has started, in a process that adopts its orphans.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    thread,
    time::{Duration, Instant},
};

use nix::{
    sys::{
        prctl,
        signal::{Signal, kill},
        wait::{Id, WaitPidFlag, waitid, waitpid},
    },
    unistd::{Pid, getpid},
};
use procfs_core::{FromRead, process::Stat};

/// This program is a guard when it is started under this name.
pub(crate) const GUARD: &str = "lease-guard";

/// Makes this process the parent of any descendant whose own parent dies. It returns the children
/// that it has already, as from a shell that became this process.
pub(crate) fn adopt_orphans() -> io::Result<Vec<Pid>> {
    prctl::set_child_subreaper(true)?;
    let has_children =
        waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT).is_ok();
    Ok(if has_children { list() } else { Vec::new() })
}

/// This process's children, dead or alive.
fn list() -> Vec<Pid> {
    // A `/proc` that belongs to another PID namespace names other processes than ours.
    let is_ours =
        fs::read_link("/proc/self").is_ok_and(|own| own.as_os_str() == &*getpid().to_string());
    if is_ours { children_of(getpid()) } else { Vec::new() }
}

/// The children of a process, from the oldest to the latest that it has started or adopted.
pub(crate) fn children_of(parent: Pid) -> Vec<Pid> {
    let entries = |path: &str| fs::read_dir(path).into_iter().flatten().flatten();
    let pid = |text: &str| text.parse().ok().map(Pid::from_raw);
    if fs::exists("/proc/thread-self/children").unwrap_or(false) {
        let threads = entries(&format!("/proc/{parent}/task"));
        let lists: String =
            threads.flat_map(|thread| fs::read_to_string(thread.path().join("children"))).collect();
        return lists.split_whitespace().filter_map(pid).collect();
    }
    // A kernel may be built without those lists. This reads a file for every process on the host.
    let all = entries("/proc").filter_map(|entry| pid(entry.file_name().to_str()?));
    all.filter(|&pid| stat_of(pid).is_some_and(|stat| stat.ppid == parent.as_raw())).collect()
}

/// Whether a process has a handler for `signal`.
pub(crate) fn catches(pid: Pid, signal: Signal) -> bool {
    stat_of(pid).is_some_and(|stat| stat.sigcatch >> (signal as i32 - 1) & 1 == 1)
}

pub(crate) fn stat_of(pid: Pid) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The descendants that still run, other than the `spared` children and theirs.
pub(crate) fn descendants(spared: &[Pid]) -> Vec<Stat> {
    let mut unvisited = Vec::from_iter(list().into_iter().filter(|pid| !spared.contains(pid)));
    let mut found = Vec::new();
    while let Some(pid) = unvisited.pop() {
        // A process whose first thread has exited looks like a zombie while the others run.
        found
            .extend(stat_of(pid).filter(|stat| !"ZX".contains(stat.state) || stat.num_threads > 1));
        unvisited.extend(children_of(pid));
    }
    found
}

/// A child that has ended, and its status.
pub(crate) fn reap_one() -> Option<(Pid, ExitStatus)> {
    let (pid, status) = rustix::process::wait(rustix::process::WaitOptions::NOHANG).ok()??;
    Some((Pid::from_raw(pid.as_raw_nonzero().get()), ExitStatus::from_raw(status.as_raw())))
}

/// Sends `SIGTERM`, and after `grace` `SIGKILL`, until no child is left but the `spared`.
///
/// Only children are signalled, since until they are reaped their PIDs cannot be anyone else's.
/// Their own children are adopted as they die, and come next.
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
