"""What the tests share: ways to wait for a condition, a Redis server, and child programs."""

import asyncio
import contextlib
import os
import select
import signal
import socket
import subprocess
import sys
import textwrap
import threading
import time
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


def is_running(pid):
    """Tells whether a process exists and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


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

    def finish(self, status=0):
        """Waits for the program to end with this status."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(PATIENCE)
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
