"""Waves that wait for each other at mbarriers and named barriers."""

import signal
import threading
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

from support.running import expect_fault, printed

S, G = "memref<256xindex, 3>", "memref<256xindex>"
GROUP = "!nvgpu.mbarrier.group<memorySpace = 3, num_barriers = 2>"
TOKEN = "!nvgpu.mbarrier.token"
NUMBERS = "\n".join(
    f"%c{n} = arith.constant {n} : index\n%n{n} = arith.constant {n} : i32"
    for n in (0, 1, 2, 3, 16, 32, 48, 64, 96, 128, 256)
)
BARRIER = "gpu.barrier"
_names = count()


def kernel(*body, threads=96):
    body = "\n".join(body)
    return f"""func.func @main(%g: {G}) {{
      {NUMBERS}
      %even = arith.constant false
      %odd = arith.constant true
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %c2, %gy = %c1, %gz = %c1)
          threads(%t, %ty, %tz) in (%sx = %c{threads}, %sy = %c1, %sz = %c1) workgroup(%s : {S}) {{
        %wave = gpu.subgroup_id : index
        %lane = gpu.lane_id
        %b = nvgpu.mbarrier.create -> {GROUP}
        {body}
        gpu.terminator
      }}
      return
    }}"""


def result(text, **options):
    memory = np.zeros(256, np.int64)
    tw.run(text, memory, **options)
    return memory


def fails(text, message, **options):
    return expect_fault(text, message, np.zeros(256, np.int64), **options)


def when(value, number, *ops, predicate="eq"):
    name = f"%p{next(_names)}"
    test = f"{name} = arith.cmpi {predicate}, {value}, %c{number} : index"
    return "\n".join([test, f"scf.if {name} {{", *ops, "}"])


def in_wave(number, *ops):
    return when("%wave", number, *ops)


def init(number, arrivals):
    return f"nvgpu.mbarrier.init %b[%c{number}], %c{arrivals} : {GROUP}"


def start(*arrivals):
    return when("%t", 0, *map(init, count(), arrivals)) + f"\n{BARRIER}"


def arrive(number, name=None):
    name = name or f"%token{next(_names)}"
    return f"{name} = nvgpu.mbarrier.arrive %b[%c{number}] : {GROUP} -> {TOKEN}"


def wave_arrives(number):
    return when("%lane", 0, arrive(number))


def wait(number, parity="%even"):
    return f"nvgpu.mbarrier.try_wait.parity %b[%c{number}], {parity}, %c1 : {GROUP}"


def meet(number, threads):
    return f"nvvm.barrier id = %n{number} number_of_threads = %n{threads}"


def write(value="%t"):
    return f"memref.store {value}, %s[%lane] : {S}"


def add_up():
    """What the wave finds in %s goes into its own part of %g."""
    x, y, z = (f"%x{next(_names)}" for _ in range(3))
    return f"""{x} = memref.load %s[%lane] : {S}
      {y} = memref.load %g[%t] : {G}
      {z} = arith.addi {x}, {y} : index
      memref.store {z}, %g[%t] : {G}"""


def laps(*ops):
    return "\n".join(
        [
            "scf.for %lap = %c0 to %c3 step %c1 {",
            "%this = arith.index_cast %lap : index to i1",
            "%last = arith.xori %this, %odd : i1",
            *ops,
            "}",
        ]
    )


FULL, EMPTY = 0, 1
ACQUIRE, RELEASE = wait(FULL, "%this"), wave_arrives(EMPTY)
RECLAIM, PUBLISH = wait(EMPTY, "%last"), wave_arrives(FULL)


def ring(producer=2, produce=None, consume=None, arrivals=(1, 2)):
    """One wave hands 0, 1 and 2 to two others through one slot. Each role has a branch."""
    produce = laps(*(produce or [RECLAIM, write("%lap"), PUBLISH]))
    consume = laps(*(consume or [ACQUIRE, add_up(), RELEASE]))
    roles = when("%wave", producer, consume, predicate="ne"), in_wave(producer, produce)
    return kernel(start(*arrivals), *roles)


@pytest.mark.parametrize("producer", [0, 1, 2])
def test_roles_take_turns(producer):
    expected = np.repeat([6 * (wave != producer) for wave in range(3)], 32)
    assert_array_equal(result(ring(producer))[:96], expected)


@pytest.mark.parametrize("producer", [0, 2])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"consume": [ACQUIRE, RELEASE, add_up()]}, "race on workgroup memory"),
        ({"produce": [RECLAIM, PUBLISH, write()]}, "race on workgroup memory"),
        ({"produce": [write(), RECLAIM, PUBLISH]}, "race on workgroup memory"),
        ({"arrivals": (1, 1)}, "mbarrier|race"),
        ({"arrivals": (1, 3)}, "deadlock"),
        ({"produce": [wait(EMPTY, "%this"), write(), PUBLISH]}, "deadlock"),
    ],
)
def test_a_broken_ring_fails_whichever_role_runs_first(producer, change, message):
    with pytest.raises(tw.Error, match=rf"<string>:\d+:\d+: error: .*({message})"):
        result(ring(producer, **change))


def test_a_deadlock_says_what_each_role_waits_for():
    message = fails(ring(arrivals=(1, 3)), "this wait can never end").diagnostic.message
    consumers, producer = message.split("; ")
    assert "waves 0 to 1: waiting in nvgpu.mbarrier.try_wait.parity at line" in consumers
    assert "for phase 1 of mbarrier 0 from nvgpu.mbarrier.create at line" in consumers
    assert producer.startswith("wave 2: waiting")
    assert "phase 0 of mbarrier 1" in producer
    assert "lacks 1 of its 3 arrivals" in producer


def test_order_passes_along_a_chain():
    first, second = in_wave(2, write(), wave_arrives(0)), in_wave(1, wait(0), wave_arrives(1))
    found = result(kernel(start(1, 1), first, second, in_wave(0, wait(1), add_up())))
    assert_array_equal(found[:32], 2 * np.arange(64, 96))


def test_a_wait_for_the_phase_before_orders_nothing():
    """Although the writer has run first here, and the phase has ended."""
    writer = in_wave(0, write(), wave_arrives(0))
    text = kernel(start(2), writer, in_wave(1, wait(0, "%odd"), add_up()))
    fails(text, "this read by wave 1 and the write by wave 0")


def expect(size):
    return when("%t", 0, f"nvgpu.mbarrier.arrive.expect_tx %b[%c0], {size} : {GROUP}")


def arrive_often(times):
    op = f"%k = nvgpu.mbarrier.arrive.nocomplete %b[%c0], %c{times} : {GROUP} -> {TOKEN}"
    return when("%t", 0, op)


# Wave 0 ends two phases, and nothing makes it wait for wave 1 to have seen the first.
TWO_PHASES = wave_arrives(0), wait(0), wave_arrives(0)
MISUSES = [
    ([arrive(0)], "is not initialized"),
    ([when("%t", 0, init(0, 96)), arrive(0)], "may not be initialized yet: no barrier follows"),
    ([start(1), when("%t", 0, init(0, 1))], "is already initialized"),
    ([laps(init(0, 1))], "is already initialized"),
    ([in_wave(0, init(0, 1)), in_wave(1, init(0, 1))], "is already initialized"),
    ([start(0)], "counts from 1 to"),
    ([start(1), wait(2)], "mbarrier 2 in a group of 2"),
    (["%m = arith.constant -1 : index", wait(0).replace("%c0", "%m")], "mbarrier -1 in a group"),
    ([start(16), in_wave(0, arrive(0))], "too many arrivals: phase 0"),
    ([start(2), wave_arrives(0)], "this one by wave"),
    ([start(2), arrive_often(3)], "too many arrivals"),
    ([start(2), arrive_often(2)], "must not end a phase"),
    ([start(1), "%big = arith.constant 1048576 : index", expect("%big")], "expects from 0 to"),
    ([start(1), expect("%c16"), wait(0)], "lacks 0 of its 1 arrivals and 16 bytes"),
    ([start(1), in_wave(1, wait(0))], "waves 0, 2: ended"),
    ([start(1), in_wave(0, *TWO_PHASES), in_wave(1, wait(0))], "may never end"),
    (
        [
            start(1, 1),
            in_wave(1, wave_arrives(1), wait(0, "%odd")),
            in_wave(0, wait(1), wave_arrives(0)),
        ],
        "may never end",
    ),
    ([meet(16, 96)], "from 0 to 15"),
    ([meet(1, 48)], "a positive multiple of 32"),
    ([meet(1, 128)], "32 more threads at barrier 1"),
    ([meet(1, 32)], "more than the 32 threads"),
    ([meet(1, 64)], "more than the 64 threads"),
    ([in_wave(0, meet(1, 64)), in_wave(1, meet(1, 96))], "another number of threads"),
    ([when("%lane", 0, meet(1, 96))], "only some lanes"),
    ([start(1), wait(0, "%odd"), in_wave(0, BARRIER)], "64 more threads at barrier 0"),
    ([meet(1, 96), in_wave(0, BARRIER), BARRIER], "at another gpu.barrier"),
    (["nvvm.bar.warp.sync %n3 : i32"], "the mask is 0x3, but lanes 0xffffffff"),
    (["nvvm.setmaxregister decrease 40"], "only 96 of the 128 threads"),
    ([meet(1, 96), "%r = gpu.all_reduce add %n1 {} : (i32) -> i32"], "wait apart"),
    ([meet(1, 96), f"%m = memref.alloc() : {S}"], "wait apart"),
]


@pytest.mark.parametrize(("body", "message"), MISUSES, ids=[message for _, message in MISUSES])
def test_misuse(body, message):
    before = threading.active_count()
    fails(kernel(*body), message)
    assert threading.active_count() == before


def test_an_mbarrier_from_the_host_is_refused():
    create = f"%b = nvgpu.mbarrier.create -> {GROUP}"
    text = kernel(start(1)).replace(create, "").replace("gpu.launch", f"{create}\ngpu.launch")
    fails(text, "only in the launch that creates it")


def test_all_threads_may_initialize_together():
    found = result(kernel(init(0, 96), in_wave(2, write()), arrive(0), wait(0), add_up()))
    assert_array_equal(found[:96], 2 * np.tile(np.arange(64, 96), 3))


def test_waves_that_wait_apart_may_write_the_same():
    result(kernel(write("%lane"), meet(1, 96)))
    fails(kernel(write("%t"), meet(1, 96)), "write by wave 1 and the write by wave 0")


def test_a_named_barrier_orders_only_its_own_waves():
    def reader(wave):
        pair = when("%wave", 1, meet(1, 64), predicate="ne")
        return kernel(in_wave(0, write()), pair, in_wave(wave, add_up()))

    assert_array_equal(result(reader(2))[64:96], 2 * np.arange(32))
    fails(reader(1), "this read by wave 1 and the write by wave 0")


def test_a_barrier_can_be_used_again():
    exchange = laps(in_wave(2, write("%lap")), meet(1, 96), add_up(), "nvvm.barrier")
    assert_array_equal(
        result(kernel(exchange, when("%lane", 2, "nvvm.bar.warp.sync %n3 : i32", predicate="ult")))[
            :96
        ],
        6,
    )


def test_polling():
    poll = f"""{arrive(0, "%k")}
      scf.while : () -> () {{
        %done = nvgpu.mbarrier.test.wait %b[%c0], %k : {GROUP}, {TOKEN}
        %again = arith.xori %done, %odd : i1
        scf.condition(%again)
      }} do {{ scf.yield }}"""
    found = result(kernel(start(96), in_wave(2, write()), poll, add_up()))
    assert_array_equal(found[:32], 2 * np.arange(64, 96))
    fails(kernel(start(128), poll), "past the limit of 9000 steps", max_steps=9000)


def test_each_barrier_has_eight_bytes():
    get = f"%a{{0}} = nvgpu.mbarrier.get %b[%c{{0}}] : {GROUP} -> i32".format
    text = kernel(get(0), get(1), 'gpu.printf "%d %d ", %a0, %a1 : i32, i32', threads=1)
    first, second, *_ = map(int, printed(text, np.zeros(256, np.int64)).split())
    assert (first % 8, second - first) == (0, 8)


def test_the_warps_of_a_warpgroup_stay_in_lockstep():
    body = start(1), "nvvm.wgmma.fence.aligned", in_wave(0, wait(0)), in_wave(1, wave_arrives(0))
    fails(kernel(*body, threads=128), "waves 1 to 3: in lockstep with wave 0")


def test_ctrl_c_stops_every_wave():
    forever = "scf.while : () -> () { scf.condition(%odd) } do { scf.yield }"
    text, before = kernel(start(1), in_wave(2, forever), wait(0)), set(threading.enumerate())
    fails(text, "past the limit", max_steps=2000)
    main = threading.main_thread().ident
    timer = threading.Timer(0.5, signal.pthread_kill, (main, signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            result(text, max_steps=10**8)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, previous)
    assert set(threading.enumerate()) == before
