"""What a kernel computes, and how it is called."""

import sys
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np

from tilewright.formats.dtypes import E2M1, E2M3, F32, I32, DType
from tilewright.formats.panels import word_type
from tilewright.formats.record import Format
from tilewright.runtime.epilogues import Epilogue

INT64 = np.dtype(np.int64)

# Scratch memory for each thread, in 32-bit elements. Every CPU schedule fits its blocks in it.
WORKSPACE_ELEMENTS = 336 * 1024
# A kernel with an epilogue keeps the sums of a block of y after that.
SUM_ELEMENTS = 264 * 4096

# Up to this M, a CPU decodes float weights again for each few rows, and does not widen them once.
GEMV_ROWS = 8
# Each has a kernel of its own, so that a first call compiles only the schedule that it takes.
ROW_CLASSES = range(1, 2), range(2, GEMV_ROWS + 1), range(GEMV_ROWS + 1, sys.maxsize)
# Multiply-adds that make it worth waking another thread.
WORK_PER_THREAD = 4_000_000


def row_class(m: int) -> int:
    return (m > 1) + (m > GEMV_ROWS)


def quantized_in_kernel(weights: Format) -> tuple[str, ...]:
    """The activation formats to which a CPU kernel for these weights rounds float32 x itself."""
    has_whole_steps = weights.has_integer_elements or weights.element in (E2M1, E2M3)
    if weights.is_plain or weights.affine is None or not has_whole_steps:
        return ()
    return "mxint8", "int8_g32", "int8_row", *["mxfp4"] * (weights.name == "mxfp4")


class Storage(Enum):
    """How the weights lie in memory. Plain arrays are read in place, in either order."""

    PANELS = auto()
    ROW_MAJOR = auto()
    COLUMN_MAJOR = auto()


@dataclass(frozen=True)
class Argument:
    name: str
    dtype: DType
    description: str
    is_buffer: bool = True
    is_written: bool = False


@dataclass(frozen=True)
class Linear:
    """y[m, n] = epilogue(x[m, k] @ w[n, k].T + bias[n])"""

    weights: Format
    activations: Format
    bias: bool = False
    storage: Storage = Storage.PANELS
    shape: tuple[int, int, int] | None = None  # (m, n, k), unless they are arguments
    name: str = "linear"
    rows: range = range(sys.maxsize)  # that it will be called with. Fewer take less code
    epilogue: Epilogue | None = None
    is_grouped: bool = False  # whether a GPU kernel has other weights for each group of rows

    @property
    def accumulator(self) -> DType:
        return self.weights.accumulator

    @property
    def output(self) -> DType:
        return self.epilogue.output if self.epilogue else self.accumulator

    @property
    def workspace_elements(self) -> int:
        return WORKSPACE_ELEMENTS + SUM_ELEMENTS * (self.epilogue is not None)

    @property
    def quantizes_x(self) -> bool:
        return not self.activations.is_plain

    @property
    def sums_integers(self) -> bool:
        return self.weights.is_integer or self.quantizes_x

    @property
    def workspace(self) -> DType:
        return I32 if self.quantizes_x else self.accumulator

    def arguments(self) -> list[Argument]:
        """The parameters of the host kernel, in order."""
        format = self.weights
        stored = word_type(format) if self.storage is Storage.PANELS else format.element
        x = F32 if self.quantizes_x else self.activations.element
        arguments = [
            Argument("x", x, "[m, k], row-major"),
            Argument("w", stored, "packed elements"),
        ]
        for plane in format.side_planes:
            arguments.append(
                Argument(
                    plane.buffer, plane.kernel_type, f"packed {plane.buffer.replace('_', ' ')}"
                )
            )
        scratch = "scratch memory of this thread alone"
        return [
            *arguments,
            *self.result_arguments(),
            Argument("workspace", self.workspace, scratch, is_written=True),
            *self.size_arguments(),
            Argument("thread", INT64, "which partition of y to compute, from 0", is_buffer=False),
            Argument("threads", INT64, "how many partitions there are", is_buffer=False),
        ]

    def result_arguments(self) -> list[Argument]:
        """What follows the factors, on every target."""
        arguments = [Argument("bias", self.accumulator, "[n]")] if self.bias else []
        for operand in self.epilogue.operands if self.epilogue else ():
            arguments.append(Argument(operand.name, operand.dtype, f"[{', '.join(operand.axes)}]"))
        return [*arguments, Argument("y", self.output, "[m, n], row-major", is_written=True)]

    def size_arguments(self) -> list[Argument]:
        if self.shape is not None:
            return []
        sizes = {"m": "rows of x", "n": "rows of the weights", "k": "columns of both"}
        return [Argument(name, INT64, text, is_buffer=False) for name, text in sizes.items()]
