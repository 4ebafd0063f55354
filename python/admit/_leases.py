"""Stopping a task whose permit is held outside an `async with`."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import TypeVar

from admit._native import Pending, Permit
from admit._waiting import interruption

T = TypeVar("T")


async def under_lease(permit: Permit, work: Awaitable[T]) -> T:
    """Awaits `work`. If the lease is lost meanwhile, that is cancelled and `LeaseLost` raised."""
    if not permit._stops_when_lost:
        return await work
    watch = interruption(Pending.until_lost(permit))
    try:
        result = await work
    except BaseException as error:
        if watch.end(error):
            permit._check_lease()
        raise
    watch.end(None)
    return result
