"""The middleware answers as `HttpLayer` does, on asyncio and on trio."""

import math
import subprocess

import anyio
import httpx
import pytest
from fastapi import FastAPI, Request
from support import counts, until

import admit

pytestmark = pytest.mark.anyio


@pytest.fixture(params=["asyncio", "trio"])
def anyio_backend(request):
    return request.param


START = {"type": "http.response.start", "status": 200, "headers": []}
END = {"type": "http.response.body"}


async def hello(scope, receive, send):
    await send(START)
    await send(END)


class Client:
    """The server's side of one request."""

    def __init__(self, kind="http", **scope):
        self.scope = {"type": kind, "method": "GET", "path": "/", "headers": [], **scope}
        self.writer, self.reader = anyio.create_memory_object_stream(math.inf)
        self.got = []

    async def send(self, message):
        self.got.append(message)

    async def call(self, app, **options):
        with self.writer, self.reader:
            await admit.asgi.Middleware(app, **options)(self.scope, self.reader.receive, self.send)
        return self

    @property
    def answer(self):
        return self.got[0]["status"], dict(self.got[0]["headers"]).get(b"retry-after")


def paused(seconds, key=None):
    gate = admit.Gate(1, fair=True)
    gate.pause(seconds, key=key)
    return gate


async def test_each_refusal_has_the_status_of_the_rust_layer(address):
    spent, unstorable = admit.Gate(1, rates="1/min margin 0s"), admit.open(address, "a", limit=1)
    spent.acquire().wait().release()
    cases = [
        ({"gate": admit.Gate(0), "timeout": 0.01}, (503, b"1")),
        ({"gate": admit.Gate(0), "timeout": 0, "retry_after": 6.5}, (503, b"7")),
        ({"gate": admit.Gate(1, per_key=0), "key": "a", "timeout": 0}, (429, b"1")),
        ({"gate": admit.Gate(1), "weight": lambda scope: 2}, (413, None)),
        ({"gate": spent, "blocking": False}, (429, b"60")),
        ({"gate": admit.Gate(1, rates="tokens=1/s")}, (500, None)),
        ({"gate": paused(30), "blocking": False}, (503, b"30")),
        ({"gate": paused(30, "a"), "key": "a", "blocking": False}, (429, b"30")),
        ({"gate": unstorable, "key": lambda scope: "a\nb"}, (400, None)),
        ({"gate": unstorable, "key": lambda scope: "\ud800"}, (400, None)),
        ({"gate": admit.open(address, "missing")}, (503, b"1")),
        ({"gate": admit.Gate(0), "bypass": lambda scope: True}, (200, None)),
    ]
    for options, expected in cases:
        client = await Client().call(hello, **options)
        assert client.answer == expected, options
        assert b"missing" not in client.got[1].get("body", b"")


async def test_the_permit_lasts_until_the_body_ends_and_no_longer():
    gate, seen = admit.Gate(1), []

    async def stream(scope, receive, send):
        for message in START, {**END, "more_body": True}, END:
            await send(message)
            seen.append(gate.stats().in_use)

    await Client().call(admit.asgi.Middleware(stream, gate=gate, timeout=0), gate=gate)
    assert seen == [1, 1, 0]


async def test_the_application_s_own_errors_pass_through_and_free_the_permit():
    gate = admit.Gate(1)

    async def fail(scope, receive, send):
        await admit.Gate(0).acquire(blocking=False)

    with pytest.raises(admit.Refused):
        await Client().call(fail, gate=gate)
    assert counts(gate) == (0, 0)


async def test_a_websocket_counts_until_it_is_accepted_and_lifespan_never():
    gate, seen = admit.Gate(1), []

    async def accept(scope, receive, send):
        seen.append(gate.stats().in_use)
        await send({"type": "websocket.accept"})
        seen.append(gate.stats().in_use)

    await Client("websocket").call(accept, gate=gate)
    await Client("lifespan").call(accept, gate=gate)
    assert seen == [1, 0, 0, 0]
    gate.close()
    refused = await Client("websocket").call(accept, gate=gate)
    assert refused.got == [{"type": "websocket.close", "code": 1013}]
    refused = Client("websocket", extensions={"websocket.http.response": {}})
    assert (await refused.call(accept, gate=gate)).answer == (503, b"1")


async def test_a_waiter_that_disconnects_leaves_and_one_that_stays_keeps_its_body(make_gate):
    gate, leaver, stayer = make_gate(1), Client(), Client()

    async def echo(scope, receive, send):
        await send({"type": "echo", "parts": [(await receive())["body"] for _ in range(2)]})

    async with anyio.create_task_group() as tasks, gate:
        for client in leaver, stayer:
            client.writer.send_nowait({"type": "http.request", "body": b"a", "more_body": True})
            tasks.start_soon(lambda client=client: client.call(echo, gate=gate, timeout=None))
        await until(lambda: counts(gate) == (1, 2), anyio.sleep)
        leaver.writer.send_nowait({"type": "http.disconnect"})
        await until(lambda: counts(gate) == (1, 1), anyio.sleep)
        stayer.writer.send_nowait({"type": "http.request", "body": b"b"})
    assert (leaver.got, stayer.got) == ([], [{"type": "echo", "parts": [b"a", b"b"]}])


async def test_a_waiter_s_upload_is_not_read_without_bound():
    client = Client()
    for _ in range(100):
        client.writer.send_nowait({"type": "http.request", "body": bytes(16384)})
    middleware = admit.asgi.Middleware(hello, gate=admit.Gate(0), timeout=0.2)
    with client.writer, client.reader:
        await middleware(client.scope, client.reader.receive, client.send)
        assert client.reader.statistics().current_buffer_used == 96


@pytest.mark.parametrize("has_started", [False, True])
async def test_a_lost_lease_ends_the_request(redis, command, has_started):
    gate, client = admit.open(redis.url, "web", limit=1, lease=0.4), Client()

    async def evicted(scope, receive, send):
        if has_started:
            await send(START)
        ticket = str(gate.status()["holders"][0]["ticket"])
        subprocess.run([command, "evict", "web", ticket, "--redis", redis.url], check=True)
        await anyio.sleep_forever()

    if has_started:
        with pytest.raises(admit.LeaseLost):
            await client.call(evicted, gate=gate)
    else:
        assert (await client.call(evicted, gate=gate)).answer == (503, b"1")


async def test_a_handler_of_fastapi_settles_its_permit():
    gate, app = admit.Gate(1, rates="tokens=20k/min"), FastAPI()
    app.add_middleware(admit.asgi.Middleware, gate=gate, cost=lambda scope: {"tokens": 1200})

    @app.get("/")
    async def ask(request: Request):
        request.state.permit.settle(tokens=830)

    async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        assert (await client.get("http://test/")).status_code == 200
    assert gate.rates()[0].used == 830
