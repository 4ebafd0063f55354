"""A holder is told when its lease is lost, and a busy interpreter does not lose one."""

import asyncio
import sys

import anyio
import pytest
import trio
from support import PATIENCE, on_asyncio, turns, until, wait_for, wait_for_counts

import admit

LEASE = 1


@pytest.fixture
def gate(redis):
    return admit.open(redis.url, "gate", limit=2, lease=LEASE)


@pytest.mark.parametrize(
    "form", [lambda gate: gate, lambda gate: gate.acquire()], ids=["gate", "request"]
)
@on_asyncio
async def test_async_with_is_cancelled_and_raises_lease_lost(form, gate, redis):
    with pytest.raises(admit.LeaseLost):
        async with form(gate) as permit:
            assert not permit.lost
            redis.stop()
            with pytest.raises(asyncio.CancelledError) as cancelled:
                await asyncio.sleep(PATIENCE)
            raise cancelled.value
    assert permit.lost
    # The cancellation ends with the block, so the task goes on.
    await turns(3)
    if sys.version_info >= (3, 11):
        assert asyncio.current_task().cancelling() == 0


def test_under_trio_async_with_is_cancelled_and_raises_lease_lost(gate, redis):
    async def main():
        with trio.fail_after(PATIENCE):
            with pytest.raises(admit.LeaseLost):
                async with gate as permit:
                    redis.stop()
                    await trio.sleep_forever()
            assert permit.lost
            await trio.sleep(0)

    trio.run(main)


def test_under_anyio_a_loss_cancels_the_block_s_task_group(gate, redis):
    async def main():
        with anyio.fail_after(PATIENCE):
            with pytest.raises(admit.LeaseLost):
                async with gate, anyio.create_task_group() as group:
                    group.start_soon(anyio.sleep_forever)
                    redis.stop()
            await anyio.sleep(0)

    anyio.run(main)


@on_asyncio
async def test_the_loss_of_two_nested_leases_leaves_no_cancellation_behind(gate, redis):
    finished = False
    with pytest.raises(admit.LeaseLost):
        async with gate, gate:
            redis.stop()
            await asyncio.sleep(PATIENCE)
            finished = True
    assert not finished
    await turns(3)


@on_asyncio
async def test_a_body_that_never_awaits_still_raises_lease_lost(gate, redis):
    with pytest.raises(admit.LeaseLost):
        async with gate as permit:
            redis.stop()
            wait_for(lambda: permit.lost)
    await turns(3)


@on_asyncio
async def test_a_loss_does_not_cancel_a_task_that_has_left_its_block(gate, redis):
    async with gate:
        pass
    permit = await gate.acquire()
    redis.stop()
    await until(lambda: permit.lost)
    await turns(3)
    permit.release()


def test_with_runs_to_its_end_and_then_raises_lease_lost(gate, redis):
    with pytest.raises(admit.LeaseLost), gate as permit:
        redis.stop()
        finished = wait_for(lambda: permit.lost)
    assert finished


@pytest.mark.parametrize("set_on", ["gate", "request"])
@on_asyncio
async def test_on_lost_continue_neither_cancels_nor_raises(set_on, redis):
    options = {"gate": {}, "request": {}, set_on: {"on_lost": "continue"}}
    gate = admit.open(redis.url, "gate", limit=2, lease=LEASE, **options["gate"])
    with gate.acquire(**options["request"]) as outer:
        async with gate.acquire(**options["request"]) as inner:
            redis.stop()
            await until(lambda: outer.lost and inner.lost)
            await turns(3)


def test_a_lease_is_renewed_while_the_gil_is_held(redis, programs):
    # A call through PyDLL keeps the GIL.
    source = f"""
        import ctypes
        import admit

        with admit.open({redis.url!r}, "gate", limit=1, lease=2):
            print("held")
            ctypes.PyDLL(None).read(0, ctypes.create_string_buffer(1), 1)
    """
    holder = programs.python(source)
    holder.expect("held")
    gate = admit.open(redis.url, "gate")
    with pytest.raises(admit.TimedOut):
        gate.acquire(timeout=3).wait()
    holder.send()
    holder.finish()
    wait_for_counts(gate, 0, 0)
