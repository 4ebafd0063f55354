"""Choosing how to wait, by what the caller is: a task, a greenlet or a thread.

No library is imported here. One that the program has not imported cannot be running.
"""

from __future__ import annotations

import _thread
import importlib
import os
import sys
from collections.abc import Callable, Coroutine
from contextlib import AbstractAsyncContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

# The extension module imports this one.
if TYPE_CHECKING:
    from admit._native import Pending


class Interruption(Protocol):
    def end(self, error: BaseException | None) -> bool: ...


class Library(Protocol):
    """What the modules for asyncio and trio have."""

    Interruption: Callable[[Pending[Any]], Interruption]

    def beside(
        self, work: Callable[[], Coroutine[Any, Any, None]]
    ) -> AbstractAsyncContextManager[None]: ...


T = TypeVar("T")

_modules = sys.modules


# A child that was forked in the middle of an import would wait for ever on that module's lock.
_importing = _thread.RLock()
if sys.platform != "win32":
    os.register_at_fork(
        before=_importing.acquire,
        after_in_parent=_importing.release,
        after_in_child=_importing.release,
    )


class _Adapters(dict[str, Any]):
    def __missing__(self, name: str) -> Any:
        with _importing:
            return self.setdefault(name, importlib.import_module(f"admit._loops.{name}"))


_adapters = _Adapters()


def _trio_task() -> object:
    if "trio" not in _modules:
        return None
    try:
        return _modules["trio"].lowlevel.current_task()
    except (AttributeError, RuntimeError):
        return None


def _asyncio_loop() -> Any:
    # Another thread may be in the middle of importing it.
    find = getattr(_modules.get("asyncio"), "_get_running_loop", None)
    return find and find()


def _has_gevent_hub() -> bool:
    find = getattr(_modules.get("gevent._hub_local"), "get_hub_if_exists", None)
    return find is not None and find() is not None


def library() -> Library:
    """The module for the event loop that runs the caller."""
    adapter: Library = _adapters["asyncio" if _trio_task() is None else "trio"]
    return adapter


def asyncio_inbox() -> object:
    """The inbox and the loop of the calling task, or `None` if it is a task of trio."""
    return None if _trio_task() is not None else _adapters["asyncio"].inbox()


def trio_wait(pending: Pending[Any]) -> object:
    return _adapters["trio"].wait(pending)


def runs_event_loop() -> bool:
    return _asyncio_loop() is not None or _trio_task() is not None


def cooperative_wait(pending: Pending[T]) -> T | None:
    """Waits as a greenlet, or returns `None` if this thread has no others to hold up."""
    if "gevent" in _modules and _has_gevent_hub():
        answer: T = _adapters["gevent"].wait(pending)
        return answer
    return None


def current_task() -> int:
    """A number that no other live task, greenlet or thread has."""
    task = _trio_task()
    if task is None and (loop := _asyncio_loop()) is not None:
        task = _modules["asyncio"].current_task(loop)
    if task is None and "greenlet" in _modules:
        task = _modules["greenlet"].getcurrent()
    return _thread.get_ident() if task is None else id(task)


def interruption(pending: Pending[Any]) -> Interruption:
    """Cancels the current task if `pending` gets its answer before `end` is called."""
    return library().Interruption(pending)
