//! The gates' tasks that run in this process, for those who wait until releases have been sent.

use std::{
    collections::BTreeMap,
    sync::{Condvar, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use admit::fork::PerProcess;
use tokio::sync::mpsc::UnboundedSender;

use crate::session::{Config, Message};

/// How long a caller waits for releases to be sent, since the process may be exiting.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

static TASKS: PerProcess<Tasks> = PerProcess::new();

#[derive(Default)]
struct Tasks {
    list: Mutex<List>,
    one_ended: Condvar,
}

#[derive(Default)]
struct List {
    last_id: u64,
    running: BTreeMap<u64, Task>,
}

#[derive(Clone)]
struct Task {
    inbox: UnboundedSender<Message>,
    flush_timeout: Duration,
}

impl Tasks {
    fn lock(&self) -> MutexGuard<'_, List> {
        self.list.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_while(&self, timeout: Duration, is_running: impl FnMut(&mut List) -> bool) {
        drop(self.one_ended.wait_timeout_while(self.lock(), timeout, is_running));
    }
}

/// Lists a task until this is dropped. A task outlives its handle while it has releases to send.
pub(super) struct Listed {
    pub(super) id: u64,
}

impl Listed {
    pub(super) fn new(config: &Config, inbox: UnboundedSender<Message>) -> Self {
        let mut list = TASKS.get().lock();
        list.last_id += 1;
        let id = list.last_id;
        list.running.insert(id, Task { inbox, flush_timeout: flush_timeout(config) });
        Self { id }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        let tasks = TASKS.get();
        let _task = tasks.lock().running.remove(&self.id);
        tasks.one_ended.notify_all();
    }
}

fn flush_timeout(config: &Config) -> Duration {
    // A release may be stuck behind a wait for replicas, and would leave a holder behind.
    FLUSH_TIMEOUT + if config.replicas > 0 { config.reply_timeout(true) } else { Duration::ZERO }
}

/// Waits for a task that has been told to stop.
pub(super) fn wait_for(id: u64, config: &Config) {
    TASKS.get().wait_while(flush_timeout(config), |list| list.running.contains_key(&id));
}

/// Gives up every permit and every place in a queue that this process has on any cluster gate.
///
/// Call it as the process ends, if permits may never be dropped or a handle does not
/// [wait on drop](crate::Builder::wait_on_drop). The permits count as [lost](crate::Permit::lost),
/// the waiters fail, and so does any later use of the handles that exist now.
///
/// It blocks until the servers have been told, also of the releases of handles that are gone: for
/// up to 250 ms in all, or with [`replicas`](crate::Builder::replicas) for up to half of the
/// response timeout more. It starts no thread, and in a child of `fork` it leaves alone what the
/// parent has.
///
/// ```
/// # let server = admit_testkit::Server::start();
/// # let url = server.url();
/// let gate = admit_redis::ClusterGate::builder("vendor").limit(1).connect(&url).blocking()?;
/// let permit = gate.acquire().blocking()?;
/// admit_redis::release_all();
/// assert!(permit.is_lost());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn release_all() {
    let tasks = TASKS.get();
    let told = tasks.lock().running.clone();
    for task in told.values() {
        let _ = task.inbox.send(Message::ReleaseAll);
    }
    let timeout = told.values().map(|task| task.flush_timeout).max().unwrap_or_default();
    tasks.wait_while(timeout, |list| list.running.keys().any(|id| told.contains_key(id)));
}
