"""Thousands of tasks call the gateway example's mock vendor, which enforces its own limits."""

import json

import pytest
from support import PATIENCE

# The vendor allows 20 calls at once, and 200 calls and 30,000 tokens in each period. It sees a
# call later than the gate does, by a time that a busy machine makes long. At most 20 calls are on
# their way, so the rates leave room for 20, and then no delay can cause a 429.
CLIENT = """
    import asyncio, collections, json, os
    import httpx
    import admit

    gate = admit.open(address, "vendor", limit=20, rates=["180/200ms", "tokens=20000/200ms"])
    statuses, threads = collections.Counter(), set()

    async def ask(client, tokens):
        async with gate.acquire(cost={"tokens": tokens}) as permit:
            reply = await client.post(vendor, json={"tenant": "acme", "most_tokens": tokens})
            statuses[reply.status_code] += 1
            if reply.is_success:
                permit.settle(tokens=reply.json()["tokens"])
            threads.add(len(os.listdir("/proc/self/task")))

    async def main():
        # httpx checks every idle connection at each request, which costs more than a new one.
        limits = httpx.Limits(max_keepalive_connections=0)
        async with httpx.AsyncClient(limits=limits, trust_env=False, timeout=60) as client:
            # Long prompts meet the rate of tokens, and short ones the rate of calls.
            await asyncio.gather(*(ask(client, 500 if n < 300 else 10) for n in range(5000)))

    asyncio.run(main())
    print(json.dumps({"statuses": statuses, "threads": max(threads)}))
"""


def connections_so_far(redis):
    return int(redis.call("INFO stats").partition("total_connections_received:")[2].split()[0])


@pytest.mark.heavy
def test_5000_tasks_get_no_429_over_one_connection_and_a_few_threads(
    redis, gateway_example, programs
):
    vendor = programs.start(gateway_example, "--vendor", 200)
    before = connections_so_far(redis)
    client = programs.python(f"address, vendor = {(redis.url, vendor.read())!r}", CLIENT)
    client.finish(timeout=5 * PATIENCE)

    report = json.loads(client.read())
    assert report["statuses"] == {"200": 5000}
    # The main thread, and admit's own for the connection and for timers.
    assert report["threads"] <= 4
    # The second connection is the one that asks.
    assert connections_so_far(redis) - before == 2
    vendor.process.stdin.close()
    assert "answered 429 0 times" in vendor.read()
