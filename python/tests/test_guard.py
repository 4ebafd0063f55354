"""`guard` holds a permit for as long as each kind of function runs."""

import asyncio
import contextlib
import functools
import inspect
import subprocess

import pytest
from support import counts, on_asyncio, until

import admit


def test_a_function_keeps_its_name_and_gives_its_arguments_to_the_options():
    gate = admit.Gate(8, per_key=3)

    @gate.guard(key=lambda user, size: user, weight=lambda user, size: size, blocking=False)
    def ask(user, size):
        """Asks."""
        return ask(user, size=2) if size == 3 else counts(gate)

    assert (ask.__name__, ask.__doc__, ask("a", size=2)) == ("ask", "Asks.", (2, 0))
    with pytest.raises(admit.Refused, match="key"):
        ask("a", 3)
    assert counts(gate) == (0, 0)


@on_asyncio
async def test_coroutines_methods_and_callable_objects_hold_it_while_they_run():
    gate = admit.Gate(1)

    async def look(*_):
        await asyncio.sleep(0)
        return counts(gate)

    class Client:
        __call__ = look
        method = gate.guard(look)
        static = gate.guard(staticmethod(look))

    for function in Client().method, Client.static, gate.guard(Client()):
        assert inspect.iscoroutinefunction(function) and await function() == (1, 0)
    assert await gate.guard(functools.partial(look, 1))() == (1, 0)


def test_a_generator_holds_it_from_its_first_item_until_it_is_closed():
    gate = admit.Gate(1)

    @gate.guard
    def echo():
        yield (yield "first")

    items = echo()
    assert counts(gate) == (0, 0)
    assert (next(items), items.send("sent"), counts(gate)) == ("first", "sent", (1, 0))
    items.close()
    assert counts(gate) == (0, 0)


@on_asyncio
async def test_an_async_generator_gets_what_is_sent_and_thrown_and_ends_inside_its_permit():
    gate, at_end = admit.Gate(1), []

    @gate.guard
    async def echo():
        try:
            yield (yield "first")
        except KeyError:
            yield "caught"
        finally:
            at_end.append(counts(gate))

    items = echo()
    assert [await items.asend(None), await items.asend("sent")] == ["first", "sent"]
    assert await items.athrow(KeyError()) == "caught"
    await items.aclose()
    assert [item async for item in echo()] == ["first", None]
    assert (at_end, counts(gate)) == ([(1, 0)] * 2, (0, 0))


@pytest.mark.parametrize("is_inside", [True, False])
@on_asyncio
async def test_a_lost_lease_ends_an_async_generator_and_spares_its_consumer(
    redis, command, is_inside
):
    gate = admit.open(redis.url, "streams", limit=1, lease=0.4)

    def evict():
        ticket = str(gate.status()["holders"][0]["ticket"])
        subprocess.run([command, "evict", "streams", ticket, "--redis", redis.url], check=True)

    @gate.guard
    async def stream():
        yield 1
        evict()
        await asyncio.Event().wait()

    items = stream()
    await anext(items)
    if not is_inside:
        evict()
        # A cancellation would arrive here, within one lease.
        end = asyncio.get_running_loop().time() + 0.4
        await until(lambda: asyncio.get_running_loop().time() > end)
    with pytest.raises(admit.LeaseLost):
        await anext(items)


def test_a_guard_that_would_not_bound_the_work_is_an_error():
    gate = admit.Gate(1)
    with pytest.raises(TypeError, match="put guard on an `async def`"):
        gate.guard(lambda: asyncio.sleep(0))()
    with pytest.raises(TypeError, match="put guard below that decorator"):
        gate.guard(contextlib.contextmanager(lambda: (yield)))()
    with contextlib.contextmanager(gate.guard(lambda: (yield)))():
        assert counts(gate) == (1, 0)
    with pytest.raises(TypeError, match="guard takes a function, not str"):
        gate.guard("acme")
    with pytest.raises(ValueError, match="urgent"):
        gate.guard(priority="urgent")
