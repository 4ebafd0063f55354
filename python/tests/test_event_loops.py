"""A gate works under asyncio, uvloop, trio, anyio and gevent."""

import anyio
import pytest
import trio
from support import PATIENCE, Tally, in_thread, until_counts, wait_for_counts

import admit

BACK_ENDS = {
    "asyncio": {"backend": "asyncio"},
    "uvloop": {"backend": "asyncio", "backend_options": {"use_uvloop": True}},
    "trio": {"backend": "trio"},
}


@pytest.fixture(params=BACK_ENDS)
def run(request):
    """Runs a coroutine function through anyio, on each back end."""

    async def bounded(main):
        with anyio.fail_after(2 * PATIENCE):
            await main()

    return lambda main: anyio.run(bounded, main, **BACK_ENDS[request.param])


def test_tasks_keep_the_limit(make_gate, run):
    gate, tally = make_gate(3), Tally()

    async def work(full):
        async with gate:
            with tally:
                if tally.inside == 3:
                    full.set()
                await full.wait()
                await anyio.sleep(0.001)

    async def main():
        full = anyio.Event()
        async with anyio.create_task_group() as group:
            for _ in range(30):
                group.start_soon(work, full)

    run(main)
    assert (tally.most, tally.total) == (3, 30)
    wait_for_counts(gate, 0, 0)


def test_a_release_by_a_thread_wakes_an_idle_loop(make_gate, run):
    gate = make_gate(1)
    permit = gate.acquire().wait()
    in_thread(lambda: (wait_for_counts(gate, 1, 1), permit.release()))

    async def main():
        admitted = await gate.acquire()
        assert admitted.queued
        admitted.release()

    run(main)


def test_a_timeout_and_a_cancel_scope_leave_the_queue(make_gate, run):
    gate = make_gate(1)

    async def main():
        async with gate:
            with pytest.raises(admit.TimedOut):
                await gate.acquire(timeout=0.01)
            async with anyio.create_task_group() as group:
                group.start_soon(enter, gate)
                await until_counts(gate, 1, 1, anyio.sleep)
                group.cancel_scope.cancel()
            await until_counts(gate, 1, 0, anyio.sleep)

    run(main)


async def enter(gate):
    async with gate:
        pass


def test_a_cancelled_body_releases_its_permit(make_gate, run):
    gate = make_gate(1)

    async def main():
        with anyio.CancelScope() as scope:
            async with gate:
                scope.cancel()
                await anyio.sleep_forever()
        assert scope.cancelled_caught
        await until_counts(gate, 0, 0, anyio.sleep)

    run(main)


def test_a_blocking_wait_is_an_error_on_every_loop(make_gate, run):
    gate = make_gate(1)

    async def main():
        async with gate:
            with pytest.raises(RuntimeError, match="async with"):
                gate.acquire(timeout=PATIENCE).wait()

    run(main)


def test_trio_alone_hands_over_in_order_past_a_cancelled_waiter(make_gate):
    gate, order = make_gate(1), []
    scopes = [trio.CancelScope() for _ in range(4)]

    async def wait(place):
        with scopes[place]:
            async with gate:
                order.append(place)

    async def main():
        with trio.fail_after(2 * PATIENCE):
            async with trio.open_nursery() as nursery, gate:
                for place in range(4):
                    nursery.start_soon(wait, place)
                    await until_counts(gate, 1, place + 1, trio.sleep)
                scopes[0].cancel()

    trio.run(main)
    assert order == [1, 2, 3]
    wait_for_counts(gate, 0, 0)


PATCH = "from gevent import monkey; monkey.patch_all()"

GREENLETS = """
    import gevent
    from support import wait_for_counts

    order = []

    def wait(place):
        with gate:
            gevent.sleep(0.001)
            order.append(place)

    with gate:
        waiters = []
        for place in range(5):
            waiters.append(gevent.spawn(wait, place))
            # This greenlet gets to look only if the waiters do not block the thread.
            wait_for_counts(gate, 1, place + 1)
        waiters.pop(1).kill()
        with gevent.Timeout(0.01, False), gate:
            raise AssertionError("the gate passed its limit")
        try:
            gate.acquire(timeout=0.01).wait()
        except admit.TimedOut:
            order.append("timed out")
        wait_for_counts(gate, 1, 4)
    gevent.joinall(waiters, raise_error=True)
    assert order == ["timed out", 0, 2, 3, 4], order
    wait_for_counts(gate, 0, 0)

    # A real thread wakes a greenlet while the hub has nothing else to wait for.
    permit = gate.acquire().wait()
    sleep = monkey.get_original("time", "sleep")

    def release_to_the_waiter():
        while not gate.stats().waiting:
            sleep(0.002)
        permit.release()

    monkey.get_original("_thread", "start_new_thread")(release_to_the_waiter, ())
    with gate:
        pass
"""


@pytest.mark.parametrize("patched", ["before the import", "after the import"])
def test_under_gevent_a_wait_blocks_only_its_greenlet(patched, gate_source, programs):
    start = (PATCH, gate_source) if patched == "before the import" else (gate_source, PATCH)
    programs.python(*start, GREENLETS).finish()
