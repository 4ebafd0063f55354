"""Holding a permit for each call of a function."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from types import CoroutineType
from typing import Any

from admit._leases import under_lease
from admit._native import Gate, Request

_RUNS_LATER = "__enter__", "__aenter__", "__next__", "__anext__"


def requests(gate: Gate, options: dict[str, Any]) -> Callable[..., Request]:
    """A function that makes a request. Options that are callable get its arguments."""
    chosen = {name: choose for name, choose in options.items() if callable(choose)}
    fixed = {name: value for name, value in options.items() if name not in chosen}
    # A wrong option fails now, and not at the first call.
    gate.acquire(**fixed).close()

    def request(*args: Any, **kwargs: Any) -> Request:
        return gate.acquire(**fixed, **{name: of(*args, **kwargs) for name, of in chosen.items()})

    return request


def guarded(function: Any, request: Callable[..., Request]) -> Any:
    if isinstance(function, (classmethod, staticmethod)):
        return type(function)(guarded(function.__func__, request))
    if not callable(function) or isinstance(function, type):
        raise TypeError(
            f"guard takes a function, not {type(function).__name__}; "
            'give its options by name, as in guard(key="acme")'
        )
    kinds: list[tuple[Callable[[Any], bool], Any]] = [
        (inspect.isasyncgenfunction, _async_generator),
        (inspect.iscoroutinefunction, _coroutine),
        (inspect.isgeneratorfunction, _generator),
    ]
    targets = function, type(function).__call__
    wrap = next((wrap for is_kind, wrap in kinds if any(map(is_kind, targets))), _function)
    return functools.wraps(function)(wrap(function, request))


def _function(function: Any, request: Callable[..., Request]) -> Callable[..., Any]:
    inner = inspect.unwrap(function)
    wraps_generator = inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner)

    def call(*args: Any, **kwargs: Any) -> Any:
        with request(*args, **kwargs):
            result = function(*args, **kwargs)
        if wraps_generator and any(hasattr(result, name) for name in _RUNS_LATER):
            raise TypeError(
                f"{inner.__qualname__} would run after its permit is released, because a decorator "
                "such as contextmanager hides the generator; put guard below that decorator"
            )
        if isinstance(result, CoroutineType):
            result.close()
            raise TypeError(
                f"{result.__qualname__} would run after its permit is released, because the "
                "function that guard was given is not async; put guard on an `async def`"
            )
        return result

    return call


def _coroutine(function: Any, request: Callable[..., Request]) -> Callable[..., Any]:
    async def call(*args: Any, **kwargs: Any) -> Any:
        async with request(*args, **kwargs):
            return await function(*args, **kwargs)

    return call


def _generator(function: Any, request: Callable[..., Request]) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with request(*args, **kwargs):
            return (yield from function(*args, **kwargs))

    return call


def _async_generator(function: Any, request: Callable[..., Request]) -> Callable[..., Any]:
    # `async with` would cancel the consumer's own code between two items, so each step is watched.
    async def call(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        permit = await request(*args, **kwargs)
        try:
            resume, value = generator.asend, None
            while True:
                permit._check_lease()
                try:
                    item = await under_lease(permit, resume(value))
                except StopAsyncIteration:
                    break
                try:
                    resume, value = generator.asend, (yield item)
                except GeneratorExit:
                    raise
                except BaseException as error:
                    resume, value = generator.athrow, error
        except BaseException as error:
            try:
                await generator.aclose()
            finally:
                permit._finish(error)
            raise
        permit._finish(None)
        permit._check_lease()

    return call
