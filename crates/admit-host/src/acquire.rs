//! The future of a request.

use std::{
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, ready},
};

use async_executor::Task;
use async_io::{Async, Timer};
use futures_lite::FutureExt;

use crate::{
    Error, Failure, Permit,
    gate_path::GatePath,
    lock::{Lock, Turn, lock_now},
    threads,
    waiter::{Sleep, Step, Waiter},
};

/// A request that waits on the background thread.
pub(crate) struct Acquire {
    unsent: Option<(Arc<GatePath>, admit::scope::Terms)>,
    // In a mutex only so that the future is `Sync`.
    waiting: Mutex<Option<Background>>,
}

/// A waiter whose steps are taken by a task on the background thread.
struct Background {
    state: Arc<Mutex<State>>,
    done: oneshot::AsyncReceiver<()>,
    _task: Task<()>,
    pid: u32,
}

enum State {
    Waiting(Box<Waiter>),
    Answered(Result<Permit, Error>),
    Over,
}

/// What the task waits for first.
enum Pause {
    Lock(Turn),
    Sleep(Sleep),
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Acquire {
    pub(crate) fn new(gate: Arc<GatePath>, terms: admit::scope::Terms) -> Self {
        Self { unsent: Some((gate, terms)), waiting: Mutex::new(None) }
    }
}

impl Future for Acquire {
    type Output = Result<Permit, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((gate, terms)) = self.unsent.take() {
            let mut waiter = Waiter::new(gate, terms)?;
            let pause = match lock_now(&waiter.gate).map(|lock| waiter.step(lock)).transpose()? {
                Some(Step::Admitted(permit)) => return Poll::Ready(Ok(permit)),
                Some(Step::Sleep(sleep)) => Pause::Sleep(sleep),
                None => Pause::Lock(Turn::new(&waiter.gate, waiter.lock_timeout())),
            };
            *locked(&self.waiting) = Some(Background::spawn(waiter, pause)?);
        }
        let mut waiting = locked(&self.waiting);
        let background = waiting.as_mut().expect("`Acquire` was polled after it completed");
        if background.pid != std::process::id() {
            return Poll::Ready(Err(threads::forked().into()));
        }
        let _ = ready!(background.done.poll(cx));
        let state = background.take_state();
        *waiting = None;
        let State::Answered(answer) = state else { unreachable!("the task ends with an answer") };
        Poll::Ready(answer)
    }
}

impl Drop for Acquire {
    fn drop(&mut self) {
        match locked(&self.waiting).take() {
            // The wait belongs to the parent of this process.
            Some(background) if background.pid != std::process::id() => {
                std::mem::forget(background)
            }
            // The task would let go of the ticket too, but later.
            Some(background) => drop(background.take_state()),
            None => {}
        }
    }
}

impl Background {
    fn spawn(waiter: Waiter, pause: Pause) -> Result<Self, Failure> {
        let (state, (finished, done)) =
            (Arc::new(Mutex::new(State::Waiting(waiter.into()))), oneshot::async_channel());
        let theirs = Arc::clone(&state);
        let task = threads::executor()?.spawn(async move {
            take_steps(&theirs, pause).await;
            let _ = finished.send(());
        });
        Ok(Self { state, done, _task: task, pid: std::process::id() })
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
        return Some(Pause::Lock(Turn::new(&waiter.gate, waiter.lock_timeout())));
    };
    *state = State::Answered(match waiter.step(lock) {
        Ok(Step::Sleep(sleep)) => return Some(Pause::Sleep(sleep)),
        Ok(Step::Admitted(permit)) => Ok(permit),
        Err(error) => Err(error),
    });
    None
}

async fn sleep_on(Sleep { epoll, timeout }: Sleep) {
    // If the reactor has no room for the descriptor, the waiter looks by its timer, and more often.
    let Ok(epoll) = Async::new_nonblocking(epoll) else {
        Timer::after(timeout.min(crate::waiter::RETRY)).await;
        return;
    };
    async { _ = epoll.readable().await }.or(async { _ = Timer::after(timeout).await }).await;
}
