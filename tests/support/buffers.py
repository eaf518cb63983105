"""Holding the passes from tensors to loops to the interpreter, which also watches the heap."""

from unittest import mock

import numpy as np

from tilewright.api.run import entry_function, interpret
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options

from support.ir import read, run_passes
from support.native import assert_same

TO_VECTORS = "fuse-elementwise", "bufferize", "vectorize-linalg{lanes=4}"
TO_LAUNCHES = "fuse-elementwise", "bufferize", "convert-linalg-to-launches"


def watched(text, arrays):
    """What `@f` gives and leaves in its arguments, and each buffer that it took from the heap."""
    buffers, allocate = [], Machine.allocate

    def recording(machine, op, *rest):
        buffer = allocate(machine, op, *rest)
        buffers.extend([buffer] * (op.name == "memref.alloc"))
        return buffer

    copies = [np.array(each) for each in arrays]
    with mock.patch.object(Machine, "allocate", recording):
        results = interpret(entry_function(read(text), "f"), copies, Options())
    return [*map(np.asarray, results), *copies], buffers


def assert_keeps_meaning(text, arrays, *passes, tolerance=0):
    """The results and arguments are the same, and only results stay allocated. Gives the output.

    The interpreter itself stops at a double free, a use after one, and a read of what was never
    written.
    """
    after = run_passes(text, *passes)
    (expected, _), (found, buffers) = watched(text, arrays), watched(after, arrays)
    assert [each.shape for each in found] == [each.shape for each in expected]
    assert_same(found, expected, after, tolerance)
    if "bufferize" in passes:
        results = entry_function(read(text), "f").function_type.outputs
        alive = sum(buffer.freed_by is None for buffer in buffers)
        assert alive == sum("tensor" in type.name for type in results), after
    return after
