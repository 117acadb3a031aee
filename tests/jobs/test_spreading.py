"""`Jobs` itself, in a new process, since one that has threads must not fork."""

import subprocess
import sys
import textwrap

from streamcheck.jobs import cores
from streamcheck.jobs.deadline import Deadline

_PRELUDE = """
import os, signal, sys, time
from multiprocessing import Event
from streamcheck.jobs.spreading import Jobs
FIRST, other_has_started = os.getpid(), Event()

def is_forked():
    "The first job waits for another to take an item, so that a test never depends on timing."
    if os.getpid() == FIRST:
        assert other_has_started.wait(60)
    other_has_started.set()
    return os.getpid() != FIRST
"""


def _run(source):
    command = [sys.executable, "-c", _PRELUDE + textwrap.dedent(source)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_results_and_messages_come_in_order_and_inherited_objects_keep_their_identity():
    done = _run("""
        class Shared: ...
        shared = Shared()
        def task(n):
            if forked := is_forked():
                print("from a job", file=sys.stderr)
            return n, forked, shared, Shared()
        with Jobs(3, [shared]) as jobs:
            numbers, forked, same, other = zip(*jobs.map(task, range(50)))
        assert numbers == tuple(range(50)) and any(forked)
        assert all(each is shared for each in same) and shared not in other
        print(sum(forked))
    """)
    assert done.stderr == "from a job\n" * int(done.stdout)


def test_an_item_on_which_a_job_raises_or_dies_is_run_again():
    _run("""
        def raises(n):
            return 1 / 0 if is_forked() else n
        def dies(n):
            return os.kill(os.getpid(), signal.SIGKILL) if is_forked() else n
        with Jobs(2) as jobs:
            for task in (raises, dies):
                other_has_started.clear()
                assert list(jobs.map(task, range(20))) == list(range(20))
            assert jobs.count == 1
    """)


def test_an_error_is_raised_in_its_turn_and_a_cancelled_map_leaves_nothing_to_the_next():
    _run("""
        def task(n):
            is_forked()
            return n + 0 / (n - 5)
        with Jobs(2) as jobs:
            seen = []
            try:
                for each in jobs.map(task, range(1000)):
                    seen.append(each)
            except ZeroDivisionError:
                seen.append("raised")
            assert seen == [0, 1, 2, 3, 4, "raised"]
            assert list(jobs.map(task, range(10, 90))) == list(range(10, 90))
    """)


def test_a_containers_limit_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(cores.os, "sched_getaffinity", lambda _: set(range(64)))
    monkeypatch.setattr(cores, "_CPU_QUOTA", quota := tmp_path / "cpu.max")
    assert cores.free_cores() == 64
    quota.write_text("max 100000\n")
    assert cores.free_cores() == 64
    quota.write_text("250000 100000\n")
    assert cores.free_cores() == 3


def test_each_job_has_the_whole_budget_to_share_out():
    assert 2400 < Deadline.after(10_000, jobs=2).share(8) <= 2500
    assert 9900 < Deadline.after(10_000, jobs=2).share(1) <= 10_000
    assert Deadline.after(0, jobs=2).has_passed
    assert not Deadline.after(None, jobs=2).has_passed
