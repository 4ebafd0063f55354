//! The callers' side of a gate's task: starting it, giving it messages, and stopping it.

use std::{
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, ThreadId},
    time::Duration,
};

use admit::scope::{Failure, FailureKind, Timeout};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::{
    connector::Connector,
    runtime,
    task::{self, Driver},
};
use crate::{
    server::{Credentials, Fetcher},
    session::{Config, Exchange, Message, Session},
    url::Address,
};

/// How long the last handle waits for its releases to be sent, since the process may be exiting.
const FLUSH_TIMEOUT: Duration = Duration::from_millis(250);

/// What gates, requests and permits share. The task ends after the last of them.
pub(crate) struct Handle {
    pub(crate) config: Arc<Config>,
    driver: Arc<task::Shared>,
    inbox: UnboundedSender<Message>,
    serial: AtomicU64,
    thread: ThreadId,
    /// The process that has the thread. A child of `fork` has a copy of the handle, but no thread.
    pid: u32,
    /// Disconnects when the task ends.
    ended: Mutex<mpsc::Receiver<()>>,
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
        let (runtime::Runtime { handle, thread, pid }, (running, ended)) =
            (runtime::shared()?, mpsc::channel());
        let task = task::run(Arc::clone(&driver), connector);
        handle.spawn(async move {
            let _running = running;
            task.await;
        });
        Ok(Arc::new(Self {
            config,
            driver,
            inbox,
            serial: AtomicU64::new(0),
            thread,
            pid,
            ended: Mutex::new(ended),
        }))
    }

    /// Returns its serial number.
    pub(crate) fn open(&self, exchange: Exchange, timeout: Timeout) -> Result<u64, Failure> {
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
        if thread::current().id() != self.thread {
            // A release may be stuck behind a wait for replicas, and would leave a holder behind.
            let for_replicas = if self.config.replicas > 0 {
                self.config.reply_timeout(true)
            } else {
                Duration::ZERO
            };
            let ended = self.ended.get_mut().unwrap_or_else(PoisonError::into_inner);
            let _ = ended.recv_timeout(FLUSH_TIMEOUT + for_replicas);
        }
    }
}
