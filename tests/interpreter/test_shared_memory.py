"""Races and bank conflicts: each fires, and goes away when the kernel is fixed."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tilewright as tw
from tilewright.api.run import entry_function
from tilewright.interpreter.calling import call_function
from tilewright.interpreter.core import banks
from tilewright.interpreter.core.faults import RunError
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.ir.parsing import parse

from support.checking import expect, mutated
from support.running import expect_fault

S, G = "memref<2048xi32, 3>", "memref<2048xi32>"
BARRIER = "gpu.barrier"
MFMA = """%h = arith.constant dense<0.0> : vector<4xf16>
    %z = arith.constant dense<0.0> : vector<4xf32>
    %d = amdgpu.mfma 16x16x16 %h * %h + %z blgp = none : vector<4xf16>, vector<4xf16>, vector<4xf32>
"""


def kernel(*body, threads=64, blocks=1):
    """%s starts as a copy of 0, 1, 2..., which %g keeps. %v is the thread's number."""
    body = "\n".join(body)
    return f"""memref.global @g : {G} = dense<{list(range(2048))}>
    func.func @main() -> {G} {{
      %c1 = arith.constant 1 : index
      %threads = arith.constant {threads} : index
      %blocks = arith.constant {blocks} : index
      %g = memref.get_global @g : {G}
      gpu.launch blocks(%bx, %by, %bz) in (%gx = %blocks, %gy = %c1, %gz = %c1)
          threads(%t, %ty, %tz) in (%sx = %threads, %sy = %c1, %sz = %c1) workgroup(%s : {S}) {{
        %v = arith.index_cast %t : index to i32
        memref.copy %g, %s : {G} to {S}
        gpu.barrier
        {body}
        gpu.terminator
      }}
      return %g : {G}
    }}"""


def region(*ops):
    """Keeps their names to themselves."""
    return "scf.execute_region {\n" + "\n".join(ops) + "\nscf.yield }"


def at(index):
    return f"%i = affine.apply affine_map<(t) -> ({index})>(%t)"


def read(index):
    """Into the thread's place in %g."""
    return region(at(index), f"%x = memref.load %s[%i] : {S}", f"memref.store %x, %g[%t] : {G}")


def write(index, value="%v"):
    return region(at(index), f"memref.store {value}, %s[%i] : {S}")


def add(index):
    return region(at(index), f"%x = memref.atomic_rmw addi %v, %s[%i] : (i32, {S}) -> i32")


def copy(index, count=4):
    source = "%j = affine.apply affine_map<(t) -> (t * 4 + 1024)>(%t)"
    return region(
        at(index), source, f"%x = nvgpu.device_async_copy %g[%j], %s[%i], {count} : {G} to {S}"
    )


def wait(unfinished=0):
    """Closes a group first."""
    options = f"{{numGroups = {unfinished} : i32}}"
    return region("%x = nvgpu.device_async_create_group", f"nvgpu.device_async_wait %x {options}")


def in_first_wave(*ops):
    limit = "%w = arith.constant 32 : index"
    return region(limit, "%p = arith.cmpi ult, %t, %w : index", "scf.if %p {", *ops, "}")


def store_matrix(index):
    """256 elements, from each wave as a whole."""
    type = '!gpu.mma_matrix<16x16xi32, "COp">'
    return region(
        at(index),
        "%k = arith.constant 7 : i32",
        f"%x = gpu.subgroup_mma_constant_matrix %k : {type}",
        f"gpu.subgroup_mma_store_matrix %x, %s[%i] {{leadDimension = 16 : index}} : {type}, {S}",
    )


OTHER_WAVE = "(t + 32) mod 64"
RACES = {
    "this read by wave 0 and the write by wave 1": (write("t"), read(OTHER_WAVE)),
    "this write by wave 0 and the read by wave 1": (read("t"), write(OTHER_WAVE)),
    "this write by wave 0 and the write by wave 1": (write("t"), write(OTHER_WAVE)),
    "this write by wave 0 and the read by wave 1,": (read("0"), in_first_wave(write("t"))),
    "this read by wave 1 and the write by wave 0": (in_first_wave(write("t")), read("0")),
    "this read by wave 0 and the atomic update by wave 1": (add("0"), read("0")),
    "this write by wave 0 and the read by wave 1, ": (read(f"{OTHER_WAVE} * 4"), copy("t * 4")),
    "the write by wave 1, in gpu.subgroup_mma": (store_matrix("t floordiv 32 * 256"), read("256")),
    "the write by wave 1, in nvgpu": (copy("t * 4") + BARRIER + "\n" + wait(), read("255")),
}


@pytest.mark.parametrize("message", RACES)
def test_a_race_is_an_error_that_a_barrier_mends(message):
    first, second = RACES[message]
    error = expect_fault(kernel(first, second), message)
    assert " at line " in error.diagnostic.message
    tw.run(kernel(first, BARRIER, second, blocks=2))


def test_waves_that_write_together_must_write_the_same():
    expect_fault(kernel(write("t mod 32")), "write by wave 0 and the write by wave 1")
    tw.run(kernel("%k = arith.constant 7 : i32", write("t mod 32", "%k")))


def test_what_is_no_race():
    tw.run(kernel(read("0"), read("1"), write("t + 2"), read("t + 2")))
    assert tw.run(kernel(add("0"), add("0"), BARRIER, read("0")))[0] == 2 * sum(range(64))
    assert_array_equal(tw.run(kernel(write("31 - t"), read("t"), threads=32))[:3], [31, 30, 29])


def test_an_argument_may_be_in_workgroup_memory():
    memory = np.arange(4, dtype=np.int32)[::-1]  # which is copied in before any op has run
    type = "memref<4xi32, 3>"
    assert tw.run(f"func.func @main(%s: {type}) -> {type} {{ return %s : {type} }}", memory)[0] == 3


def test_waves_of_64_lanes_meet_at_an_lds_barrier():
    tw.run(kernel(MFMA, write("t"), read(OTHER_WAVE)))
    across = write("t"), read("127 - t")
    expect_fault(kernel(MFMA, *across, threads=128), "read by wave 0 and the write by wave 1")
    tw.run(kernel(MFMA, "\namdgpu.lds_barrier\n".join(across), threads=128))


@pytest.mark.parametrize("use", [read("t * 4"), write("t * 4 + 3"), copy("t * 4")])
def test_the_target_of_a_copy_is_not_reached_before_its_wait(use):
    for between in BARRIER, wait(1), in_first_wave(wait()):
        expect_fault(kernel(copy("t * 4"), between, use), "a copy in flight, from nvgpu.device")
    tw.run(kernel(copy("t * 4"), wait(), use))


def test_groups_arrive_in_order():
    stages = copy("t * 4"), wait(9), copy("t * 4 + 256"), wait(1), BARRIER
    assert_array_equal(tw.run(kernel(*stages, read("255 - t")))[:2], [1279, 1278])
    expect_fault(kernel(*stages, read("256")), "a copy in flight")


def test_the_checker_shows_the_race_that_a_lost_barrier_leaves():
    before = kernel(write("t"), BARRIER + " // needed", read(OTHER_WAVE))
    expect("differs", before, mutated(before, BARRIER + " // needed", ""), "race on workgroup")


def conflicts(*body):
    m = Machine(Options(check_accesses=True))
    call_function(m, entry_function(parse(kernel(*body)), "main"), [])
    return banks.reports(m)


def vector_load(count, stride):
    return region(at(f"t * {stride}"), f"%x = vector.load %s[%i] : {S}, vector<{count}xi32>")


def ldmatrix(index, tiles=4):
    options = f"{{numTiles = {tiles} : i32, transpose = false}}"
    return region(at(index), f"%x = nvgpu.ldmatrix %s[%i] {options} : {S} -> vector<{tiles}x1xi32>")


@pytest.mark.parametrize(
    "access, turns",
    [
        *((read(f"t * {stride}"), turns) for stride, turns in [(1, 1), (2, 2), (3, 1), (32, 32)]),
        (read("t floordiv 16 * 32"), 2),  # lanes that share a word share a turn
        (read("t floordiv 2"), 1),
        (in_first_wave(write("t * 4")), 4),
        *((vector_load(2, stride), turns) for stride, turns in [(2, 1), (4, 2), (6, 1)]),
        *((vector_load(4, stride), turns) for stride, turns in [(4, 1), (8, 2), (20, 1), (32, 8)]),
        (vector_load(8, 8), 2),  # two instructions
        (ldmatrix("t mod 16 * 32 + t floordiv 16 * 4"), 8),
        (ldmatrix("t mod 16 * 36 + t floordiv 16 * 4"), 1),
        (ldmatrix("t mod 32 * 16", 1), 4),
        (copy("t * 4"), 1),
        (copy("t * 16"), 4),
        (copy("t * 2", 1), 2),
    ],
    ids=lambda each: str(each).split("->")[-1].split("\n")[0],
)
def test_bank_conflicts(access, turns):
    found = conflicts(access)
    assert len(found) == (turns > 1)
    for report in found:
        assert f"has a {turns}-way bank conflict" in report.message
        assert "%s[%i]" in str(report)


@pytest.mark.parametrize("access", [ldmatrix("t * 10"), copy("t * 4 + 2")])
def test_misalignment_is_an_error_only_when_accesses_are_checked(access):
    tw.run(kernel(access))
    with pytest.raises(RunError, match="not aligned to 16 bytes"):
        conflicts(access)
