"""A gate in front of a WSGI application, such as one of Flask or Django."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from http import HTTPStatus
from typing import Any

from admit import _http
from admit._errors import Error
from admit._native import Permit

__all__ = ["Middleware"]

Environ = dict[str, Any]
App = Callable[[Environ, Any], Iterable[bytes]]


class Middleware(_http.Middleware[App, Environ]):
    """Holds a permit for each request, until its response has been sent.

    The options are those of `gate.acquire`. One that is a function is given the request's environ,
    and so is `bypass`, which lets a request go round the gate by returning true. The view finds the
    permit in `environ["admit.permit"]`. The exception behind a refusal is left in
    `environ["admit.error"]`. If a lease is lost, the response ends at its next part.
    """

    def __call__(self, environ: Environ, start_response: Any) -> Iterable[bytes]:
        if self._lets_pass(environ):
            return self.app(environ, start_response)
        try:
            permit = self._request(environ).wait()
        except Error as error:
            environ["admit.error"] = error
            status, headers, body = self._response(error)
            start_response(f"{status} {HTTPStatus(status).phrase}", headers)
            return [body]

        def start(status: str, *rest: Any, **named: Any) -> Any:
            # An inner gate's refusal is about that gate, and not about this server's load.
            if "admit.error" in environ:
                permit.record(None)
            permit._record_status(int(status[:3]))
            return start_response(status, *rest, **named)

        try:
            environ["admit.permit"] = permit
            environ["admit.gates"] = (*environ.get("admit.gates", ()), self._gate)
            return _Body(self.app(environ, start), permit)
        except BaseException as error:
            permit._finish(error)
            raise


class _Body:
    """A server closes this, even if it has not read it."""

    def __init__(self, parts: Iterable[bytes], permit: Permit) -> None:
        self._parts = parts
        self._permit = permit

    def __iter__(self) -> Iterator[bytes]:
        for part in self._parts:
            yield part
            self._permit._check_lease()
        self._permit.release()

    def close(self) -> None:
        try:
            if hasattr(self._parts, "close"):
                self._parts.close()
        finally:
            self._permit.release()
