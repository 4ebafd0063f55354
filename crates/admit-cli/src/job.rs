//! Standing in for a job: passing signals on to it, and ending as it ended.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind},
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Child, Command, ExitStatus},
    time::Duration,
};

use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{Resource, setrlimit},
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd, siginfo},
    },
    unistd::{Pid, getpgid, getpgrp, getpid, getsid},
};

use crate::screen::say;

const FORWARDED: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
};

/// The signals that this process reads instead of dying by.
///
/// They are blocked, not handled, so the job inherits what `nohup` or a shell had set them to do.
pub(crate) struct Signals {
    fd: SignalFd,
    /// The mask to put back on a drop.
    before: Option<SigSet>,
}

impl Signals {
    /// Takes over the signals, and has `command` start with them as they were.
    pub(crate) fn take_over(command: &mut Command) -> io::Result<Self> {
        let set: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
        let mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        // SAFETY: setting a disposition has no safe wrapper. This installs no handler. While
        // `SIGCHLD` is ignored, as a parent may have left it, no exit status could be read.
        let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let restore = move || {
            // SAFETY: after `exec`, which is how this process began, it was no handler either.
            unsafe { signal::signal(Signal::SIGCHLD, on_child) }?;
            Ok(mask.thread_set_mask()?)
        };
        // SAFETY: there is no safe way to run code between fork and exec. Both calls are
        // async-signal-safe.
        unsafe { command.pre_exec(restore) };
        Ok(Self { fd: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?, before: None })
    }

    /// Takes over, until it is dropped, those of the signals that would end this process now.
    pub(crate) fn fatal() -> io::Result<Self> {
        let status = std::fs::read_to_string("/proc/self/status")?;
        let ignored = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
        let ignored =
            ignored.and_then(|bits| u64::from_str_radix(bits.trim(), 16).ok()).unwrap_or(0);
        let before = SigSet::thread_get_mask()?;
        let is_fatal = |&signal: &Signal| {
            signal != Signal::SIGWINCH
                && ignored >> (signal as i32 - 1) & 1 == 0
                && !before.contains(signal)
        };
        let set: SigSet = FORWARDED.into_iter().filter(is_fatal).collect();
        set.thread_block()?;
        Ok(Self { fd: SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?, before: Some(before) })
    }

    /// Forwards signals until the child has ended.
    pub(crate) fn wait(&self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // Until the child is reaped, its PID is its own. One that has changed its user may be out
            // of reach, and runs on.
            let pid = Pid::from_raw(child.id() as i32);
            self.next_for(pid)?.into_iter().for_each(|signal| _ = signal::kill(pid, signal));
        }
    }

    /// Waits for a signal.
    pub(crate) fn next(&self) -> io::Result<Option<siginfo>> {
        match self.fd.read_signal() {
            Err(nix::Error::EINTR) => Ok(None),
            read => Ok(read?),
        }
    }

    /// Waits for a signal, and returns it if `job` should be sent it.
    pub(crate) fn next_for(&self, job: Pid) -> io::Result<Option<Signal>> {
        let Some(info) = self.next()? else { return Ok(None) };
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        Ok((FORWARDED.contains(&signal) && !has_it_already(job, signal, &info)).then_some(signal))
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        self.before.iter().for_each(|mask| _ = mask.thread_set_mask());
    }
}

/// Waits until either can be read, or for `timeout`, and returns which can.
pub(crate) fn readable(fds: [BorrowedFd<'_>; 2], timeout: Duration) -> io::Result<[bool; 2]> {
    let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let timeout = timeout.saturating_add(Duration::from_micros(999));
    match poll(&mut fds, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX)) {
        Ok(_) | Err(nix::Error::EINTR) => Ok(fds.map(|fd| fd.any() == Some(true))),
        Err(error) => Err(error.into()),
    }
}

/// A terminal signals its whole foreground group, except that a hang-up goes to the session's leader.
fn has_it_already(child: Pid, signal: Signal, info: &siginfo) -> bool {
    let to_us_alone =
        signal == Signal::SIGALRM || (signal == Signal::SIGHUP && getsid(None) == Ok(getpid()));
    let from_terminal = info.ssi_code == libc::SI_KERNEL && !to_us_alone;
    info.ssi_pid == child.as_raw() as u32
        || (from_terminal && getpgid(Some(child)) == Ok(getpgrp()))
}

/// Returns the job's exit code, or dies by its signal, so that a shell's loop stops on Ctrl-C.
pub(crate) fn end_like(status: ExitStatus) -> u8 {
    let Some(number) = status.signal() else {
        return status.code().unwrap_or(0) as u8;
    };
    // The job has left its own core, which ours would overwrite.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // Only this one: another that is pending must not get in first.
    let _ = Signal::try_from(number).map(|signal| SigSet::from(signal).thread_unblock());
    // SAFETY: neither call has a safe wrapper that takes a real-time signal. No handler is installed.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
    }
    // The first process of a container survives its own signals.
    128 + number as u8
}

/// Reports a command that could not be started, with a shell's exit code.
pub(crate) fn not_started(program: &OsStr, error: io::Error) -> u8 {
    let (code, remedy) = match error.kind() {
        ErrorKind::NotFound => (127, "check its name and PATH"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            (crate::FAILED, "free some space in the gate's directory")
        }
        ErrorKind::WouldBlock | ErrorKind::OutOfMemory => {
            (crate::FAILED, "try again when less is running")
        }
        _ => (126, "check that it is an executable file"),
    };
    say(format_args!("cannot run {program:?}: {error}; {remedy}"));
    code
}
