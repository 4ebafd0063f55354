"""Fixtures: real servers, a gate in each scope, and the programs that the tests start."""

import itertools

import pytest
from support import TARGET, Programs, Proxy, Redis

import admit


@pytest.fixture
def redis(tmp_path_factory):
    """A running server of this test's own."""
    server = Redis(tmp_path_factory.mktemp("redis"))
    server.start()
    yield server
    server.stop()


@pytest.fixture
def proxy(redis):
    """A way to `redis` on which the test can delay or hold the replies."""
    proxy = Proxy(redis)
    yield proxy
    proxy.close()


def address_in(scope, request):
    if scope == "redis":
        return request.getfixturevalue("redis").url
    return str(request.getfixturevalue("tmp_path") / "gates")


@pytest.fixture(params=["host", "redis"])
def address(request):
    """The address of an empty store: a directory, and then a Redis server."""
    return address_in(request.param, request)


@pytest.fixture(params=["process", "host", "redis"])
def scope(request):
    return request.param


@pytest.fixture
def make_gate(scope, request):
    """`make_gate(limit, **settings)` makes a new gate, in each of the three scopes."""
    if scope == "process":
        return admit.Gate
    address = address_in(scope, request)
    numbers = itertools.count()

    def make(limit, *, name=None, **settings):
        return admit.open(address, name or f"gate-{next(numbers)}", limit=limit, **settings)

    return make


@pytest.fixture
def gate_source(scope, request):
    """Source for a child program that sets `gate` to a gate of one unit, in each scope.

    The lease outlasts any wait of a test, so its end cannot stand in for a release.
    """
    if scope == "process":
        return "import admit; gate = admit.Gate(1)"
    address = address_in(scope, request)
    return f"import admit; gate = admit.open({address!r}, 'gate', limit=1, lease=120)"


@pytest.fixture
def programs(tmp_path):
    programs = Programs(tmp_path)
    yield programs
    programs.close()


def built(path):
    assert path.exists(), f"{path} is missing; run scripts/test-python, which builds it"
    return str(path)


@pytest.fixture(scope="session")
def command():
    """The path of the `admit` command."""
    return built(TARGET / "debug" / "admit")


@pytest.fixture(scope="session")
def gateway_example():
    """The path of the gateway example, which can run its mock vendor alone."""
    return built(TARGET / "debug" / "examples" / "llm_gateway")
