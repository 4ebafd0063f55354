"""Decide when work may start: in one process, on a host, or across a cluster.

    gate = admit.Gate(8)                                    # for this process
    gate = admit.open("host", "gpus", slots=[0, 1])         # for this machine
    gate = admit.open("redis://cache", "vendor", limit=20)  # for a fleet

    with gate: ...                                          # a thread waits
    async with gate.acquire("acme", timeout=5): ...         # a task waits, in the same queue
"""

from admit import asgi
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
]
