//! A host or cluster gate whose waiters are each a process.

use std::{
    env, fs,
    io::{self, BufRead, BufReader, PipeReader, PipeWriter},
    process::{self, Child, Command},
    sync::mpsc::{Receiver, channel},
    thread,
    time::{Duration, Instant, SystemTime},
};

use admit::{SharedGate, StorePermit};
use admit_bench::Result;
use admit_host::HostGate;
use admit_redis::ClusterGate;
use admit_testkit::Server;

use crate::crowd::{Crowd, PATIENCE};

/// The first argument of a waiter's process.
pub(crate) const WAITER: &str = "--wait-at";
/// CPU time is measured over one lease, so that both readings have as many renewals.
pub(crate) const LEASE: Duration = Duration::from_secs(4);

fn open(place: &str) -> Result<SharedGate> {
    Ok(if place.starts_with("redis://") {
        let builder = ClusterGate::builder("pause").limit(1).lease(LEASE);
        SharedGate::new(builder.connect(place).blocking()?)
    } else {
        SharedGate::new(HostGate::builder("pause").limit(1).dir(place).build()?)
    })
}

/// A waiter's whole life. It ends when its standard input closes.
pub(crate) fn wait_at(place: &str) -> Result {
    let input = thread::spawn(|| {
        let _ = io::stdin().read_line(&mut String::new());
        process::exit(0)
    });
    let _permit = open(place)?.acquire().label(process::id()).blocking()?;
    println!("{}", SystemTime::UNIX_EPOCH.elapsed()?.as_nanos());
    input.join().map_err(|_| "the reader of standard input panicked".into())
}

pub(crate) struct Processes {
    place: String,
    gate: SharedGate,
    _held: StorePermit,
    server: Option<u32>,
    children: Vec<Child>,
    /// The ticket of the waiter that was killed last.
    killed: Option<u64>,
    input: (PipeReader, PipeWriter),
    output: PipeWriter,
    starts: Receiver<io::Result<String>>,
}

impl Processes {
    pub(crate) fn new(place: &str, server: Option<&Server>) -> Result<Self> {
        let info = server.map(|server| server.ask::<String>("INFO server")).unwrap_or_default();
        let server = info.lines().find_map(|line| line.strip_prefix("process_id:"));
        let (gate, (lines, output), (sender, starts)) = (open(place)?, io::pipe()?, channel());
        thread::spawn(move || BufReader::new(lines).lines().try_for_each(|line| sender.send(line)));
        Ok(Self {
            place: place.into(),
            _held: gate.acquire().blocking()?,
            gate,
            server: server.map(str::parse).transpose()?,
            children: Vec::new(),
            killed: None,
            input: io::pipe()?,
            output,
            starts,
        })
    }
}

impl Crowd for Processes {
    fn fill(&mut self, count: usize) -> Result {
        // Otherwise it would keep its place on a cluster gate into the next round.
        if let Some(ticket) = self.killed.take() {
            self.gate.force_evict(ticket).blocking()?;
        }
        // Those whom the last round let in must have started first.
        thread::sleep(Duration::from_millis(100));
        let stats = self.gate.stats().blocking()?;
        self.gate.set_limit(stats.in_use).blocking()?;
        for _ in self.gate.stats().blocking()?.waiting..count {
            let mut waiter = Command::new(env::current_exe()?);
            waiter.args([WAITER, &self.place]);
            waiter.stdin(self.input.0.try_clone()?).stdout(self.output.try_clone()?);
            self.children.push(waiter.spawn()?);
        }
        let start = Instant::now();
        while self.gate.stats().blocking()?.waiting < count {
            if start.elapsed() > PATIENCE {
                return Err(format!("fewer than {count} waiters have arrived").into());
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok(())
    }

    fn pause_and_raise_limit(&mut self, length: Duration, more: usize) -> Result {
        self.gate.pause_for(length).blocking()?;
        Ok(self.gate.set_limit(self.gate.limit().blocking()? + more).blocking()?)
    }

    fn kill_front(&mut self) -> Result {
        let status = self.gate.status().blocking()?;
        let front = status.waiters.first().ok_or("nobody waits")?;
        let is_front = |child: &Child| front.label == Some(child.id().to_string());
        let index = self.children.iter().position(is_front).ok_or("the front is no child")?;
        let mut child = self.children.swap_remove(index);
        let signalled = child.kill();
        child.wait()?;
        signalled?;
        self.killed = Some(front.ticket);
        Ok(())
    }

    fn first_start_after(&mut self, time: SystemTime) -> Result<SystemTime> {
        loop {
            let nanos = self.starts.recv_timeout(PATIENCE)??.parse()?;
            let start = SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos);
            if start > time {
                return Ok(start);
            }
        }
    }

    fn cpu_of_others(&self) -> Result<Duration> {
        let mut nanos = 0;
        for pid in self.children.iter().map(Child::id).chain(self.server) {
            for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
                let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
                nanos += figures.split(' ').next().unwrap_or_default().parse::<u64>()?;
            }
        }
        Ok(Duration::from_nanos(nanos))
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        // Newest first, so that each death admits nobody.
        for mut child in self.children.drain(..).rev() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
