"""How a caller and the pool's workers divide a job, as LLVM IR.

A caller reserves free workers, posts a task to each, and runs task 0. Whoever ends a task takes
the next one that is left. The caller then takes back the posted tasks that nobody has started, and
waits for the others. All that is one native call, so Ctrl-C cannot end it while a worker is busy,
and a worker that is slow, late or missing costs only time.

    IDLE ── caller posts ──> POSTED ── worker claims ──> RUNNING ── worker is done ──> IDLE
                               └────── caller takes it back ─────────────────────────> IDLE

Calls of several kernels make one job too. Its kernel is `dispatch`, on a table of tasks.
`launch_each` runs a table of jobs, one after another.
Workers may stand for OpenMP's threads: the job is then a parallel region of `join`.

These functions write code: `with b.loop()` and `with b.if_then()` are its control flow.
"""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager

from llvmlite import ir

from tilewright.formats.arrays import DATA_OFFSET
from tilewright.runtime.launcher.builder import I32, I64, VOID, Builder, Record, Value, Variable
from tilewright.runtime.launcher.records import ARGUMENTS, SUPPLIED, Job, Region, Task, Worker

SPIN_NANOSECONDS = 200_000

_IDLE, _POSTED, _RUNNING = map(I64, range(3))
_NULL, _ZERO, _ONE = I64(0), I64(0), I64(1)
_ARGUMENT_LIST = ir.ArrayType(I64, ARGUMENTS)
_KERNEL = ir.FunctionType(VOID, [I64] * ARGUMENTS)
_PARALLEL = ir.FunctionType(VOID, [I64, I64, I32, I32])  # function, argument, threads, flags


def launcher_ir(triple: str) -> str:
    module = ir.Module("launcher")
    module.triple = triple
    for name, write, layout, result in (
        ("join", _join, Region, VOID),
        ("launch", _launch, Job, VOID),
        ("prepare", _prepare, Worker, VOID),
        ("serve", _serve, Worker, I64),
    ):
        b = Builder.of_function(module, name, result, 1)
        write(b, Record(b, layout, b.function.args[0]))
    b = Builder.of_function(module, "dispatch", VOID, 3)
    _dispatch(b, *b.function.args)
    b = Builder.of_function(module, "launch_each", VOID, 4)
    _launch_each(b, *b.function.args)
    return str(module)


def _launch(b: Builder, job: Record) -> None:
    team, threads = _reserve_team(b, job)
    tasks = b.select(
        b.icmp_unsigned(">", threads, job["fewest_tasks"]), threads, job["fewest_tasks"]
    )
    with _each_worker(b, team) as worker, b.if_then(b.icmp_unsigned("!=", worker["openmp"], _NULL)):
        _run_region(b, job, worker, tasks)
        b.ret_void()
    taken = b.reserve(1)
    b.store(threads, b.pointer(taken))
    with _each_worker(b, team) as worker:
        worker["job"], worker["tasks"], worker["taken"] = job.address, tasks, taken
        _announce(b, worker, _POSTED)
    _run_tasks(b, job, _ZERO, tasks, taken, job["workspace"])
    with _each_worker(b, team) as worker, b.if_then(_claim(b, worker, _IDLE)):
        _run_task(b, job, worker["task"], tasks, job["workspace"])
    with _each_worker(b, team) as worker:
        _wait_for(b, worker, _IDLE)
        worker.store_atomic("reserved", _ZERO, "release")
    b.ret_void()


def _launch_each(b: Builder, start: Value, stop: Value, worker: Value, workspace: Value) -> None:
    following = Variable(b, start)
    with b.loop() as break_if:
        job = Record(b, Job, following.get())
        break_if(b.equal(job.address, stop))
        job["first_worker"], job["workspace"] = worker, workspace
        b.call(b.module.globals["launch"], [job.address])
        following.set(b.add(job.address, I64(ctypes.sizeof(Job))))
    b.ret_void()


def _run_region(b: Builder, job: Record, team: Record, tasks: Value) -> None:
    region = Record(b, Region, b.reserve(ctypes.sizeof(Region) // 8))
    region["job"], region["team"], region["tasks"] = job.address, team.address, tasks
    region["taken"] = region["arrived"] = _ZERO
    # 0 asks for the usual number of threads: libgomp would end those that a smaller team left out.
    join = b.ptrtoint(b.module.globals["join"], I64)
    b.call(b.pointer(team["openmp"], _PARALLEL), [join, region.address, I32(0), I32(0)])
    with _each_worker(b, team.address) as worker:
        worker.store_atomic("reserved", _ZERO, "release")


def _join(b: Builder, region: Record) -> None:
    """The first thread to arrive takes the caller's workspace. Others take a worker's, or leave."""
    job, taken = Record(b, Job, region["job"]), b.ptrtoint(region.field("taken"), I64)
    seat = b.atomic_rmw("add", region.field("arrived"), _ONE, "monotonic")
    workspace = Variable(b, b.select(b.equal(seat, _ZERO), job["workspace"], _NULL))
    with _each_worker(b, region["team"]) as worker, b.if_then(b.equal(worker["task"], seat)):
        workspace.set(worker["workspace"])
    with b.if_then(b.icmp_unsigned("!=", workspace.get(), _NULL)):
        first = b.atomic_rmw("add", region.field("taken"), _ONE, "monotonic")
        _run_tasks(b, job, first, region["tasks"], taken, workspace.get())
    b.ret_void()


def _prepare(b: Builder, worker: Record) -> None:
    b.call_external("pthread_mutex_init", worker.field("mutex"), _NULL)
    b.call_external("pthread_cond_init", worker.field("changed"), _NULL)
    b.ret_void()


def _serve(b: Builder, worker: Record) -> None:
    """A worker's thread, which never ends."""
    with b.loop():
        _wait_for(b, worker, _POSTED)
        with b.if_then(_claim(b, worker, _RUNNING)):
            job = Record(b, Job, worker["job"])
            _run_tasks(b, job, *(worker[name] for name in ("task", "tasks", "taken", "workspace")))
            _announce(b, worker, _IDLE)
    b.unreachable()


def _dispatch(b: Builder, table: Value, workspace: Value, number: Value) -> None:
    task = Record(b, Task, b.add(table, b.mul(number, I64(ctypes.sizeof(Task)))))
    job = Record(b, Job, b.ptrtoint(task.field("job"), I64))
    _run_task(b, job, task["index"], task["count"], workspace)
    b.ret_void()


def _reserve_team(b: Builder, job: Record) -> tuple[Value, Value]:
    """Gives the team's first worker, and the number of threads with the caller's own."""
    team, threads = Variable(b, _NULL), Variable(b, _ONE)
    candidate = Variable(b, job["first_worker"])
    with b.loop() as break_if:
        worker = Record(b, Worker, candidate.get())
        break_if(b.equal(worker.address, _NULL))
        break_if(b.icmp_unsigned(">=", threads.get(), job["most_threads"]))
        candidate.set(worker["next"])
        was_reserved = b.atomic_rmw("xchg", worker.field("reserved"), _ONE, "acquire")
        with b.if_then(b.equal(was_reserved, _ZERO)):
            worker["teammate"], worker["task"] = team.get(), threads.get()
            team.set(worker.address)
            threads.set(b.add(threads.get(), _ONE))
    return team.get(), threads.get()


@contextmanager
def _each_worker(b: Builder, team: Value) -> Iterator[Record]:
    following = Variable(b, team)
    with b.loop() as break_if:
        worker = Record(b, Worker, following.get())
        break_if(b.equal(worker.address, _NULL))
        following.set(worker["teammate"])  # now: once it is released, another caller may relink it
        yield worker


def _claim(b: Builder, worker: Record, state: Value) -> Value:
    """Whether this thread got the posted task. The worker and the caller race for it."""
    return b.extract_value(b.cmpxchg(worker.field("state"), _POSTED, state, "seq_cst"), 1)


def _run_tasks(
    b: Builder, job: Record, first: Value, tasks: Value, taken: Value, workspace: Value
) -> None:
    task = Variable(b, first)
    with b.loop() as break_if:
        break_if(b.icmp_unsigned(">=", task.get(), tasks))
        _run_task(b, job, task.get(), tasks, workspace)
        task.set(b.atomic_rmw("add", b.pointer(taken), _ONE, "monotonic"))


def _run_task(b: Builder, job: Record, task: Value, tasks: Value, workspace: Value) -> None:
    arguments = b.reserve(ARGUMENTS)  # this task's copy
    b.store(b.load(job.field("arguments", _ARGUMENT_LIST)), b.pointer(arguments, _ARGUMENT_LIST))
    index = Variable(b, _ZERO)
    with b.loop() as break_if:  # from each array's `id` to the address of its data
        break_if(b.equal(index.get(), job["arrays"]))
        argument = b.element(arguments, index.get())
        data = b.pointer(b.add(b.load(argument), I64(DATA_OFFSET)))
        b.store(b.load(data), argument)
        index.set(b.add(index.get(), _ONE))
    for name, value in zip(SUPPLIED, (workspace, task, tasks), strict=True):
        b.store(value, b.element(arguments, job[f"{name}_index"]))
    values = [b.load(b.element(arguments, I64(i))) for i in range(ARGUMENTS)]
    b.call(b.pointer(job["kernel"], _KERNEL), values)


def _wait_for(b: Builder, worker: Record, state: Value) -> None:
    """Spins for a while, and then sleeps until `_announce` wakes it.

    No wake-up is lost: a sleeper is counted before its last look at the state, and `_announce` sets
    the state before it reads the count. So one side always sees the other.
    """
    mutex, sleepers = worker.field("mutex"), worker.field("sleepers")
    with b.loop() as finish_if:
        deadline = b.add(_nanoseconds(b), I64(SPIN_NANOSECONDS))
        with b.loop() as sleep_if:
            finish_if(b.equal(worker.load_atomic("state", "acquire"), state))
            _pause(b)
            sleep_if(b.icmp_signed(">=", _nanoseconds(b), deadline))
        b.call_external("pthread_mutex_lock", mutex)
        b.atomic_rmw("add", sleepers, _ONE, "seq_cst")
        with b.if_then(b.icmp_unsigned("!=", worker.load_atomic("state", "seq_cst"), state)):
            b.call_external("pthread_cond_wait", worker.field("changed"), mutex)
        b.atomic_rmw("sub", sleepers, _ONE, "seq_cst")
        b.call_external("pthread_mutex_unlock", mutex)


def _announce(b: Builder, worker: Record, state: Value) -> None:
    worker.store_atomic("state", state, "seq_cst")
    with b.if_then(b.icmp_unsigned("!=", worker.load_atomic("sleepers", "seq_cst"), _ZERO)):
        # A counted sleeper holds the mutex until it is in `pthread_cond_wait`.
        b.call_external("pthread_mutex_lock", worker.field("mutex"))
        b.call_external("pthread_mutex_unlock", worker.field("mutex"))
        b.call_external("pthread_cond_broadcast", worker.field("changed"))


def _nanoseconds(b: Builder) -> Value:
    timespec = b.reserve(2)
    b.call_external("clock_gettime", I32(time.CLOCK_MONOTONIC), timespec)
    seconds, fraction = (b.load(b.element(timespec, I64(i))) for i in range(2))
    return b.add(b.mul(seconds, I64(10**9)), fraction)


def _pause(b: Builder) -> None:
    """Tells the CPU that this is a spin loop."""
    if b.module.triple.startswith("x86_64"):
        b.call_external("llvm.x86.sse2.pause", result=VOID)
    elif b.module.triple.startswith(("aarch64", "arm64")):
        b.call_external("llvm.aarch64.hint", I32(1), result=VOID)  # yield
