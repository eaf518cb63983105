"""Small programs on vectors, for tests of what their ops mean."""

import re

import ml_dtypes
import numpy as np

import tilewright as tw
from tilewright.interpreter.calling import located_at
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.core.values import Value
from tilewright.ir.parsing import parse

from support.running import main, printed, printed_by_runner

DTYPES = {
    **{f"i{bits}": np.dtype(f"i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"f{bits // 8}") for bits in (16, 32, 64)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "i1": np.dtype(bool),
}


def spelled(shape, element):
    return "".join(f"{size}x" for size in shape) + element


def vector(shape, element):
    return f"vector<{spelled(shape, element)}>"


def random(rng, shape, element):
    """Integers over their whole range, and floats whose sums round."""
    dtype = DTYPES[element]
    if element == "i1":
        return rng.random(shape) < 0.6
    if element[0] == "i":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return np.asarray(rng.standard_normal(shape) * 2.0 ** rng.integers(-2, 3, shape)).astype(dtype)


def literal(array):
    if array.ndim:
        return f"[{', '.join(map(literal, array))}]"
    if array.dtype.kind in "bi":
        return str(array).lower()
    return f"0x{array.view(f'u{array.itemsize}'):X}"


def constant(name, array, element):
    """A vector, or a scalar if the array has no dimensions."""
    if not array.ndim:
        return f"{name} = arith.constant {literal(array)} : {element}\n"
    return f"{name} = arith.constant dense<{literal(array)}> : {vector(array.shape, element)}\n"


def print_bits(name, shape, element):
    """`%g` shows too few digits to tell roundings apart."""
    integer = re.sub("b?f", "i", element)
    old, new = (vector(shape, each) if shape else each for each in (element, integer))
    return (
        f"{name}_bits = arith.bitcast {name} : {old} to {new}\nvector.print {name}_bits : {new}\n"
    )


def assert_cases_print_as_runner(bodies, declarations="", passes=()):
    """All run in one program, since the runner is slow to start."""
    functions = (
        f'func.func @case{i}() {{\n{body}\nvector.print str "END"\nreturn\n}}\n'
        for i, body in enumerate(bodies)
    )
    calls = "".join(f"call @case{i}() : () -> ()\n" for i in range(len(bodies)))
    text = main(calls, declarations + "".join(functions))
    outputs = printed(text), printed_by_runner(text, passes=passes)
    for body, ours, theirs in zip(bodies, *(o.split("END")[:-1] for o in outputs), strict=True):
        assert ours
        assert ours == theirs, body


def function(parameters, result, body):
    """The body leaves its result in %r."""
    return f"func.func @main({parameters}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


def evaluate(parameters, result, body, *args, **options):
    return tw.run(function(parameters, result, body), *args, **options)


def run_lanes(text, arrays, active=None, **options):
    """The first result as a `Value`. Each argument has a leading axis, of length 1 or `threads`."""
    entry = parse(text).body.block.last_op
    m = Machine(Options(**options))
    m.threads, m.active = max(map(len, arrays)), active
    kinds = map(kind_of, entry.body.block.arg_types)
    with located_at(entry):
        return m.call(entry.body, list(map(Value, arrays, kinds)))[0]
