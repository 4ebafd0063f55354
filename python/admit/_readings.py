"""What a gate says of itself."""

from __future__ import annotations

from typing import NamedTuple


class Stats(NamedTuple):
    """One consistent reading of a gate. The last four count from its creation."""

    limit: int | None
    """`None` if there is no limit."""
    in_use: int
    waiting: int
    keys: int
    """How many keys have holders or waiters."""
    admitted: int
    queued: int
    cancelled: int
    refused: dict[str, int]
    """The count for each reason."""


class RateUsage(NamedTuple):
    """A rate, and how much of it is used now."""

    unit: str | None
    """The name of the cost, or `None` for admissions."""
    amount: int
    period_seconds: float
    margin_seconds: float
    per_key: bool
    paced: bool
    used: int | None
    """`None` if each key has the amount to itself."""
