"""Loops, threads and generators share a gate, and each block releases its own permit."""

import asyncio
import contextlib
import itertools
import random
import time

import pytest
from support import PATIENCE, Tally, in_thread, on_asyncio, until_counts, wait_for_counts


def test_loops_and_threads_keep_one_limit(make_gate):
    gate, tally = make_gate(3), Tally()

    def by_thread():
        for _ in range(20):
            with gate, tally:
                time.sleep(0.001)

    async def by_task():
        for _ in range(10):
            async with gate:
                with tally:
                    await asyncio.sleep(0.001)

    async def by_loop():
        await asyncio.gather(*(by_task() for _ in range(5)))

    with gate.acquire(weight=3):
        users = [in_thread(by_thread) for _ in range(3)]
        users += [in_thread(asyncio.run, by_loop()) for _ in range(3)]
        wait_for_counts(gate, 3, 3 + 3 * 5)
    for user in users:
        user.result(PATIENCE)
    assert tally.most <= 3 and tally.total == 3 * 20 + 3 * 5 * 10
    wait_for_counts(gate, 0, 0)


def test_threads_and_tasks_of_several_loops_stand_in_one_queue(make_gate):
    gate, order, users = make_gate(1), [], []

    def by_thread(place):
        with gate:
            order.append(place)

    async def by_task(place):
        async with gate:
            order.append(place)

    with gate:
        for place in range(6):
            # Each loop has nothing else to do, so only the gate can wake it.
            user = (by_thread, place) if place % 2 else (asyncio.run, by_task(place))
            users.append(in_thread(*user))
            wait_for_counts(gate, 1, place + 1)
    for user in users:
        user.result(PATIENCE)
    assert order == list(range(6))


def test_one_gate_serves_one_loop_after_another(make_gate):
    gate = make_gate(1)

    async def hand_over():
        permit = await gate.acquire()
        waiter = asyncio.create_task(gate.acquire())
        await until_counts(gate, 1, 1)
        in_thread(permit.release)
        (await asyncio.wait_for(waiter, PATIENCE)).release()

    for _ in range(5):
        asyncio.run(hand_over())


def assert_is_held(gate, permit):
    """Releases the gate's only permit by hand, which frees it only if `permit` is that one."""
    wait_for_counts(gate, 1, 0)
    permit.release()
    wait_for_counts(gate, 0, 0)


@on_asyncio
async def test_each_of_many_tasks_releases_its_own_permit(make_gate):
    gate, count = make_gate(20), 20
    leave, permits = [asyncio.Event() for _ in range(count)], {}

    async def hold(number):
        async with gate as permits[number]:
            await leave[number].wait()

    tasks = [asyncio.create_task(hold(number)) for number in range(count)]
    await until_counts(gate, count, 0)
    for left, number in enumerate(random.Random(1).sample(range(count), count), 1):
        leave[number].set()
        await tasks[number]
        # This does nothing if the block has released this very permit.
        permits[number].release()
        await until_counts(gate, count - left, 0)


@pytest.mark.parametrize("first", [0, 1])
def test_generators_of_one_thread_release_their_own_permits(make_gate, first):
    gate = make_gate(2)

    def hold():
        with gate as permit:
            yield permit

    generators = [hold(), hold()]
    permits = [next(generator) for generator in generators]
    generators[first].close()
    assert_is_held(gate, permits[1 - first])


@pytest.mark.parametrize("first", [0, 1])
@on_asyncio
async def test_async_generators_release_their_own_permits_from_another_task(make_gate, first):
    gate = make_gate(2)

    async def hold():
        async with gate as permit:
            yield permit

    async def close(generator):
        await generator.aclose()

    generators = [hold(), hold()]
    permits = [await anext(generator) for generator in generators]
    await asyncio.create_task(close(generators[first]))
    await asyncio.to_thread(assert_is_held, gate, permits[1 - first])


def test_a_generator_may_end_on_another_thread(make_gate):
    gate = make_gate(2)

    def hold():
        with gate:
            yield

    generator = hold()
    next(generator)

    def close_inside_a_block():
        with gate as permit:
            generator.close()
            assert_is_held(gate, permit)

    in_thread(close_inside_a_block).result(3 * PATIENCE)


def test_an_exit_stack_releases_its_permits_and_no_others(make_gate):
    gate = make_gate(4)
    with gate as outer:
        with contextlib.ExitStack() as stack:
            stack.enter_context(gate)
            stack.enter_context(gate.acquire())
            stack.enter_context(gate)
            wait_for_counts(gate, 4, 0)
        assert_is_held(gate, outer)


@on_asyncio
async def test_async_exit_stacks_of_many_tasks_release_their_own_permits(make_gate):
    gate = make_gate(3)
    leave, permits = [asyncio.Event() for _ in range(3)], {}

    async def hold(number):
        async with contextlib.AsyncExitStack() as stack:
            permits[number] = await stack.enter_async_context(gate)
            await leave[number].wait()

    for order in itertools.permutations(range(3)):
        tasks = [asyncio.create_task(hold(number)) for number in range(3)]
        await until_counts(gate, 3, 0)
        for left, number in enumerate(order, 1):
            leave[number].set()
            await tasks[number]
            leave[number].clear()
            permits[number].release()
            await until_counts(gate, 3 - left, 0)


def test_a_stack_may_be_closed_by_another_thread(make_gate):
    gate, stack = make_gate(1), contextlib.ExitStack()
    permit = stack.enter_context(gate)
    in_thread(stack.close).result(PATIENCE)
    wait_for_counts(gate, 0, 0)
    assert permit.weight == 1


def test_nested_blocks_of_two_gates_release_the_right_permits(make_gate):
    one, other = make_gate(2), make_gate(1)
    with one as outer:
        with other, one:
            wait_for_counts(one, 2, 0)
        wait_for_counts(other, 0, 0)
        assert_is_held(one, outer)
