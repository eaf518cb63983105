"""Contracts into one scalable tile, as machine code under QEMU."""

import re

import numpy as np
import pytest

import tilewright as tw

from support.contracts import DTYPES
from support.qemu import Executable
from support.sme_runs import FUSED, assert_runs_as_interpreted, function

SIZES = {"m": 19, "n": 21, "k": 11}


def matmul(spec, element, total, depth, extend="", masked=False):
    """C += A × B on dynamic memrefs. Their edges are masks, or else are out of bounds."""
    side = 2 if total == "f64" else 4
    maps, steps = spec.split(), {"m": f"[{side}]", "n": f"[{side}]", "k": str(depth)}

    def vector(loops, of):
        return f"vector<{'x'.join(steps[loop] for loop in loops)}x{of}>"

    def within_edges(name, loops, op, result=None):
        if not masked:
            return f"%{name} = {op}" if result else op
        box, mask = ", ".join(f"%{loop}_left" for loop in loops), vector(loops, "i1")
        return (
            f"%{name}_mask = vector.create_mask {box} : {mask}\n{f'%{name} = ' * bool(result)}"
            f"vector.mask %{name}_mask {{ {op} }} : {mask}{f' -> {result}' * bool(result)}"
        )

    def place(name, loops):
        return f"%{name.upper()}[%{loops[0]}, %{loops[1]}]"

    def read(name, loops, of):
        types = f"memref<?x?x{of}>, {vector(loops, of)}"
        padding = 7 if masked else 0  # the contract's mask must keep it out
        op = f"vector.transfer_read {place(name, loops)}, %{name}_pad : {types}"
        constant = f"%{name}_pad = arith.constant {padding}{'.0' * ('f' in of)} : {of}\n"
        return constant + within_edges(name, loops, op, vector(loops, of))

    def factor(name, loops):
        cast = f"arith.{extend} %{name} : {vector(loops, element)} to {vector(loops, total)}"
        return read(name, loops, element) + f"\n%{name}_wide = {cast}" * bool(extend)

    tile, suffix = vector(maps[2], total), "_wide" * bool(extend)
    listed = ", ".join(f"affine_map<(m, n, k) -> ({', '.join(each)})>" for each in maps)
    factors = ", ".join(vector(each, total if extend else element) for each in maps[:2])
    contract = f"""vector.contract {{indexing_maps = [{listed}],
        iterator_types = ["parallel", "parallel", "reduction"]}} %a{suffix}, %b{suffix}, %t
        : {factors} into {tile}"""
    write = f"vector.transfer_write %sum, {place('c', maps[2])} : {tile}, memref<?x?x{total}>"
    return f"""
    func.func @main(%A: memref<?x?x{element}>, %B: memref<?x?x{element}>,
                    %C: memref<?x?x{total}>) {{
      {" ".join(f"%{loop}_end = arith.constant {size} : index" for loop, size in SIZES.items())}
      %c0 = arith.constant 0 : index
      %depth = arith.constant {depth} : index
      %side = arm_sme.streaming_vl <{"double" if total == "f64" else "word"}>
      scf.for %m = %c0 to %m_end step %side {{
        scf.for %n = %c0 to %n_end step %side {{
          %m_left = arith.subi %m_end, %m : index
          %n_left = arith.subi %n_end, %n : index
          {read("c", maps[2], total)}
          %sum = scf.for %k = %c0 to %k_end step %depth iter_args(%t = %c) -> {tile} {{
            %k_left = arith.subi %k_end, %k : index
            {factor("a", maps[0])}
            {factor("b", maps[1])}
            {within_edges("d", "mnk", contract, tile)}
            scf.yield %d : {tile}
          }}
          {within_edges("out", maps[2], write)}
        }}
      }}
      return
    }}"""


def test_factors_that_are_arguments():
    maps = ", ".join(f"affine_map<(m, n, k) -> ({each})>" for each in ("k, m", "k, n", "m, n"))
    factor = "vector<4x[4]xi8>"
    text = function(
        f"(%a: {factor}, %b: {factor}, %t: !words) -> !words",
        f"""%r = vector.contract {{indexing_maps = [{maps}],
            iterator_types = ["parallel", "parallel", "reduction"]}} %a, %b, %t
            : {factor}, {factor} into !words
        return %r : !words""",
    )
    assert tw.compile(text, target="sme").emit("mlir", stage=FUSED).count("smopa_4way") == 1
    assert_runs_as_interpreted(text, vscales=[2])


CASES = {
    "f32": ("mk kn mn", "f32", "f32", 1, "", True, "fmopa s"),
    "f64": ("km kn mn", "f64", "f64", 2, "", False, "fmopa d"),
    "f16": ("mk kn mn", "f16", "f32", 2, "extf", True, "fmopa h"),
    "bf16": ("km nk nm", "bf16", "f32", 4, "", False, "bfmopa h"),
    "i8": ("nk km mn", "i8", "i32", 4, "", True, "smopa b"),
    "u8": ("km kn mn", "i8", "i32", 5, "extui", False, "umopa b"),
}


@pytest.mark.first_tier("f16")
@pytest.mark.parametrize("name", CASES)
def test_a_matmul_by_tiles(name):
    *spelling, instruction = CASES[name]
    (spec, element, total, _, extend, _), rng = spelling, np.random.default_rng(0)
    program = tw.compile(matmul(*spelling), target="sme")
    found = re.findall(r"(\w+mopa)\s.*z\d+\.(\w)$", program.emit("asm"), re.M)
    assert set(found) == {tuple(instruction.split())}

    a, b, c = (
        rng.integers(-9, 9, [*map(SIZES.get, loops)]).astype(DTYPES[type])
        for loops, type in zip(spec.split(), (element, element, total), strict=True)
    )
    factors = (np.float64(x.view(np.uint8) if extend == "extui" else x) for x in (a, b))
    expected = c + np.einsum("{},{}->{}".format(*spec.split()), *factors)
    executable = Executable(program.emit("obj"), entry="main")
    for bits in 128, 512, 2048:
        executable(a, *a.shape, b, *b.shape, result := c.copy(), *c.shape, vector_bits=bits)
        np.testing.assert_array_equal(result, expected)
