"""Behind a proxy that delays the replies of Redis, a gate stays exact and its loop stays free."""

import asyncio
import signal

import pytest
from support import Tally, on_asyncio, until_counts, wait_for, wait_for_counts

import admit


@pytest.fixture
def far(proxy):
    """The gate as seen through the proxy. Neither its lease nor its patience ends in a test."""
    gate = admit.open(proxy.url, "gate", limit=10, lease=120, response_timeout=60)
    gate.acquire().wait().release()
    return gate


@pytest.fixture
def near(far, redis):
    """The same gate, seen directly."""
    gate = admit.open(redis.url, "gate")
    wait_for_counts(gate, 0, 0)
    return gate


@on_asyncio
async def test_tasks_keep_the_limit_when_replies_are_late(proxy, far, near):
    proxy.delay, tally, full = 0.02, Tally(), asyncio.Event()

    async def work():
        async with far:
            with tally:
                if tally.inside == 10:
                    full.set()
                await full.wait()
                await asyncio.sleep(0.005)

    await asyncio.gather(*(work() for _ in range(100)))
    assert (tally.most, tally.total) == (10, 100)
    await until_counts(near, 0, 0)


@on_asyncio
async def test_the_loop_runs_while_a_request_awaits_its_reply(proxy, far, near):
    proxy.flowing.clear()
    request = asyncio.create_task(far.acquire())
    await until_counts(near, 1, 0)
    stats = asyncio.ensure_future(far.aio.stats())
    await until_counts(near, 1, 0)
    assert not request.done() and not stats.done()
    proxy.flowing.set()
    await stats
    (await request).release()


@on_asyncio
async def test_leaving_a_block_does_not_wait_for_the_server(proxy, far, near):
    async with far:
        proxy.flowing.clear()
    proxy.flowing.set()
    await until_counts(near, 0, 0)


@on_asyncio
async def test_a_grant_that_is_on_its_way_to_a_cancelled_task_is_given_back(proxy, far, near):
    proxy.flowing.clear()
    request = asyncio.create_task(far.acquire())
    await until_counts(near, 1, 0)
    request.cancel()
    with pytest.raises(asyncio.CancelledError):
        await request
    proxy.flowing.set()
    await until_counts(near, 0, 0)


def test_a_server_that_stays_silent_is_an_outage(proxy):
    proxy.flowing.clear()
    with pytest.raises(admit.Failed) as failed:
        admit.open(proxy.url, "gate", limit=1, response_timeout=0.2).acquire().wait()
    assert failed.value.is_outage


def test_ctrl_c_ends_a_wait_for_a_reply_and_gives_the_grant_back(proxy, near, programs):
    source = f"""
        import signal
        import admit

        signal.signal(signal.SIGINT, signal.default_int_handler)
        gate = admit.open({proxy.url!r}, "gate", lease=120, response_timeout=60)
        with gate:
            print("connected")
            input()
            try:
                gate.acquire().wait()
            except KeyboardInterrupt:
                print("interrupted")
                input()
    """
    program = programs.python(source)
    program.expect("connected")
    proxy.flowing.clear()
    program.send()
    wait_for(lambda: near.stats().in_use == 2)
    program.process.send_signal(signal.SIGINT)
    program.expect("interrupted")
    proxy.flowing.set()
    wait_for_counts(near, 1, 0)
