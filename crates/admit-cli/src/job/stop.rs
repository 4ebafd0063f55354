//! Getting a stop signal to each of a job's descendants once.

use std::{
    collections::HashSet,
    io::{IsTerminal, stderr},
    time::{Duration, Instant},
};

use admit::scope::printable;
use nix::{
    sys::signal::{Signal, kill},
    time::ClockId,
    unistd::{Pid, getpid},
};
use procfs_core::process::Stat;

use super::children::GUARD;
use crate::{output::messages::say, sys::signals::Received};

/// A process as young as this may be the job's clean-up: if the signal went to the whole process
/// group, the job may have acted on it before the wrapper did.
const YOUNG: Duration = Duration::from_millis(30);
/// How long such a process is left alone, and how long a wait may last before it is explained.
const GRACE: Duration = Duration::from_secs(1);

pub(crate) struct Stop {
    received: Received,
    /// The wrapper's process group.
    group: Pid,
    since: Instant,
    /// The descendants that have been sent the signal, and those that are known to keep the permit.
    told: HashSet<i32>,
    known: HashSet<i32>,
    /// Those that get the signal after the grace.
    young: HashSet<i32>,
    is_explained: bool,
}

/// A nested `admit run` passes the signal on by itself.
fn is_wrapper(stat: &Stat) -> bool {
    ["admit", GUARD].contains(&&*stat.comm)
}

fn age(stat: &Stat) -> Duration {
    let uptime = ClockId::CLOCK_BOOTTIME.now().map_or(Duration::MAX, Duration::from);
    uptime.saturating_sub(Duration::from_millis(
        stat.starttime * 1000 / rustix::param::clock_ticks_per_second(),
    ))
}

impl Stop {
    /// Signals the `descendants`, each of which must come after its parent.
    pub(crate) fn begin(
        received: Received,
        group: Pid,
        job: Option<&Stat>,
        descendants: &[Stat],
    ) -> Self {
        let (since, (told, known, young, is_explained)) = (Instant::now(), Default::default());
        let mut stop = Self { received, group, since, told, known, young, is_explained };
        let mut nested =
            HashSet::<i32>::from_iter(job.filter(|job| is_wrapper(job)).map(|job| job.pid));
        for stat in descendants {
            let is_nested = nested.contains(&stat.ppid);
            nested.extend((is_nested || is_wrapper(stat)).then_some(stat.pid));
            match is_nested {
                true => {}
                false if job.is_some() && age(stat) < YOUNG => _ = stop.young.insert(stat.pid),
                false => stop.tell(stat),
            }
        }
        stop
    }

    /// Signals those that were missed. A process may have been started just as its parent was told.
    /// Once it is an orphan and the job has ended, it is no clean-up that anyone waits for.
    pub(crate) fn follow_up(
        &mut self,
        descendants: &[Stat],
        has_job_ended: bool,
        keeps_permit: &dyn Fn(Pid),
    ) {
        let is_late = self.since.elapsed() >= GRACE;
        // The parents whose untold children are to be told.
        let mut parents = HashSet::<i32>::from_iter(has_job_ended.then(|| getpid().as_raw()));
        for stat in descendants {
            if self.known.insert(stat.pid) {
                keeps_permit(Pid::from_raw(stat.pid));
            }
            if !self.told.contains(&stat.pid)
                && (parents.contains(&stat.ppid) || is_late && self.young.contains(&stat.pid))
            {
                self.tell(stat);
                parents.extend((!is_wrapper(stat)).then_some(stat.pid));
            }
        }
        if let Some(Stat { pid, comm, .. }) =
            descendants.first().filter(|_| has_job_ended && is_late)
            && !std::mem::replace(&mut self.is_explained, true)
            && stderr().is_terminal()
        {
            say(format_args!(
                "the job has ended, but its process {pid} ({}) runs on and keeps the permit; \
                 Ctrl-C sends it SIGTERM",
                printable(comm)
            ));
        }
    }

    fn tell(&mut self, stat: &Stat) {
        self.told.insert(stat.pid);
        self.received.send_to(Pid::from_raw(stat.pid), self.group);
        if stat.state == 'T' {
            // It could not act on the signal, and would keep the permit for ever.
            let _ = kill(Pid::from_raw(stat.pid), Signal::SIGCONT);
        }
    }
}
