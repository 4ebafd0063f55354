"""A cancelled task, or a loop that closes, loses no permit and no wake-up."""

import asyncio
import contextlib
import gc
import random
import sys

import anyio
import pytest
from support import PATIENCE, Tally, in_thread, on_asyncio, turns, until_counts, wait_for_counts


async def by_block(gate):
    async with gate:
        await turns(1)


async def by_request(gate):
    async with gate.acquire("acme", timeout=60):
        await turns(1)


async def by_await(gate):
    (await gate.acquire()).release()


async def cancel(task):
    task.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await task


@pytest.mark.parametrize("use", [by_block, by_request, by_await])
@on_asyncio
async def test_a_cancellation_at_any_turn_after_arrival_leaves_the_gate_free(make_gate, use):
    gate = make_gate(1)
    for delay in range(12):
        task = asyncio.create_task(use(gate))
        await turns(delay)
        await cancel(task)
        # The task is still referred to, so garbage collection cannot be what frees the gate.
        await by_block(gate)
    await until_counts(gate, 0, 0)


@pytest.mark.parametrize("use", [by_block, by_request, by_await])
@on_asyncio
async def test_a_cancellation_at_any_turn_of_a_hand_off_wakes_the_next_waiter(make_gate, use):
    gate = make_gate(1)
    for delay in range(-2, 8):
        permit = await gate.acquire()
        first = asyncio.create_task(use(gate))
        await until_counts(gate, 1, 1)
        second = asyncio.create_task(use(gate))
        await until_counts(gate, 1, 2)
        if delay < 0:
            first.cancel()
            await turns(-1 - delay)
        permit.release()
        await turns(delay)
        await cancel(first)
        await second
        await until_counts(gate, 0, 0)


@on_asyncio
async def test_a_grant_from_another_thread_that_was_never_collected_goes_to_the_next(make_gate):
    gate = make_gate(1)
    permit = await gate.acquire()
    first = asyncio.create_task(by_block(gate))
    await until_counts(gate, 1, 1)
    second = asyncio.create_task(by_block(gate))
    await until_counts(gate, 1, 2)

    # The loop stands still meanwhile, so the first waiter cannot collect its grant.
    in_thread(permit.release).result(PATIENCE)
    in_thread(wait_for_counts, gate, 1, 1).result(2 * PATIENCE)
    await cancel(first)
    assert first.cancelled()
    await second
    await until_counts(gate, 0, 0)


async def under_wait_for(work, seconds):
    with contextlib.suppress(asyncio.TimeoutError):
        await asyncio.wait_for(work(), seconds)


async def under_cancel_scope(work, seconds):
    with anyio.move_on_after(seconds):
        await work()


async def under_timeout(work, seconds):
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await work()


async def under_task_group(work, seconds):
    # A failure in the body makes the group cancel its tasks.
    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(work())
            await asyncio.sleep(seconds)
            raise LookupError
    except Exception as errors:
        assert [type(error) for error in errors.exceptions] == [LookupError]


CANCELLERS = [under_wait_for, under_cancel_scope]
if sys.version_info >= (3, 11):
    CANCELLERS += [under_timeout, under_task_group]


@pytest.mark.parametrize("canceller", CANCELLERS)
@on_asyncio
async def test_a_storm_of_cancellations_keeps_the_limit_and_loses_nothing(make_gate, canceller):
    gate, tally, chance = make_gate(3), Tally(), random.Random(1)

    async def work():
        async with gate:
            with tally:
                await asyncio.sleep(0.001)

    async def impatient():
        for _ in range(15):
            await canceller(work, chance.uniform(0, 0.01))

    async def patient():
        for _ in range(15):
            await work()

    await asyncio.gather(patient(), patient(), *(impatient() for _ in range(12)))
    assert tally.most <= 3
    await until_counts(gate, 0, 0)
    async with gate.acquire(weight=3, blocking=False):
        pass


@on_asyncio
async def test_wait_for_takes_a_request_and_its_timeout_leaves_the_queue(make_gate):
    gate = make_gate(1)
    permit = await asyncio.wait_for(gate.acquire(), PATIENCE)
    request = gate.acquire()
    with pytest.raises(asyncio.TimeoutError):
        await asyncio.wait_for(request, 0.01)
    await until_counts(gate, 1, 0)
    permit.release()
    await until_counts(gate, 0, 0)


def test_the_end_of_asyncio_run_frees_its_holders_and_waiters(make_gate):
    gate, tasks = make_gate(2), []

    async def hold():
        async with gate:
            await asyncio.Future()

    async def main():
        tasks.extend(asyncio.create_task(hold()) for _ in range(5))
        await until_counts(gate, 2, 3)

    asyncio.run(main())
    wait_for_counts(gate, 0, 0)


@pytest.mark.parametrize("release", ["before the close", "after the close"])
def test_waiters_of_a_closed_loop_do_not_hold_up_the_queue(make_gate, release):
    gate, loop = make_gate(1), asyncio.new_event_loop()
    permit = gate.acquire().wait()
    # Nothing cancels these tasks, and they stay alive.
    tasks = [loop.create_task(by_block(gate)) for _ in range(3)]
    loop.run_until_complete(until_counts(gate, 1, 3))
    behind = in_thread(gate.acquire().wait)
    wait_for_counts(gate, 1, 4)

    if release == "before the close":
        permit.release()
        wait_for_counts(gate, 1, 3)
    loop.close()
    permit.release()

    admitted = behind.result(PATIENCE)
    del tasks
    gc.collect()
    wait_for_counts(gate, 1, 0)
    admitted.release()
    wait_for_counts(gate, 0, 0)
