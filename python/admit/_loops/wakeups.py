"""The wake-ups of one event loop, whichever library runs it."""

from __future__ import annotations

import socket
from typing import Any

from admit._native import Inbox, Pending


class Wakeups:
    """The loop calls `deliver` whenever `socket` is readable."""

    def __init__(self, waits: set[Pending[Any]], of_asyncio: object = None) -> None:
        self.socket, writer = socket.socketpair()
        self.socket.setblocking(False)
        writer.setblocking(False)
        self.inbox = Inbox(writer.detach(), of_asyncio)
        self.waits = waits

    def deliver(self) -> None:
        # A child of fork shares the socket, and must leave the parent's bytes in it.
        if self.inbox.inherited:
            return
        try:
            self.socket.recv(4096)
        except BlockingIOError:
            pass
        self.complete_woken()

    def complete_woken(self) -> None:
        for future in self.inbox.take():
            complete(future)

    def close(self) -> None:
        """Cancels the waits that are left, since no loop will come back for their permits."""
        self.inbox.close()
        self.socket.close()
        while self.waits:
            self.waits.pop().cancel()


def complete(future: Any) -> None:
    if future is not None and not future.done():
        future.set_result(None)
