"""Each argument reaches the gate in every scope, and a wrong one is named."""

import asyncio
import copy
import pickle
import subprocess
import sys
import warnings
from datetime import timedelta

import pytest
from support import counts, on_asyncio, until_counts, wait_for_counts

import admit


def refusal(request):
    with pytest.raises(admit.Refused) as raised:
        request.wait()
    return raised.value


def test_a_key_has_its_cap_whether_it_is_a_number_or_its_digits(make_gate):
    gate = make_gate(4, per_key=2)
    with gate.acquire(7, weight=2) as permit, gate.acquire("other"):
        assert (permit.weight, permit.queued, permit.slots, permit.lost) == (2, False, (), False)
        error = refusal(gate.acquire("7", blocking=False))
        assert (error.reason, error.key_limited) == ("key_full", True)
        gate.set_key_limit(7, 3)
        gate.acquire("7", blocking=False).wait().release()
        assert gate.stats().refused["key_full"] == 1


@on_asyncio
async def test_waiters_start_by_priority(make_gate):
    gate, order = make_gate(1), []

    async def run(priority):
        async with gate.acquire(priority=priority):
            order.append(priority)

    async with gate:
        tasks = []
        for priority in "low", "normal", " Critical", "HIGH":
            tasks.append(asyncio.create_task(run(priority)))
            await until_counts(gate, 1, len(tasks))
    await asyncio.gather(*tasks)
    assert order == [" Critical", "HIGH", "normal", "low"]


@on_asyncio
async def test_busy_keys_hold_units_by_their_shares(make_gate):
    gate, held, end = make_gate(4, fair=True), [], asyncio.Event()
    await gate.aio.set_key_share("large", 3)
    await gate.aio.pause()

    async def run(key):
        async with gate.acquire(key):
            held.append(key)
            await end.wait()

    tasks = [asyncio.create_task(run(key)) for key in ["small"] * 4 + ["large"] * 4]
    await until_counts(gate, 0, 8)
    await gate.aio.resume()
    while len(held) < 4:
        await asyncio.sleep(0.002)
    assert sorted(held) == ["large"] * 3 + ["small"]
    end.set()
    await asyncio.gather(*tasks)


def test_costs_are_charged_and_settled(make_gate):
    gate = make_gate(8, rates=["500/min", "tokens=2k/min"], key_rates="tokens=1500/min")
    with gate.acquire("acme", cost={"tokens": 1200}) as permit:
        error = refusal(gate.acquire("acme", cost={"tokens": 400}, blocking=False))
        assert (error.reason, error.key_limited) == ("rate_limited", True)
        assert 50 < error.retry_after < 62
        permit.settle(tokens=830)
    wait_for_counts(gate, 0, 0)
    used = {(rate.unit, rate.per_key): rate.used for rate in gate.rates()}
    assert used == {(None, False): 1, ("tokens", False): 830, ("tokens", True): None}
    assert refusal(gate.acquire()).reason == "cost_missing"
    gate.set_rates(["1/s"])
    assert [(rate.amount, rate.period_seconds) for rate in gate.rates()] == [(1, 1)]


def test_a_timed_pause_says_what_is_left_and_ends_by_itself(make_gate):
    gate = make_gate(2, fair=True)
    gate.pause(timedelta(minutes=1), key="acme")
    error = refusal(gate.acquire("acme", blocking=False))
    assert error.reason == "paused" and 50 < error.retry_after <= 60
    gate.acquire("other").wait().release()
    gate.resume(key="acme")
    gate.pause(0.05)
    gate.acquire("acme", timeout=20).wait().release()


def test_a_drain_waits_for_the_last_holder_of_a_closed_gate(make_gate):
    gate = make_gate(1)
    with gate:
        gate.close()
        assert refusal(gate.acquire()).reason == "closed"
        with pytest.raises(TimeoutError, match="1 unit still held") as raised:
            gate.drain(timeout=0.01)
        assert isinstance(raised.value, admit.NotDrained)
    gate.drain(timeout=20)


def test_a_shared_gate_has_slots_a_status_and_overrides(address):
    gate = admit.open(address, "gpus", slots=iter([0, "1"]))
    with gate.acquire(weight=2, label="train") as permit:
        assert permit.slots == ("0", "1")
        assert (permit.token is not None) == address.startswith("redis")
        assert gate.status()["holders"][0]["label"] == "train"
    gate.set_limit(1)
    again = admit.open(address, "gpus", limit=2, slots=[0, 1])
    with again:
        assert again.stats().limit == 1 and "override" in again.warning
    gate.reset_settings()
    gate.close()
    gate.open()
    gate.acquire(weight=2, timeout=20).wait().release()


def test_a_gate_that_nobody_has_created_fails_at_its_first_use(address):
    gate = admit.open(address, "missing")
    with pytest.raises(admit.Failed, match="create it with a limit") as raised:
        gate.stats()
    assert (raised.value.kind, raised.value.is_outage) == ("not_found", False)
    admit.open(address, "missing", limit=3).stats()
    assert gate.stats().limit == 3


@pytest.mark.parametrize(
    ("error", "is_lowered"), [(TimeoutError, True), (KeyError, False), (admit.TimedOut, False)]
)
def test_an_adaptive_gate_learns_from_how_its_blocks_end(error, is_lowered):
    gate = admit.Gate(50, adaptive=True)

    async def call():
        with pytest.raises(error):
            async with gate:
                await asyncio.sleep(0.01)
                raise error()

    async def load():
        for _ in range(60):
            await asyncio.gather(*(call() for _ in range(50)))
            if gate.stats().limit < 50:
                break

    asyncio.run(load())
    assert (gate.stats().limit < 50) == is_lowered


def test_a_permit_that_a_block_gave_out_is_never_used_again():
    gate = admit.Gate(2)
    with gate as first:
        pass
    with gate as second:
        first.release()
        assert first is not second and counts(gate) == (1, 0)


def test_a_request_that_is_never_used_says_so():
    gate = admit.Gate(1)
    with pytest.warns(RuntimeWarning, match="takes no permit by itself"):
        gate.acquire()
    request = gate.acquire(blocking=False)
    with pytest.raises(TypeError, match="takes no permit by itself"):
        bool(request)
    with request, pytest.raises(RuntimeError, match="for one permit"):
        request.wait()
    assert counts(gate) == (0, 0)


def test_settling_too_late_says_so():
    with admit.Gate(1, rates="tokens=9/s").acquire(cost={"tokens": 1}) as permit:
        pass
    with pytest.warns(RuntimeWarning, match="before the permit is released"):
        permit.settle(tokens=5)


def test_a_timed_pause_reaches_the_fallback_during_an_outage(redis):
    gate = admit.open(redis.url, "a", limit=1, response_timeout=0.1, fallback=admit.Gate(1))
    redis.stop()
    gate.pause(60)
    assert refusal(gate.acquire(blocking=False)).reason == "paused"
    with pytest.raises(admit.Failed):
        gate.pause()


def test_a_collected_permit_leaves_alone_the_exception_that_is_passing():
    gate = admit.Gate(1)
    with warnings.catch_warnings(record=True) as seen, pytest.raises(ZeroDivisionError):
        warnings.simplefilter("always")
        print(gate.acquire().wait(), 1 / 0)
    assert [warning.category for warning in seen] == [ResourceWarning]
    assert counts(gate) == (0, 0)


def test_an_error_keeps_its_attributes_through_pickling():
    gate = admit.Gate(1, rates=["1/h"])
    gate.acquire().wait().release()
    error = refusal(gate.acquire(timeout=0))
    copied = pickle.loads(pickle.dumps(error))
    assert isinstance(copied, admit.TimedOut) and str(copied) == str(error)
    assert copied.retry_after == error.retry_after > 3000


WRONG = [
    ("admit.Gate(-1)", ValueError, "limit cannot be -1"),
    ("admit.Gate(2**70)", ValueError, "give 0 to"),
    ("admit.Gate('8')", TypeError, "limit must be an int, not str"),
    ("admit.Gate(1.5)", TypeError, "not float"),
    ("admit.Gate(True)", TypeError, "not bool"),
    ("admit.Gate(8, ceiling=4)", ValueError, "above the ceiling"),
    ("admit.Gate(8, adaptive='yes')", TypeError, "True or False"),
    ("admit.Gate(8, rates=['20,000/min'])", ValueError, "20000"),
    ("admit.Gate(8, rates=500)", TypeError, "rates must be a list"),
    ("admit.open(None, 'a')", TypeError, "address must be a str, not NoneType"),
    ("admit.open('', 'a')", ValueError, "is not the address of a gate"),
    ("admit.open('redis://:secret@[', 'a')", ValueError, "^(?!.*secret)"),
    ("admit.open(url, 'a b', limit=1)", ValueError, "a b"),
    ("admit.open(url, 'a', slots='0,1')", TypeError, "slots must be a list"),
    ("admit.open(url, 'a', limit=1, lease=0.01)", ValueError, "100 ms"),
    ("admit.open(url, 'a', fallback=2)", TypeError, r"admit.Gate\(2\)"),
    ("gate.acquire(b'acme')", TypeError, "a str or an int, not bytes"),
    ("gate.acquire(priority='urgent')", ValueError, "'urgent'.*'critical'"),
    ("gate.acquire(timeout=-1)", ValueError, "0 seconds or more"),
    ("gate.acquire(timeout=float('nan'))", ValueError, "nan"),
    ("gate.acquire(timeout=1, blocking=False)", ValueError, "leave out the timeout"),
    ("gate.acquire(cost=1200)", TypeError, "cost must be a dict"),
    ("gate.acquire(cost={'a b': 1})", ValueError, "a b"),
    ("gate.acquire(on_lost='ignore')", ValueError, "'continue'"),
    ("gate.pause('30')", TypeError, "seconds or a timedelta, not str"),
    ("gate.pause(key='acme')", ValueError, "fair=True or per_key"),
    ("gate.set_key_limit(None, 1)", TypeError, "not NoneType"),
    ("copy.copy(gate)", TypeError, "for one process"),
]


@pytest.mark.parametrize(("source", "kind", "message"), WRONG, ids=[row[0] for row in WRONG])
def test_a_wrong_argument_is_named(source, kind, message):
    # A gate on Redis does not connect until it is used.
    names = {"admit": admit, "copy": copy, "gate": admit.Gate(1), "url": "unix:///no/such/socket"}
    with pytest.raises(kind, match=message):
        eval(source, names)


def test_importing_it_imports_no_event_loop():
    source = "import admit, sys; print({'asyncio', 'trio', 'gevent', 'ssl'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", source], text=True) == "set()\n"


def test_a_loop_that_cannot_watch_a_socket_is_woken_too():
    class LikeOnWindows(asyncio.SelectorEventLoop):
        def add_reader(self, *arguments):
            raise NotImplementedError

    async def wait():
        with pytest.raises(admit.TimedOut):
            await admit.Gate(0).acquire(timeout=0.01)
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
            await asyncio.wait([task])

    loop = LikeOnWindows()
    loop.run_until_complete(wait())
    loop.close()
