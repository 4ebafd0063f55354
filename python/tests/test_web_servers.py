"""The workers of real web servers share one limit through Redis."""

import asyncio
import http.client
import os
import signal
import sys
import threading
from collections import Counter

import pytest
from support import PATIENCE, free_port, in_thread, wait_for

import admit

LIMIT = 5
WORKERS = 4
CLIENTS = 16

SERVERS = {
    "fastapi-uvicorn": "uvicorn apps.fastapi_app:app --host 127.0.0.1 --port {port}"
    " --workers {workers} --log-level warning",
    "flask-gunicorn": "gunicorn apps.flask_app:app --bind 127.0.0.1:{port}"
    " --workers {workers} --threads 4 --preload --log-level warning",
}


class Witness:
    """Plays the resource behind the gate, and counts its callers. It knows nothing of admit.

    A call lasts 20 ms, unless the test has stalled the witness.
    """

    def __init__(self):
        self.inside = {}
        self.workers = set()
        self.most = self.finished = 0
        self.stall_at = float("inf")
        self.loop = asyncio.new_event_loop()
        self.server = self.loop.run_until_complete(asyncio.start_server(self.serve, "127.0.0.1", 0))
        self.port = self.server.sockets[0].getsockname()[1]
        self.running = in_thread(self.loop.run_forever)

    async def serve(self, reader, writer):
        try:
            self.inside[writer] = worker = int(await reader.readline() or 0)
            self.workers.add(worker)
            self.most = max(self.most, len(self.inside))
            await asyncio.sleep(0.02)
            while self.finished >= self.stall_at and not reader.at_eof():
                await asyncio.sleep(0.005)
            self.finished += not reader.at_eof()
        finally:
            self.inside.pop(writer, None)
            writer.close()

    def stall_after(self, calls):
        """Lets this many more calls finish, and waits until the gate is full again."""
        self.stall_at = self.finished + calls
        wait_for(lambda: self.finished >= self.stall_at and len(self.inside) >= LIMIT)

    def flow(self):
        self.stall_at = float("inf")

    def close(self):
        self.flow()
        wait_for(lambda: not self.inside)
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.running.result(PATIENCE)
        self.server.close()
        self.loop.close()


@pytest.fixture
def witness():
    witness = Witness()
    yield witness
    witness.close()


def keep_calling(port, stop):
    statuses = Counter()
    while not stop.is_set():
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=3 * PATIENCE)
        try:
            connection.request("GET", "/")
            statuses[connection.getresponse().status] += 1
        except ConnectionError:
            # The server has not started yet, or this call's worker was killed.
            stop.wait(0.05)
        finally:
            connection.close()
    return statuses


@pytest.mark.parametrize("server", SERVERS)
def test_four_workers_keep_one_limit_through_a_kill_and_restarts_of_redis(
    server, redis, witness, programs
):
    gate = admit.open(redis.url, "web", limit=LIMIT)
    gate.stats()
    port, stop = free_port(), threading.Event()
    # The workers get the URL of a real deployment. With `recovery_wait=false`, the one that
    # replaces the killed worker could create the gate anew before the holders have restored it.
    env = {"GATE": redis.url.partition("?")[0], "LIMIT": str(LIMIT), "WITNESS": str(witness.port)}
    # gunicorn keeps a control socket in the home directory.
    env["HOME"] = env["XDG_RUNTIME_DIR"] = str(programs.directory)
    arguments = SERVERS[server].format(port=port, workers=WORKERS).split()
    master = programs.start(sys.executable, "-m", *arguments, env=env)
    clients = [in_thread(keep_calling, port, stop) for _ in range(CLIENTS)]
    try:
        wait_for(lambda: len(witness.workers) == WORKERS, timeout=3 * PATIENCE)
        witness.stall_after(30)
        assert witness.most == LIMIT

        # The gate can be full again only once the dead worker's leases have ended.
        victim = next(iter(witness.inside.copy().values()))
        assert os.getpgid(victim) == master.pid
        os.kill(victim, signal.SIGKILL)
        wait_for(lambda: victim not in witness.inside.copy().values())
        witness.stall_after(30)
        assert witness.most == LIMIT

        for keep_data in True, False:
            redis.restart(keep_data)
            # One holder leaves and is replaced, while the others hold on from before the restart.
            witness.stall_after(1)
            witness.stall_after(30)
            assert witness.most == LIMIT
    finally:
        stop.set()
        witness.flow()

    statuses = sum((client.result(PATIENCE) for client in clients), Counter())
    assert set(statuses) == {200}
    assert witness.most == LIMIT
    wait_for(lambda: gate.stats().in_use == 0)
