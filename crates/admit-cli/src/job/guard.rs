//! The process between a cluster job and its wrapper.
//!
//! It ends the job if the wrapper dies, or stops telling it that the lease has been renewed. If it
//! dies itself, the wrapper does that.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Command, ExitCode},
    time::Duration,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    libc,
    sys::{prctl, signal::Signal},
    time::ClockId,
    unistd::{Pid, getpid, getppid, setpgid},
};

use super::{
    children::{self, GUARD},
    running::{self, Job},
};
use crate::{
    exit::Result,
    sys::signals::{Received, Sender, Signals},
};

/// What the wrapper and the guard tell each other. A wrapper that hangs up wants the job ended.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// The job may run until this [time](clock).
    Until(Duration),
    Signal(Received),
    Started(i32),
    /// The job's own process has ended, with this raw status. The wrapper sends it back, after any
    /// signal that it has received.
    Ended(i32),
    /// The job is over, and the permit may be given back.
    Over,
    /// The guard has ended the job.
    Stopped,
}

impl Note {
    /// A peer that is gone or stuck is noticed by other means.
    pub(crate) fn send(self, mut socket: &UnixStream) {
        let words: [i64; 3] = match self {
            Self::Until(time) => [0, time.as_nanos() as i64, 0],
            Self::Signal(Received { signal, sender }) => [1, signal as i64, sender as i64],
            Self::Started(pid) => [2, pid.into(), 0],
            Self::Ended(status) => [3, status.into(), 0],
            Self::Over => [4, 0, 0],
            Self::Stopped => [5, 0, 0],
        };
        let _ = socket.write(words.map(i64::to_ne_bytes).as_flattened());
    }

    pub(crate) fn receive(mut socket: &UnixStream) -> Option<Self> {
        let mut words = [[0; 8]; 3];
        socket.read_exact(words.as_flattened_mut()).ok()?;
        Some(match words.map(i64::from_ne_bytes) {
            [0, time, _] => Self::Until(Duration::from_nanos(time as u64)),
            [1, signal, sender] => Self::Signal(Received {
                signal: Signal::try_from(signal as i32).ok()?,
                sender: [Sender::Terminal, Sender::Job, Sender::Other]
                    .into_iter()
                    .find(|&s| s as i64 == sender)?,
            }),
            [2, pid, _] => Self::Started(pid as i32),
            [3, status, _] => Self::Ended(status as i32),
            [4, ..] => Self::Over,
            _ => Self::Stopped,
        })
    }
}

/// How often the guard reads its clock at least. A sleep does not count the time of a suspend.
const CLOCK_CHECK: Duration = Duration::from_millis(100);

/// A clock that both processes share, and that goes on while the machine is suspended.
pub(crate) fn clock() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_BOOTTIME.now()?.into())
}

/// The command that starts a guard for `job`, which has `grace` between `SIGTERM` and `SIGKILL`.
pub(crate) fn command(
    socket: &UnixStream,
    grace: Duration,
    job: &[OsString],
) -> io::Result<Command> {
    fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0(GUARD).arg(socket.as_raw_fd().to_string()).arg(grace.as_millis().to_string());
    command.args(job);
    Ok(command)
}

pub(crate) fn main(mut arguments: impl Iterator<Item = OsString>) -> Result {
    let misused = || format!("only `admit run` starts a {GUARD}");
    let mut number = || arguments.next()?.to_str()?.parse::<u32>().ok();
    let (fd, grace) = number().zip(number()).ok_or_else(misused)?;
    std::fs::read_link(format!("/proc/self/fd/{fd}")).map_err(|_| misused())?;
    // SAFETY: an inherited descriptor has no safe owner. It is open, and nothing else here uses it.
    let socket = unsafe { UnixStream::from_raw_fd(fd as i32) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    prctl::set_name(c"lease-guard")?;
    let inherited = children::adopt_orphans()?;

    let (program, guard) = (arguments.next().ok_or_else(misused)?, getpid());
    let mut command = Command::new(&program);
    let signals = Signals::take_over(command.args(arguments))?;
    let (job_end, _guard_end) = io::pipe()?;
    let die_with_guard = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        // Linux clears that setting when the job changes its user, as `su` and `setpriv` do.
        kill_this_process_on_hangup(&job_end)?;
        if getppid() == guard { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    };
    // SAFETY: there is no safe way to run code between fork and exec. These are all system calls.
    unsafe { command.pre_exec(die_with_guard) };
    let is_over = match Note::receive(&socket) {
        Some(Note::Until(until)) if clock()? < until => match command.spawn() {
            Ok(child) => {
                let job = Job::new(Pid::from_raw(child.id() as i32), inherited, &|_| ());
                // Out of reach of Ctrl-Z, and of a signal to the wrapper's group.
                let _ = setpgid(guard, guard);
                Note::Started(job.pid.as_raw()).send(&socket);
                watch(job, until, &socket, &signals).is_some()
            }
            Err(error) => {
                Note::Ended(i32::from(running::not_started(&program, error)) << 8).send(&socket);
                true
            }
        },
        _ => false,
    };
    if !is_over {
        children::end_all(Duration::from_millis(grace.into()), &[]);
    }
    if is_over { Note::Over } else { Note::Stopped }.send(&socket);
    Ok(ExitCode::SUCCESS)
}

/// Has the kernel kill this process when the pipe loses its last writer. It survives an `exec` and
/// a change of user, for as long as the descriptor stays open.
fn kill_this_process_on_hangup(reader: &io::PipeReader) -> io::Result<()> {
    const F_SETSIG: libc::c_int = 10;
    for (command, value) in [(libc::F_SETOWN, getpid().as_raw()), (F_SETSIG, libc::SIGKILL)] {
        // SAFETY: neither command has a safe wrapper. Each takes an open descriptor and a number.
        Errno::result(unsafe { libc::fcntl(reader.as_raw_fd(), command, value) })?;
    }
    fcntl(reader, FcntlArg::F_SETFL(OFlag::O_ASYNC))?;
    Ok(fcntl(reader, FcntlArg::F_SETFD(FdFlag::empty())).map(drop)?)
}

/// Returns once the job is over, or with `None` once it must be ended.
///
/// What a job leaves behind may stay only if the wrapper is there to see the job end.
fn watch(
    mut job: Job<'_>,
    mut until: Duration,
    socket: &UnixStream,
    signals: &Signals,
) -> Option<()> {
    let (mut is_reported, mut is_confirmed) = (false, false);
    loop {
        let left = until.checked_sub(clock().ok()?)?;
        if signals.wait(Some(socket.as_fd()), left.min(job.recheck()).min(CLOCK_CHECK)).ok()? {
            match Note::receive(socket)? {
                Note::Until(later) => until = later,
                Note::Signal(received) => job.forward(received),
                Note::Ended(_) => is_confirmed = true,
                _ => return None,
            }
        }
        // The wrapper forwards what is meant for the job.
        while signals.next_as_status().is_some() {}
        if let Some(status) = job.reap().filter(|_| !is_reported) {
            Note::Ended(status.into_raw()).send(socket);
            is_reported = true;
        }
        if is_confirmed && job.is_over() {
            return Some(());
        }
    }
}
