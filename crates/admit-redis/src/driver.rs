//! The thread behind a gate. It has a runtime of its own, so no caller can hold up a renewal.
//!
//! One script call is under way at a time, and whatever comes meanwhile goes together in the next.
//! So operations reach the server in order, and a busy process makes fewer calls than requests.

use std::{
    pin::{Pin, pin},
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread::{self, ThreadId},
    time::{Duration, Instant},
};

use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    time::Sleep,
};

use crate::{
    Failure, FailureKind,
    address::Address,
    book::{Book, Message},
    link::Link,
    script::Settings,
    ticket::Ticket,
};

/// How long the last handle waits for its releases to be sent, since the process may be exiting.
const LAST_WORDS: Duration = Duration::from_millis(250);

pub(crate) struct Config {
    pub(crate) name: String,
    /// The seeds, to show.
    pub(crate) servers: String,
    /// Random. A ticket's id is this and a serial number.
    pub(crate) client: String,
    /// The PID and the host, as a ticket's record has them.
    pub(crate) process: String,
    /// What to make the gate from, if the builder had a limit.
    pub(crate) initial: Option<Settings>,
    pub(crate) lease: Duration,
    pub(crate) response_timeout: Duration,
    pub(crate) replicas: usize,
    pub(crate) warning: OnceLock<String>,
}

impl Config {
    pub(crate) fn silence(&self) -> Failure {
        let message = format!(
            "Redis at {} did not answer in time; check that it runs and can be reached",
            self.servers
        );
        Failure::new(FailureKind::Unavailable, message)
    }

    /// `memory` is that section of `INFO`.
    pub(crate) fn check_policy(&self, memory: &str, node: &str) {
        let policy = memory.lines().find_map(|line| line.strip_prefix("maxmemory_policy:"));
        let Some(policy) = policy.filter(|policy| policy.starts_with("allkeys-")) else { return };
        self.warning.get_or_init(|| {
            let warning = format!(
                "Redis at {node} has maxmemory-policy {}, so it may evict the gate and forget its \
                 holders; use noeviction or a volatile policy",
                admit::__scope::printable(policy)
            );
            log::warn!("{warning}");
            warning
        });
    }
}

/// What gates, requests and permits share. The thread ends after the last of them.
pub(crate) struct Handle {
    pub(crate) config: Arc<Config>,
    inbox: UnboundedSender<Message>,
    serial: AtomicU64,
    thread: ThreadId,
    /// Disconnects when the thread ends.
    ended: Mutex<mpsc::Receiver<()>>,
}

pub(crate) fn runtime() -> Result<tokio::runtime::Runtime, Failure> {
    tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(cannot_start)
}

fn cannot_start(error: std::io::Error) -> Failure {
    let message =
        format!("cannot start a cluster gate's thread: {error}; share fewer gates by cloning them");
    Failure::new(FailureKind::Unavailable, message)
}

impl Handle {
    pub(crate) fn start(config: Config, address: Address) -> Result<Arc<Self>, Failure> {
        let (config, (inbox, messages)) = (Arc::new(config), unbounded_channel());
        let link = Link::new(Arc::clone(&config), address, inbox.clone());
        let (book, (running, ended)) = (Book::new(Arc::clone(&config)), mpsc::channel());
        // It is made there because a runtime may not be dropped inside another.
        let thread = thread::Builder::new().name("admit-redis".into()).spawn(move || {
            let _running = running;
            let Ok(runtime) = runtime() else { return };
            runtime.block_on(async {
                let timer = Box::pin(tokio::time::sleep(Duration::MAX));
                Driver { book, messages, timer }.run(link).await;
            });
            // A name lookup may still hang.
            runtime.shutdown_background();
        });
        let thread = thread.map_err(cannot_start)?.thread().id();
        Ok(Arc::new(Self {
            config,
            inbox,
            serial: AtomicU64::new(0),
            thread,
            ended: Mutex::new(ended),
        }))
    }

    /// Returns the ticket's serial number.
    pub(crate) fn open(&self, ticket: Ticket, patience: Option<Duration>) -> u64 {
        // Relaxed: it only has to be unique.
        let serial = self.serial.fetch_add(1, Relaxed);
        self.send(Message::Open(serial, ticket, patience));
        serial
    }

    /// If the thread is gone the message is dropped, which its caller sees as [`gone`].
    pub(crate) fn send(&self, message: Message) {
        let _ = self.inbox.send(message);
    }
}

pub(crate) fn gone() -> Failure {
    let message =
        "the cluster gate's thread has ended; check the limit on open files, and connect again";
    Failure::new(FailureKind::Unavailable, message)
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.send(Message::Stop);
        // A waker may drop a future on the very thread that woke it.
        if thread::current().id() != self.thread {
            let ended = self.ended.get_mut().unwrap_or_else(PoisonError::into_inner);
            let _ = ended.recv_timeout(LAST_WORDS);
        }
    }
}

struct Driver {
    book: Book,
    messages: UnboundedReceiver<Message>,
    timer: Pin<Box<Sleep>>,
}

impl Driver {
    async fn run(mut self, mut link: Link) {
        while !self.book.is_finished() {
            while let Ok(message) = self.messages.try_recv() {
                self.book.receive(message, Instant::now());
            }
            if !self.book.has_work() {
                if !self.book.is_finished() {
                    self.attend().await;
                }
            } else if !link.is_connected() {
                let patience = self.book.patience_to_connect();
                let Some(connected) = self.during(link.connect(patience)).await else { return };
                match connected {
                    // News may have been missed.
                    Ok(()) => self.book.renew_all(),
                    Err(fault) => self.book.failed(None, fault, Instant::now()),
                }
            } else if let Some(batch) = self.book.batch(Instant::now()) {
                let Some(exchanged) = self.during(link.exchange(&batch)).await else { return };
                match exchanged {
                    Ok(report) => self.book.succeeded(&batch, report, Instant::now()),
                    Err(fault) => self.book.failed(Some(&batch), fault, Instant::now()),
                }
            }
        }
    }

    /// Keeps taking messages and keeping time while `work` is under way.
    async fn during<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            tokio::select! {
                biased;
                value = &mut work => return Some(value),
                () = self.attend() => {}
            }
            if self.book.is_finished() {
                return None;
            }
        }
    }

    /// Waits for one message or alarm.
    async fn attend(&mut self) {
        // The timer is only ever brought forward, since ringing early costs less than resetting it.
        let alarm = self.book.next_alarm().map(tokio::time::Instant::from_std);
        if let Some(alarm) = alarm.filter(|&alarm| alarm < self.timer.deadline()) {
            self.timer.as_mut().reset(alarm);
        }
        tokio::select! {
            biased;
            () = &mut self.timer => {
                self.timer.set(tokio::time::sleep(Duration::MAX));
                self.book.ring(Instant::now());
            }
            Some(message) = self.messages.recv() => self.book.receive(message, Instant::now()),
        }
    }
}
