"""Decide when work may start: in one process, on a host, or across a cluster.

`Gate` makes a gate for this process, and `open` one that processes share. Hold a permit with
`with gate:` in a thread, or `async with gate:` in a task.
"""

from admit import asgi, wsgi
from admit._errors import Error, Failed, Invalid, LeaseLost, NotDrained, Refused, TimedOut
from admit._gates import AnyGate, Gate, SharedGate, open
from admit._native import Permit, Request, __version__
from admit._readings import RateUsage, Stats

__all__ = [
    "AnyGate",
    "Error",
    "Failed",
    "Gate",
    "Invalid",
    "LeaseLost",
    "NotDrained",
    "Permit",
    "RateUsage",
    "Refused",
    "Request",
    "SharedGate",
    "Stats",
    "TimedOut",
    "__version__",
    "asgi",
    "open",
    "wsgi",
]
