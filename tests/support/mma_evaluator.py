"""What the ops on both sides of -convert-vector-to-gpu compute, in NumPy.

A memref is a flat buffer and its strides. Matrix loads ignore the strides past the first address.
"""

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr

from tilewright.dialects.types import shape_of

DTYPES = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "index": np.int64}
DTYPES |= {"i8": np.int8, "si8": np.int8, "ui8": np.uint8, "i16": np.int16, "i32": np.int32}

ELEMENTWISE = {
    name: function
    for names, function in {
        "addf addi": np.add,
        "subf subi": np.subtract,
        "mulf muli": np.multiply,
        "divf": np.divide,
        "maximumf maxf": np.maximum,
        "minimumf minf": np.minimum,
        "maxnumf": np.fmax,
        "negf negatef": np.negative,
        "extf extsi": lambda x: x,
        "extui": lambda x: x.view(f"u{x.itemsize}"),
    }.items()
    for name in names.split()
}


def evaluate(function, arguments):
    """Run a `func.func`, which changes the buffers among its arguments."""
    with np.errstate(all="ignore"):
        _run(function.body.block, arguments, {})


def _run(block, arguments, values):
    values.update(zip(block.args, arguments, strict=True))
    for op in block.ops:
        operands = [values[operand] for operand in op.operands]
        if op is block.last_op:
            return operands
        if op.name == "scf.for":
            carried = operands[3:]
            for index in range(*operands[:3]):
                carried = _run(op.body.block, [index, *carried], values)
            values.update(zip(op.results, carried, strict=True))
        elif op.results:
            type = op.results[0].type
            result = np.asarray(_compute(op, operands))
            result = result.astype(DTYPES[str(getattr(type, "element_type", type))])
            values[op.results[0]] = np.broadcast_to(result, _shape(type))
        else:
            value, (buffer, strides), *indices = operands
            buffer[_addresses(op, strides, indices, value.shape)] = value


def _shape(type):
    return type.shape if type.name == "gpu.mma_matrix" else shape_of(type)


def _compute(op, operands):
    match op.name:
        case "arith.constant" if isinstance(op.value, DenseIntOrFPElementsAttr):
            return np.reshape(op.value.get_values(), shape_of(op.value.type))
        case "arith.constant":
            return op.value.value.data
        case "vector.broadcast" | "gpu.subgroup_mma_constant_matrix":
            return operands[0]
        case "vector.transpose":
            return operands[0].transpose(op.permutation.get_values())
        case "vector.transfer_read" | "gpu.subgroup_mma_load_matrix":
            (buffer, strides), *indices = operands
            return buffer[_addresses(op, strides, indices, _shape(op.result.type))]
        case "vector.contract":
            lhs, rhs, acc = map(_widened, operands)
            loops = [[r.position for r in map.data.results] for map in op.indexing_maps]
            return acc + np.einsum(lhs, loops[0], rhs, loops[1], loops[2])
        case "gpu.subgroup_mma_compute":
            a, b, c = map(_widened, operands)
            return c + np.einsum("mk,kn->mn", a, b)
        case "gpu.subgroup_mma_elementwise":
            return ELEMENTWISE[op.kind.data](*operands)
    return ELEMENTWISE[op.name.removeprefix("arith.")](*operands)


def _widened(array):
    return array.astype(np.float64 if array.dtype.kind == "f" else np.int64)


def _addresses(op, strides, indices, shape):
    if op.name.startswith("gpu."):
        steps = [op.lead_dimension.value.data, 1][:: 1 if op.transpose is None else -1]
    else:
        results = op.permutation_map.data.results
        steps = [strides[r.position] if hasattr(r, "position") else 0 for r in results]
    start = np.dot(strides, indices[: len(strides)])
    return start + np.tensordot(steps, np.indices(shape), 1)
