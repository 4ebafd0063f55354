"""A process pool and shell jobs take named slots from one host gate."""

import pytest
from support import wait_for_counts

import admit

SLOTS = ["gpu0", "gpu1", "gpu2"]
JOBS = 6
TASKS = 40

# Each user of a slot makes a directory of that name, which fails if another user has it.
JOB = 'mkdir "$GPU" && echo "$GPU" >>used && sleep 0.02 && rmdir "$GPU"'

POOL = """
    import multiprocessing, os, time
    import admit

    def train(gate, weight):
        with gate.acquire(weight=weight) as permit:
            assert len(permit.slots) == weight
            for slot in permit.slots:
                os.mkdir(slot)
            time.sleep(0.005)
            for slot in permit.slots:
                os.rmdir(slot)
            return permit.slots

    if __name__ == "__main__":
        gate = admit.open(directory, "gpus", slots=slots)
        everything = gate.acquire(weight=len(slots)).wait()
        with multiprocessing.get_context(method).Pool(4) as pool:
            work = [(gate, 1 + task % 2) for task in range(tasks)]
            results = pool.starmap_async(train, work, chunksize=1)
            print("started")
            input()
            everything.release()
            print(*sorted({slot for used in results.get() for slot in used}))
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_and_shell_jobs_never_use_a_slot_at_once(method, command, programs, tmp_path):
    directory = str(tmp_path / "gates")
    settings = f"directory, slots, method, tasks = {(directory, SLOTS, method, TASKS)!r}"
    pool = programs.python(settings, POOL)
    pool.expect("started")
    run = [command, "run", "gpus", "--dir", directory, "--slot-env", "GPU", "--", "sh", "-c", JOB]
    jobs = [programs.start(*run) for _ in range(JOBS)]

    # Both kinds stand in one queue before the first of them starts.
    gate = admit.open(directory, "gpus")
    wait_for_counts(gate, len(SLOTS), 4 + JOBS)
    pool.send()

    pool.expect(" ".join(SLOTS))
    for program in pool, *jobs:
        program.finish()
    used = (tmp_path / "used").read_text().split()
    assert len(used) == JOBS and set(used) <= set(SLOTS)
    wait_for_counts(gate, 0, 0)
    assert gate.stats().admitted == 1 + TASKS + JOBS
