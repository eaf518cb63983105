"""Running users' IR as machine code, beside the interpreter."""

import ctypes
import io
import re
from contextlib import redirect_stdout

import numpy as np
from xdsl.dialects.builtin import MemRefType, VectorType

from tilewright.api.compile import Program, program_target
from tilewright.api.jit import run_natively
from tilewright.api.run import entry_function, interpret
from tilewright.codegen.machine import Machine
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.options import Options
from tilewright.ir import types
from tilewright.ir.parsing import parse
from tilewright.runtime.loader import LoadedObject
from tilewright.targets.cpu.host import cpu_target, host
from tilewright.targets.cpu.vector_units import PORTABLE

from support.running import printed, printed_by_runner


def portable():
    """This architecture, without the features that it may lack."""
    triple = host().machine.triple
    target = cpu_target(Machine(triple, "x86-64" if "x86" in triple else "generic", ""), PORTABLE)
    return target.programs


def printed_natively(text, entry="main"):
    with redirect_stdout(io.StringIO()) as output:
        run_natively(entry_function(parse(text, allow_unregistered=True), entry))
    return output.getvalue()


def assert_all_print_alike(text, *, runner=True):
    """Machine code, the interpreter and mlir-runner, addresses aside."""
    outputs = [
        printed_natively(text),
        printed(text),
        *([printed_by_runner(text)] if runner else []),
    ]
    ours, *others = (re.sub(r"base@ = \w+", "base@ =", each).splitlines() for each in outputs)
    assert ours
    assert all(ours == theirs for theirs in others)


class Compiled:
    """Functions of numbers, vectors and row-major memrefs, called as docs/compile.md says."""

    def __init__(self, text, target=None):
        self.object = Program(text, "test.mlir", target or program_target("host")).emit("obj")
        self.functions = {op.sym_name.data: op for op in parse(text).ops}

    def natively(self, name, *arrays):
        code, type = LoadedObject(self.object, name, {}), self.functions[name].function_type
        arguments, stored = [], list(map(_stored, arrays, type.inputs))
        for each, given in zip(type.inputs, stored, strict=True):
            if not isinstance(each, MemRefType | VectorType):
                arguments.append(_scalar(each).from_buffer_copy(given))
                continue
            sizes = zip(each.get_shape(), given.shape, strict=False)
            arguments.append(ctypes.c_void_p(given.ctypes.data))
            arguments += [ctypes.c_int64(size) for stated, size in sizes if stated < 0]
        results = [
            np.zeros(types.shape_of(t), f"u{kind_of(t).dtype.itemsize}") for t in type.outputs
        ]
        if len(results) == 1 and not isinstance(only := type.outputs.data[0], VectorType):
            returned = ctypes.CFUNCTYPE(_scalar(only))(code.entry_address)(*arguments)
            results = [np.frombuffer(_scalar(only)(returned), results[0].dtype)[0]]
        else:
            addresses = [ctypes.c_void_p(result.ctypes.data) for result in results]
            ctypes.CFUNCTYPE(None)(code.entry_address)(*arguments, *addresses)
        memory = [(t, s) for t, s in zip(type.inputs, stored, strict=True) if _is_memref(t)]
        pairs = [*zip(type.outputs, results, strict=True), *memory]
        return [kind_of(t).from_bits(np.asarray(bits)[None])[0] for t, bits in pairs]

    def interpreted(self, name, *arrays):
        """The results, and then what is left in each memref."""
        function, copies = self.functions[name], [np.array(each) for each in arrays]
        results = interpret(function, copies, Options())
        inputs = zip(function.function_type.inputs, copies, strict=True)
        return [*results, *(array for type, array in inputs if _is_memref(type))]

    def assert_as_interpreted(self, name, *arrays):
        expected = self.interpreted(name, *arrays)  # first, since it stops at a wild access
        assert_same(self.natively(name, *arrays), expected, name)


def assert_same(found, expected, what, tolerance=0):
    """Bit for bit, but for what kind of NaN a NaN is."""
    for ours, theirs in zip(found, map(np.asarray, expected), strict=True):
        if ours.dtype.kind in "biu":
            np.testing.assert_array_equal(ours, theirs.astype(ours.dtype), what)
            continue
        with np.errstate(invalid="ignore"):
            ours, theirs = ours.astype(np.float64), theirs.astype(np.float64)
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, err_msg=what)
        assert (np.signbit(ours) == np.signbit(theirs))[~np.isnan(ours)].all(), what


def _is_memref(type):
    return isinstance(type, MemRefType)


def _scalar(type):
    floats = {"f32": ctypes.c_float, "f64": ctypes.c_double}
    return floats.get(str(type)) or getattr(ctypes, f"c_uint{8 * kind_of(type).dtype.itemsize}")


def _stored(array, type):
    kind = kind_of(type)
    bits = kind.to_bits(np.asarray(array, kind.dtype)[None])[0]
    return np.array(bits, f"u{kind.dtype.itemsize}", order="C")
