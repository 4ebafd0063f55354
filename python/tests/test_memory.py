"""Memory, descriptors and threads stay flat, however many requests a gate has served."""

import pytest
from support import PATIENCE

MEASURE = """
    import asyncio, gc, itertools, os, sys
    import admit

    def usage():
        gc.collect()
        with open("/proc/self/statm") as statm:
            resident = int(statm.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        files, threads = (len(os.listdir(f"/proc/self/{kind}")) for kind in ("fd", "task"))
        return resident, sys.getallocatedblocks(), files, threads

    def assert_flat(work, times):
        work(times // 10)
        before = usage()
        work(times)
        resident, objects, files, threads = (now - then for now, then in zip(usage(), before))
        assert resident < 2 << 20, f"{resident} more bytes"
        assert objects < 200, f"{objects} more objects"
        # A store may be in the middle of a release.
        assert files < 5 and threads < 2, f"{files} more descriptors and {threads} more threads"
"""


@pytest.mark.heavy
def test_a_million_acquires_leave_memory_flat(programs):
    source = """
        gate, keys = admit.Gate(4, per_key=2), itertools.count()

        async def four_acquires(times):
            for _ in range(times):
                with gate, gate.acquire(next(keys)):
                    async with gate, gate.acquire(str(next(keys)), timeout=60):
                        pass

        assert_flat(lambda times: asyncio.run(four_acquires(times)), 250_000)
        assert gate.stats().admitted >= 1_000_000 and gate.stats().keys == 0
    """
    programs.python(MEASURE, source).finish(timeout=5 * PATIENCE)


def test_waits_cancellations_and_refusals_leave_memory_flat(scope, gate_source, programs):
    source = """
        async def enter():
            async with gate.acquire(timeout=600):
                pass

        async def rounds(times):
            for _ in range(times):
                async with gate:
                    served, cancelled = asyncio.create_task(enter()), asyncio.create_task(enter())
                    try:
                        await gate.acquire(blocking=False)
                    except admit.Refused:
                        await asyncio.sleep(0)
                    cancelled.cancel()
                await asyncio.wait([served, cancelled])
                served.result()
    """
    times = 4000 if scope == "process" else 250
    check = f"assert_flat(lambda times: asyncio.run(rounds(times)), {times})"
    programs.python(MEASURE, gate_source, source, check).finish(timeout=5 * PATIENCE)


def test_loops_and_threads_that_have_ended_leave_nothing_behind(programs):
    source = """
        import threading
        gate = admit.Gate(1)

        async def wait():
            async with gate:
                waiter = asyncio.create_task(gate.acquire())
                await asyncio.sleep(0)
            (await waiter).release()

        def loops(times):
            for _ in range(times):
                asyncio.run(wait())
                thread = threading.Thread(target=asyncio.run, args=[wait()])
                thread.start()
                thread.join()

        assert_flat(loops, 250)
    """
    programs.python(MEASURE, source).finish(timeout=5 * PATIENCE)


def test_gates_that_are_dropped_leave_nothing_behind(programs):
    source = """
        def gates(times):
            for _ in range(times):
                with admit.Gate(1):
                    pass

        assert_flat(gates, 10_000)
    """
    programs.python(MEASURE, source).finish(timeout=5 * PATIENCE)
