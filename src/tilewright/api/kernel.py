"""`tw.kernel`: a linear layer as code to read, or to link into another program."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from xdsl.dialects.builtin import ModuleOp

from tilewright.api.emitting import Emitting
from tilewright.errors import Error, choose
from tilewright.formats.arrays import is_whole
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.parts import check_k
from tilewright.formats.slicing import as_variant
from tilewright.formats.weights import Weights, panels_of, plain_weights
from tilewright.runtime.epilogues import choose_epilogue
from tilewright.runtime.gpu_signature import LARGEST_SIZE
from tilewright.runtime.signature import Linear
from tilewright.targets import c_interface
from tilewright.targets.catalog import find_target
from tilewright.targets.target import Target

_EMITTERS: dict[str, Callable[[Linear, Target], str | bytes]] = {
    "llvm": lambda spec, target: target.llvm_ir(target.build(spec)),
    "asm": lambda spec, target: target.machine.assembly(target.llvm_ir(target.build(spec))),
    "obj": lambda spec, target: target.object(spec),
    "header": c_interface.header,
    "manifest": c_interface.manifest,
}


class Kernel(Emitting):
    """Make one with `kernel`."""

    def __init__(self, spec: Linear, target: Target, /) -> None:
        self._spec, self._target = spec, target

    def _module(self) -> ModuleOp:
        return self._target.build(self._spec)

    def _emit(self, kind: str) -> str | bytes:
        return _EMITTERS[kind](self._spec, self._target)

    @default_float_mode()
    def pack(self, w: Weights | ArrayLike) -> tuple[Array, ...]:
        """The read-only buffers that this kernel takes for `w`, in the order of its arguments."""
        weights = w if isinstance(w, Weights) else plain_weights(w, "w")
        expected, shape = self._spec.weights.name, self._spec.shape
        if weights.format != expected:
            raise Error(f"this kernel reads {expected} weights, but w is {weights.format}")
        if shape is not None and weights.shape != shape[1:]:
            raise Error(f"this kernel reads weights of shape {shape[1:]}, not {weights.shape}")
        if weights.g_idx is not None:
            raise Error("w has a g_idx, and a kernel needs each group's columns side by side")
        panels = as_variant(panels_of(weights), self._spec.weights)
        buffers = self._target.convention.weight_buffers(self._spec, panels)
        return tuple(buffers.values())

    def __reduce__(self) -> tuple[Callable[..., "Kernel"], tuple[str]]:
        # By its arguments: a target holds functions, and `host` means the machine that loads it.
        spec = self._spec
        formats: dict[str, Any] = {
            "weights": spec.weights.name,
            "activations": spec.activations.name,
        }
        if spec.epilogue:
            formats |= {"epilogue": spec.epilogue.name, "out_dtype": spec.output.name}
        rebuild = partial(kernel, **formats, shape=spec.shape, bias=spec.bias, name=spec.name)
        return rebuild, (self._target.name,)

    def __repr__(self) -> str:
        spec = self._spec
        formats = f"{spec.weights.name} weights, {spec.activations.name} activations"
        if spec.epilogue:
            formats += f", {spec.epilogue.name or 'stored'} as {spec.output}"
        return f"<Kernel {spec.name}: {formats}, for {self._target.description}>"


def kernel(
    target: str = "host",
    *,
    weights: str,
    activations: str | None = None,
    shape: Sequence[int] | None = None,
    bias: bool = False,
    epilogue: str | None = None,
    out_dtype: DTypeLike | None = None,
    name: str = "linear",
) -> Kernel:
    """The kernel y = epilogue(x @ w.T + bias) for a target and a pair of formats.

    `shape=(m, n, k)` fixes the sizes, which are otherwise arguments of the kernel.
    """
    chosen = find_target(target)
    weight_format = choose("format", weights, FORMATS)
    named = None if activations is None else choose("format", activations, FORMATS)
    x_format = chosen.activations_for(weight_format, named)
    c_interface.check_entry_name(name)
    if not isinstance(bias, bool | np.bool):
        raise Error("bias must be True or False: its values are an argument of the kernel")
    finish = choose_epilogue(epilogue, out_dtype, weight_format.accumulator)
    if (sizes := _sizes(shape)) is not None:
        check_k(weight_format, sizes[2])
    spec = Linear(weight_format, x_format, bool(bias), shape=sizes, name=name, epilogue=finish)
    return Kernel(spec, chosen)


def _sizes(shape: Any) -> tuple[int, int, int] | None:
    match shape.tolist() if isinstance(shape, np.ndarray) else shape:
        case None:
            return None
        case [m, n, k] if all(is_whole(size) and 0 <= size <= LARGEST_SIZE for size in (m, n, k)):
            return int(m), int(n), int(k)
    raise Error(f"shape must be three whole numbers (m, n, k) from 0 to 2^31 - 1, not {shape!r}")
