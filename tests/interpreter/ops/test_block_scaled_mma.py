"""LLVM's intrinsics for the block-scaled `mma.sync`, on registers that are filled by hand."""

import numpy as np
import pytest

import tilewright as tw
from tilewright.dialects.nvvm import intrinsic_name
from tilewright.formats.dtypes import E2M1, E3M2, E4M3, E8M0
from tilewright.isa.nvidia import blackwell

from support.oracles import run

MXFP4, NVFP4 = blackwell.INSTRUCTIONS[:2]
MIXED = next(r for r in blackwell.INSTRUCTIONS if (r.a.element, r.b.element) == (E2M1, E3M2))


def product(record, selectors=(0, 0, 0, 0), name="main"):
    """Each lane has a row of `%in`: four registers of A, two of B, and one of each's scales."""
    sums, lines = "!llvm.struct<(f32, f32, f32, f32)>", ["%lane = gpu.lane_id"]
    lines += [f"%i{i} = arith.constant {i} : index" for i in range(8)]
    lines += [f"%r{i} = memref.load %in[%lane, %i{i}] : memref<32x8xi32>" for i in range(8)]
    lines += [f"%s{i} = arith.constant {n} : i16" for i, n in enumerate(selectors)]
    types = ", ".join(["i32"] * 6 + ["f32"] * 4 + ["i32", "i16", "i16"] * 2)
    lines += [
        "%c = arith.constant 0.5 : f32",
        f'%d = llvm.call_intrinsic "{intrinsic_name(record)}"(%r0, %r1, %r2, %r3, %r4, %r5,'
        f" %c, %c, %c, %c, %r6, %s0, %s1, %r7, %s2, %s3) : ({types}) -> {sums}",
    ]
    for i in range(4):
        lines += [f"%d{i} = llvm.extractvalue %d[{i}] : {sums}"]
        lines += [f"memref.store %d{i}, %out[%lane, %i{i}] : memref<32x4xf32>"]
    body = "\n".join(lines)
    return f"func.func @{name}(%in: memref<32x8xi32>, %out: memref<32x4xf32>) {{\n{body}\nreturn }}"


def multiplied(record, registers, selectors=(0, 0, 0, 0)):
    out = np.zeros((32, 4), "f4")
    tw.run(product(record, selectors), registers.view("i4"), out)
    return record.layouts["c"].to_matrix(out)


def as_bytes(record, role, matrix):
    """As the PTX manual has it: e2m1 is in the middle of a byte, unless two share one."""
    codes = record.layouts[role].to_lanes(matrix).view("u1")
    if record.shape[2] == 64:
        return codes[:, ::2] | codes[:, 1::2] << 4
    return codes << 2 if matrix.dtype == E2M1 else codes


@pytest.mark.parametrize(
    ("record", "selectors"),
    [
        (MXFP4, (0, 0, 0, 0)),
        (MXFP4, (2, 1, 0, 2)),
        (NVFP4, (0, 0, 0, 0)),
        (NVFP4, (0, 1, 0, 3)),
        (MIXED, (0, 0, 0, 0)),
        (MIXED, (3, 1, 1, 1)),
    ],
)
def test_selectors_pick_among_scales_that_all_differ(record, selectors):
    random, k, scale = np.random.default_rng(0), record.shape[2], record.scale_a.element
    a = random.integers(0, 16, (16, k), "u1").view(E2M1)
    b = random.integers(0, 16 if k == 64 else 64, (k, 8), "u1").view(record.b.element)
    codes = random.integers(*((124, 131) if scale == E8M0 else (40, 70)), (32, 8), "u1")
    registers = np.hstack([as_bytes(record, "a", a), as_bytes(record, "b", b), codes])

    (byte_a, thread_a, byte_b, thread_b), count = selectors, k // record.block
    scales = codes.view(scale).astype("f8")
    pairs = scales[np.arange(32) % 4 // 2 == thread_a, byte_a:][:, :count]
    scale_a = np.vstack([pairs[::2], pairs[1::2]]).repeat(record.block, 1)
    scale_b = scales[thread_b::4, 4 + byte_b :][:, :count].repeat(record.block, 1).T
    expected = (a.astype("f8") * scale_a) @ (b.astype("f8") * scale_b) + 0.5
    actual = multiplied(record, np.ascontiguousarray(registers), selectors)
    np.testing.assert_array_equal(actual, expected.astype("f4"))


@pytest.mark.parametrize(
    ("record", "selectors", "message"),
    [
        (MXFP4, (1, 0, 0, 0), r"byte-id-a is 1, and not one of \[0, 2\]"),
        (NVFP4, (0, 0, 2, 0), r"byte-id-b is 2, and not one of \[0\]"),
        (MIXED, (0, 2, 0, 0), r"thread-id-a is 2, and not one of \[0, 1\]"),
        (MIXED, (0, 0, 0, 4), "thread-id-b is 4"),
    ],
)
def test_a_selector_out_of_range_is_an_error(record, selectors, message):
    with pytest.raises(tw.Error, match=message):
        multiplied(record, np.zeros((32, 32), "u1"), selectors)


@pytest.mark.parametrize(
    ("record", "byte", "value"),
    [(MIXED, 0, 0b1), (MIXED, 16, 0b1000000), (NVFP4, 24, np.array(-1, E4M3).view("u1"))],
)
def test_padding_must_be_zero(record, byte, value):
    registers = np.zeros((32, 32), "u1")
    registers[0, byte] = value
    with pytest.raises(tw.Error, match="padding bits that are not zero"):
        multiplied(record, registers)


def test_each_intrinsic_becomes_its_own_instruction(tmp_path):
    text = "\n".join(product(each, name=f"f{i}") for i, each in enumerate(blackwell.INSTRUCTIONS))
    ptx = tw.compile(text, target="sm_120a").emit("asm")
    for record, kernel in zip(blackwell.INSTRUCTIONS, ptx.split(".entry")[1:], strict=True):
        assert record.name in kernel.split()
    (tmp_path / "all.ptx").write_text(ptx)
    run("ptxas", "-O0", "-arch=sm_120a", tmp_path / "all.ptx", "-o", tmp_path / "all.cubin")
