//! Standing in for a job: passing signals on to it, and ending as it ended.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind},
    os::unix::process::{CommandExt, ExitStatusExt},
    process::{Child, Command, ExitCode, ExitStatus},
};

use nix::{
    libc,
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
pub(crate) struct Signals(pub(crate) SignalFd);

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
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC)?))
    }

    /// Forwards signals until the child has ended.
    pub(crate) fn wait(&self, child: &mut Child) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            self.forward_one(child)?;
        }
    }

    /// Waits for a signal. The child must not have been reaped, so that its PID is still its own.
    pub(crate) fn forward_one(&self, child: &Child) -> io::Result<()> {
        let pid = Pid::from_raw(child.id() as i32);
        match self.0.read_signal() {
            Ok(Some(info)) => {
                let signal = Signal::try_from(info.ssi_signo as i32)?;
                if FORWARDED.contains(&signal) && !has_it_already(pid, signal, &info) {
                    // A job that has changed its user may be out of reach, and runs on.
                    let _ = signal::kill(pid, signal);
                }
                Ok(())
            }
            Ok(None) | Err(nix::Error::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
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
pub(crate) fn end_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(0) as u8);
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
    ExitCode::from(128 + number as u8)
}

/// Reports a command that could not be started, with a shell's exit code.
pub(crate) fn not_started(program: &OsStr, error: io::Error) -> crate::Result {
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
    Ok(ExitCode::from(code))
}
