"""While Redis is down, a gate fails or falls back, and afterwards it returns to Redis."""

import asyncio

import pytest
from support import counts, on_asyncio, until_counts, wait_for, wait_for_counts

import admit


def opened(redis, **settings):
    return admit.open(redis.url, "gate", limit=5, response_timeout=1, **settings)


def test_without_a_fallback_an_outage_is_a_failure_that_passes(redis):
    redis.stop()
    gate = opened(redis)
    with pytest.raises(admit.Failed) as failed, gate:
        pass
    assert failed.value.is_outage

    def is_admitted():
        try:
            with gate:
                return True
        except admit.Failed:
            return False

    redis.start()
    wait_for(is_admitted)


def test_the_fallback_keeps_its_own_limit_through_an_outage(redis):
    local = admit.Gate(2)
    gate = opened(redis, fallback=local)
    with gate:
        assert counts(local) == (0, 0)

    redis.stop()
    with gate, gate:
        assert counts(local) == (2, 0)
        with pytest.raises(admit.Refused) as refused:
            gate.acquire(blocking=False).wait()
        assert refused.value.reason == "full"
    assert counts(local) == (0, 0)

    def is_on_redis():
        with gate:
            return counts(local) == (0, 0)

    redis.start()
    wait_for(is_on_redis)
    with gate.acquire(weight=5):
        wait_for_counts(opened(redis), 5, 0)


@on_asyncio
async def test_tasks_that_start_during_an_outage_queue_at_the_fallback(redis):
    redis.stop()
    local = admit.Gate(1)
    gate = opened(redis, fallback=local)
    async with gate:
        waiter = asyncio.create_task(gate.acquire())
        await until_counts(local, 1, 1)
    (await waiter).release()
    await until_counts(local, 0, 0)


def test_a_wrong_password_is_not_hidden_by_the_fallback(redis):
    redis.call("CONFIG SET requirepass right")
    url = redis.url.replace("//", "//:wrong@")
    with pytest.raises(admit.Failed) as failed:
        admit.open(url, "gate", limit=1, fallback=admit.Gate(1)).acquire().wait()
    assert not failed.value.is_outage
