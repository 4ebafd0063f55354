"""The calls that read or change a gate. Each is written once, and offered to threads and tasks."""

from __future__ import annotations

import inspect
import json
from collections.abc import Callable, Coroutine, Iterable
from datetime import timedelta
from typing import Any, Concatenate, ParamSpec, TypeVar

from admit._native import Gate, Pending, block
from admit._readings import RateUsage, Stats

P = ParamSpec("P")
T = TypeVar("T")

# A call that has started, and the function that makes its result from the JSON that it answers.
Call = tuple[Pending, Callable[[Any], T]]  # type: ignore[type-arg]


class Aio:
    """What `gate.aio` has apart from its calls."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate


def _result(convert: Callable[[Any], T], answer: str) -> T:
    return convert(json.loads(answer) if answer else None)


def _described_as(start: Callable[..., Any]) -> Callable[[T], T]:
    """Gives a method the help of `start`, with the type of its result in place of `Call`."""

    def describe(method: Any) -> Any:
        method.__name__ = method.__qualname__ = start.__name__
        method.__doc__ = start.__doc__
        signature = inspect.signature(start)
        _gate, *rest = signature.parameters.values()
        method.__signature__ = signature.replace(
            parameters=[inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *rest],
            return_annotation=signature.return_annotation.removeprefix("Call[")[:-1],
        )
        return method

    return describe


def blocking(start: Callable[Concatenate[Gate, P], Call[T]]) -> Callable[Concatenate[Gate, P], T]:
    @_described_as(start)
    def call(gate: Gate, /, *args: P.args, **kwargs: P.kwargs) -> T:
        pending, convert = start(gate, *args, **kwargs)
        return _result(convert, block(pending))

    return call


def awaited(
    start: Callable[Concatenate[Gate, P], Call[T]],
) -> Callable[Concatenate[Aio, P], Coroutine[Any, Any, T]]:
    @_described_as(start)
    async def call(aio: Aio, /, *args: P.args, **kwargs: P.kwargs) -> T:
        pending, convert = start(aio._gate, *args, **kwargs)
        return _result(convert, await pending)

    return call


def _change(gate: Gate, **settings: object) -> Call[None]:
    return gate._change(**settings), lambda _: None


def _for_key(key: str | int | None) -> dict[str, object]:
    return {} if key is None else {"key": key}


def stats(gate: Gate, /) -> Call[Stats]:
    """Reads the limit, the units in use, the waiters and the totals."""
    return gate._stats(), lambda all: Stats(*(all[name] for name in Stats._fields))


def rates(gate: Gate, /) -> Call[list[RateUsage]]:
    """Reads each rate, with how much of it is used."""
    fields = RateUsage._fields
    return gate._rates(), lambda all: [RateUsage(*(one[name] for name in fields)) for one in all]


def status(gate: Gate, /) -> Call[dict[str, Any]]:
    """Reads the settings, holders and waiters, with the names of `admit status --json`."""
    return gate._status(), dict


def set_limit(gate: Gate, /, limit: int | None) -> Call[None]:
    """Changes the limit, or removes it. Holders go on, even above a lower one."""
    return _change(gate, limit=limit)


def set_per_key(gate: Gate, /, per_key: int | None) -> Call[None]:
    """Changes the cap for each key, or removes it."""
    return _change(gate, per_key=per_key)


def set_key_limit(gate: Gate, /, key: str | int, limit: int | None) -> Call[None]:
    """Gives one key a cap of its own, or takes that away."""
    return _change(gate, key=key, limit=limit)


def set_key_share(gate: Gate, /, key: str | int, share: int) -> Call[None]:
    """Gives a key from 1 to 1000 shares of a busy gate. A shared gate must be fair for that."""
    return _change(gate, key=key, share=share)


def set_rates(
    gate: Gate, /, rates: Iterable[str] = (), *, key_rates: Iterable[str] = ()
) -> Call[None]:
    """Replaces all the rates, those for each key included."""
    return _change(gate, rates=rates, key_rates=key_rates)


def set_fair(gate: Gate, /, fair: bool) -> Call[None]:
    """Chooses whether keys are served by their shares, or requests in order of arrival."""
    return _change(gate, fair=fair)


def set_max_waiting(gate: Gate, /, max_waiting: int | None) -> Call[None]:
    """Changes how many requests may wait, or removes that bound."""
    return _change(gate, max_waiting=max_waiting)


def set_slots(gate: Gate, /, slots: Iterable[str | int]) -> Call[None]:
    """Changes the names of the units, and sets the limit to their number."""
    return _change(gate, slots=slots)


def reset_settings(gate: Gate, /) -> Call[None]:
    """Undoes the setters, so that the arguments of `admit.open` apply again."""
    return _change(gate, reset=True)


def pause(
    gate: Gate, /, seconds: float | timedelta | None = None, *, key: str | int | None = None
) -> Call[None]:
    """Admits nobody, or nobody with `key`, for that time or until `resume`."""
    return _change(gate, seconds=seconds, **_for_key(key))


def resume(gate: Gate, /, *, key: str | int | None = None) -> Call[None]:
    """Ends the pause of the gate, or of `key`."""
    return _change(gate, resume=True, **_for_key(key))


def close(gate: Gate, /) -> Call[None]:
    """Refuses all waiters and later requests. This closes a shared gate for every process."""
    return _change(gate, closed=True)


def open(gate: Gate, /) -> Call[None]:
    """Undoes `close`."""
    return _change(gate, closed=False)


def drain(gate: Gate, /, timeout: float | timedelta | None = None) -> Call[None]:
    """Waits until the gate is closed and holds nothing, or raises `NotDrained`."""
    return gate._drained(timeout), lambda _: None
