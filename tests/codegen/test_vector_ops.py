"""Each of the vector dialect's own test cases gives what the interpreter gives, or is refused."""

# ruff: noqa: E501

import re
from contextlib import suppress

import numpy as np
from xdsl.dialects.builtin import FunctionType, MemRefType, StringAttr

import tilewright as tw
from tilewright.interpreter.core.faults import RunError
from tilewright.interpreter.core.kinds import kind_of
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import is_row_major
from tilewright.ir.parsing import parse
from tilewright.ir.printing import to_text

from support.native import Compiled
from support.vector_cases import in_function, lines

MORE = (
    """
%0 = vector.transpose %v5x3x7xi8, [2, 0, 1] : vector<5x3x7xi8> to vector<7x5x3xi8>
%0 = vector.transpose %v3x5xi4, [1, 0] : vector<3x5xi4> to vector<5x3xi4>
%0 = vector.transpose %v8x4xi1, [1, 0] : vector<8x4xi1> to vector<4x8xi1>
%0 = vector.transpose %v4x8xf8E8M0FNU, [1, 0] : vector<4x8xf8E8M0FNU> to vector<8x4xf8E8M0FNU>
%0 = vector.shape_cast %v2x3x4xf16 : vector<2x3x4xf16> to vector<4x6xf16>
%0 = vector.extract %v3x4x2xi32[%i, 1] : vector<2xi32> from vector<3x4x2xi32>
%0 = vector.extract %v3x4x3xi1[1, %i, %i] : i1 from vector<3x4x3xi1>
%0 = vector.insert %v4x2xf32, %v3x4x2xf32[%i] : vector<4x2xf32> into vector<3x4x2xf32>
%0 = vector.insert %bf16, %v3x4xbf16[%i, %i] : bf16 into vector<3x4xbf16>
%0 = vector.load %m8x8xf32[%i, %i] : memref<8x8xf32>, vector<2x1xf32> %1 = vector.extract %0[1] : f32 from vector<2x1xf32>
%0 = vector.shape_cast %v20x5xi4 : vector<20x5xi4> to vector<2x2x25xi4>
%0 = arith.remf %v2x3xf32, %v2x3xf32 : vector<2x3xf32>
%0 = vector.create_mask %i, %index, %i : vector<3x2x4xi1>
%0 = vector.load %m8x8xi4[%i, %i] : memref<8x8xi4>, vector<2x3xi4>
vector.store %v3xi1, %m8xi1[%i] : memref<8xi1>, vector<3xi1>
%0 = vector.transfer_read %m4x5xi24[%i, %i], %i24 : memref<4x5xi24>, vector<3x4xi24>
%0 = vector.transfer_read %m4x5xf32[%i, %i], %f32, %v3x4xi1 {permutation_map = #swap} : memref<4x5xf32>, vector<4x3xf32>
%0 = vector.transfer_read %m4x5xf32[%i, %i], %f32, %v4xi1 {permutation_map = #repeat} : memref<4x5xf32>, vector<2x4xf32>
%0 = vector.mask %v3x4xi1, %v3x4xf32 { vector.transfer_read %m4x5xf32[%i, %i], %f32 : memref<4x5xf32>, vector<3x4xf32> } : vector<3x4xi1> -> vector<3x4xf32>
vector.mask %v3x4xi1 { vector.transfer_write %v3x4xf32, %m4x5xf32[%i, %i] : vector<3x4xf32>, memref<4x5xf32> } : vector<3x4xi1>
%0 = vector.mask %v2x4x3xi1 { vector.contract #matmul %v2x3xf32, %v3x4xf32, %v2x4xf32 : vector<2x3xf32>, vector<3x4xf32> into vector<2x4xf32> } : vector<2x4x3xi1> -> vector<2x4xf32>
%0 = vector.contract #matmul %v2x3xi8, %v3x4xi8, %v2x4xi32 : vector<2x3xi8>, vector<3x4xi8> into vector<2x4xi32>
%0 = vector.contract #matmul %v2x3xbf16, %v3x4xbf16, %v2x4xbf16 : vector<2x3xbf16>, vector<3x4xbf16> into vector<2x4xbf16>
%0 = vector.contract #matmul %v26x26xf32, %v26x26xf32, %v26x26xf32 : vector<26x26xf32>, vector<26x26xf32> into vector<26x26xf32>
%0:2 = vector.scan <mul>, %v3x4xi32, %v3xi32 {inclusive = false, reduction_dim = 1} : vector<3x4xi32>, vector<3xi32>
%0:2 = vector.scan <maxnumf>, %v3x4xf16, %v4xf16 {inclusive = true, reduction_dim = 0} : vector<3x4xf16>, vector<4xf16>
""".strip().splitlines()
    + [
        f"%0 = vector.mask %v2xi1 {{ vector.reduction <{kind}>, %v2x{type} : vector<2x{type}> into {type} }}"
        f" : vector<2xi1> -> {type}"
        for type, kinds in {
            "i8": "add mul minui minsi maxui maxsi and or xor",
            "f32": "add mul minnumf maxnumf minimumf maximumf",
        }.items()
        for kind in kinds.split()
    ]
)


def returning_all(line, name):
    """The line as a function that returns its numbers and vectors. None if it takes odd memrefs."""
    (function,) = parse(in_function(line), allow_unregistered=True).ops
    *ops, end = function.body.block.ops
    end.operands = [r for op in ops for r in op.results if not isinstance(r.type, MemRefType)]
    inputs = function.function_type.inputs.data
    function.function_type = FunctionType.from_lists(inputs, end.operand_types)
    function.sym_name = StringAttr(name)
    is_plain = all(is_row_major(type) for type in inputs if isinstance(type, MemRefType))
    return to_text(function.parent_op()) if is_plain and "vector.print" not in line else None


def small_numbers(rng, type):
    """Sums of these are exact, and as indices they are mostly in bounds."""
    shape = [9 if size < 0 else size for size in types.shape_of(type)]
    shape += types.shape_of(types.element_of(type))
    kind = kind_of(type)
    return rng.integers("E8M0" in str(type), 2 if kind.bits == 1 else 3, shape).astype(kind.dtype)


def assert_called_as_interpreted(text, name, arrays):
    expected = tw.run(text, *arrays, entry=name)  # first, since it stops at a wild access
    np.testing.assert_array_equal(tw.compile(text)(*arrays), expected, text)


def compare(cases):
    """Gives the reason for each refusal, and the lines that the interpreter never finished."""
    rng, bodies, refusals = np.random.default_rng(0), {}, []
    for index, line in enumerate(cases):
        if text := returning_all(line, f"f{index}"):
            try:
                tw.compile(text).emit("llvm")
                bodies[f"f{index}"] = line, text.strip().partition("\n")[2].removesuffix("}")
            except IRError as error:
                refusals.append(error.diagnostic.message)
    compiled, unfinished = Compiled("\n".join(body for _, body in bodies.values())), []
    for name, (line, body) in bodies.items():
        finished = False
        for _ in range(6):
            inputs = compiled.functions[name].function_type.inputs
            with suppress(RunError):
                arrays = [small_numbers(rng, type) for type in inputs]
                if "tensor" in line:
                    assert_called_as_interpreted(body, name, arrays)
                else:
                    compiled.assert_as_interpreted(name, *arrays)
                finished = True
        unfinished += [] if finished else [line]
    return refusals, unfinished


def test_cases_of_the_dialect():
    refusals, unfinished = compare(lines("valid.txt"))
    reasons = "is scalable|vector.vscale|not the tensor that it writes|reinterprets the memref"
    assert all(re.search(reasons, each) for each in refusals)
    assert all("-1" in line for line in unfinished), "only poison is undefined for every input"


def test_odd_types_masks_and_dynamic_positions():
    assert compare(MORE) == ([], [])
