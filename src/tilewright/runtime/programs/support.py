"""What a program calls when Python runs it, as LLVM IR: threads for its steps, and a way to fail.

Programs and their steps are functions of `(frame, workspace, thread, threads)`, whose real
arguments lie in the frame. Each runs under a `Scope`, which its thread finds by a POSIX key. A
failure jumps out to the scope, and so ends a task or the program, and not the process. The scope
lists what was allocated in it, so that a failure frees that.
"""

import ctypes
from ctypes import c_int64, c_void_p

from llvmlite import ir

from tilewright.runtime.launcher.builder import I32, I64, VOID, Builder, Record, Value, Variable
from tilewright.runtime.launcher.records import SUPPLIED, TASKS_PER_THREAD, Job

_FUNCTION = ir.FunctionType(VOID, [I64] * 4)
_ZERO, _ONE = I64(0), I64(1)


class Scope(ctypes.Structure):
    _fields_ = (
        ("function", c_void_p),
        ("frame", c_void_p),
        ("first_worker", c_void_p),
        ("most_threads", c_int64),
        ("workspace", c_void_p),
        ("failure", c_int64),  # its number, from 1
        ("newest", c_void_p),  # of its allocations
        ("jump", c_int64 * 64),  # room for the jmp_buf of any C library
    )


class Allocation(ctypes.Structure):
    _fields_ = (("older", c_void_p), ("memory", c_void_p))


_GIVEN = [name for name, *_ in Scope._fields_[:5]]


def support_ir(triple: str) -> str:
    module = ir.Module("support")
    module.triple = triple
    key = ir.GlobalVariable(module, I64, "key")
    key.initializer, key.linkage = _ZERO, "internal"
    ir.Function(module, ir.FunctionType(I64, [I64]), "pthread_getspecific")
    ir.Function(module, ir.FunctionType(I64, [I64]), "malloc")
    ir.Function(module, ir.FunctionType(I64, [I64, I64]), "aligned_alloc")
    ir.Function(module, ir.FunctionType(I32, [I64]), "_setjmp").attributes.add("returns_twice")
    for name, write, result, count in (
        ("set_up", _set_up, VOID, 0),
        ("tilewright_fail", _fail, VOID, 1),
        ("allocate", _allocate, I64, 2),
        ("release", _release, VOID, 1),
        ("within", _within, VOID, 3),
        ("run", _run, I64, len(_GIVEN)),
        ("task", _task, VOID, 4),
        ("tilewright_spread", _spread, VOID, 4),
    ):
        b = Builder.of_function(module, name, result, count)
        write(b, *b.function.args)
    return str(module)


def _call(b: Builder, name: str, *arguments: Value) -> Value:
    return b.call(b.module.globals[name], arguments)


def _key(b: Builder) -> Value:
    return b.load(b.module.globals["key"])


def _current(b: Builder) -> Record:
    return Record(b, Scope, _call(b, "pthread_getspecific", _key(b)))


def _new_scope(b: Builder, *given: Value) -> Record:
    scope = Record(b, Scope, b.reserve(ctypes.sizeof(Scope) // 8))
    for name, value in zip((*_GIVEN, "failure", "newest"), (*given, _ZERO, _ZERO), strict=True):
        scope[name] = value
    return scope


def _set_up(b: Builder) -> None:
    b.call_external("pthread_key_create", b.module.globals["key"], _ZERO)
    b.ret_void()


def _fail(b: Builder, number: Value) -> None:
    scope = _current(b)
    scope["failure"] = number
    b.call_external("_longjmp", scope.field("jump"), I32(1), result=VOID)
    b.unreachable()


def _allocate(b: Builder, alignment: Value, size: Value) -> None:
    """The program's `aligned_alloc`."""
    scope = _current(b)
    entry = Record(b, Allocation, _call(b, "malloc", I64(ctypes.sizeof(Allocation))))
    with b.if_then(b.equal(entry.address, _ZERO)):
        b.ret(_ZERO)
    entry["memory"], entry["older"] = _call(b, "aligned_alloc", alignment, size), scope["newest"]
    scope["newest"] = entry.address
    b.ret(entry["memory"])


def _release(b: Builder, memory: Value) -> None:
    """The program's `free`."""
    link = Variable(b, b.ptrtoint(_current(b).field("newest"), I64))
    with b.loop() as break_if:
        entry = Record(b, Allocation, b.load(b.pointer(link.get())))
        break_if(b.equal(entry.address, _ZERO))
        with b.if_then(b.equal(entry["memory"], memory)):
            b.store(entry["older"], b.pointer(link.get()))
            b.call_external("free", entry.address, result=VOID)
            break_if(ir.IntType(1)(1))
        link.set(b.ptrtoint(entry.field("older"), I64))
    b.call_external("free", memory, result=VOID)
    b.ret_void()


def _close(b: Builder, scope: Record) -> None:
    """Unless it failed, what is left is its results."""
    with b.loop() as break_if:
        entry = Record(b, Allocation, scope["newest"])
        break_if(b.equal(entry.address, _ZERO))
        with b.if_then(b.icmp_unsigned("!=", scope["failure"], _ZERO)):
            b.call_external("free", entry["memory"], result=VOID)
        scope["newest"] = entry["older"]
        b.call_external("free", entry.address, result=VOID)


def _within(b: Builder, address: Value, thread: Value, threads: Value) -> None:
    scope, outer = Record(b, Scope, address), _current(b)
    b.call_external("pthread_setspecific", _key(b), address)
    with b.if_then(b.equal(_call(b, "_setjmp", b.ptrtoint(scope.field("jump"), I64)), I32(0))):
        arguments = scope["frame"], scope["workspace"], thread, threads
        b.call(b.pointer(scope["function"], _FUNCTION), arguments)
    _close(b, scope)
    b.call_external("pthread_setspecific", _key(b), outer.address)
    b.ret_void()


def _run(b: Builder, *given: Value) -> None:
    """Gives the number of the failure, or 0."""
    scope, float_mode = _new_scope(b, *given), b.reserve(16)
    b.call_external("fegetenv", float_mode)
    _call(b, "within", scope.address, _ZERO, _ONE)
    with b.if_then(b.icmp_unsigned("!=", scope["failure"], _ZERO)):
        b.call_external("fesetenv", float_mode)  # the jump has passed over the switch back
    b.ret(scope["failure"])


def _task(b: Builder, shared: Value, workspace: Value, thread: Value, threads: Value) -> None:
    """Steps within a task stay on its thread."""
    step = Record(b, Scope, shared)
    scope = _new_scope(b, step["function"], step["frame"], _ZERO, _ONE, workspace)
    _call(b, "within", scope.address, thread, threads)
    with b.if_then(b.icmp_unsigned("!=", scope["failure"], _ZERO)):
        step.store_atomic("failure", scope["failure"], "monotonic")
    b.ret_void()


def _spread(b: Builder, function: Value, frame: Value, wanted: Value, pieces: Value) -> None:
    """Run a step on at most so many threads. `pieces` is how many tasks it could well make."""

    def within(low: Value, value: Value, high: Value) -> Value:
        value = b.select(b.icmp_signed("<", value, high), value, high)
        return b.select(b.icmp_signed(">", value, low), value, low)

    scope = _current(b)
    step = _new_scope(b, function, frame, _ZERO, _ONE, _ZERO)
    threads = within(_ONE, wanted, scope["most_threads"])
    each = within(_ONE, b.sdiv(pieces, threads), I64(TASKS_PER_THREAD))
    job = Record(b, Job, b.reserve(ctypes.sizeof(Job) // 8))
    job["kernel"] = b.ptrtoint(b.module.globals["task"], I64)
    job["arguments"], job["arrays"] = step.address, _ZERO
    for index, name in enumerate(SUPPLIED, 1):
        job[f"{name}_index"] = I64(index)
    job["first_worker"], job["workspace"] = scope["first_worker"], scope["workspace"]
    job["most_threads"] = threads
    job["fewest_tasks"] = b.select(b.equal(threads, _ONE), _ONE, b.mul(threads, each))
    b.call_external("launch", job.address, result=VOID)
    with b.if_then(b.icmp_unsigned("!=", step["failure"], _ZERO)):
        _call(b, "tilewright_fail", step["failure"])
    b.ret_void()
