"""What the middlewares for ASGI and WSGI have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from admit._errors import Error, Invalid
from admit._gates import AnyGate
from admit._guard import requests
from admit._native import HTTP_TIMEOUT, Rejections, Request

if TYPE_CHECKING:
    from admit._gates import _OnLost, _Priority

App = TypeVar("App")
Head = TypeVar("Head", bound=Mapping[str, Any])


class Middleware(Generic[App, Head]):
    def __init__(
        self,
        app: App,
        *,
        gate: AnyGate,
        key: Callable[[Head], str | int | None] | str | int | None = None,
        weight: Callable[[Head], int] | int | None = None,
        priority: Callable[[Head], _Priority] | _Priority | None = None,
        cost: Callable[[Head], Mapping[str, int]] | Mapping[str, int] | None = None,
        timeout: float | timedelta | None = HTTP_TIMEOUT,
        blocking: bool = True,
        bypass: Callable[[Head], bool] | None = None,
        retry_after: float | timedelta | None = None,
        on_lost: _OnLost | None = None,
    ) -> None:
        if not isinstance(gate, AnyGate):
            raise TypeError(
                f"gate must be a gate such as admit.Gate(100), not {type(gate).__name__}"
            )
        if not (bypass is None or callable(bypass)):
            raise TypeError(f"bypass must be a function, not {type(bypass).__name__}")
        self.app = app
        self._gate = gate
        self._bypass = bypass
        self._rejections = Rejections(retry_after)
        options = {
            "key": key,
            "weight": weight,
            "priority": priority,
            "cost": cost,
            "timeout": timeout if blocking else None,
            "blocking": blocking,
            "label": _label,
            "on_lost": on_lost,
        }
        self._make_request = requests(gate, options)

    def _lets_pass(self, head: Head) -> bool:
        # A request counts once at each gate, even if a mounted application has the middleware too.
        is_counted = self._gate in head.get("admit.gates", ())
        return is_counted or (self._bypass is not None and self._bypass(head))

    def _request(self, head: Head) -> Request:
        try:
            return self._make_request(head)
        except UnicodeEncodeError as error:
            raise Invalid(f"the key is not valid text: {error}") from error

    def _response(self, error: Error) -> tuple[int, list[tuple[str, str]], bytes]:
        status, text, retry_after = self._rejections.response(error)
        headers = [
            ("content-type", "text/plain; charset=utf-8"),
            ("content-length", str(len(text))),
        ]
        if retry_after is not None:
            headers.append(("retry-after", str(retry_after)))
        return status, headers, text.encode()


def _label(head: Mapping[str, Any]) -> str:
    method = head.get("method") or head.get("REQUEST_METHOD", "GET")
    return ascii(f"{method} {head.get('path') or head.get('PATH_INFO', '')}")[1:-1]
