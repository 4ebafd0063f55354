//! The process between a cluster job and its wrapper.
//!
//! It ends the job if the wrapper dies, or stops telling it that the lease has been renewed. If it
//! dies itself, the wrapper does that.

use std::{
    ffi::OsString,
    io::{self, Read, Write},
    os::{
        fd::{AsFd, AsRawFd, FromRawFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::{Command, ExitCode},
    time::Duration,
};

use nix::{
    fcntl::{FcntlArg, FdFlag, fcntl},
    sys::{
        prctl,
        signal::{Signal, kill},
    },
    time::ClockId,
    unistd::{Pid, getpid, getppid, setpgid},
};

use crate::{
    Result, children,
    job::{self, Signals},
};

/// This program is a guard when it is started under this name.
pub(crate) const NAME: &str = "lease-guard";

/// What the wrapper and the guard tell each other. A wrapper that hangs up wants the job ended.
#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// The job may run until this [time](clock).
    Until(Duration),
    Signal(i32),
    Started(i32),
    /// With the job's raw status. The wrapper sends it back.
    Ended(i32),
    /// The guard has ended the job.
    Stopped,
}

impl Note {
    /// A peer that is gone or stuck is noticed by other means.
    pub(crate) fn send(self, mut socket: &UnixStream) {
        let words: [i64; 2] = match self {
            Self::Until(time) => [0, time.as_nanos() as i64],
            Self::Signal(signal) => [1, signal.into()],
            Self::Started(pid) => [2, pid.into()],
            Self::Ended(status) => [3, status.into()],
            Self::Stopped => [4, 0],
        };
        let _ = socket.write(words.map(i64::to_ne_bytes).as_flattened());
    }

    pub(crate) fn receive(mut socket: &UnixStream) -> Option<Self> {
        let mut words = [[0; 8]; 2];
        socket.read_exact(words.as_flattened_mut()).ok()?;
        Some(match words.map(i64::from_ne_bytes) {
            [0, time] => Self::Until(Duration::from_nanos(time as u64)),
            [1, signal] => Self::Signal(signal as i32),
            [2, pid] => Self::Started(pid as i32),
            [3, status] => Self::Ended(status as i32),
            _ => Self::Stopped,
        })
    }
}

/// A clock that both processes share.
pub(crate) fn clock() -> io::Result<Duration> {
    Ok(ClockId::CLOCK_MONOTONIC.now()?.into())
}

/// The command that starts a guard for `job`, which has `grace` between `SIGTERM` and `SIGKILL`.
pub(crate) fn command(
    socket: &UnixStream,
    grace: Duration,
    job: &[OsString],
) -> io::Result<Command> {
    fcntl(socket, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0(NAME).arg(socket.as_raw_fd().to_string()).arg(grace.as_millis().to_string());
    command.args(job);
    Ok(command)
}

pub(crate) fn main(mut arguments: impl Iterator<Item = OsString>) -> Result {
    let misused = || format!("only `admit run` starts a {NAME}");
    let mut number = || arguments.next()?.to_str()?.parse::<u32>().ok();
    let (fd, grace) = number().zip(number()).ok_or_else(misused)?;
    std::fs::read_link(format!("/proc/self/fd/{fd}")).map_err(|_| misused())?;
    // SAFETY: an inherited descriptor has no safe owner. It is open, and nothing else here uses it.
    let socket = unsafe { UnixStream::from_raw_fd(fd as i32) };
    fcntl(&socket, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    prctl::set_name(c"lease-guard")?;
    prctl::set_child_subreaper(true)?;

    let (program, guard) = (arguments.next().ok_or_else(misused)?, getpid());
    let mut command = Command::new(&program);
    let signals = Signals::take_over(command.args(arguments))?;
    let die_with_guard = move || {
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        if getppid() == guard { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    };
    // SAFETY: there is no safe way to run code between fork and exec. These are two system calls.
    unsafe { command.pre_exec(die_with_guard) };
    let note = match Note::receive(&socket) {
        Some(Note::Until(until)) if clock()? < until => match command.spawn() {
            Ok(child) => {
                let job = Pid::from_raw(child.id() as i32);
                // Out of reach of Ctrl-Z, and of a signal to the wrapper's group.
                let _ = setpgid(guard, guard);
                Note::Started(job.as_raw()).send(&socket);
                watch(job, until, &socket, &signals).map_or(Note::Stopped, Note::Ended)
            }
            Err(error) => Note::Ended(i32::from(job::not_started(&program, error)) << 8),
        },
        _ => Note::Stopped,
    };
    // What a job leaves behind may stay only if the wrapper is there to see the job end.
    let is_confirmed = matches!(note, Note::Ended(_)) && {
        note.send(&socket);
        std::iter::from_fn(|| Note::receive(&socket)).any(|note| matches!(note, Note::Ended(_)))
    };
    if !is_confirmed {
        children::end_all(Duration::from_millis(grace.into()), &[]);
        Note::Stopped.send(&socket);
    }
    Ok(ExitCode::SUCCESS)
}

/// Returns the job's status, or `None` once it must be ended.
fn watch(job: Pid, mut until: Duration, socket: &UnixStream, signals: &Signals) -> Option<i32> {
    loop {
        let left = until.checked_sub(clock().ok()?)?;
        let [signalled, told] = job::readable([signals.as_fd(), socket.as_fd()], left).ok()?;
        if signalled {
            // The wrapper forwards what is meant for the job.
            signals.next().ok()?;
        }
        if let Some((_, status)) =
            std::iter::from_fn(children::reap_one).find(|&(pid, _)| pid == job)
        {
            return Some(status);
        }
        match told.then(|| Note::receive(socket)) {
            Some(Some(Note::Until(later))) => until = later,
            Some(Some(Note::Signal(signal))) => _ = kill(job, Signal::try_from(signal).ok()),
            Some(_) => return None,
            None => {}
        }
    }
}
