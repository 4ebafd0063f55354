"""Waiting as a greenlet of gevent."""

from __future__ import annotations

import weakref
from typing import Any, TypeVar

import gevent
from gevent.event import AsyncResult

from admit._loops.wakeups import Wakeups
from admit._native import Pending

T = TypeVar("T")

_READABLE = 1


class _Reader:
    """Watches the socket only while a greenlet waits, so that an idle hub can end."""

    def __init__(self, hub: Any) -> None:
        self.wakeups = Wakeups(set())
        self.watcher = hub.loop.io(self.wakeups.socket.fileno(), _READABLE)

    def deliver(self) -> None:
        if self.wakeups.inbox.inherited:
            self.watcher.stop()
        self.wakeups.deliver()

    def __del__(self) -> None:
        if hasattr(self, "watcher"):
            self.watcher.close()
            self.wakeups.close()


_by_hub: weakref.WeakKeyDictionary[Any, _Reader] = weakref.WeakKeyDictionary()


def wait(pending: Pending[T]) -> T:
    hub = gevent.get_hub()
    reader = _by_hub.get(hub)
    if reader is None or reader.wakeups.inbox.inherited:
        reader = _by_hub[hub] = _Reader(hub)
    wakeups = reader.wakeups
    if not wakeups.waits:
        reader.watcher.start(reader.deliver)
    wakeups.waits.add(pending)
    try:
        while True:
            future: AsyncResult[None] = AsyncResult()
            if (answer := pending.subscribe(wakeups.inbox, future)) is not None:
                return answer
            future.wait()
    finally:
        wakeups.waits.discard(pending)
        if not wakeups.waits:
            reader.watcher.stop()
