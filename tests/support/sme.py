"""Chains of SME outer products, and an evaluator for them that follows MLIR's op documentation.

The evaluator knows ops by their names and operand order only, so that it shares no table with the
dialect. Integers are Python's, kept signed, and floats are float64, so inputs must keep sums exact.
"""

import re
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import IntegerType


@dataclass(frozen=True)
class Step:
    """One outer product of a chain."""

    narrow: str = "f16"
    lhs: str = "extf"
    rhs: str = "extf"
    kind: str = "add"
    masked: bool = False
    returned: bool = False  # a second use
    source: str = "argument"  # or "row", "dynamic row" or "half" of a larger extended vector
    attributes: str = ""


def chain(steps, wide="f32", *, acc=True):
    """A function that accumulates the steps' products in turn."""
    lanes = 128 // int(wide[1:])
    row, mask = f"vector<[{lanes}]x{wide}>", f"vector<[{lanes}]xi1>"
    tile = f"vector<[{lanes}]x[{lanes}]x{wide}>"
    arguments, lines, results = [f"%t0: {tile}", "%i: index"], [], []
    for n, step in enumerate(steps):
        for name, extension in (f"%a{n}", step.lhs), (f"%b{n}", step.rhs):
            shape, extract = {
                "argument": (f"[{lanes}]", None),
                "row": (f"3x[{lanes}]", f"vector.extract {name}_all[{n % 3}]"),
                "dynamic row": (f"3x[{lanes}]", f"vector.extract {name}_all[%i]"),
                "half": (f"[{2 * lanes}]", f"vector.scalable.extract {name}_all[{n % 2 * lanes}]"),
            }[step.source]
            before, after = f"vector<{shape}x{step.narrow}>", f"vector<{shape}x{wide}>"
            arguments.append(f"{name}_in: {before}")
            whole = f"{name}_all" if extract else name
            lines.append(f"{whole} = arith.{extension} {name}_in : {before} to {after}")
            if extract:
                lines.append(f"{name} = {extract} : {row} from {after}")
        clauses = f"kind<{step.kind}>" + (f" acc(%t{n})" if n or acc else "")
        if step.masked:
            arguments += [f"%p{n}: {mask}", f"%q{n}: {mask}"]
            clauses += f" masks(%p{n}, %q{n})"
        lines.append(
            f"%t{n + 1} = arm_sme.outerproduct %a{n}, %b{n} {clauses} {step.attributes}"
            f" : {row}, {row}"
        )
        if step.returned or n == len(steps) - 1:
            results.append(f"%t{n + 1}")
    tiles = ", ".join([tile] * len(results))
    lines.append(f"return {', '.join(results)} : {tiles}")
    return f"func.func @f({', '.join(arguments)}) -> ({tiles}) {{\n" + "\n".join(lines) + "\n}"


def random_arguments(function, rng, vscale):
    """Integers over their whole range, and floats that are small multiples of 1/4."""

    def draw(type):
        if str(type) == "index":
            return rng.integers(3)
        shape, element = _shape(type, vscale), type.element_type
        if not isinstance(element, IntegerType):
            return rng.integers(-64, 64, shape) / 4
        if element.bitwidth == 1:
            return rng.random(shape) < 0.7
        limit = 2 ** (element.bitwidth - 1)
        return rng.integers(-limit, limit, shape).astype(object)

    return [draw(argument.type) for argument in function.body.block.args]


def evaluate(function, arguments, vscale):
    """The results of a function of one block, as nested lists."""
    values = dict(zip(function.body.block.args, arguments, strict=True))
    *ops, terminator = function.body.block.ops
    for op in ops:
        values[op.results[0]] = _apply(op, [values[each] for each in op.operands], vscale)
    return [values[each].tolist() for each in terminator.operands]


def _shape(type, vscale):
    sizes = zip(type.get_shape(), type.get_scalable_dims(), strict=True)
    return tuple(size * vscale if grows else size for size, grows in sizes)


def _unsigned(value, type):
    return value % 2**type.element_type.bitwidth


def _apply(op, operands, vscale):
    match op.name:
        case "arith.extf" | "arith.extsi":
            return operands[0]
        case "arith.extui":
            return _unsigned(operands[0], op.operands[0].type)
        case "vector.extract":
            source, *dynamic = operands
            static = op.properties["static_position"].get_values()
            return source[tuple(at if at >= 0 else dynamic.pop(0) for at in static)]
        case "vector.scalable.extract":
            (size,) = _shape(op.results[0].type, vscale)
            return operands[0][op.properties["pos"].value.data * vscale :][:size]
        case "vector.interleave":
            return np.stack(operands, axis=-1).reshape(-1)
        case "arm_sme.outerproduct":
            return _sum_of_products(op, operands, "ss", op.properties["kind"].data == "sub", 1)
    prefix, kind, ways = re.fullmatch(r"arm_sme\.(\w+)mop([as])_(\d)way", op.name).groups()
    return _sum_of_products(op, operands, prefix[0] + prefix[-1], kind == "s", int(ways))


def _sum_of_products(op, operands, signs, subtracts, ways):
    """lhs holds an n × ways matrix by rows, and rhs a ways × n matrix by columns."""
    _, _, masked, _, accumulates = op.properties["operandSegmentSizes"].get_values()
    factors = []
    for side, sign in enumerate(signs):
        factor = (
            _unsigned(operands[side], op.operands[side].type) if sign == "u" else operands[side]
        )
        factors.append((factor * operands[2 + side] if masked else factor).reshape(-1, ways))
    products = factors[0] @ factors[1].T
    total = (operands[-1] if accumulates else 0) + (-products if subtracts else products)
    tile = op.results[0].type
    if not isinstance(tile.element_type, IntegerType):
        return total
    half = 2 ** (tile.element_type.bitwidth - 1)
    return _unsigned(total + half, tile) - half
