from collections.abc import Coroutine, Generator, Mapping
from datetime import timedelta
from types import TracebackType
from typing import Any, Generic, Literal, NoReturn, TypeVar, final

from typing_extensions import Self, disjoint_base

from admit._errors import Error

__all__ = [
    "HTTP_TIMEOUT",
    "Gate",
    "Inbox",
    "Pending",
    "Permit",
    "Recipe",
    "Rejections",
    "Request",
    "__version__",
    "block",
    "release_all",
]

_T_co = TypeVar("_T_co", covariant=True)

__version__: str
HTTP_TIMEOUT: float

@final
class Permit:
    """The right to run. Unless a `with` block gave it, call `release`."""

    @property
    def weight(self) -> int:
        """The units that it holds."""

    @property
    def queued(self) -> bool:
        """Whether the request had to wait."""

    @property
    def slots(self) -> tuple[str, ...]:
        """The names of its units, such as GPUs, if the gate has slots."""

    @property
    def token(self) -> int | None:
        """On Redis, a number above that of every earlier permit of the gate."""

    @property
    def lost(self) -> bool:
        """Whether its lease on Redis was lost before it was released."""

    def release(self) -> None:
        """Gives the units back. A second call does nothing."""

    def settle(self, **costs: int) -> None:
        """Replaces the estimated costs with the real ones, as in `settle(tokens=830)`."""

    def record(self, outcome: Literal["success", "overload", "abandoned"] | None) -> None:
        """Tells an adaptive gate how the work went. Only the first call counts."""

    @property
    def _stops_when_lost(self) -> bool: ...
    def _record_status(self, status: int) -> None: ...
    def _finish(self, error: BaseException | None) -> None: ...
    def _check_lease(self) -> None: ...

@final
class Request(Coroutine[Any, Any, Permit]):
    """A request for one permit. Use it in `with` or `async with`, await it, or call `wait`."""

    def wait(self) -> Permit:
        """Blocks this thread until it has the permit."""

    def __enter__(self) -> Permit: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    def __aenter__(self) -> Coroutine[Any, Any, Permit]: ...
    def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> Coroutine[Any, Any, None]: ...
    def __await__(self) -> Generator[Any, None, Permit]: ...
    def __bool__(self) -> NoReturn: ...
    def send(self, value: Any, /) -> Any: ...
    def throw(self, *error: Any) -> Any: ...
    def close(self) -> None: ...
    def _ask(self) -> Permit | Pending[Permit]: ...

@disjoint_base
class Gate:
    def __new__(cls, recipe: Recipe, fallback: Gate | None = None) -> Self: ...
    def acquire(
        self,
        key: str | int | None = None,
        *,
        weight: int | None = None,
        priority: Literal["low", "normal", "high", "critical"] | None = None,
        timeout: float | timedelta | None = None,
        blocking: bool = True,
        cost: Mapping[str, int] | None = None,
        label: str | None = None,
        on_lost: Literal["raise", "continue"] | None = None,
    ) -> Request:
        """Makes a request for a permit, to use in `with` or `async with`, or to await.

        It takes `weight` units for `key`, and is charged `cost` under the gate's rates. It raises
        `TimedOut` after `timeout`. With `blocking=False`, it raises `Refused` rather than wait.
        """

    def __enter__(self) -> Permit: ...
    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> None: ...
    def __aenter__(self) -> Coroutine[Any, Any, Permit]: ...
    def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
        /,
    ) -> Coroutine[Any, Any, None]: ...
    def _stats(self) -> Pending[str]: ...
    def _rates(self) -> Pending[str]: ...
    def _status(self) -> Pending[str]: ...
    def _warning(self) -> str | None: ...
    def _drained(self, timeout: float | timedelta | None) -> Pending[str]: ...
    def _change(self, **keywords: object) -> Pending[str]: ...

@final
class Recipe:
    @staticmethod
    def in_process(**keywords: object) -> Recipe: ...
    @staticmethod
    def shared(address: str, name: str, **keywords: object) -> Recipe: ...

@final
class Pending(Generic[_T_co]):
    @classmethod
    def until_lost(cls, permit: Permit) -> Pending[Permit]: ...
    def poll(self) -> _T_co | None: ...
    def subscribe(self, inbox: Inbox, future: object) -> _T_co | None: ...
    def cancel(self) -> Any: ...
    def __await__(self) -> Generator[Any, None, _T_co]: ...
    def __iter__(self) -> Self: ...
    def __next__(self) -> Any: ...
    def send(self, value: object, /) -> Any: ...
    def throw(self, *error: Any) -> None: ...
    def close(self) -> None: ...

@final
class Inbox:
    def __new__(cls, socket: int, asyncio: object = None) -> Self: ...
    @property
    def inherited(self) -> bool: ...
    def take(self) -> list[Any]: ...
    def close(self) -> None: ...

@final
class Rejections:
    def __new__(cls, retry_after: float | timedelta | None) -> Self: ...
    def response(self, error: Error) -> tuple[int, str, int | None]: ...

def block(pending: Pending[_T_co]) -> _T_co: ...
def release_all() -> None: ...
