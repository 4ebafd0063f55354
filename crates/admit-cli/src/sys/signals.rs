//! The signals that a wrapper reads, instead of dying by them.

use std::{
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    process::{Command, ExitStatus},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use nix::{
    libc,
    poll::{PollFd, PollFlags, PollTimeout, poll},
    sys::{
        resource::{Resource, setrlimit},
        signal::{self, SigHandler, SigSet, SigmaskHow, Signal},
        signalfd::{SfdFlags, SignalFd},
    },
    unistd::{Pid, getpgid, getpid, getsid},
};

const FORWARDED: [Signal; 8] = {
    use Signal::*;
    [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGWINCH]
};
/// The signals that tell a job to stop, unless it was started with them ignored, as by `nohup`.
const STOPPING: [Signal; 4] = [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];

/// Whether this process was started with `SIGPIPE` ignored. Relaxed: it is set before `main`.
static INHERITED_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

// Rust's runtime ignores `SIGPIPE` before it calls `main`, and has no stable way to say what was
// there. SAFETY: the loader calls this with nothing else running, and it only reads a disposition.
#[unsafe(link_section = ".init_array")]
#[used]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_sigpipe() {
        INHERITED_SIGPIPE_IGNORED.store(is_ignored(Signal::SIGPIPE), Relaxed);
    }
    note_sigpipe
};

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: no wrapper reads a disposition without setting one. All zeros are a valid
    // `sigaction`.
    unsafe {
        libc::sigaction(signal as i32, std::ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// The forwarded signals that would end an ordinary process.
fn fatal_signals() -> impl Iterator<Item = Signal> {
    FORWARDED.into_iter().filter(|&signal| signal != Signal::SIGWINCH && !is_ignored(signal))
}

/// The kernel drops a signal to the first process of a container unless that has a handler. This
/// gives it handlers that exit as a shell would report the signal.
pub(crate) fn exit_on_signals_if_first_process() {
    extern "C" fn exit(signal: libc::c_int) {
        // SAFETY: `_exit` has no safe wrapper, and is async-signal-safe.
        unsafe { libc::_exit(128 + signal) }
    }
    for signal in (getpid().as_raw() == 1).then(fatal_signals).into_iter().flatten() {
        // SAFETY: setting a disposition has no safe wrapper. The handler touches no memory.
        let _ = unsafe { signal::signal(signal, SigHandler::Handler(exit)) };
    }
}

/// Whether this process has blocked `SIGXFSZ` itself. Relaxed: it is set before any thread starts.
static HAS_BLOCKED_SIGXFSZ: AtomicBool = AtomicBool::new(false);

/// Turns a write past `ulimit -f` into an error. The signal would look like the job's own end.
pub(crate) fn fail_writes_past_the_size_limit() {
    let before = SigSet::from(Signal::SIGXFSZ).thread_swap_mask(SigmaskHow::SIG_BLOCK);
    HAS_BLOCKED_SIGXFSZ.store(before.is_ok_and(|mask| !mask.contains(Signal::SIGXFSZ)), Relaxed);
}

/// Keeps the signals that end a process from ending this one.
pub(crate) fn block_fatal() -> io::Result<()> {
    Ok(SigSet::from_iter(fatal_signals()).thread_block()?)
}

/// Runs `work` with every signal blocked. A thread that it starts keeps them blocked, so that the
/// main thread gets them all.
pub(crate) fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK);
    let value = work();
    let _ = mask.map(|mask| mask.thread_set_mask());
    value
}

/// A signal that the wrapper has received for its job.
#[derive(Clone, Copy)]
pub(crate) struct Received {
    pub(crate) signal: Signal,
    pub(crate) sender: Sender,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sender {
    /// It has signalled the wrapper's whole process group.
    Terminal,
    /// As by `kill 0`, which also signals the whole group.
    Job,
    Other,
}

impl Received {
    /// Passes it on, unless `pid` has had it as a member of the wrapper's `group`. A process that
    /// has changed its user may be out of reach, and runs on.
    pub(crate) fn send_to(self, pid: Pid, group: Pid) {
        if self.sender == Sender::Other || getpgid(Some(pid)) != Ok(group) {
            let _ = signal::kill(pid, self.signal);
        }
    }

    pub(crate) fn is_stop(self) -> bool {
        STOPPING.contains(&self.signal) && !is_ignored(self.signal)
    }
}

/// Signals that are blocked, and read from a descriptor.
///
/// They are not handled, so a job inherits what `nohup` or a shell had set them to do.
pub(crate) struct Signals {
    fd: SignalFd,
    /// The mask to put back on a drop.
    before: Option<SigSet>,
}

impl Signals {
    fn new(set: &SigSet, before: Option<SigSet>) -> io::Result<Self> {
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        Ok(Self { fd: SignalFd::with_flags(set, flags)?, before })
    }

    /// Takes over the signals, and has `command` start with them as this process found them.
    pub(crate) fn take_over(command: &mut Command) -> io::Result<Self> {
        let (signals, restore) = Self::take_over_for_child()?;
        // SAFETY: there is no safe way to run code between fork and exec. `restore` makes only
        // system calls.
        unsafe { command.pre_exec(restore) };
        Ok(signals)
    }

    /// Takes over the signals. A child calls the function to get them as this process found them.
    pub(crate) fn take_over_for_child() -> io::Result<(Self, impl Fn() -> io::Result<()>)> {
        let set: SigSet = FORWARDED.into_iter().chain([Signal::SIGCHLD]).collect();
        let mut mask = set.thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        if HAS_BLOCKED_SIGXFSZ.load(Relaxed) {
            mask.remove(Signal::SIGXFSZ);
        }
        // SAFETY: setting a disposition has no safe wrapper. This installs no handler. While
        // `SIGCHLD` is ignored, as a parent may have left it, no exit status could be read.
        let on_child = unsafe { signal::signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let on_pipe = if INHERITED_SIGPIPE_IGNORED.load(Relaxed) {
            SigHandler::SigIgn
        } else {
            SigHandler::SigDfl
        };
        let restore = move || {
            for (signal, disposition) in [(Signal::SIGCHLD, on_child), (Signal::SIGPIPE, on_pipe)] {
                // SAFETY: after `exec`, which is how this process began, neither was a handler.
                unsafe { signal::signal(signal, disposition) }?;
            }
            Ok(mask.thread_set_mask()?)
        };
        Ok((Self::new(&set, None)?, restore))
    }

    /// Takes over, until it is dropped, those of the signals that would end this process now.
    pub(crate) fn fatal() -> io::Result<Self> {
        let before = SigSet::thread_get_mask()?;
        let set: SigSet = fatal_signals().filter(|&signal| !before.contains(signal)).collect();
        set.thread_block()?;
        Self::new(&set, Some(before))
    }

    /// Takes the next signal that has come and that is meant for `job`. It does not wait.
    pub(crate) fn next_for(&self, job: Pid) -> Option<Received> {
        std::iter::from_fn(|| self.fd.read_signal().ok()?).find_map(|info| {
            let signal =
                Signal::try_from(info.ssi_signo as i32).ok().filter(|s| FORWARDED.contains(s))?;
            // A terminal's hang-up goes to the session's leader alone, and so does a timer's alarm.
            let to_us_alone = signal == Signal::SIGALRM
                || (signal == Signal::SIGHUP && getsid(None) == Ok(getpid()));
            let sender = match info.ssi_code {
                libc::SI_KERNEL if !to_us_alone => Sender::Terminal,
                _ if info.ssi_pid == job.as_raw() as u32 => Sender::Job,
                _ => Sender::Other,
            };
            Some(Received { signal, sender })
        })
    }

    /// Takes the next signal that has come, as the status of a process that it had ended.
    pub(crate) fn next_as_status(&self) -> Option<ExitStatus> {
        Some(ExitStatus::from_raw(self.fd.read_signal().ok()??.ssi_signo as i32))
    }

    /// Waits for a signal, for `other` to be readable, or for `timeout`. It returns whether `other`
    /// is.
    pub(crate) fn wait(
        &self,
        other: Option<BorrowedFd<'_>>,
        timeout: Duration,
    ) -> io::Result<bool> {
        let fds = [self.fd.as_fd()].into_iter().chain(other);
        let mut fds = Vec::from_iter(fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)));
        let timeout = timeout.saturating_add(Duration::from_micros(999));
        match poll(&mut fds, PollTimeout::try_from(timeout).unwrap_or(PollTimeout::MAX)) {
            Ok(_) | Err(nix::Error::EINTR) => {
                Ok(fds.get(1).is_some_and(|fd| fd.any() == Some(true)))
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        if let Some(mask) = self.before {
            let _ = mask.thread_set_mask();
        }
    }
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
    // SAFETY: neither call has a safe wrapper that takes a real-time signal. No handler is
    // installed.
    unsafe {
        libc::signal(number, libc::SIG_DFL);
        libc::raise(number);
    }
    // The first process of a container survives its own signals.
    128 + number as u8
}
