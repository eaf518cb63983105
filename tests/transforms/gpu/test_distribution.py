"""Distributing contracts across lanes, against the same IR run by one thread."""

import re

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerAttr, i32

import tilewright as tw
from tilewright.formats.dtypes import E4M3, E8M0
from tilewright.ir import types
from tilewright.ir.parsing import parse
from tilewright.ir.printing import to_text
from tilewright.isa.amd import matrix_cores as amd
from tilewright.transforms.catalog import create_pass
from tilewright.transforms.gpu.distribution.contracts import distribute_contracts
from tilewright.transforms.gpu.distribution.unit import MatrixUnit
from tilewright.transforms.nvidia.mma_sync import tensor_cores
from tilewright.transforms.rewrite import ignore_remark


def mfma(b, instruction, x, y, total, *scales):
    sizes = dict(zip("mnk", (IntegerAttr(size, i32) for size in instruction.shape), strict=True))
    if not scales:
        return b.value("amdgpu.mfma", [x, y, total], total.type, **sizes)
    zero = b.zeros(types.from_dtype(E8M0), 1)
    registers = [b.stack([scale, *[b.extract(zero, 0)] * 3]) for scale in scales]
    first = {f"scalesIdx{side}": IntegerAttr(0, i32) for side in "AB"}
    return b.value("amdgpu.scaled_mfma", [x, y, total, *registers], total.type, **sizes, **first)


def distribute(text):
    module = parse(text)
    distribute_contracts(MatrixUnit(amd.MFMA, mfma)).run(module, ignore_remark)
    return to_text(module)


def read(name, shape):
    zeros = ", ".join(["%c0"] * shape.count("x"))
    bounds = ", ".join(["true"] * shape.count("x"))
    return f"""
    %{name}_pad = ub.poison : {shape.split("x")[-1]}
    %{name} = vector.transfer_read %{name.upper()}[{zeros}], %{name}_pad {{in_bounds = [{bounds}]}}
        : memref<{shape}>, vector<{shape}>"""


def contract(maps, operands, types, kind="add"):
    indexing = ", ".join(f"affine_map<(m, n, k) -> ({', '.join(each)})>" for each in maps.split())
    return f"""vector.contract {{indexing_maps = [{indexing}], kind = #vector.kind<{kind}>,
        iterator_types = ["parallel", "parallel", "reduction"]}} {operands} : {types}"""


def plain(maps="mk nk mn", sizes=(32, 16, 32), element="f16", kind="add", last=""):
    """A loop that adds a product to C twice, and then squares the sums."""
    a, b, c = ("x".join(str(sizes["mnk".index(d)]) for d in each) for each in maps.split())
    a, b, c = f"{a}x{element}", f"{b}x{element}", f"{c}xf32"
    signature = f"vector<{a}>, vector<{b}> into vector<{c}>"
    return f"""
    func.func @main(%A: memref<{a}>, %B: memref<{b}>, %C: memref<{c}>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      {read("a", a)} {read("b", b)} {read("c", c)}
      %sum = scf.for %i = %c0 to %c2 step %c1 iter_args(%t = %c) -> vector<{c}> {{
        %d = {contract(maps, "%a, %b, %t", signature, kind)}
        scf.yield %d : vector<{c}>
      }}
      %square = arith.mulf %sum, %sum : vector<{c}>
      vector.transfer_write %square, %C[%c0, %c0] {{in_bounds = [true, true]}}
        : vector<{c}>, memref<{c}>
      {last}
      return
    }}"""


def small(*shape, dtype):
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("maps", ["mk nk mn", "mk kn mn", "km kn nm", "nk mk mn"])
def test_operands_may_lie_either_way(maps):
    size = {"m": 32, "n": 16, "k": 48}
    text = plain(maps, tuple(size.values()))
    a, b, c = (small(*map(size.get, each), dtype="f2") for each in maps.split())
    c = c.astype("f4")
    expected = (c + 2 * np.einsum("{},{}->{}".format(*maps.split()), a, b)) ** 2
    after = distribute(text)
    assert after.count("amdgpu.mfma") == 6
    tw.run(after, a, b, c)
    np.testing.assert_array_equal(c, expected)


@pytest.mark.parametrize(
    ("maps", "transposed"), [("mk nk mn", 0), ("mk kn mn", 1), ("km kn mn", 3)]
)
def test_ldmatrix_loads_shared_memory_either_way(maps, transposed):
    size = {"m": 32, "n": 16, "k": 16}
    module = parse(re.sub(r"(memref<\w+f16)>", r"\1, 3>", plain(maps, tuple(size.values()))))
    distribute_contracts(tensor_cores("sm_80")).run(module, ignore_remark)
    after = to_text(module)
    assert (after.count("nvgpu.ldmatrix"), after.count("transpose = true")) == (3, transposed)

    a, b = (small(*map(size.get, each), dtype="f2") for each in maps.split()[:2])
    c = small(32, 16, dtype="f4")
    expected = (c + 2 * np.einsum("{},{}->{}".format(*maps.split()), a, b)) ** 2
    tw.run(after, a, b, c)
    np.testing.assert_array_equal(c, expected)


def scaled(name, element, block):
    """64 rows of 128 elements. The scales of four rows, 16 apart, lie side by side."""
    blocks, scale = 128 // block, "f8E8M0FNU"
    return f"""
    {read(name, f"64x128x{element}")} {read(f"{name}s", f"{blocks}x16x4x{scale}")}
    %{name}0 = arith.extf %{name} : vector<64x128x{element}> to vector<64x128xf32>
    %{name}1 = arith.extf %{name}s : vector<{blocks}x16x4x{scale}> to vector<{blocks}x16x4xf32>
    %{name}2 = vector.broadcast %{name}1
        : vector<{blocks}x16x4xf32> to vector<{block}x{blocks}x16x4xf32>
    %{name}3 = vector.transpose %{name}2, [3, 2, 1, 0]
        : vector<{block}x{blocks}x16x4xf32> to vector<4x16x{blocks}x{block}xf32>
    %{name}4 = vector.shape_cast %{name}3 : vector<4x16x{blocks}x{block}xf32> to vector<64x128xf32>
    %{name}5 = arith.mulf %{name}0, %{name}4 : vector<64x128xf32>"""


def block_scaled(block=32):
    scales = f"memref<{128 // block}x16x4xf8E8M0FNU>"
    signature = "vector<64x128xf32>, vector<64x128xf32> into vector<64x64xf32>"
    return f"""
    func.func @main(%A: memref<64x128xf8E4M3FN>, %AS: {scales},
                    %B: memref<64x128xf8E4M3FN>, %BS: {scales}, %C: memref<64x64xf32>) {{
      %c0 = arith.constant 0 : index
      %zero = arith.constant dense<0.0> : vector<64x64xf32>
      {scaled("a", "f8E4M3FN", block)} {scaled("b", "f8E4M3FN", block)}
      %d = {contract("mk nk mn", "%a5, %b5, %zero", signature)}
      vector.transfer_write %d, %C[%c0, %c0] {{in_bounds = [true, true]}}
        : vector<64x64xf32>, memref<64x64xf32>
      return
    }}"""


def test_scales_go_to_the_instruction_four_to_a_register():
    unit = MatrixUnit([each for each in amd.MFMA if each.block], mfma)
    module = parse(block_scaled())
    for each in distribute_contracts(unit), create_pass("canonicalize"):
        each.run(module, ignore_remark)
    after = to_text(module)
    assert after.count("amdgpu.scaled_mfma") == 16
    assert "arith.mulf" not in after
    assert all(f"[{byte}] *" in after for byte in range(4))

    a, b = small(2, 64, 128, dtype=E4M3)
    a_scales, b_scales = (2.0 ** small(2, 4, 16, 4, dtype="f4")).astype(E8M0)
    expected, found = np.zeros((2, 64, 64), "f4")
    tw.run(block_scaled(), a, a_scales, b, b_scales, expected)
    tw.run(after, a, a_scales, b, b_scales, found)
    assert expected.any()
    np.testing.assert_array_equal(found, expected)


def test_a_scale_must_cover_the_instructions_block():
    unit = MatrixUnit([each for each in amd.MFMA if each.block], mfma)
    with pytest.raises(tw.Error, match="its blocks of scales"):
        distribute_contracts(unit).run(parse(block_scaled(16)), ignore_remark)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (plain(kind="maximumf"), "does not add them"),
        (plain(element="f8E3M4"), "no instruction multiplies f8E3M4"),
        (plain(last="vector.print %sum : vector<32x16xf32>"), "needs sums whole"),
    ],
    ids=["kind", "type", "user"],
)
def test_what_cannot_be_distributed_is_an_error(text, reason):
    with pytest.raises(tw.Error, match=reason):
        distribute(text)
