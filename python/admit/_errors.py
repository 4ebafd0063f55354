"""The package's exceptions. The extension module makes them, and sets their attributes."""

from __future__ import annotations

import sys


class Error(Exception):
    """The base of admit's exceptions."""

    __module__ = "admit"


class Refused(Error):
    """The gate said no, and the work never started."""

    __module__ = "admit"

    reason: str = "full"
    """One of "closed", "too_large", "cost_missing", "paused", "rate_limited", "full", "key_full",
    "queue_full" and "timed_out"."""

    retry_after: float | None = None
    """The seconds until a pause ends or the rates have room, if the gate knows."""

    key_limited: bool = False
    """Whether the cause is the request's own key, rather than the whole gate."""


class TimedOut(Refused, TimeoutError):
    """The request's timeout passed while it waited."""

    __module__ = "admit"

    reason = "timed_out"


class Failed(Error):
    """The gate could not be asked, or could not answer."""

    __module__ = "admit"

    kind: str = "unavailable"
    """What went wrong, such as "unavailable", "not_found" or "evicted"."""

    is_outage: bool = False
    """Whether the store is out of reach for now, so that trying again may succeed."""


class Invalid(Failed, ValueError):
    """The gate does not allow an address, a name, a key or a setting."""

    __module__ = "admit"

    kind = "invalid"


class NotDrained(Failed, TimeoutError):
    """The timeout of a drain passed while permits were still held."""

    __module__ = "admit"

    kind = "not_drained"


class LeaseLost(Error):
    """A permit on Redis was lost while its work ran, so others may have been given its units."""

    __module__ = "admit"


def outcome_of(error: BaseException) -> str | None:
    """What an adaptive gate learns from work that raised `error`."""
    if not isinstance(error, Exception):
        return "abandoned"
    # Another gate's timeout says nothing of the load behind this one.
    if isinstance(error, Error):
        return None
    # Before Python 3.11, asyncio has a class of its own.
    of_asyncio = getattr(sys.modules.get("asyncio"), "TimeoutError", TimeoutError)
    return "overload" if isinstance(error, (TimeoutError, of_asyncio)) else None
