"""What a buffer resource does at its end, as `AMDGPU.td` describes it."""

import numpy as np
import pytest

import tilewright as tw

from support.running import expect_fault

FAT = "memref<2x3xf16, #amdgpu.address_space<fat_raw_buffer>>"


def numbers(dtype=np.float32):
    return np.arange(1, 7, dtype=dtype).reshape(2, 3)


def load(type="f32", options="", offset=""):
    return f"""func.func @main(%m: memref<2x3xf32>, %i: i32, %j: i32) -> {type} {{
      %r = amdgpu.raw_buffer_load {{{options}}} %m[%i, %j] {offset}
        : memref<2x3xf32>, i32, i32 -> {type}
      return %r : {type} }}"""


@pytest.mark.parametrize(
    ("text", "at", "expected"),
    [
        (load(), (1, 2), 6),
        (load(), (0, 4), 5),  # only the whole offset is checked
        (load(), (1, 3), 0),
        (load(), (0, -1), 0),
        (load(options="indexOffset = 2 : i32"), (1, 0), 6),
        (load(offset="sgprOffset %i"), (1, 0), 5),
        (load("vector<2xf32>"), (0, 2), [3, 4]),
        (load("vector<2xf32>"), (2, 0), [0, 0]),
    ],
    ids=range(8),
)
def test_a_load(text, at, expected):
    assert np.asarray(tw.run(text, numbers(), *at)).tolist() == expected


@pytest.mark.parametrize(
    ("text", "at", "message"),
    [
        (load("vector<2xf32>"), (1, 2), "partly out of bounds"),
        (load(options="boundsCheck = false"), (1, 3), "without boundsCheck"),
        (load(offset="sgprOffset %i"), (1, 2), "whether sgprOffset counts"),
        (load(), (0, 2**30), "32 bits"),
    ],
    ids=range(4),
)
def test_what_depends_on_the_chip_is_undefined(text, at, message):
    expect_fault(text, message, numbers(), *at)


@pytest.mark.parametrize(
    ("op", "last"), [("store", 9), ("atomic_fadd", 15), ("atomic_fmax", 9)], ids=str
)
def test_a_write_past_the_end_does_nothing(op, last):
    text = f"""func.func @main(%m: memref<2x3xf32>, %i: i32, %j: i32, %v: f32) {{
      amdgpu.raw_buffer_{op} %v -> %m[%i, %j] : f32 -> memref<2x3xf32>, i32, i32
      return }}"""
    memory = numbers()
    for column in 2, 3:
        tw.run(text, memory, 1, column, 9.0)
    assert memory.ravel().tolist() == [1, 2, 3, 4, 5, last]


@pytest.mark.parametrize(
    ("valid", "expected"), [(12, [4, 5, 0, 0]), (8, [0, 0, 0, 0]), (10, [4, 5, 0, 0])]
)
def test_a_fat_pointer_checks_each_word(valid, expected):
    text = f"""func.func @main(%m: memref<2x3xf16>, %n: i64) -> vector<4xf16> {{
      %f = amdgpu.fat_raw_buffer_cast %m validBytes(%n) : memref<2x3xf16> to {FAT}
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = vector.load %f[%c1, %c0] : {FAT}, vector<4xf16>
      return %r : vector<4xf16> }}"""
    assert tw.run(text, numbers(np.float16), valid).tolist() == expected
