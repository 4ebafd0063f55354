"""`Gate` passes the cases that CPython has for `asyncio.Semaphore` and `threading.Semaphore`.

The cases are those of test_asyncio/test_locks.py and lock_tests.py in CPython 3.13. A comment
names the case that each test stands for. These differ by design:

- test_release_not_acquired, test_release_unacquired: a gate has no `release`. Only a permit can be
  released, and a second release does nothing. `set_limit` is the way to add units, so it stands in
  where a case releases a semaphore that began at 0.
- test_multirelease: there is no `release(n)`. A permit of weight n frees n units at once.
- test_default_value: the limit has no default.
- test_try_acquire, test_try_acquire_contended, test_acquire_timeout: a refusal is an exception, and
  success is a permit, in place of False and True.
- test_acquire_destroy: a permit that is thrown away is released, with a `ResourceWarning`.
- test_acquire_fifo_order_2, test_acquire_fifo_order_4: a unit is the waiter's from the moment of
  the release. A newcomer takes a unit that is left over at once, so it may run before a waiter that
  has its unit but has yet to wake.
- test_repr: the text is the gate's own.
- test_initial_value_zero and others: there is no `locked()`, since `stats()` gives the counts.
"""

import asyncio
import gc
import queue
import sys
import time

import pytest
from support import PATIENCE, counts, in_thread, on_asyncio, turns, wait_for, wait_for_counts

from admit import Gate, Refused, TimedOut


def try_acquire(gate):
    try:
        return gate.acquire(blocking=False).wait()
    except Refused:
        return None


class Admissions:
    """Starts tasks that take a permit and keep it, and notes the order in which they get it."""

    def __init__(self, gate):
        self.gate = gate
        self.permits = {}

    @property
    def order(self):
        return "".join(self.permits)

    async def take(self, name):
        self.permits[name] = await self.gate.acquire()

    def start(self, names):
        return [asyncio.create_task(self.take(name)) for name in names]

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for permit in self.permits.values():
            permit.release()


# test_initial_value_zero
def test_a_limit_of_zero_admits_nobody():
    assert try_acquire(Gate(0)) is None


# test_semaphore_value, test_constructor
@pytest.mark.parametrize("limit", [-1, -sys.maxsize])
def test_a_negative_limit_is_a_value_error(limit):
    with pytest.raises(ValueError):
        Gate(limit)


# test_default_value
def test_the_limit_must_be_given():
    with pytest.raises(TypeError):
        Gate()


# test_repr
def test_the_repr_names_the_class_and_the_limit():
    assert "Gate" in repr(Gate(73)) and "73" in repr(Gate(73))


# test_semaphore
@on_asyncio
async def test_a_gate_itself_cannot_be_awaited():
    gate = Gate(1)
    with pytest.raises(TypeError):
        await gate
    assert counts(gate) == (0, 0)


# test_acquire of asyncio
@on_asyncio
async def test_each_release_admits_one_task():
    gate = Gate(3)
    held = [await gate.acquire(), await gate.acquire()]
    with Admissions(gate) as admissions:
        tasks = admissions.start("abc")
        await turns(1)
        assert admissions.order == "a" and counts(gate) == (3, 2)

        tasks += admissions.start("d")
        for permit in held:
            permit.release()
        await turns(1)
        assert admissions.order == "abc" and counts(gate) == (3, 1)

        admissions.permits["a"].release()
        await asyncio.gather(*tasks)


# test_acquire_cancel
@on_asyncio
async def test_a_cancelled_waiter_leaves_the_queue():
    gate = Gate(1)
    async with gate:
        waiter = asyncio.create_task(gate.acquire())
        asyncio.get_running_loop().call_soon(waiter.cancel)
        with pytest.raises(asyncio.CancelledError):
            await waiter
        assert counts(gate) == (1, 0)


# test_acquire_cancel_before_awoken, test_acquire_hang
@pytest.mark.parametrize("cancelled", [1, 2])
@on_asyncio
async def test_a_release_passes_over_waiters_that_were_just_cancelled(cancelled):
    gate = Gate(1)
    permit = await gate.acquire()
    with Admissions(gate) as admissions:
        tasks = admissions.start("abcd")
        await turns(1)
        for task in tasks[:cancelled]:
            task.cancel()
        permit.release()
        await turns(2)
        assert admissions.order == "abcd"[cancelled] and counts(gate) == (1, 3 - cancelled)
        for task in tasks:
            task.cancel()


# test_acquire_no_hang
@on_asyncio
async def test_a_waiter_that_is_cancelled_after_its_grant_gives_it_back():
    gate = Gate(1)
    with Admissions(gate) as admissions:
        async with gate:
            [waiter] = admissions.start("a")
            await turns(1)
        waiter.cancel()
        await asyncio.wait([waiter])
        assert waiter.cancelled() and not admissions.order
    assert counts(gate) == (0, 0)


# test_release_no_waiters, test_acquire of threading
@pytest.mark.parametrize("limit", [1, 2])
def test_a_release_with_no_waiter_frees_the_unit(limit):
    gate = Gate(limit)
    permits = [gate.acquire().wait() for _ in range(limit)]
    assert counts(gate) == (limit, 0)
    for permit in permits:
        permit.release()
    assert counts(gate) == (0, 0)


# test_release_not_acquired, test_release_unacquired
def test_nothing_can_release_more_than_was_acquired():
    gate = Gate(1)
    assert not hasattr(gate, "release")
    permit = gate.acquire().wait()
    permit.release()
    with gate:
        permit.release()
        assert try_acquire(gate) is None


# test_acquire_fifo_order
@on_asyncio
async def test_a_task_that_comes_again_goes_to_the_back():
    gate, order = Gate(1), []

    async def twice(name):
        for _ in range(2):
            async with gate:
                order.append(name)
                await turns(2)

    await asyncio.gather(*map(twice, "abc"))
    assert "".join(order) == "abcabc"


# test_acquire_fifo_order_2
@on_asyncio
async def test_a_task_that_comes_again_leaves_the_others_their_grants():
    gate = Gate(1)
    with Admissions(gate) as admissions:

        async def come_again():
            await admissions.take("b")
            admissions.permits["b"].release()
            await admissions.take("d")

        tasks = [*admissions.start("a"), asyncio.create_task(come_again()), *admissions.start("c")]
        await turns(1)
        gate.set_limit(3)
        await asyncio.gather(*tasks)
        assert admissions.order == "abdc"


# test_acquire_fifo_order_3
@on_asyncio
async def test_the_order_survives_the_cancellation_of_the_first_waiter():
    gate = Gate(0)
    with Admissions(gate) as admissions:
        tasks = admissions.start("abc")
        await turns(1)
        tasks[0].cancel()
        await turns(1)
        gate.set_limit(2)
        await asyncio.wait(tasks)
        assert admissions.order == "bc"


# test_acquire_fifo_order_4
@on_asyncio
async def test_a_newcomer_takes_a_spare_unit_but_not_one_that_was_granted():
    gate = Gate(0)
    with Admissions(gate) as admissions:

        async def add_units_and_take():
            gate.set_limit(2)
            await admissions.take("b")

        tasks = admissions.start("a")
        tasks += [asyncio.create_task(add_units_and_take()), *admissions.start("c")]
        await asyncio.gather(*tasks[:2])
        assert admissions.order == "ba" and counts(gate) == (2, 1)
        gate.set_limit(3)
        await tasks[2]


# test_acquire_destroy
def test_a_permit_that_is_thrown_away_is_released_with_a_warning():
    gate = Gate(1)
    with pytest.warns(ResourceWarning):
        gate.acquire().wait()
        gc.collect()
    assert counts(gate) == (0, 0)


def test_a_permit_may_outlive_its_gate():
    permit = Gate(1).acquire().wait()
    gc.collect()
    permit.release()


# test_acquire_contended
def test_each_release_admits_one_thread():
    gate, permits = Gate(7), queue.Queue()
    for _ in range(20):
        in_thread(lambda: permits.put(gate.acquire().wait()))
    for waiting in 13, 6:
        wait_for(lambda: permits.qsize() == 7)
        wait_for_counts(gate, 7, waiting)
        assert try_acquire(gate) is None
        for permit in [permits.get() for _ in range(7)]:
            permit.release()
    for _ in range(6):
        permits.get(timeout=PATIENCE).release()
    assert counts(gate) == (0, 0)


# test_multirelease
def test_the_release_of_a_heavy_permit_admits_as_many_threads():
    gate, permits = Gate(7), queue.Queue()
    with gate.acquire(weight=7):
        for _ in range(10):
            in_thread(lambda: permits.put(gate.acquire().wait()))
        wait_for_counts(gate, 7, 10)
    wait_for(lambda: permits.qsize() == 7)
    assert counts(gate) == (7, 3)
    for _ in range(10):
        permits.get(timeout=PATIENCE).release()


# test_try_acquire
def test_a_request_that_may_not_wait_gets_only_a_free_unit():
    gate = Gate(2)
    with gate.acquire(blocking=False):
        with gate.acquire(blocking=False):
            assert try_acquire(gate) is None
        with gate.acquire(blocking=False):
            pass


# test_try_acquire_contended
def test_threads_that_may_not_wait_get_exactly_the_free_units():
    gate = Gate(4)
    with gate:
        attempts = [in_thread(try_acquire, gate) for _ in range(10)]
        permits = [permit for attempt in attempts if (permit := attempt.result(PATIENCE))]
    assert len(permits) == 3
    for permit in permits:
        permit.release()


# test_acquire_timeout
def test_a_timeout_ends_a_wait_and_not_before_its_time():
    gate = Gate(1)
    with gate.acquire(timeout=0.005):
        began = time.monotonic()
        with pytest.raises(TimedOut):
            gate.acquire(timeout=0.05).wait()
        assert time.monotonic() - began >= 0.05
    with gate.acquire(timeout=0.005):
        pass


# test_acquire_timeout
def test_a_timeout_contradicts_blocking_false():
    with pytest.raises(ValueError):
        Gate(1).acquire(blocking=False, timeout=1)


# test_with
def test_with_releases_also_when_its_body_raises():
    gate = Gate(2)
    with pytest.raises(LookupError), gate:
        with gate:
            assert try_acquire(gate) is None
        assert counts(gate) == (1, 0)
        with gate:
            raise LookupError
    assert counts(gate) == (0, 0)
