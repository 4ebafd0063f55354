"""What a task of asyncio needs, or one of anyio on asyncio. The wait itself is in Rust."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import sys
import weakref
from asyncio import AbstractEventLoop, current_task, get_running_loop
from asyncio.events import _get_running_loop
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, NamedTuple

from admit._loops.wakeups import Wakeups
from admit._native import Inbox, Pending

_by_loop: dict[int, Wakeups] = {}


class LoopFacts(NamedTuple):
    """What the extension module needs in order to let a task of one loop wait."""

    address: int
    waits: set[Pending[Any]]
    create_future: Callable[[AbstractEventLoop], object]
    set_result: Callable[[Any, None], None]
    running_loop: Callable[[], object] = _get_running_loop
    current_task: Callable[[AbstractEventLoop], object] = current_task


class _Reader:
    """Only the loop refers to this, and a loop that closes lets go of its readers."""

    def __init__(self, loop: AbstractEventLoop) -> None:
        set_result = type(loop.create_future()).set_result
        facts = LoopFacts(id(loop), set(), type(loop).create_future, set_result)
        self.wakeups = _by_loop[id(loop)] = Wakeups(facts.waits, facts)
        self.forget = functools.partial(_by_loop.pop, id(loop), None)
        try:
            loop.add_reader(self.wakeups.socket.fileno(), self.deliver)
        except NotImplementedError:
            # The default loop on Windows cannot watch a socket, but it can read one.
            self.task = loop.create_task(self.read_for_ever(loop), name="admit-wakeups")

    def deliver(self) -> None:
        self.wakeups.deliver()

    async def read_for_ever(self, loop: AbstractEventLoop) -> None:
        try:
            while await loop.sock_recv(self.wakeups.socket, 4096):
                self.wakeups.complete_woken()
        finally:
            self.__dict__.pop("task")

    def __del__(self) -> None:
        if hasattr(self, "wakeups"):
            self.forget()
            self.wakeups.close()


def _wakeups(loop: AbstractEventLoop) -> Wakeups:
    return _by_loop.get(id(loop)) or _Reader(loop).wakeups


def inbox() -> tuple[Inbox, AbstractEventLoop]:
    loop = get_running_loop()
    return _wakeups(loop).inbox, loop


class Interruption:
    """Cancels the current task if `pending` gets its answer before `end` is called."""

    def __init__(self, pending: Pending[Any]) -> None:
        task = current_task()
        if task is None:
            raise RuntimeError("`async with` on a gate on Redis needs a task; run it in one")
        # A task that its loop has abandoned must be collected, which releases its permit.
        self._task = weakref.ref(task)
        if sys.version_info >= (3, 11):
            self._cancels_before = task.cancelling()
        self._has_cancelled = False
        self._pending = pending
        self._waits = _wakeups(task.get_loop()).waits
        self._waits.add(pending)
        # A task that cancelled itself could leave the block before the cancellation arrived.
        task.get_loop().call_soon(self._look)

    def _look(self, _woken: object = None) -> None:
        task = self._task()
        if task is None or self._pending not in self._waits:
            return
        loop = task.get_loop()
        future = loop.create_future()
        future.add_done_callback(self._look)
        if self._pending.subscribe(_wakeups(loop).inbox, future) is not None:
            self._waits.discard(self._pending)
            self._has_cancelled = task.cancel()

    def end(self, error: BaseException | None) -> bool:
        """Returns whether `error` is this cancellation and no other."""
        self._waits.discard(self._pending)
        self._pending.cancel()
        task = self._task()
        if task is None or not self._has_cancelled:
            return False
        if sys.version_info >= (3, 11) and task.uncancel() > self._cancels_before:
            return False
        return isinstance(error, asyncio.CancelledError)


@contextlib.asynccontextmanager
async def beside(work: Callable[[], Coroutine[Any, Any, None]]) -> AsyncIterator[None]:
    """Runs `work` in another task for as long as the block runs."""
    task = asyncio.create_task(work())
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
    if not task.cancelled():
        task.result()
