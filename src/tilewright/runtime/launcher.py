"""The compiled half of the thread pool: `launch` runs a job, and `serve` is a worker's life.

A caller reserves free workers, posts a share to each, and does share 0. It then takes back the
shares that nobody has started, and waits for the others. All that is one native call, so Ctrl-C
cannot end it while a worker is busy, and a worker that is late or missing costs only time.

A job is 64-bit words: the kernel's address, the three positions of `SUPPLIED` among its arguments,
the number of arrays, the first worker, the most shares, the caller's workspace, and the arguments.
The arrays lead the arguments, each as its `id`: Python is slow to find where their data lie.
"""

import ctypes
import time
from collections.abc import Callable
from typing import NamedTuple

from llvmlite import binding as llvm

from tilewright.errors import Error
from tilewright.formats.arrays import DATA_OFFSET
from tilewright.runtime.cache import cached_object
from tilewright.runtime.loader import LoadedObject

# Every kernel is called with this many 64-bit arguments. C lets it ignore those that it lacks.
ARGUMENTS = 16
HEAD_WORDS = 8
SPIN_NANOSECONDS = 200_000

# The arguments of a kernel that differ between its shares.
SUPPLIED = ("workspace", "thread", "threads")

_Opaque = ctypes.c_int64 * 16  # room for a mutex or condition of any C library


class Worker(ctypes.Structure):
    _fields_ = (
        ("state", ctypes.c_int64),
        ("sleepers", ctypes.c_int64),
        ("reserved", ctypes.c_int64),
        ("job", ctypes.c_void_p),
        ("share", ctypes.c_int64),
        ("shares", ctypes.c_int64),
        ("teammate", ctypes.c_void_p),  # the next worker on the same job
        ("next", ctypes.c_void_p),  # the next worker of the pool
        ("workspace", ctypes.c_void_p),
        ("mutex", _Opaque),
        ("changed", _Opaque),
    )


class Launcher(NamedTuple):
    launch: Callable[[bytes], None]
    prepare: Callable[[int], None]
    serve: ctypes.c_void_p  # for pthread_create
    code: LoadedObject


def load_launcher() -> Launcher:
    if not hasattr(time, "CLOCK_MONOTONIC"):
        raise Error("running a kernel needs the threads and clocks of POSIX: use Linux or macOS")
    object_file = cached_object(f"launcher, for data at {DATA_OFFSET}", _compile)
    code = LoadedObject(object_file, "launch", {}, ["prepare", "serve"])
    return Launcher(
        ctypes.CFUNCTYPE(None, ctypes.c_char_p)(code.entry_address),
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(code.address("prepare")),
        ctypes.c_void_p(code.address("serve")),
        code,
    )


def _compile() -> bytes:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple = llvm.get_process_triple()
    machine = llvm.Target.from_triple(triple).create_target_machine(
        opt=0, reloc="pic", codemodel="small"
    )
    return bytes(machine.emit_object(llvm.parse_assembly(_ir(triple), llvm.create_context())))


def _ir(triple: str) -> str:
    idle, posted, running = range(3)
    pauses = {"x86_64": "llvm.x86.sse2.pause()", "aarch64": "llvm.aarch64.hint(i32 1)"}
    pause = pauses.get(triple.replace("arm64", "aarch64").split("-")[0], "llvm.donothing()")

    def fields(worker: str, *names: str) -> str:
        """Defines %worker.name as the address of each field. The state is at %worker itself."""
        offsets = {name: getattr(Worker, name).offset for name in names}
        return "\n".join(
            f"%{worker}.{name} = getelementptr i8, ptr %{worker}, i64 {offset}"
            for name, offset in offsets.items()
        )

    def word(name: str, type: str, base: str, index: int) -> str:
        return f"""%{name}.at = getelementptr i64, ptr %{base}, i64 {index}
        %{name} = load {type}, ptr %{name}.at, align 1"""

    def argument(name: str, index: int, value: str) -> str:
        return f"""{word(f"{name}.index", "i64", "job", index)}
        %{name}.place = getelementptr i64, ptr %arguments, i64 %{name}.index
        store {value}, ptr %{name}.place"""

    def for_team(name: str, body: str) -> str:
        """A function that does `body` for each worker %w from %team on."""
        return f"""
        define internal void @{name}(ptr %team, ptr %job, i64 %shares, ptr %workspace) nounwind {{
        start:
          br label %check
        check:
          %w = phi ptr [%team, %start], [%following, %next]
          %is_last = icmp eq ptr %w, null
          br i1 %is_last, label %end, label %body
        body:
          {fields("w", "teammate", "reserved", "job", "share", "shares")}
          %following = load ptr, ptr %w.teammate
          {body}
          br label %next
        next:
          br label %check
        end:
          ret void
        }}"""

    post = f"""store ptr %job, ptr %w.job
          store i64 %shares, ptr %w.shares
          call void @announce(ptr %w, i64 {posted})"""
    take_back = f"""%swap = cmpxchg ptr %w, i64 {posted}, i64 {idle} seq_cst seq_cst
          %is_ours = extractvalue {{i64, i1}} %swap, 1
          br i1 %is_ours, label %ours, label %next
        ours:
          %share = load i64, ptr %w.share
          call void @run(ptr %job, i64 %share, i64 %shares, ptr %workspace)"""
    release = f"""call void @await(ptr %w, i64 {idle})
          store atomic i64 0, ptr %w.reserved release, align 8"""
    loads = "\n".join(word(f"a{i}", "i64", "arguments", i) for i in range(ARGUMENTS))
    team = "ptr %team, ptr %job, i64 %shares, ptr %workspace"

    return f"""
        target triple = "{triple}"
        declare i32 @clock_gettime(i32, ptr)
        declare i32 @pthread_mutex_init(ptr, ptr)
        declare i32 @pthread_mutex_lock(ptr)
        declare i32 @pthread_mutex_unlock(ptr)
        declare i32 @pthread_cond_init(ptr, ptr)
        declare i32 @pthread_cond_wait(ptr, ptr)
        declare i32 @pthread_cond_broadcast(ptr)

        define internal i64 @nanoseconds() nounwind {{
          %time = alloca [2 x i64]
          call i32 @clock_gettime(i32 {time.CLOCK_MONOTONIC}, ptr %time)
          {word("seconds", "i64", "time", 0)}
          {word("fraction", "i64", "time", 1)}
          %whole = mul i64 %seconds, 1000000000
          %sum = add i64 %whole, %fraction
          ret i64 %sum
        }}

        ; A sleeper is counted before its last look at the state, and the state is set before the
        ; sleepers are counted. So one side always sees the other.
        define internal void @await(ptr %w, i64 %wanted) nounwind {{
          {fields("w", "sleepers", "mutex", "changed")}
          br label %awake
        awake:
          %since = call i64 @nanoseconds()
          br label %look
        look:
          %state = load atomic i64, ptr %w acquire, align 8
          %is_there = icmp eq i64 %state, %wanted
          br i1 %is_there, label %end, label %spin
        spin:
          call void @{pause}
          %now = call i64 @nanoseconds()
          %spent = sub i64 %now, %since
          %is_early = icmp slt i64 %spent, {SPIN_NANOSECONDS}
          br i1 %is_early, label %look, label %last_look
        last_look:
          call i32 @pthread_mutex_lock(ptr %w.mutex)
          atomicrmw add ptr %w.sleepers, i64 1 seq_cst
          %last_state = load atomic i64, ptr %w seq_cst, align 8
          %has_come = icmp eq i64 %last_state, %wanted
          br i1 %has_come, label %rise, label %sleep
        sleep:
          call i32 @pthread_cond_wait(ptr %w.changed, ptr %w.mutex)
          br label %rise
        rise:
          atomicrmw sub ptr %w.sleepers, i64 1 seq_cst
          call i32 @pthread_mutex_unlock(ptr %w.mutex)
          br label %awake
        end:
          ret void
        }}

        define internal void @announce(ptr %w, i64 %state) nounwind {{
          {fields("w", "sleepers", "mutex", "changed")}
          store atomic i64 %state, ptr %w seq_cst, align 8
          %sleepers = load atomic i64, ptr %w.sleepers seq_cst, align 8
          %all_awake = icmp eq i64 %sleepers, 0
          br i1 %all_awake, label %end, label %wake
        wake:
          call i32 @pthread_mutex_lock(ptr %w.mutex)
          call i32 @pthread_mutex_unlock(ptr %w.mutex)
          call i32 @pthread_cond_broadcast(ptr %w.changed)
          br label %end
        end:
          ret void
        }}

        define internal void @run(ptr %job, i64 %share, i64 %shares, ptr %workspace) nounwind {{
        start:
          %arguments = alloca [{ARGUMENTS} x i64]
          {word("given", f"[{ARGUMENTS} x i64]", "job", HEAD_WORDS)}
          store [{ARGUMENTS} x i64] %given, ptr %arguments
          {word("arrays", "i64", "job", 4)}
          br label %array
        array:
          %index = phi i64 [0, %start], [%following, %array]
          %place = getelementptr i64, ptr %arguments, i64 %index
          %object = load ptr, ptr %place
          %data.at = getelementptr i8, ptr %object, i64 {DATA_OFFSET}
          %data = load ptr, ptr %data.at
          store ptr %data, ptr %place
          %following = add i64 %index, 1
          %has_more = icmp ult i64 %following, %arrays
          br i1 %has_more, label %array, label %call
        call:
          {argument("workspace", 1, "ptr %workspace")}
          {argument("share", 2, "i64 %share")}
          {argument("shares", 3, "i64 %shares")}
          {loads}
          {word("kernel", "ptr", "job", 0)}
          call void %kernel({", ".join(f"i64 %a{i}" for i in range(ARGUMENTS))})
          ret void
        }}
        {for_team("post", post)}
        {for_team("take_back", take_back)}
        {for_team("release", release)}

        define void @launch(ptr %job) nounwind {{
        start:
          {word("first", "ptr", "job", 5)}
          {word("most", "i64", "job", 6)}
          {word("workspace", "ptr", "job", 7)}
          br label %check
        check:
          %w = phi ptr [%first, %start], [%following, %ask], [%following, %join]
          %team = phi ptr [null, %start], [%team, %ask], [%w, %join]
          %shares = phi i64 [1, %start], [%shares, %ask], [%more, %join]
          %exists = icmp ne ptr %w, null
          %is_wanted = icmp ult i64 %shares, %most
          %goes_on = and i1 %exists, %is_wanted
          br i1 %goes_on, label %ask, label %work
        ask:
          {fields("w", "next", "reserved", "teammate", "share")}
          %following = load ptr, ptr %w.next
          %was_reserved = atomicrmw xchg ptr %w.reserved, i64 1 acquire
          %is_free = icmp eq i64 %was_reserved, 0
          br i1 %is_free, label %join, label %check
        join:
          store ptr %team, ptr %w.teammate
          store i64 %shares, ptr %w.share
          %more = add i64 %shares, 1
          br label %check
        work:
          call void @post({team})
          call void @run(ptr %job, i64 0, i64 %shares, ptr %workspace)
          call void @take_back({team})
          call void @release({team})
          ret void
        }}

        define void @prepare(ptr %w) nounwind {{
          {fields("w", "mutex", "changed")}
          call i32 @pthread_mutex_init(ptr %w.mutex, ptr null)
          call i32 @pthread_cond_init(ptr %w.changed, ptr null)
          ret void
        }}

        define ptr @serve(ptr %w) nounwind {{
          {fields("w", "job", "share", "shares", "workspace")}
          br label %wait
        wait:
          call void @await(ptr %w, i64 {posted})
          %swap = cmpxchg ptr %w, i64 {posted}, i64 {running} seq_cst seq_cst
          %is_ours = extractvalue {{i64, i1}} %swap, 1
          br i1 %is_ours, label %work, label %wait
        work:
          %job = load ptr, ptr %w.job
          %share = load i64, ptr %w.share
          %shares = load i64, ptr %w.shares
          %workspace = load ptr, ptr %w.workspace
          call void @run(ptr %job, i64 %share, i64 %shares, ptr %workspace)
          call void @announce(ptr %w, i64 {idle})
          br label %wait
        }}
    """
