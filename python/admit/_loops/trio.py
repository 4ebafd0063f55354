"""Waiting as a task of trio, or of anyio on trio."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, TypeVar

import trio

from admit._errors import Error
from admit._loops.wakeups import Wakeups
from admit._native import Pending

T = TypeVar("T")

_of_run: trio.lowlevel.RunVar[Wakeups | None] = trio.lowlevel.RunVar("admit")


class _Future:
    """As much of a future as `Wakeups` needs."""

    def __init__(self) -> None:
        self.event = trio.Event()

    def done(self) -> bool:
        return self.event.is_set()

    def set_result(self, _result: None) -> None:
        self.event.set()


def _wakeups() -> Wakeups:
    wakeups = _of_run.get(None)
    if wakeups is None:
        _of_run.set(wakeups := Wakeups(set()))
        trio.lowlevel.spawn_system_task(_deliver, wakeups, name="admit-wakeups")
    return wakeups


async def _deliver(wakeups: Wakeups) -> None:
    with contextlib.closing(wakeups):
        while True:
            await trio.lowlevel.wait_readable(wakeups.socket)
            wakeups.deliver()


async def wait(pending: Pending[T]) -> T:
    try:
        inbox = _wakeups().inbox
        while (answer := pending.subscribe(inbox, future := _Future())) is None:
            await future.event.wait()
        return answer
    finally:
        pending.cancel()


class Interruption:
    """Cancels the current task if `pending` gets its answer before `end` is called."""

    def __init__(self, pending: Pending[Any]) -> None:
        self._body = trio.CancelScope().__enter__()
        self._watch = trio.CancelScope()
        trio.lowlevel.spawn_system_task(self._cancel_when_answered, pending, name="admit-lease")

    async def _cancel_when_answered(self, pending: Pending[Any]) -> None:
        with self._watch, contextlib.suppress(Error):
            await wait(pending)
            self._body.cancel()

    def end(self, error: BaseException | None) -> bool:
        """Returns whether `error` is this cancellation and no other."""
        self._watch.cancel()
        if error is None:
            return self._body.__exit__(None, None, None)
        return self._body.__exit__(type(error), error, error.__traceback__)


@contextlib.asynccontextmanager
async def beside(work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Runs `work` in another task for as long as the block runs."""
    async with trio.open_nursery() as nursery:
        nursery.start_soon(work)
        yield
        nursery.cancel_scope.cancel()
