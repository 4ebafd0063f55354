"""The interpreter ends, with no crash, whatever is held or waiting, and releases its leases."""

import pytest
from support import wait_for_counts

import admit

PRELUDE = """
    import asyncio, sys, threading
    from support import in_thread, until_counts, wait_for, wait_for_counts

    async def enter():
        async with gate:
            pass
"""

STATES = {
    "a permit in a global": "permit = gate.acquire().wait()",
    "a daemon thread that holds": """
        def hold():
            with gate:
                threading.Event().wait()

        in_thread(hold)
        wait_for_counts(gate, 1, 0)
    """,
    "threads and tasks that wait": """
        permit = gate.acquire().wait()
        in_thread(gate.acquire().wait)
        in_thread(gate.acquire(timeout=600).wait)
        in_thread(asyncio.run, enter())
        loop = asyncio.new_event_loop()
        task = loop.create_task(enter())
        loop.run_until_complete(until_counts(gate, 1, 4))
    """,
    "daemon threads that are busy": """
        def by_thread():
            while True:
                with gate:
                    gate.stats()

        async def by_task():
            while True:
                await enter()
                await asyncio.sleep(0)

        for _ in range(3):
            in_thread(by_thread)
        in_thread(asyncio.run, by_task())
        wait_for(lambda: gate.stats().admitted > 50)
    """,
}


def assert_ends_cleanly(program, gate_source, status=0):
    program.finish(status)
    assert "panicked" not in program.errors and "Fatal" not in program.errors
    names = {}
    exec(gate_source, names)
    wait_for_counts(names["gate"], 0, 0)


@pytest.mark.parametrize("state", STATES)
def test_the_end_of_the_script_releases_everything(state, gate_source, programs):
    assert_ends_cleanly(programs.python(gate_source, PRELUDE, STATES[state]), gate_source)


@pytest.mark.parametrize(("ending", "status"), [("sys.exit(3)", 3), ("raise LookupError", 1)])
def test_an_early_exit_keeps_its_status_and_releases(ending, status, gate_source, programs):
    program = programs.python(gate_source, PRELUDE, STATES["a permit in a global"], ending)
    assert_ends_cleanly(program, gate_source, status)


def test_a_release_just_before_the_exit_reaches_the_store(gate_source, programs):
    assert_ends_cleanly(programs.python(gate_source, "with gate: pass"), gate_source)


def test_an_exit_handler_may_use_the_gate(gate_source, programs):
    # It is registered before admit is imported, so it runs after any handler of admit's.
    handler = """
        import atexit

        @atexit.register
        def flush():
            with gate.acquire(timeout=15):
                print("flushed")
    """
    program = programs.python(handler, gate_source, "with gate: pass")
    program.expect("flushed")
    assert_ends_cleanly(program, gate_source)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
@pytest.mark.parametrize("last_act", ["gate.acquire().wait().release()", "hold(gate)"])
def test_a_multiprocessing_child_releases_as_it_ends(method, last_act, address, programs):
    # Such a child may end with `os._exit`, which runs no exit handler.
    source = f"""
        import multiprocessing
        import admit

        def hold(gate):
            global permit
            permit = gate.acquire().wait()

        def work(gate):
            {last_act}

        if __name__ == "__main__":
            gate = admit.open({address!r}, "gate", limit=1, lease=120)
            gate.stats()
            child = multiprocessing.get_context({method!r}).Process(target=work, args=[gate])
            child.start()
            child.join()
            assert child.exitcode == 0
    """
    programs.python(source).finish()
    gate = admit.open(address, "gate")
    wait_for_counts(gate, 0, 0)
    assert gate.stats().admitted == 1


def test_a_silent_server_does_not_hold_up_the_exit(proxy, programs):
    source = f"""
        import admit
        gate = admit.open({proxy.url!r}, "gate", limit=1, lease=120, response_timeout=60)
        permit = gate.acquire().wait()
        print("held")
        input()
    """
    program = programs.python(source)
    program.expect("held")
    proxy.flowing.clear()
    program.send()
    program.finish()
