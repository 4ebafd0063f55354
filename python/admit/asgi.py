"""A gate in front of an ASGI application, such as one of FastAPI, Starlette or Django."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any

from admit import _http
from admit._errors import Error, LeaseLost
from admit._leases import under_lease
from admit._native import Pending, Permit
from admit._waiting import library

__all__ = ["Middleware"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]

# How much of a waiting request is read, in order to see its client disconnect.
_READ_AHEAD_BYTES = 64 * 1024
_READ_AHEAD_MESSAGES = 64

_TRY_AGAIN_LATER = 1013
_STARTS = {"http.response.start", "websocket.http.response.start"}
_PARTS = {"http.response.body", "http.response.zerocopysend", "websocket.http.response.body"}
_ENDS = {"http.response.pathsend", "websocket.accept", "websocket.close"}


class Middleware(_http.Middleware[App, Scope]):
    """Holds a permit for each request, until its response ends or its WebSocket is accepted.

    The options are those of `gate.acquire`. One that is a function is given the request's scope,
    and so is `bypass`, which lets a request go round the gate by returning true. The handler finds
    the permit in `scope["state"]["permit"]`. The exception behind a refusal is left in
    `scope["state"]["admit_error"]`.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket") or self._lets_pass(scope):
            return await self.app(scope, receive, send)

        outer = scope.get("admit.gates", ())
        exchange = _Exchange(scope, receive, send)
        try:
            await exchange.admit(self._request(scope)._ask())
            if exchange.permit is not None:
                scope["admit.gates"] = (*outer, self._gate)
                await exchange.run(self.app, exchange.permit)
        except BaseException as error:
            if exchange.permit is not None:
                exchange.permit._finish(error)
            if not isinstance(error, Error) or not exchange.may_answer(error):
                raise
            await exchange.reject(error, *self._response(error))
        finally:
            scope["admit.gates"] = outer


class _Exchange:
    """One request and its response."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.permit: Permit | None = None
        self._scope = scope
        self._state = scope.setdefault("state", {})
        self._receive = receive
        self._send = send
        self._read_ahead: deque[Message] = deque()
        self._has_left = False
        self._has_started = False
        self._has_trailers = False

    async def admit(self, asked: Permit | Pending[Permit]) -> None:
        """Sets `permit`, unless the client leaves first."""
        if isinstance(asked, Permit):
            self.permit = asked
            return
        refusal = None
        async with library().beside(lambda: self._cancel_on_disconnect(asked)):
            try:
                self.permit = await asked
            except Error as error:
                refusal = error
        if refusal is not None and not self._has_left:
            raise refusal

    async def _cancel_on_disconnect(self, pending: Pending[Permit]) -> None:
        # Reading would tell such a client to send a body that may yet be refused.
        if any(name == b"expect" for name, _ in self._scope.get("headers", ())):
            return
        size = 0
        while size < _READ_AHEAD_BYTES and len(self._read_ahead) < _READ_AHEAD_MESSAGES:
            self._read_ahead.append(message := await self._receive())
            size += len(message.get("body", b""))
            if message["type"] in ("http.disconnect", "websocket.disconnect"):
                self._has_left = True
                future = pending.cancel()
                if future is not None and not future.done():
                    future.set_result(None)
                return

    async def run(self, app: App, permit: Permit) -> None:
        async def receive() -> Message:
            return self._read_ahead.popleft() if self._read_ahead else await self._receive()

        async def send(message: Message) -> None:
            is_last = self._note(message, permit)
            await self._send(message)
            if is_last:
                permit.release()

        self._state["permit"] = permit
        await under_lease(permit, app(self._scope, receive, send))
        permit.release()

    def _note(self, message: Message, permit: Permit) -> bool:
        """Records what a message says of the load, and returns whether it ends the response."""
        kind = message["type"]
        if kind in _STARTS:
            self._has_started = True
            self._has_trailers = message.get("trailers", False)
            # An inner gate's refusal is about that gate, and not about this server's load.
            if "admit_error" in self._state:
                permit.record(None)
            permit._record_status(message["status"])
        elif kind in _ENDS:
            self._has_started = True
            permit.record("success" if kind == "websocket.accept" else None)
            return True
        elif kind in _PARTS:
            return not (message.get("more_body") or self._has_trailers)
        return kind == "http.response.trailers" and not message.get("more_trailers")

    def may_answer(self, error: Error) -> bool:
        """Whether `error` is this gate's own, and not one that the application has raised."""
        if self.permit is None:
            return True
        return isinstance(error, LeaseLost) and self.permit.lost and not self._has_started

    async def reject(
        self, error: Error, status: int, headers: list[tuple[str, str]], body: bytes
    ) -> None:
        self._state["admit_error"] = error
        kind = "http.response"
        if self._scope["type"] == "websocket":
            kind = "websocket.http.response"
            if kind not in (self._scope.get("extensions") or ()):
                return await self._send({"type": "websocket.close", "code": _TRY_AGAIN_LATER})
        encoded = [(name.encode(), value.encode()) for name, value in headers]
        await self._send({"type": f"{kind}.start", "status": status, "headers": encoded})
        await self._send({"type": f"{kind}.body", "body": body})
