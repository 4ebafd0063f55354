"""A gate works in a child of `fork`, and the child leaves its parent's permits alone."""

import pickle

import pytest
from support import is_running, wait_for, wait_for_counts

import admit

PRELUDE = """
    import asyncio, gc, os, sys, threading, time
    import admit
    from support import counts, fork, in_thread, join, until_counts, wait_for_counts
"""


def opened(address, limit=1, lease=120):
    return f"gate = admit.open({address!r}, 'gate', limit={limit}, lease={lease})"


def test_a_gate_that_was_used_works_in_the_child_and_the_grandchild(gate_source, programs):
    source = """
        async def hand_over():
            async with gate:
                waiter = asyncio.create_task(gate.acquire())
                await until_counts(gate, 1, 1)
            (await waiter).release()

        def use():
            with gate:
                # Only a live timer ends this wait.
                try:
                    gate.acquire(timeout=0.01).wait()
                except admit.TimedOut:
                    pass
                else:
                    raise AssertionError("the gate passed its limit")
                waiter = in_thread(lambda: gate.acquire().wait().release())
                wait_for_counts(gate, 1, 1)
            waiter.result()
            asyncio.run(hand_over())
            wait_for_counts(gate, 0, 0)

        def child():
            use()
            join(fork(use))

        use()
        join(fork(child))
        use()
    """
    programs.python(PRELUDE, gate_source, source).finish()


def test_a_timeout_ends_a_task_s_wait_in_the_child(gate_source, programs):
    source = """
        async def time_out():
            async with gate:
                waits = await asyncio.gather(gate.acquire(timeout=0.01), return_exceptions=True)
            assert isinstance(waits[0], admit.TimedOut), waits

        asyncio.run(time_out())
        join(fork(lambda: asyncio.run(time_out())))
    """
    programs.python(PRELUDE, gate_source, source).finish()


def test_a_fork_while_other_threads_use_the_gate_leaves_no_lock_taken(gate_source, programs):
    source = """
        stop = threading.Event()

        def by_thread():
            while not stop.is_set():
                with gate.acquire(timeout=60):
                    gate.stats()

        async def by_task():
            while not stop.is_set():
                async with gate.acquire(timeout=60):
                    await asyncio.sleep(0)

        def child():
            with gate.acquire(timeout=15):
                pass

        busy = [in_thread(by_thread), in_thread(by_thread), in_thread(asyncio.run, by_task())]
        for _ in range(30):
            join(fork(child))
        stop.set()
        for thread in busy:
            thread.result()
        wait_for_counts(gate, 0, 0)
    """
    programs.python(PRELUDE, gate_source, source).finish()


def test_a_local_gate_starts_afresh_in_the_child_with_its_settings(programs):
    source = """
        gate = admit.Gate(5, per_key=1)
        gate.set_limit(2)
        permits = [gate.acquire(key).wait() for key in "ab"]
        in_thread(gate.acquire("c").wait)
        wait_for_counts(gate, 2, 1)

        def child():
            assert (gate.stats().limit, *counts(gate)) == (2, 0, 0)
            with gate.acquire("a", blocking=False):
                try:
                    gate.acquire("a", blocking=False).wait()
                except admit.Refused as refusal:
                    assert refusal.reason == "key_full"
                else:
                    raise AssertionError("the key passed its cap")
                # The parent's permits free nothing here.
                for permit in permits:
                    permit.release()
                assert counts(gate) == (1, 0)

        join(fork(child))
        assert counts(gate) == (2, 1)
    """
    programs.python(PRELUDE, source).finish()


@pytest.mark.parametrize("ending", ["permit.release()", "del permit; gc.collect()", "pass"])
def test_the_child_does_not_release_its_parent_s_permit(ending, address, programs):
    source = f"""
        permit = gate.acquire().wait()
        if not (child := os.fork()):
            {ending}
            with gate:
                pass
            sys.exit()
        join(child)
        wait_for_counts(gate, 1, 0)
        assert not permit.lost
        with gate:
            print("held")
            input()
    """
    parent = programs.python(PRELUDE, opened(address, limit=2), source)
    parent.expect("held")
    assert admit.open(address, "gate").stats().in_use == 2


def test_a_child_that_leaves_its_parent_s_with_block_releases_nothing(address, programs):
    source = """
        with gate as permit:
            if child := os.fork():
                join(child)
                assert counts(gate) == (1, 0) and not permit.lost
    """
    programs.python(PRELUDE, opened(address), source).finish()


@pytest.mark.parametrize("first", ["pass", "gate.stats()"], ids=["idle", "connected"])
def test_the_child_does_not_keep_a_killed_parent_s_permit_or_place(first, address, programs):
    source = f"""
        permit = gate.acquire().wait()
        in_thread(gate.acquire().wait)
        wait_for_counts(gate, 1, 1)

        def child():
            {first}
            print(os.getpid())
            input()
            with gate:
                print("admitted")

        join(fork(child))
    """
    parent = programs.python(PRELUDE, opened(address, lease=2), source)
    child = int(parent.read())
    gate = admit.open(address, "gate")
    wait_for_counts(gate, 1, 1)

    parent.process.kill()
    gate.acquire(timeout=15).wait().release()
    wait_for_counts(gate, 0, 0)
    assert is_running(child)
    parent.send()
    parent.expect("admitted")


def test_a_release_in_the_parent_takes_effect_while_the_child_lives(address, programs):
    source = """
        with gate:
            child = fork(input)
        with gate.acquire(timeout=15):
            print("admitted")
        join(child)
    """
    parent = programs.python(PRELUDE, opened(address), source)
    parent.expect("admitted")
    parent.send()
    parent.finish()


def test_the_child_s_permit_outlives_a_killed_parent(address, programs):
    source = """
        gate.stats()

        def child():
            with gate as permit:
                print("held")
                input()
            print("lost" if permit.lost else "kept")

        join(fork(child))
    """
    parent = programs.python(PRELUDE, opened(address, lease=2), source)
    parent.expect("held")
    parent.process.kill()
    wait_for(lambda: not is_running(parent.pid))

    # The wait is longer than the lease, so the child must have renewed it.
    with pytest.raises(admit.TimedOut):
        admit.open(address, "gate").acquire(timeout=2.5 if "://" in address else 0.1).wait()
    parent.send()
    parent.expect("kept")


def test_a_shared_gate_pickles_as_the_same_gate(address):
    gate = admit.open(address, "gate", limit=1)
    with gate:
        copy = pickle.loads(pickle.dumps(gate))
        with pytest.raises(admit.Refused):
            copy.acquire(blocking=False).wait()
    with copy:
        wait_for_counts(gate, 1, 0)


def test_a_local_gate_refuses_to_be_pickled():
    with pytest.raises(TypeError):
        pickle.dumps(admit.Gate(1))
