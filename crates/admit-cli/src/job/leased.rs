//! A wrapper's part on a cluster gate, where the server cannot see a process die.

use std::{
    ffi::OsString,
    io,
    net::Shutdown,
    os::{
        fd::AsFd,
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::{Command, ExitStatus},
    thread,
    time::Duration,
};

use admit::scope::block_on;
use admit_redis::Permit;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use super::{
    children::{self, GUARD},
    guard::{self, Note},
};
use crate::{exit::Result, sys::signals::Signals};

/// Runs a job under a guard. Returns its status, or `None` if it was ended for want of a lease.
pub(crate) fn run(
    permit: &Permit,
    lease: Duration,
    job: &[OsString],
    set_variables: impl FnOnce(&mut Command),
) -> Result<Option<ExitStatus>> {
    // A permit is lost with a fifth of its lease left. Half of that is the job's to stop in.
    let (grace, (socket, theirs)) = (lease / 10, UnixStream::pair()?);
    let mut command = guard::command(&theirs, grace, job)?;
    set_variables(&mut command);
    let signals = Signals::take_over(&mut command)?;
    let inherited = children::adopt_orphans()?;
    let child = command.spawn().map_err(|error| format!("cannot start a {GUARD}: {error}"))?;
    drop(theirs);

    let mut guard = Guard { pid: Pid::from_raw(child.id() as i32), status: None, job_status: None };
    let last = guard.relay(permit, lease, &socket, &signals);
    let _ = socket.shutdown(Shutdown::Write);
    while guard.reap().is_none() {
        signals.wait(None, lease / 20)?;
        while signals.next_as_status().is_some() {}
    }
    if last?.is_none() {
        children::end_all(grace, &inherited);
        return Ok(guard.job_status.or(guard.status));
    }
    Ok(guard.job_status)
}

/// The guard, as its wrapper sees it.
struct Guard {
    pid: Pid,
    status: Option<ExitStatus>,
    /// The job's status, if it ended by itself.
    job_status: Option<ExitStatus>,
}

impl Guard {
    /// Passes renewals and signals to the guard. It returns the guard's last note, or `None` if the
    /// guard died without one.
    fn relay(
        &mut self,
        permit: &Permit,
        lease: Duration,
        socket: &UnixStream,
        signals: &Signals,
    ) -> io::Result<Option<Note>> {
        let renew = || guard::clock().map(|now| Note::Until(now + permit.remaining()).send(socket));
        renew()?;
        let job = match Note::receive(socket) {
            Some(Note::Started(job)) => Pid::from_raw(job),
            Some(Note::Ended(status)) => {
                self.job_status = Some(ExitStatus::from_raw(status));
                return Ok(Some(Note::Over));
            }
            last => return Ok(last),
        };
        let (lost, writer) = (permit.lost(), socket.try_clone()?);
        thread::Builder::new().spawn(move || {
            block_on(lost);
            writer.shutdown(Shutdown::Write)
        })?;
        loop {
            let note =
                signals.wait(Some(socket.as_fd()), lease / 20)?.then(|| Note::receive(socket));
            while let Some(received) = signals.next_for(job) {
                Note::Signal(received).send(socket);
            }
            match note {
                Some(Some(Note::Ended(status))) => {
                    self.job_status = Some(ExitStatus::from_raw(status));
                    Note::Ended(status).send(socket);
                }
                Some(last) => return Ok(last),
                None => {}
            }
            if self.reap().is_none() {
                // A guard that someone has stopped would guard nothing.
                let _ = kill(self.pid, Signal::SIGCONT);
            }
            renew()?;
        }
    }

    /// Reaps every child that has ended, since the first process of a container adopts all orphans.
    fn reap(&mut self) -> Option<ExitStatus> {
        while let Some((pid, status)) = children::reap_one() {
            self.status = self.status.or((pid == self.pid).then_some(status));
        }
        self.status
    }
}
