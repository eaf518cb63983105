"""Holding users' IR, compiled for SME and run under QEMU, against the interpreter."""

import re

import numpy as np
from xdsl.dialects.builtin import MemRefType, VectorType

import tilewright as tw
from tilewright.dialects.vector import dims_of
from tilewright.ir import types

from support.ir import read
from support.qemu import Executable

VSCALES = 1, 4, 16  # 128, 512 and 2048 bits
FUSED = "arm-sme-outer-product-fusion"
LAST = "expand-float-extensions"

_ALIASES = {
    "tile": "vector<[4]x[4]xf32>",
    "row": "vector<[4]xf32>",
    "mask": "vector<[4]x[4]xi1>",
    "lanes": "vector<[4]xi1>",
    "words": "vector<[4]x[4]xi32>",
    "bytes": "vector<[16]x[16]xi8>",
    "halves": "vector<[8]x[8]xf16>",
    "doubles": "vector<[2]x[2]xf64>",
    "matrix": "memref<70x67xf32>",
}


def function(signature, body):
    """`@f`, with short names for types, and with %c0, %c1 and so on defined."""
    numbers = sorted(set(re.findall(r"%c(\d+)\b", body)))
    constants = "".join(f"%c{n} = arith.constant {n} : index\n" for n in numbers)
    return spelled(f"func.func @f{signature} {{\n{constants}{body}\n}}\n")


def spelled(text):
    return re.sub(r"!(\w+)", lambda alias: _ALIASES[alias[1]], text)


def _random(type, vscale, rng, specials):
    element = types.element_of(type)
    shape = [dim.size * vscale**dim.scalable for dim in dims_of(type)] or types.shape_of(type)
    if types.bits_of(element) == 1:
        return rng.random(shape) < 0.6
    if types.is_integer(element):
        size = types.bits_of(element) // 8
        return rng.integers(0, 256, (*shape, size), np.uint8).view(f"i{size}")[..., 0].copy()
    values = rng.standard_normal(shape) * 2.0 ** rng.integers(-6, 6, shape)
    odd = rng.choice([0.0, -0.0, np.inf, -np.inf, np.nan, 3e-39, 1e-7, 65504], shape)
    return np.where(rng.random(shape) < specials, odd, values).astype(types.FLOAT_DTYPES[element])


def assert_runs_as_interpreted(
    text, *numbers, target="sme", stages=(None, LAST), vscales=VSCALES, specials=0.0
):
    """Bit for bit, at each of these stages. Gives the executable.

    Vectors and memrefs are random, and `specials` is the fraction of zeros, infinities and the like
    among floats. Each of `numbers` holds the other arguments for one run.
    """
    program = tw.compile(text, target=target)
    executable = Executable(program.emit("obj"), entry="f")
    references = [program.emit("mlir", stage=stage) for stage in stages]
    type = next(op for op in read(text).ops if op.sym_name.data == "f").function_type
    rng = np.random.default_rng(0)
    for vscale in vscales:
        for given in map(iter, numbers or [()]):
            inputs = [
                _random(t, vscale, rng, specials)
                if isinstance(t, VectorType | MemRefType)
                else next(given)
                for t in type.inputs
            ]
            native, results = _copies(inputs), [_random(t, vscale, rng, 0) for t in type.outputs]
            executable(*native, *results, vector_bits=128 * vscale)
            # The last stages loop over slices, which is slow to interpret for long vectors.
            for reference in references[: 1 if vscale > 2 else None]:
                interpreted = _copies(inputs)
                wanted = tw.run(reference, *interpreted, entry="f", vscale=vscale)
                wanted = [wanted] if len(results) == 1 else wanted or []
                for got, want in zip([*native, *results], [*interpreted, *wanted], strict=True):
                    np.testing.assert_array_equal(_bits(got), _bits(want), f"at vscale {vscale}")
    return executable


def _copies(values):
    return [each.copy() if isinstance(each, np.ndarray) else each for each in values]


def _bits(value):
    array = np.asarray(value)
    return array.view(f"u{array.itemsize}")
