//! The future of a request.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
};

use futures_lite::FutureExt;
use tokio::{
    io::{Interest, unix::AsyncFd},
    task::AbortHandle,
    time,
};

use super::{
    permit::Permit,
    waiter::{RETRY, Sleep, Step, Waiter},
};
use crate::{
    Error, Failure, FailureKind,
    lock::{Lock, Turn, lock_now},
    sys::threads,
};

/// A waiter whose steps are taken by a task on the background thread.
struct Background {
    state: Arc<Mutex<State>>,
    done: oneshot::AsyncReceiver<()>,
    task: AbortHandle,
    pid: u32,
}

enum State {
    Waiting(Box<Waiter>),
    Answered(Result<Permit, Error>),
    Over,
}

/// What the task waits for first.
enum Pause {
    Lock(Box<Turn>),
    Sleep(Sleep),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Asks the gate on this thread if its lock is free, and does any waiting on the background thread.
pub(crate) async fn acquire(mut waiter: Waiter) -> Result<Permit, Error> {
    let pause = match lock_now(&waiter.gate).map(|lock| waiter.step(lock)).transpose()? {
        Some(Step::Admitted(permit)) => return Ok(permit),
        Some(Step::Sleep(sleep)) => Pause::Sleep(sleep),
        None => Pause::Lock(Turn::new(&waiter.gate, waiter.lock_timeout()).into()),
    };
    Acquire(Some(Background::spawn(waiter, pause)?)).await
}

/// It is empty only while it is dropped.
struct Acquire(Option<Background>);

impl Future for Acquire {
    type Output = Result<Permit, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Some(background) = self.0.as_mut().filter(|wait| wait.pid == std::process::id()) else {
            return Poll::Ready(Err(forked().into()));
        };
        let _ = ready!(background.done.poll(cx));
        match background.take_state() {
            State::Answered(answer) => Poll::Ready(answer),
            _ => unreachable!("the task ends with an answer"),
        }
    }
}

fn forked() -> Failure {
    let message = "this request began in a process of which this one is a fork; make a new request";
    Failure::new(FailureKind::Invalid, message)
}

impl Drop for Acquire {
    fn drop(&mut self) {
        match self.0.take() {
            // The task would let go of the ticket too, but later.
            Some(background) if background.pid == std::process::id() => {
                background.task.abort();
                if let State::Answered(Ok(permit)) = background.take_state() {
                    permit.cancel();
                }
            }
            // The wait belongs to the parent of this process.
            background => std::mem::forget(background),
        }
    }
}

impl Background {
    fn spawn(waiter: Waiter, pause: Pause) -> Result<Self, Failure> {
        let (state, (finished, done)) =
            (Arc::new(Mutex::new(State::Waiting(waiter.into()))), oneshot::async_channel());
        let theirs = Arc::clone(&state);
        let task = threads::runtime()?.spawn(async move {
            take_steps(&theirs, pause).await;
            let _ = finished.send(());
        });
        Ok(Self { state, done, task: task.abort_handle(), pid: std::process::id() })
    }

    fn take_state(&self) -> State {
        std::mem::replace(&mut *locked(&self.state), State::Over)
    }
}

/// Runs until the state is no longer `Waiting`. It locks the state for a step, never for a wait.
async fn take_steps(state: &Mutex<State>, mut pause: Pause) {
    loop {
        let lock = match pause {
            Pause::Lock(turn) => Some(turn.wait().await),
            Pause::Sleep(sleep) => {
                sleep_on(sleep).await;
                None
            }
        };
        let Some(next) = step(&mut locked(state), lock) else { return };
        pause = next;
    }
}

fn step(state: &mut State, lock: Option<Result<Lock, Failure>>) -> Option<Pause> {
    let State::Waiting(waiter) = state else { return None };
    let Some(lock) = lock.or_else(|| lock_now(&waiter.gate)) else {
        return Some(Pause::Lock(Turn::new(&waiter.gate, waiter.lock_timeout()).into()));
    };
    *state = State::Answered(match waiter.step(lock) {
        Ok(Step::Sleep(sleep)) => return Some(Pause::Sleep(sleep)),
        Ok(Step::Admitted(permit)) => Ok(permit),
        Err(error) => Err(error),
    });
    None
}

async fn sleep_on(Sleep { epoll, timeout }: Sleep) {
    #[allow(deprecated, reason = "older tokio has no other, and an `OwnedFd` keeps its descriptor")]
    let epoll = AsyncFd::with_interest(epoll, Interest::READABLE);
    // If the reactor has no room for the descriptor, the waiter looks by its timer, and more often.
    let Ok(epoll) = epoll else {
        time::sleep(timeout.min(RETRY)).await;
        return;
    };
    let _ = time::timeout(timeout, epoll.readable()).await;
}
