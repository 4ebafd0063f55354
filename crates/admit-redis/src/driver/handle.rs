//! The callers' side of a gate's task: starting it, giving it messages, and stopping it.

use std::{
    sync::{
        Arc, Mutex, TryLockError,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use admit::scope::{Failure, FailureKind, Timeout};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{
    connector::Connector,
    runtime,
    task::{self, Driver},
    tasks::{self, Listed},
};
use crate::{
    server::{Credentials, Fetcher},
    session::{Config, Exchange, Message, Session},
    url::Address,
};

/// A step takes microseconds, unless its thread has no core or a waker blocks.
const LONGEST_STEP: Duration = Duration::from_millis(20);

/// What gates, requests and permits share. The task ends after the last of them.
pub(crate) struct Handle {
    pub(crate) config: Arc<Config>,
    driver: Arc<task::Shared>,
    inbox: UnboundedSender<Message>,
    serial: AtomicU64,
    thread: ThreadId,
    /// The process that has the thread. A child of `fork` has a copy of the handle, but no thread.
    pid: u32,
    task_id: u64,
}

impl Handle {
    pub(crate) fn start(
        config: Config,
        address: Address,
        credentials: Option<Credentials>,
    ) -> Result<Arc<Self>, Failure> {
        let (config, (inbox, messages)) = (Arc::new(config), unbounded_channel());
        let connector = Connector::new(Arc::clone(&config), address, credentials.map(Fetcher::new));
        let driver =
            Arc::new(Mutex::new(Some(Driver::new(Session::new(Arc::clone(&config)), messages))));
        let runtime::Runtime { handle, thread } = runtime::shared()?;
        let listed = Listed::new(&config, inbox.clone());
        let (task_id, task) = (listed.id, task::run(Arc::clone(&driver), connector));
        handle.spawn(async move {
            let _listed = listed;
            task.await;
        });
        let (serial, pid) = (AtomicU64::new(0), std::process::id());
        Ok(Arc::new(Self { config, driver, inbox, serial, thread, pid, task_id }))
    }

    /// Returns its serial number.
    pub(crate) fn open(&self, exchange: Exchange, timeout: Timeout) -> Result<u64, Failure> {
        if self.config.is_released() {
            return Err(self.config.released());
        }
        // Relaxed: it only has to be unique.
        let serial = self.serial.fetch_add(1, Relaxed);
        self.send(Message::Open(serial, exchange, timeout)).map(|()| serial)
    }

    /// If the task is gone the message is dropped, which its caller sees as [`gone`].
    pub(crate) fn send(&self, message: Message) -> Result<(), Failure> {
        self.check_process()?;
        let mut driver = self.driver.try_lock().ok();
        match driver.as_mut().and_then(|driver| driver.as_mut()).filter(|driver| driver.is_quiet())
        {
            Some(driver) => driver.send_now(message),
            None => {
                drop(driver);
                let _ = self.inbox.send(message);
            }
        }
        Ok(())
    }

    /// Sends the release of the handle's last ticket. The process may be about to end with `_exit`,
    /// so this waits for the task to finish the step in which it handed out the permit.
    pub(crate) fn send_last(&self, message: Message) -> Result<(), Failure> {
        self.check_process()?;
        let start = Instant::now();
        while matches!(self.driver.try_lock(), Err(TryLockError::WouldBlock))
            && thread::current().id() != self.thread
            && start.elapsed() < LONGEST_STEP
        {
            thread::yield_now();
        }
        self.send(message)
    }

    pub(crate) fn check_process(&self) -> Result<(), Failure> {
        if self.pid == std::process::id() {
            return Ok(());
        }
        let message = format!(
            "the handle to the gate {:?} was made in process {}, of which this one is a fork; \
             connect again after the fork",
            self.config.name, self.pid
        );
        Err(Failure::new(FailureKind::Invalid, message))
    }
}

pub(crate) fn gone() -> Failure {
    let message = "the task behind the cluster gate has ended; connect again";
    Failure::new(FailureKind::Unavailable, message)
}

impl Drop for Handle {
    fn drop(&mut self) {
        if self.check_process().is_err() {
            return;
        }
        let _ = self.inbox.send(Message::Stop);
        // A waker may drop a future on the very thread that woke it.
        if self.config.waits_on_drop && thread::current().id() != self.thread {
            tasks::wait_for(self.task_id, &self.config);
        }
    }
}
