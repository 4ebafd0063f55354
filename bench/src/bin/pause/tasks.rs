//! An in-process gate whose waiters are tasks.

use std::{
    collections::VecDeque,
    sync::mpsc::{Receiver, Sender, channel},
    thread,
    time::{Duration, SystemTime},
};

use admit::Gate;
use admit_bench::Result;
use tokio::{runtime::Runtime, task::JoinHandle};

use crate::crowd::{Crowd, PATIENCE};

pub(crate) struct Tasks {
    runtime: Runtime,
    gate: Gate,
    /// In order of arrival, so the waiters are the last.
    tasks: VecDeque<JoinHandle<()>>,
    starts: (Sender<SystemTime>, Receiver<SystemTime>),
}

impl Tasks {
    pub(crate) fn new() -> Result<Self> {
        let gate = Gate::new(1);
        std::mem::forget(gate.try_acquire()?);
        Ok(Self { runtime: Runtime::new()?, gate, tasks: VecDeque::new(), starts: channel() })
    }
}

impl Crowd for Tasks {
    fn fill(&mut self, count: usize) -> Result {
        for waiting in self.gate.stats().waiting..count {
            let (gate, starts) = (self.gate.clone(), self.starts.0.clone());
            self.tasks.push_back(self.runtime.spawn(async move {
                let _permit = gate.acquire().await.expect("a permit");
                starts.send(SystemTime::now()).expect("a listener");
                std::future::pending().await
            }));
            while self.gate.stats().waiting == waiting {
                thread::yield_now();
            }
        }
        Ok(())
    }

    fn pause_and_raise_limit(&mut self, length: Duration, more: usize) -> Result {
        self.gate.pause_for(length);
        self.gate.set_limit(self.gate.limit() + more);
        Ok(())
    }

    fn kill_front(&mut self) -> Result {
        let front = self.tasks.len() - self.gate.stats().waiting;
        self.tasks.remove(front).ok_or("nobody waits")?.abort();
        Ok(())
    }

    fn first_start_after(&mut self, time: SystemTime) -> Result<SystemTime> {
        loop {
            let start = self.starts.1.recv_timeout(PATIENCE)?;
            if start > time {
                return Ok(start);
            }
        }
    }

    fn cpu_of_others(&self) -> Result<Duration> {
        Ok(Duration::ZERO)
    }
}
