//! A running job: passing signals on to it, and telling when its permit may be given back.
//!
//! The permit goes back when the job's own process ends. But a job that is told to stop may be a
//! shell that dies at once while its worker runs on. So a stop also reaches the descendants that
//! are in the job's session, and the permit is kept until they are gone. A daemon has left that
//! session.

use std::{
    ffi::OsStr,
    io::{self, ErrorKind},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::Duration,
};

use nix::{
    sys::signal::Signal,
    unistd::{Pid, getpgrp, getsid},
};
use procfs_core::process::Stat;

use super::{children, stop::Stop};
use crate::{
    exit::FAILED,
    output::messages::say,
    sys::signals::{Received, Sender, Signals},
};

/// How often to look for the descendants of a stopped job. Only a child's end raises a signal here.
const RECHECK: Duration = Duration::from_millis(100);

pub(crate) struct Job<'a> {
    pub(crate) pid: Pid,
    session: Option<Pid>,
    /// The wrapper's process group, which the job starts in.
    group: Pid,
    /// The children that this process had before the job.
    inherited: Vec<Pid>,
    status: Option<ExitStatus>,
    /// The last signal that the job may have taken as a stop or not. How it ends will tell.
    undecided: Option<Received>,
    stop: Option<Stop>,
    /// Is told of each descendant that now keeps the permit.
    keeps_permit: &'a dyn Fn(Pid),
}

impl<'a> Job<'a> {
    /// This process must have [adopted](children::adopt_orphans) orphans since before `pid`
    /// began.
    pub(crate) fn new(pid: Pid, inherited: Vec<Pid>, keeps_permit: &'a dyn Fn(Pid)) -> Self {
        let group = getpgrp();
        let (session, status, undecided, stop) = Default::default();
        Self { pid, session, group, inherited, status, undecided, stop, keeps_permit }
    }

    /// Forwards signals until the job is over.
    pub(crate) fn wait(mut self, signals: &Signals) -> io::Result<ExitStatus> {
        let forward_all = |job: &mut Self| {
            while let Some(received) = signals.next_for(job.pid) {
                job.forward(received);
            }
        };
        loop {
            signals.wait(None, self.recheck())?;
            forward_all(&mut self);
            if let Some(status) = self.reap() {
                // A terminal's signal may have ended the job before this process read its own copy.
                forward_all(&mut self);
                if self.is_over() {
                    return Ok(status);
                }
            }
        }
    }

    /// The longest that a caller may sleep if no signal comes.
    pub(crate) fn recheck(&self) -> Duration {
        if self.status.is_some() || self.stop.is_some() { RECHECK } else { Duration::MAX }
    }

    pub(crate) fn forward(&mut self, received: Received) {
        let is_running = self.status.is_none();
        // To many servers `SIGHUP` means "reload", and must not end their workers.
        let may_reload = is_running
            && received.signal == Signal::SIGHUP
            && children::catches(self.pid, Signal::SIGHUP);
        // They are listed first, so that what the job starts in order to clean up is left to run.
        let descendants = (received.is_stop() && !may_reload).then(|| self.descendants());
        // Until the job is reaped, its PID is its own.
        if is_running && received.sender != Sender::Job {
            received.send_to(self.pid, self.group);
        }
        match descendants {
            Some(descendants) => self.begin_stop(received, &descendants),
            None if received.signal != Signal::SIGWINCH => self.undecided = Some(received),
            None => {}
        }
    }

    /// Reaps every child that has ended, and returns the job's status if it has one.
    pub(crate) fn reap(&mut self) -> Option<ExitStatus> {
        self.note_session();
        while let Some((pid, status)) = children::reap_one() {
            self.inherited.retain(|&child| child != pid);
            self.status = self.status.or((pid == self.pid).then_some(status));
        }
        if let Some(status) = self.status.filter(|_| self.stop.is_none()) {
            let is_cause = |received: &Received| {
                received.is_stop() || status.signal() == Some(received.signal as i32)
            };
            // A job that a signal has killed could not stop its own children, whoever sent it.
            let killed = Received { signal: Signal::SIGTERM, sender: Sender::Other };
            let received = self.undecided.take().filter(is_cause);
            if let Some(received) = received.or(status.signal().map(|_| killed)) {
                let descendants = self.descendants();
                self.begin_stop(received, &descendants);
            }
        }
        if let Some(mut stop) = self.stop.take() {
            stop.follow_up(&self.descendants(), self.status.is_some(), self.keeps_permit);
            self.stop = Some(stop);
        }
        self.status
    }

    /// Whether the permit may be given back.
    pub(crate) fn is_over(&mut self) -> bool {
        // A process that ends between the two listings may hand its children to this one.
        self.status.is_some()
            && (self.stop.is_none() || (0..2).all(|_| self.descendants().is_empty()))
    }

    fn begin_stop(&mut self, mut received: Received, descendants: &[Stat]) {
        // A shell starts its background processes with `SIGINT` ignored, so a second Ctrl-C says
        // more.
        if self.stop.is_some() && self.status.is_some() && received.sender == Sender::Terminal {
            received = Received { signal: Signal::SIGTERM, sender: Sender::Other };
        }
        let job = children::stat_of(self.pid).filter(|_| self.status.is_none());
        self.stop = Some(Stop::begin(received, self.group, job.as_ref(), descendants));
    }

    /// The live descendants that are in the job's session, without the job itself. Each comes after
    /// its parent.
    fn descendants(&mut self) -> Vec<Stat> {
        self.note_session();
        let mut descendants = children::descendants(&self.inherited);
        descendants.retain(|stat| {
            Some(Pid::from_raw(stat.session)) == self.session
                && (self.status.is_some() || stat.pid != self.pid.as_raw())
        });
        descendants
    }

    /// The job may start a session of its own at any time, and can be asked until it is reaped.
    fn note_session(&mut self) {
        if self.status.is_none() {
            self.session = getsid(Some(self.pid)).ok().or(self.session);
        }
    }
}

/// Reports a command that could not be started, with a shell's exit code.
pub(crate) fn not_started(program: &OsStr, error: io::Error) -> u8 {
    let is_shell_text =
        program.to_string_lossy().contains([' ', '|', ';', '&', '<', '>', '$', '*', '=']);
    let (code, remedy) = match error.kind() {
        ErrorKind::NotFound if is_shell_text => (
            127,
            "no shell reads the command, so give each argument apart, or use `-- sh -c '...'`",
        ),
        ErrorKind::NotFound => (127, "check its name and PATH"),
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => {
            (FAILED, "free some space in the gate's directory")
        }
        ErrorKind::FileTooLarge => {
            (FAILED, "admit could not record the job, so raise the limit of `ulimit -f`")
        }
        ErrorKind::WouldBlock | ErrorKind::OutOfMemory => {
            (FAILED, "try again when less is running")
        }
        _ => (126, "check that it is an executable file"),
    };
    say(format_args!("cannot run {program:?}: {error}; {remedy}"));
    code
}
