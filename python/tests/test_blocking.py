"""A blocking wait hears Ctrl-C, lets other threads run, and never hangs an event loop."""

import asyncio
import signal

import pytest
from support import (
    PATIENCE,
    in_thread,
    on_asyncio,
    state_of,
    until_counts,
    wait_for,
    wait_for_counts,
)

import admit

# A test runner in the background starts with SIGINT ignored, and its children inherit that.
PRELUDE = """
    import asyncio, signal
    from support import in_thread, wait_for_counts
    signal.signal(signal.SIGINT, signal.default_int_handler)
"""

WAITS = {
    "with": "with gate: pass",
    "wait": "gate.acquire(timeout=600).wait()",
    "task": "asyncio.run(asyncio.wait_for(gate.acquire(), 600))",
}


@pytest.mark.parametrize("wait", WAITS)
def test_ctrl_c_ends_a_wait_and_leaves_the_queue(wait, gate_source, programs):
    source = f"""
        permit = gate.acquire().wait()
        in_thread(lambda: (wait_for_counts(gate, 1, 1), print("waiting")))
        try:
            {WAITS[wait]}
        except KeyboardInterrupt:
            wait_for_counts(gate, 1, 0)
            permit.release()
            with gate:
                print("interrupted")
    """
    program = programs.python(PRELUDE, gate_source, source)
    program.expect("waiting")
    program.process.send_signal(signal.SIGINT)
    program.expect("interrupted")
    program.finish()


def test_ctrl_c_ends_a_drain(gate_source, programs):
    source = """
        with gate:
            gate.close()
            try:
                print("draining")
                gate.drain()
            except KeyboardInterrupt:
                print("interrupted")
    """
    program = programs.python(PRELUDE, gate_source, source)
    program.expect("draining")
    wait_for(lambda: state_of(program.pid) == "S")
    program.process.send_signal(signal.SIGINT)
    program.expect("interrupted")
    program.finish()


def test_a_signal_handler_that_returns_keeps_the_waiter_in_the_queue(gate_source, programs):
    source = """
        signal.signal(signal.SIGUSR1, lambda *_: permit.release())
        permit = gate.acquire().wait()
        in_thread(lambda: (wait_for_counts(gate, 1, 1), print("waiting")))
        with gate:
            print("admitted, cancelled", gate.stats().cancelled)
    """
    program = programs.python(PRELUDE, gate_source, source)
    program.expect("waiting")
    program.process.send_signal(signal.SIGUSR1)
    program.expect("admitted, cancelled 0")
    program.finish()


def test_a_wait_releases_the_gil(gate_source, programs):
    # The main thread can go on only if the waiter lets go of the GIL by itself.
    source = """
        import sys
        sys.setswitchinterval(600)
        with gate:
            waiter = in_thread(lambda: gate.acquire().wait().release())
            wait_for_counts(gate, 1, 1)
        waiter.result()
        with gate:
            gate.close()
            drain = in_thread(gate.drain)
        drain.result()
    """
    programs.python(PRELUDE, gate_source, source).finish()


@on_asyncio
async def test_a_blocking_wait_on_a_loop_s_thread_says_to_use_async_with(make_gate):
    gate = make_gate(1)
    async with gate:
        with pytest.raises(RuntimeError, match="async with"), gate:
            pass
        with pytest.raises(RuntimeError, match="async with"):
            gate.acquire(timeout=600).wait()
        await until_counts(gate, 1, 0)
    await until_counts(gate, 0, 0)


@on_asyncio
async def test_with_works_on_a_loop_s_thread_if_it_need_not_wait(make_gate):
    gate = make_gate(1)
    with gate:
        with pytest.raises(admit.Refused) as refused:
            gate.acquire(blocking=False).wait()
        assert refused.value.reason == "full"
    await until_counts(gate, 0, 0)


@on_asyncio
async def test_a_loop_s_worker_thread_may_block(make_gate):
    gate = make_gate(1)
    async with gate:
        waiter = asyncio.create_task(asyncio.to_thread(gate.acquire().wait))
        await until_counts(gate, 1, 1)
    (await waiter).release()


def test_a_thread_may_block_again_after_its_loop_has_ended(make_gate):
    gate = make_gate(1)

    def after_a_loop():
        asyncio.run(until_counts(gate, 1, 0))
        gate.acquire().wait().release()

    with gate:
        waiter = in_thread(after_a_loop)
        wait_for_counts(gate, 1, 1)
    waiter.result(PATIENCE)
