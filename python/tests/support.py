"""What the tests share: ways to wait for a condition, a Redis server, and child programs."""

import asyncio
import contextlib
import functools
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
import traceback
from concurrent.futures import Future
from pathlib import Path

TESTS = Path(__file__).resolve().parent
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", TESTS.parents[1] / "target"))

# How many seconds a test waits for something that must happen. Only a failure takes this long.
PATIENCE = 20


def wait_for(condition, timeout=PATIENCE):
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {timeout} s"
        time.sleep(0.002)
    return result


async def until(condition, sleep=asyncio.sleep):
    """Does the same as `wait_for` in a task, while other tasks run."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was still false after {PATIENCE} s"
        await sleep(0.002)
    return result


def counts(gate):
    """Returns the units in use and the number of waiters."""
    stats = gate.stats()
    return stats.in_use, stats.waiting


def wait_for_counts(gate, in_use, waiting):
    """Waits for these counts. A shared gate may show a change a moment after the call."""
    deadline = time.monotonic() + PATIENCE
    while (seen := counts(gate)) != (in_use, waiting):
        assert time.monotonic() < deadline, f"in use and waiting: {seen}, not {in_use, waiting}"
        time.sleep(0.002)


async def until_counts(gate, in_use, waiting, sleep=asyncio.sleep):
    """Does the same as `wait_for_counts` in a task."""
    deadline = time.monotonic() + PATIENCE
    while True:
        stats = await gate.aio.stats()
        if (seen := (stats.in_use, stats.waiting)) == (in_use, waiting):
            return
        assert time.monotonic() < deadline, f"in use and waiting: {seen}, not {in_use, waiting}"
        await sleep(0.002)


async def turns(count):
    """Lets the event loop go round this many times."""
    for _ in range(count):
        await asyncio.sleep(0)


def on_asyncio(test):
    """Turns a coroutine function into a test that runs on a new event loop."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        asyncio.run(asyncio.wait_for(test(*args, **kwargs), 2 * PATIENCE))

    return run


class Tally:
    """Counts those who are inside its `with` block, with no help from a gate."""

    def __init__(self):
        self.lock = threading.Lock()
        self.inside = self.most = self.total = 0

    def __enter__(self):
        with self.lock:
            self.inside += 1
            self.total += 1
            self.most = max(self.most, self.inside)

    def __exit__(self, *error):
        with self.lock:
            self.inside -= 1


def fork(function):
    """Runs a function in a child of `os.fork`, and returns the child's id."""
    if pid := os.fork():
        return pid
    try:
        function()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def join(pid):
    status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert status == 0, f"the child ended with status {status}"


def in_thread(function, *args):
    """Runs a function on a thread that cannot hold up the exit, and returns its future."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def state_of(pid):
    """Returns the letter that `ps` shows for a process, which is S while it sleeps."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "X"


def is_running(pid):
    return state_of(pid) not in "XZ"


class Redis:
    """A real server on loopback. It keeps its data over a restart only if told to."""

    def __init__(self, directory):
        self.directory = directory
        self.port = free_port()
        self.process = None

    @property
    def url(self):
        return f"redis://127.0.0.1:{self.port}?recovery_wait=false"

    def start(self):
        program = os.environ.get("ADMIT_TEST_SERVER", "redis-server")
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        options += ["--dir", str(self.directory), "--logfile", "redis.log"]
        self.process = subprocess.Popen([program, *options])
        wait_for(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.directory / "redis.log").read_text()
        with contextlib.suppress(OSError):
            return self.call("PING") == "+PONG"

    def stop(self, keep_data=False):
        if self.process.poll() is None:
            (self.directory / "dump.rdb").unlink(missing_ok=True)
            if keep_data:
                self.call("SHUTDOWN SAVE")
            else:
                self.process.kill()
            self.process.wait()

    def restart(self, keep_data=False):
        self.stop(keep_data)
        self.start()

    def call(self, command):
        """Sends one command on a new connection, and returns the reply as it was sent."""
        with socket.create_connection(("127.0.0.1", self.port), PATIENCE) as connection:
            connection.sendall(f"{command}\r\nQUIT\r\n".encode())
            with connection.makefile("rb") as replies:
                return replies.read().decode().removesuffix("+OK\r\n").strip()

    def connections(self):
        """Counts the clients, without the one that asks."""
        return self.call("CLIENT LIST").count(" addr=") - 1


class Proxy:
    """Stands before a server, and delays its replies. While `flowing` is clear, it holds them."""

    def __init__(self, server):
        self.server = server
        self.delay = 0
        self.flowing = threading.Event()
        self.flowing.set()
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.sockets = [self.listener]
        self.url = server.url.replace(str(server.port), str(self.listener.getsockname()[1]))
        in_thread(self._accept)

    def _accept(self):
        while True:
            client = self.listener.accept()[0]
            server = socket.create_connection(("127.0.0.1", self.server.port))
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self.sockets.append(end)
            in_thread(self._copy, client, server, False)
            in_thread(self._copy, server, client, True)

    def _copy(self, source, sink, is_reply):
        while data := source.recv(1 << 16):
            if is_reply:
                time.sleep(self.delay)
                self.flowing.wait()
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)

    def close(self):
        self.flowing.set()
        for end in self.sockets:
            with end, contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


class Program:
    """A child in a process group of its own, which talks to the test in lines."""

    def __init__(self, arguments, log, **options):
        self.log = log
        with log.open("w") as errors:
            self.process = subprocess.Popen(
                [str(argument) for argument in arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                bufsize=0,
                start_new_session=True,
                **options,
            )
        self.pid = self.process.pid

    @property
    def errors(self):
        return self.log.read_text()

    def read(self):
        is_ready = select.select([self.process.stdout], [], [], PATIENCE)[0]
        line = self.process.stdout.readline() if is_ready else b""
        assert line, f"the program printed no line; its errors were:\n{self.errors}"
        return line.decode().strip()

    def expect(self, line):
        assert self.read() == line, self.errors

    def send(self, line=""):
        self.process.stdin.write(f"{line}\n".encode())

    def finish(self, status=0, timeout=PATIENCE):
        """Waits for the program to end with this status."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(timeout)
        ended = self.process.returncode
        assert ended == status, f"the status was {ended}, not {status}:\n{self.errors}"

    def close(self):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, signal.SIGKILL)
        self.process.wait()
        self.process.stdin.close()
        self.process.stdout.close()


class Programs:
    """Starts the programs of one test, and ends them and their children after it."""

    def __init__(self, directory):
        self.directory = directory
        self.started = []

    def start(self, *arguments, env=None):
        log = self.directory / f"program-{len(self.started)}.log"
        env = {**os.environ, "PYTHONPATH": str(TESTS), "PYTHONUNBUFFERED": "1", **(env or {})}
        self.started.append(Program(arguments, log, env=env, cwd=self.directory))
        return self.started[-1]

    def python(self, *parts):
        """Runs the pieces of source, one after another, as a script."""
        script = self.directory / f"program_{len(self.started)}.py"
        script.write_text("\n".join(textwrap.dedent(part) for part in parts))
        return self.start(sys.executable, "-X", "faulthandler", script)

    def close(self):
        for program in self.started:
            program.close()
            # pytest shows this if the test has failed.
            sys.stderr.write(program.errors)
