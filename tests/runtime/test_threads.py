"""The pool, with a kernel that reports how it was run, and with real kernels."""

import ctypes
import errno
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.codegen.machine import Machine
from tilewright.formats.catalog import FORMATS
from tilewright.runtime import affinity, launcher, threads
from tilewright.runtime.host_kernel import HostKernel
from tilewright.runtime.launcher.protocol import launcher_ir
from tilewright.runtime.launcher.records import ARGUMENTS, Job
from tilewright.runtime.signature import Linear
from tilewright.targets.cpu.host import host

from support.float64 import normal
from support.oracles import run

# Each task counts itself in x[0], waits until m tasks have, and then until w[0] is not 0. It
# writes its workspace, the number of tasks, and how often it has run.
PROBE = """
define void @linear(ptr %x, ptr %w, ptr %y, i64 %workspace, i64 %m, i64 %n, i64 %k,
                    i64 %thread, i64 %threads) nounwind {
  atomicrmw add ptr %x, i64 1 seq_cst
  br label %wait
wait:
  %count = load atomic i64, ptr %x seq_cst, align 8
  %gate = load atomic i64, ptr %w seq_cst, align 8
  %met = icmp sge i64 %count, %m
  %open = icmp ne i64 %gate, 0
  %both = and i1 %met, %open
  br i1 %both, label %write, label %wait
write:
  %at0 = getelementptr [4 x i64], ptr %y, i64 %thread, i64 0
  %at1 = getelementptr i64, ptr %at0, i64 1
  %at2 = getelementptr i64, ptr %at0, i64 2
  store i64 %workspace, ptr %at0
  store i64 %threads, ptr %at1
  atomicrmw add ptr %at2, i64 1 seq_cst
  ret void
}
"""
ALL_CPUS = affinity._affinity
needs_two_cpus = pytest.mark.skipif(
    sys.platform != "linux" or len(ALL_CPUS(0)) < 2, reason="needs affinity"
)


@pytest.fixture(scope="module")
def kernel():
    machine = host().machine
    spec = Linear(FORMATS["f32"], FORMATS["f32"])
    return HostKernel(spec, machine.object(machine.with_header(PROBE)))


@pytest.fixture(autouse=True)
def four_cpus(monkeypatch):
    monkeypatch.setattr(affinity, "_affinity", lambda thread: {0, 1, 2, 3})
    monkeypatch.setattr(threads, "cpu_quota", lambda: 4)


@pytest.fixture
def own_pool():
    token = threads.current_pool.set(pool := threads.Pool())
    yield pool
    threads.current_pool.reset(token)


def thread_ids():
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def probe(kernel, most, *, together=0, arrived=None, gate=None, report=None):
    """The reports of the tasks. The first `together` of them must run at the same time."""
    report = np.zeros((8, 4), np.int64) if report is None else report
    arrived = np.zeros(1, np.int64) if arrived is None else arrived
    gate = np.ones(1, np.int64) if gate is None else gate
    kernel({"x": arrived, "w": gate, "y": report}, together, 0, 0, most)
    tasks = report[0, 1]
    assert report[:, 2].tolist() == [1] * tasks + [0] * (8 - tasks)
    assert (report[:tasks, 1] == tasks).all()
    return report[:tasks]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.mark.parametrize("most, tasks", [(1, 1), (3, 3), (2, 2), (1000, 4)])
def test_tasks_run_side_by_side_in_their_own_workspaces(kernel, most, tasks):
    assert len(set(probe(kernel, most, together=tasks)[:, 0])) == tasks


def test_each_task_runs_once_whoever_calls(kernel):
    def call(seed):
        for most in np.random.default_rng(seed).integers(1, 5, 500).tolist():
            assert len(probe(kernel, most)) <= most

    with ThreadPoolExecutor(4) as callers:
        list(callers.map(call, range(4)))


def test_a_slow_thread_leaves_the_other_tasks_to_a_quick_one():
    ran, others_are_done = [], threading.Event()

    def task(workspace, number, count):
        if number == 1:
            others_are_done.wait(60)
        ran.append((number, count))
        if len(ran) == 8:
            others_are_done.set()

    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 3)(task)
    job = Job(kernel=ctypes.cast(kernel, ctypes.c_void_p), thread_index=1, threads_index=2)
    (job.first_worker, job.most_threads), job.fewest_tasks = threads.pool.gather(2), 9
    threads.launcher().launch(bytes(job))
    assert ran == [(number, 9) for number in (0, *range(2, 9), 1)]


def test_a_kernel_gets_every_argument():
    received, array = [], np.zeros(1)
    prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * ARGUMENTS)
    kernel = prototype(lambda *arguments: received.extend(arguments))
    job = Job(kernel=ctypes.cast(kernel, ctypes.c_void_p), arrays=1, most_threads=1, workspace=99)
    job.workspace_index, job.thread_index, job.threads_index = 1, 22, 23
    job.arguments[:] = id(array), *range(1, 24)
    with threads.setting_up:
        threads.launcher().launch(bytes(job))
    assert received == [array.ctypes.data, 99, *range(2, 22), 0, 1]


def test_a_caller_does_not_wait_for_busy_workers(kernel):
    arrived, gate = np.zeros((2, 1), np.int64)
    with ThreadPoolExecutor(1) as callers:
        first = callers.submit(probe, kernel, 3, arrived=arrived, gate=gate)
        until(lambda: arrived[0] == 3)
        second = probe(kernel, 4)
        gate[0] = 1
        assert (len(first.result()), len(second)) == (3, 2)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_sleep_and_wake_again(kernel, own_pool):
    def is_asleep(thread):
        with open(f"/proc/self/task/{thread}/stat") as file:  # noqa: PTH123
            return file.read().rpartition(")")[2].split()[0] == "S"

    before = thread_ids()
    for _ in range(2):
        probe(kernel, 4, together=4)
        until(lambda: sum(map(is_asleep, thread_ids() - before)) == 3)


def test_ctrl_c_is_raised_only_when_every_task_has_ended(kernel):
    arrived, gate = np.zeros((2, 1), np.int64)
    report = np.zeros((8, 4), np.int64)

    def interrupt():
        until(lambda: arrived[0] == 2)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        time.sleep(0.02)
        gate[0] = 1

    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets KeyboardInterrupt")
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt).start()
    with pytest.raises(KeyboardInterrupt):
        probe(kernel, 2, arrived=arrived, gate=gate, report=report)
    signal.signal(signal.SIGINT, before)
    assert report[:2, 2].tolist() == [1, 1]
    assert len(probe(kernel, 4, together=4)) == 4


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_a_job_gets_workers_of_its_own(kernel):
    arrived, gate = np.zeros((2, 1), np.int64)
    with ThreadPoolExecutor(1) as callers:
        callers.submit(probe, kernel, 4, arrived=arrived, gate=gate)
        until(lambda: arrived[0] == 4)
        if (child := os.fork()) == 0:
            try:
                signal.alarm(60)
                os._exit(len(probe(kernel, 4, together=4)))
            finally:
                os._exit(99)
        gate[0] = 1
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 4


@needs_two_cpus
def test_workers_keep_to_the_callers_cpus(kernel, own_pool, monkeypatch):
    monkeypatch.setattr(affinity, "_affinity", ALL_CPUS)
    cpus, before = ALL_CPUS(0), thread_ids()
    probe(kernel, 2)
    (worker,) = thread_ids() - before
    try:
        os.sched_setaffinity(0, [min(cpus)])
        assert len(probe(kernel, 2)) == 1
        os.sched_setaffinity(worker, [min(cpus)])
        os.sched_setaffinity(0, cpus)
        monkeypatch.setattr(own_pool, "_cpus", {min(cpus)})
        assert len(probe(kernel, 2)) == 2
        assert ALL_CPUS(worker) == cpus
    finally:
        os.sched_setaffinity(0, cpus)


BOUND_BY_OPENMP = """if True:
    import ctypes, os, sys
    from tilewright.runtime import affinity
    from tilewright.runtime import threads
    affinity._CGROUPS /= "absent"
    cpus = os.sched_getaffinity(0)
    ctypes.CDLL("libgomp.so.1")  # as torch does
    assert len(os.sched_getaffinity(0)) < len(cpus)
    before = set(os.listdir("/proc/self/task"))
    print(threads.pool.gather(2)[1])
    workers = set(os.listdir("/proc/self/task")) - before
    print([os.sched_getaffinity(int(worker)) == cpus for worker in workers])
    os.sched_setaffinity(0, [max(cpus)])  # the user's own choice still counts
    print(threads.usable_cpus())
"""


@needs_two_cpus
@pytest.mark.parametrize("name, value", [("OMP_PROC_BIND", "true"), ("OMP_PLACES", "threads")])
def test_a_caller_that_openmp_has_pinned_still_gets_every_cpu(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    assert run(sys.executable, "-c", BOUND_BY_OPENMP).split() == ["2", "[True]", "1"]


def test_workers_are_real_threads_under_gevent():
    program = """if True:
        from gevent import monkey
        monkey.patch_all()
        import gevent, signal, numpy as np, tilewright as tw
        from tilewright.runtime import affinity
        signal.alarm(100)
        affinity._affinity = lambda thread: {0, 1}
        x = np.ones((8, 2048), "f4")
        calls = [gevent.spawn(tw.linear, x, np.ones((2048, 2048), "f4")) for _ in range(2)]
        print(*(call.get().min() for call in calls))
        print("ret" in tw.compile("func.func @f() { return }").emit("asm"))
    """
    assert run(sys.executable, "-c", program).split() == ["2048.0", "2048.0", "True"]


def test_the_tightest_cgroup_quota_counts(monkeypatch, tmp_path):
    monkeypatch.undo()
    limits = {"": "800000 100000", "a": "250000 100000", "a/b": "max 100000"}
    for folder, limit in limits.items():
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "cpu.max").write_text(limit)
    (tmp_path / "own").write_text("0::/a/b\n")
    monkeypatch.setattr(affinity, "_CGROUPS", tmp_path)
    monkeypatch.setattr(affinity, "_OWN_CGROUP", tmp_path / "own")
    assert affinity.cpu_quota.__wrapped__() == 3


def test_the_caller_works_alone_when_no_thread_can_start(kernel, own_pool, monkeypatch):
    monkeypatch.setattr(threads._libc(), "pthread_create", lambda *arguments: errno.EAGAIN)
    assert len(probe(kernel, 4)) == 1


@pytest.mark.parametrize("m", [1, 7, 50])
def test_results_do_not_depend_on_the_thread_count(m):
    x, w = normal(m, 2048), tw.quantize(normal(1999, 2048), "mxfp4")
    for count in 2, 3, 4:
        assert_array_equal(tw.linear(x, w, threads=count), tw.linear(x, w, threads=1))


@pytest.mark.parametrize(
    "triple", ["arm64-apple-darwin", "aarch64-linux-gnu", "x86_64-apple-darwin"]
)
def test_the_launcher_compiles_for_other_hosts(triple):
    assembly = Machine(triple, "generic", "").assembly(launcher_ir(triple))
    assert ("pause" if "x86" in triple else "yield") in assembly


def test_a_system_without_posix_clocks_is_told_so(monkeypatch):
    monkeypatch.delattr(time, "CLOCK_MONOTONIC")
    with pytest.raises(tw.Error, match="Linux or macOS"):
        launcher.load_launcher()


def test_python_exits_cleanly_while_kernels_run():
    program = """if True:
        import atexit, threading, numpy as np, tilewright as tw
        x = np.ones((64, 1024), np.float32)
        w = tw.quantize(np.ones((512, 1024)), "mxfp4")
        def forever():
            while True:
                tw.linear(x, w)
        tw.linear(x, w)
        threading.Thread(target=forever, daemon=True).start()
        atexit.register(lambda: print(tw.linear(x, w).min()))
    """
    assert run(sys.executable, "-c", program).split() == ["1024.0"]
