"""The gates. Their hot methods are inherited from the extension module."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Literal, NoReturn, TypeVar, overload

from admit import _calls, _native
from admit._calls import awaited, blocking
from admit._errors import NotDrained
from admit._guard import guarded, requests
from admit._waiting import runs_event_loop

if TYPE_CHECKING:
    _OnLost = Literal["raise", "continue"]
    _Priority = Literal["low", "normal", "high", "critical"]

F = TypeVar("F", bound=Callable[..., Any])


class GateAio(_calls.Aio):
    """A gate's calls, for a task to await."""

    stats = awaited(_calls.stats)
    rates = awaited(_calls.rates)
    set_limit = awaited(_calls.set_limit)
    set_per_key = awaited(_calls.set_per_key)
    set_key_limit = awaited(_calls.set_key_limit)
    set_key_share = awaited(_calls.set_key_share)
    set_rates = awaited(_calls.set_rates)
    pause = awaited(_calls.pause)
    resume = awaited(_calls.resume)
    close = awaited(_calls.close)
    drain = awaited(_calls.drain)


class SharedGateAio(GateAio):
    """A shared gate's calls, for a task to await."""

    status = awaited(_calls.status)
    set_fair = awaited(_calls.set_fair)
    set_max_waiting = awaited(_calls.set_max_waiting)
    set_slots = awaited(_calls.set_slots)
    reset_settings = awaited(_calls.reset_settings)
    open = awaited(_calls.open)


class AnyGate(_native.Gate):
    """A gate of any scope. `with gate:` and `async with gate:` hold one of its units."""

    __module__ = "admit"

    stats = blocking(_calls.stats)
    rates = blocking(_calls.rates)
    set_limit = blocking(_calls.set_limit)
    set_per_key = blocking(_calls.set_per_key)
    set_key_limit = blocking(_calls.set_key_limit)
    set_key_share = blocking(_calls.set_key_share)
    set_rates = blocking(_calls.set_rates)
    pause = blocking(_calls.pause)
    resume = blocking(_calls.resume)
    close = blocking(_calls.close)
    _drain = blocking(_calls.drain)

    def drain(self, timeout: float | timedelta | None = None) -> None:
        """Waits until the gate is closed and holds nothing, or raises `NotDrained`."""
        if timeout == 0 or not runs_event_loop():
            return self._drain(timeout)
        try:
            self._drain(0)
        except NotDrained:
            raise RuntimeError(
                "the gate has not drained, and waiting for that would stop this thread's "
                "event loop; use `await gate.aio.drain()`"
            ) from None

    @property
    def aio(self) -> GateAio:
        """The calls that read or change the gate, for a task to await."""
        return GateAio(self)

    @overload
    def guard(self, function: F, /) -> F: ...

    @overload
    def guard(
        self,
        /,
        *,
        key: str | int | Callable[..., str | int | None] | None = None,
        weight: int | Callable[..., int] | None = None,
        priority: _Priority | Callable[..., _Priority] | None = None,
        timeout: float | timedelta | Callable[..., float | timedelta | None] | None = None,
        blocking: bool = True,
        cost: Mapping[str, int] | Callable[..., Mapping[str, int]] | None = None,
        label: str | Callable[..., str] | None = None,
        on_lost: _OnLost | None = None,
    ) -> Callable[[F], F]: ...

    def guard(self, function: Any = ..., /, **options: Any) -> Any:
        """Decorates a function, a coroutine or a generator so that each call holds a permit.

        The options are those of `acquire`. One that is a function is given the call's arguments.
        """
        request = requests(self, options)
        if function is ...:
            return lambda function: guarded(function, request)
        return guarded(function, request)


def _given(**settings: Any) -> dict[str, Any]:
    """The settings that are not `None`, with iterators read so that they can be used again."""
    return {
        name: tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else value
        for name, value in settings.items()
        if value is not None
    }


class Gate(AnyGate):
    """A gate for the threads and tasks of one process.

    At most `limit` units are held at once, or any number if it is `None`. A child of `fork` gets a
    gate of its own, with the same settings and no holders. To share a limit, use `admit.open`.

    With `fair=True`, `per_key` or `key_rates`, busy keys get equal shares. Otherwise the gate
    ignores keys, and serves requests in order of arrival.
    """

    __module__ = "admit"

    _settings: dict[str, Any]

    def __new__(
        cls,
        limit: int | None,
        *,
        per_key: int | None = None,
        fair: bool | None = None,
        max_waiting: int | None = None,
        rates: Iterable[str] | None = None,
        key_rates: Iterable[str] | None = None,
        adaptive: bool = False,
        floor: int | None = None,
        ceiling: int | None = None,
        name: str | None = None,
    ) -> Gate:
        settings = _given(
            per_key=per_key,
            fair=fair,
            max_waiting=max_waiting,
            rates=rates,
            key_rates=key_rates,
            adaptive=adaptive,
            floor=floor,
            ceiling=ceiling,
            name=name,
        )
        gate = super().__new__(cls, _native.Recipe.in_process(limit=limit, **settings))
        gate._settings = {"limit": limit, **settings}
        return gate

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Gate is for one process, so a copy would not share its limit; "
            'use admit.open("host", name, limit=...)'
        )

    def __repr__(self) -> str:
        stats, name = self.stats(), self._settings.get("name")
        title = "admit.Gate" if name is None else f"admit.Gate {name!r}"
        limit = "any number" if stats.limit is None else stats.limit
        return f"<{title}: {stats.in_use} of {limit} in use, {stats.waiting} waiting>"


class SharedGate(AnyGate):
    """A gate that processes share, on a host or on Redis. `admit.open` makes one."""

    __module__ = "admit"

    name: str
    _address: str
    _settings: dict[str, Any]
    _fallback: AnyGate | None

    status = blocking(_calls.status)
    set_fair = blocking(_calls.set_fair)
    set_max_waiting = blocking(_calls.set_max_waiting)
    set_slots = blocking(_calls.set_slots)
    reset_settings = blocking(_calls.reset_settings)
    open = blocking(_calls.open)

    @property
    def aio(self) -> SharedGateAio:
        """The calls that read or change the gate, for a task to await."""
        return SharedGateAio(self)

    @property
    def warning(self) -> str | None:
        """What an operator should know, such as that an argument of `open` is not in force."""
        return self._warning()

    def __reduce__(self) -> tuple[Any, ...]:
        # The settings go too, since nothing may have created the gate on Redis yet.
        fallback: Any = self._fallback
        if isinstance(fallback, Gate):
            fallback = tuple(fallback._settings.items())
        return _unpickle, (self._address, self.name, tuple(self._settings.items()), fallback)

    def __repr__(self) -> str:
        # An address may have a password.
        return f"<admit.SharedGate {self.name!r}>"


def open(
    address: str | os.PathLike[str],
    name: str,
    *,
    limit: int | None = None,
    per_key: int | None = None,
    fair: bool | None = None,
    max_waiting: int | None = None,
    slots: Iterable[str | int] | None = None,
    rates: Iterable[str] | None = None,
    key_rates: Iterable[str] | None = None,
    lease: float | timedelta | None = None,
    response_timeout: float | timedelta | None = None,
    replicas: int | None = None,
    fallback: AnyGate | None = None,
    on_lost: _OnLost | None = None,
) -> SharedGate:
    """Opens the gate `name` at a Redis URL, in an absolute directory, or at the address "host".

    The gate is created if it is given a limit, slots or a rate. Redis is not contacted until the
    gate is used. While Redis cannot be reached, requests and timed pauses go to `fallback` if there
    is one, and only its own limit and rates apply.

    Only Redis uses these. `lease` is how long permits outlive a process that is killed, 10 s by
    default. `response_timeout` is how long a call tries to reach the server, 3 s by default. An
    admission counts once `replicas` replicas have it. With `on_lost="continue"`, a block whose
    lease is lost runs on, and does not raise `LeaseLost`.
    """
    if not isinstance(fallback, AnyGate | None):
        raise TypeError(
            f"fallback must be a gate such as admit.Gate(2), not {type(fallback).__name__}"
        )
    if isinstance(address, os.PathLike):
        address = os.path.abspath(address)
    settings = _given(
        limit=limit,
        per_key=per_key,
        fair=fair,
        max_waiting=max_waiting,
        slots=slots,
        rates=rates,
        key_rates=key_rates,
        lease=lease,
        response_timeout=response_timeout,
        replicas=replicas,
        on_lost=on_lost,
    )
    gate = SharedGate(_native.Recipe.shared(address, name, **settings), fallback)
    gate.name, gate._address, gate._settings, gate._fallback = name, address, settings, fallback
    return gate


def _open_pickled(address: str, name: str, settings: Any, fallback: Any) -> SharedGate:
    if isinstance(fallback, tuple):
        fallback = Gate(**dict(fallback))
    return open(address, name, fallback=fallback, **dict(settings))


# A pool sends a gate with each of its tasks, and they should share one connection and one fallback.
_unpickled: Callable[..., SharedGate] = functools.lru_cache(maxsize=64)(_open_pickled)


def _unpickle(*arguments: Any) -> SharedGate:
    return _unpickled(*arguments)
