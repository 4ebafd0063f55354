//! The task behind a gate. It joins the session to a connection, a timer and the callers' messages.
//!
//! Its state is behind a lock, so that a caller on a quiet gate can write its own request and spare
//! the hop to the gates' thread. A caller only ever tries that lock, and sends a message if it is
//! taken.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
    time::{Duration, Instant},
};

use tokio::{sync::mpsc::UnboundedReceiver, time::Sleep};

use super::{
    connection::{Connection, Event},
    connector::Connector,
};
use crate::{
    Failure,
    server::Pace,
    session::{Message, Session, SuspendDetector},
};

/// The most messages that the task takes before it lets other gates have a turn.
const MESSAGES_PER_TURN: usize = 1024;

/// `None` once the task has ended.
pub(crate) type Shared = Mutex<Option<Driver>>;

pub(crate) struct Driver {
    session: Session,
    inbox: UnboundedReceiver<Message>,
    connection: Option<Connection>,
    /// The faults since the last good reply.
    failures: u32,
    /// The task's waker, and the time at which its timer wakes it anyway.
    task: Option<(Waker, Instant)>,
    suspends: SuspendDetector,
}

/// Gives the task its driver. However the task ends, its callers and holders are then told.
struct Running(Arc<Shared>);

impl Running {
    fn lock(&self) -> MutexGuard<'_, Option<Driver>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn with<R>(&self, act: impl FnOnce(&mut Driver) -> R) -> R {
        act(self.lock().as_mut().expect("only the task's end takes the driver"))
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let driver = self.lock().take();
        drop(driver);
    }
}

/// Serves a session until its last handle is gone.
pub(crate) async fn run(shared: Arc<Shared>, mut connector: Connector) {
    let (running, mut timer) = (Running(shared), pin!(tokio::time::sleep(Duration::MAX)));
    let mut serve_until = |is_done: fn(&Driver) -> bool, cx: &mut Context<'_>| {
        running.with(|driver| {
            driver.serve(timer.as_mut(), cx);
            let is_finished = driver.session.is_finished();
            if is_finished || is_done(driver) { Poll::Ready(is_finished) } else { Poll::Pending }
        })
    };
    let needs_connection =
        |driver: &Driver| driver.connection.is_none() && driver.session.has_work();
    while !poll_fn(|cx| serve_until(needs_connection, cx)).await {
        let (failures, timeout) =
            running.with(|driver| (driver.failures, driver.session.connect_timeout()));
        let on_step = || running.with(|driver| driver.session.heard(Instant::now()));
        let connected = tokio::select! {
            biased;
            connected = connector.connect(failures, Pace { timeout, on_step: &on_step }) => connected,
            _ = poll_fn(|cx| serve_until(|_| false, cx)) => return,
        };
        running.with(|driver| match connected {
            Ok(connection) => {
                driver.session.connected(
                    connection.round_trip,
                    connection.gets_news(),
                    Instant::now(),
                );
                driver.connection = Some(connection);
            }
            Err(failure) => driver.fail(failure),
        });
    }
}

impl Driver {
    pub(crate) fn new(session: Session, inbox: UnboundedReceiver<Message>) -> Self {
        let suspends = SuspendDetector::new();
        Self { session, inbox, connection: None, failures: 0, task: None, suspends }
    }

    /// Whether a message would go out at once, with none waiting before it.
    pub(crate) fn is_quiet(&self) -> bool {
        self.connection.is_some() && self.inbox.is_empty() && self.session.is_quiet()
    }

    /// Takes a message and sends what follows from it, on the caller's thread.
    pub(crate) fn send_now(&mut self, message: Message) {
        let (task, alarm) = self.task.take().expect("the task has made the connection");
        let now = Instant::now();
        self.session.receive(message, now);
        // With the task's waker, so that the task finishes a write that must wait.
        self.send(&mut Context::from_waker(&task), now);
        if self.connection.is_none() || self.next_alarm().is_some_and(|next| next < alarm) {
            task.wake_by_ref();
        }
        self.task = Some((task, alarm));
    }

    /// Does all that can be done now. Replies come first, since they may make an alarm needless.
    fn serve(&mut self, mut timer: Pin<&mut Sleep>, cx: &mut Context<'_>) {
        while let Some(Poll::Ready(event)) =
            self.connection.as_mut().map(|connection| connection.poll_event(cx))
        {
            self.on_event(event);
        }
        let (mut messages, mut now) = (Vec::new(), Instant::now());
        if self.inbox.poll_recv_many(cx, &mut messages, MESSAGES_PER_TURN).is_ready()
            && !messages.is_empty()
        {
            for message in messages {
                self.session.receive(message, now);
            }
            // The inbox keeps a waker only when it has nothing.
            cx.waker().wake_by_ref();
            now = Instant::now();
        }
        if self.suspends.has_resumed() {
            self.session.resumed(now);
        }
        self.session.on_timer(now);
        if let Some(Err(failure)) =
            self.connection.as_ref().map(|connection| connection.check_deadline(now))
        {
            self.fail(failure);
        }
        self.send(cx, now);

        // The timer is only ever brought forward, since firing early costs less than resetting it.
        if timer.is_elapsed() {
            timer.set(tokio::time::sleep(Duration::MAX));
        }
        if let Some(alarm) = self.next_alarm().filter(|&alarm| alarm < timer.deadline().into_std())
        {
            timer.as_mut().reset(alarm.into());
        }
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        let task = self.task.take().map_or_else(|| cx.waker().clone(), |(task, _)| task);
        self.task = Some((task, timer.deadline().into_std()));
    }

    fn next_alarm(&self) -> Option<Instant> {
        let deadline = self.connection.as_ref().and_then(Connection::deadline);
        deadline.into_iter().chain(self.session.next_alarm()).min()
    }

    fn on_event(&mut self, event: Result<Event, Failure>) {
        match event {
            Ok(Event::Answered(sent, report)) => {
                self.failures = 0;
                self.session.succeeded(&sent, report, Instant::now());
            }
            Ok(Event::NotRun(sent)) => self.session.send_again(&sent),
            Ok(Event::News(serials)) => self.session.news(serials),
            Ok(Event::Subscribed) => {
                self.session.subscribed(self.connection.as_ref().is_some_and(Connection::gets_news))
            }
            Ok(Event::Moved) => self.disconnect(),
            // A server may close a connection that is idle.
            Err(_) if self.connection.as_ref().is_some_and(|c| c.unanswered().next().is_none()) => {
                self.disconnect()
            }
            Err(failure) => self.fail(failure),
        }
    }

    fn send(&mut self, cx: &mut Context<'_>, now: Instant) {
        let Some(connection) = &mut self.connection else { return };
        while let Some(sent) = self.session.next_batch(now) {
            connection.send(sent);
        }
        if let Err(failure) = connection.flush(cx) {
            self.fail(failure);
        }
    }

    fn disconnect(&mut self) {
        let connection = self.connection.take();
        for sent in connection.iter().flat_map(Connection::unanswered) {
            self.session.send_again(sent);
        }
        self.session.disconnected();
    }

    fn fail(&mut self, failure: Failure) {
        self.disconnect();
        self.failures = self.failures.saturating_add(1);
        self.session.failed(failure, Instant::now());
    }
}
