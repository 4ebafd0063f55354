"""The Python package beside the standard library and other packages.

Arguments choose rows by a part of their name.
"""

import asyncio
import contextlib
import mmap
import platform
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from pathlib import Path
from typing import Any

import aiolimiter
import anyio
import filelock
import redis

import admit

ROUNDS = 15

# It does the work once, and returns the seconds for each operation.
Trial = Callable[[], float]
Make = Callable[[int], Any]

if sys.version_info < (3, 11):
    sys.exit("the benchmark needs asyncio.timeout; set PYTHON to Python 3.11 or later")


def in_loop(work: Callable[[], Coroutine[Any, Any, float]]) -> Trial:
    return lambda: asyncio.run(work())


def async_with(make: Make, count: int = 50_000) -> Trial:
    async def work() -> float:
        gate, start = make(8), time.perf_counter()
        for _ in range(count):
            async with gate:
                pass
        return (time.perf_counter() - start) / count

    return in_loop(work)


async def admit_with_timeout(count: int = 20_000) -> float:
    gate, start = admit.Gate(8), time.perf_counter()
    for _ in range(count):
        async with gate.acquire(timeout=5):
            pass
    return (time.perf_counter() - start) / count


def with_timeout(make: Make, count: int = 20_000) -> Trial:
    async def work() -> float:
        gate, start = make(8), time.perf_counter()
        for _ in range(count):
            async with asyncio.timeout(5):
                await gate.acquire()
            gate.release()
        return (time.perf_counter() - start) / count

    return in_loop(work)


def task_hand_off(make: Make, tasks: int = 100, turns: int = 100) -> Trial:
    async def worker(gate: Any) -> None:
        for _ in range(turns):
            async with gate:
                await asyncio.sleep(0)

    async def work() -> float:
        gate, start = make(1), time.perf_counter()
        await asyncio.gather(*(worker(gate) for _ in range(tasks)))
        return (time.perf_counter() - start) / (tasks * turns)

    return in_loop(work)


def queue_and_cancel(make: Make, tasks: int = 100, batches: int = 50) -> Trial:
    async def waiter(gate: Any) -> None:
        async with gate:
            pass

    async def work() -> float:
        gate = make(1)
        async with gate:
            start = time.perf_counter()
            for _ in range(batches):
                waiters = [asyncio.create_task(waiter(gate)) for _ in range(tasks)]
                await asyncio.sleep(0)
                for task in waiters:
                    task.cancel()
                await asyncio.wait(waiters)
            return (time.perf_counter() - start) / (tasks * batches)

    return in_loop(work)


def plain_with(make: Make, count: int = 50_000) -> Trial:
    def work() -> float:
        gate, start = make(8), time.perf_counter()
        for _ in range(count):
            with gate:
                pass
        return (time.perf_counter() - start) / count

    return work


def thread_hand_off(make: Make, acquire: Callable[[Any], Any], turns: int = 2000) -> Trial:
    """Each thread frees the other and then waits, so that no peer gains by skipping the queue."""

    def work() -> float:
        gates = make(1), make(1)
        held = [acquire(gate) for gate in gates]

        def play(own: int) -> None:
            for _ in range(turns):
                held[own] = acquire(gates[own])
                held[1 - own].release()

        threads = [threading.Thread(target=play, args=(own,)) for own in (0, 1)]
        for thread in threads:
            thread.start()
        start = time.perf_counter()
        held[0].release()
        for thread in threads:
            thread.join()
        elapsed = time.perf_counter() - start
        held[1].release()
        return elapsed / (2 * turns)

    return work


def take(semaphore: threading.Semaphore) -> threading.Semaphore:
    semaphore.acquire()
    return semaphore


def importing(module: str) -> Trial:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return lambda: float(subprocess.check_output([sys.executable, "-c", code]))


@contextlib.contextmanager
def redis_server(directory: str) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL) as server:
        try:
            url = f"redis://127.0.0.1:{port}"
            admit.open(f"{url}?recovery_wait=false", "bench", limit=1).stats()
            yield url
        finally:
            server.terminate()


def rows(directory: str, url: str) -> dict[str, dict[str, Trial]]:
    """For each row: admit, the peer that it is compared with, and any others."""
    of_tasks: dict[str, Make] = {
        "admit": admit.Gate,
        "asyncio.Semaphore": asyncio.Semaphore,
        "anyio.CapacityLimiter": anyio.CapacityLimiter,
    }
    on_host, on_redis = admit.open(directory, "bench", limit=1), admit.open(url, "bench")
    client = redis.Redis.from_url(url)
    return {
        "`async with`, uncontended": {
            name: async_with(make, 5000 if "anyio" in name else 50_000)
            for name, make in of_tasks.items()
        },
        "the same with a timeout": {
            "admit": in_loop(admit_with_timeout),
            "asyncio.Semaphore": with_timeout(asyncio.Semaphore),
            "anyio.CapacityLimiter": with_timeout(anyio.CapacityLimiter, 5000),
        },
        "hand-off between tasks": {name: task_hand_off(make) for name, make in of_tasks.items()},
        "queue and cancel": {name: queue_and_cancel(make) for name, make in of_tasks.items()},
        "`with`, uncontended": {
            "admit": plain_with(admit.Gate),
            "threading.Semaphore": plain_with(threading.Semaphore),
        },
        "hand-off between threads": {
            "admit": thread_hand_off(admit.Gate, lambda gate: gate.acquire().wait()),
            "threading.Semaphore": thread_hand_off(threading.Semaphore, take),
        },
        "a rate that is never used up": {
            "admit": async_with(lambda _: admit.Gate(None, rates=["1G/s"])),
            "aiolimiter": async_with(lambda _: aiolimiter.AsyncLimiter(10**9, 1)),
        },
        "`with` on a host": {
            "admit": plain_with(lambda _: on_host, 500),
            "filelock": plain_with(lambda _: filelock.FileLock(Path(directory, "lock")), 500),
        },
        "`with` on Redis": {
            "admit": plain_with(lambda _: on_redis, 500),
            "redis-py's Lock": plain_with(lambda _: client.lock("bench", timeout=10), 500),
        },
        "import": {"admit": importing("admit"), "asyncio": importing("asyncio")},
    }


def show(seconds: float) -> str:
    unit, scale = (
        ("ms", 1e3) if seconds >= 1e-3 else ("µs", 1e6) if seconds >= 1e-6 else ("ns", 1e9)
    )
    return f"{seconds * scale:.3g} {unit}"


def compare(row: str, trials: dict[str, Trial]) -> str:
    rounds = [[trial() for trial in trials.values()] for _ in range(ROUNDS)]
    own, peer, *others = (statistics.median(times) for times in zip(*rounds, strict=True))
    ratio = statistics.median(times[0] / times[1] for times in rounds)
    _, peer_name, *names = trials
    rest = ", ".join(f"{name}, {show(it)}" for name, it in zip(names, others, strict=True))
    return f"| {row} | {show(own)} | {peer_name}, {show(peer)} | {ratio:.2f} | {rest} |"


def memory_after_a_million() -> str:
    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    gate = admit.Gate(8)
    trial = async_with(lambda _: gate, 1_000_000)
    trial()
    before = resident()
    trial()
    return f"A million acquires changed the resident memory by {resident() - before} bytes."


def main(wanted: list[str]) -> None:
    print(f"Python {platform.python_version()}, the median of {ROUNDS} rounds.\n")
    print("| work | admit | peer | admit / peer | others |\n|---|---:|---|---:|---|")
    with tempfile.TemporaryDirectory() as directory, redis_server(directory) as url:
        for row, trials in rows(directory, url).items():
            if any(part in row for part in wanted or [""]):
                print(compare(row, trials), flush=True)
    if not wanted:
        print(f"\n{memory_after_a_million()}")


if __name__ == "__main__":
    main(sys.argv[1:])
