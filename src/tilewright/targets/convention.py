"""How a target's kernels are called: their arguments, their packing, and their emulation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from tilewright.formats.arrays import allocate, dense
from tilewright.formats.dtypes import Array
from tilewright.formats.panels import Panels
from tilewright.formats.weights import panels_of, plain_weights
from tilewright.runtime.signature import WORKSPACE_ELEMENTS, Argument, Linear


@dataclass(frozen=True)
class Call:
    """The checked operands of one kernel. y is not empty, though K may be 0."""

    spec: Linear
    x: Array  # [m, k], still to be rounded to the kernel's activations
    w: Panels | Array  # [n, k]; an array is the user's, in any layout
    bias: Array | None
    y: Array  # [m, n] in C order, to be filled
    threads: int = 1  # for a CPU
    operands: Mapping[str, Array] = field(default_factory=dict)  # of the epilogue, each dense

    @property
    def sizes(self) -> dict[str, int]:
        return {"m": self.y.shape[0], "n": self.y.shape[1], "k": self.x.shape[1]}

    @property
    def result_buffers(self) -> dict[str, Array]:
        """For `Linear.result_arguments`."""
        bias = {} if self.bias is None else {"bias": self.bias}
        return {**bias, **self.operands, "y": self.y}


Lowered = Callable[[Linear, str], Any]  # gives the function of one entry of a kernel


@dataclass(frozen=True)
class Convention:
    """That of CPU kernels, which read panels and are called once for each thread."""

    vscale: int = 1  # at which scalable vectors are emulated
    qualifier: ClassVar[str] = ""  # before the header's declaration

    def arguments(self, spec: Linear) -> list[Argument]:
        return spec.arguments()

    def workspace_bytes(self, spec: Linear) -> int:
        return spec.workspace_elements * spec.accumulator.itemsize

    def alignment(self, spec: Linear) -> int:
        return max(a.dtype.itemsize for a in self.arguments(spec) if a.is_buffer)

    def launch_fields(self, spec: Linear) -> Mapping[str, Any]:
        """What the manifest adds."""
        return {}

    def weight_buffers(self, spec: Linear, w: Panels) -> dict[str, Array]:
        """By the names of their arguments, and in their order."""
        return w.buffers

    def activation_buffers(self, spec: Linear, x: Array) -> dict[str, Array]:
        return {"x": dense(x, self.arguments(spec)[0].dtype)}

    def weights_of(self, spec: Linear, w: Panels | Array) -> dict[str, Array]:
        """`weight_buffers`, also for an array."""
        panels = w if isinstance(w, Panels) else panels_of(plain_weights(w, "w"))
        return self.weight_buffers(spec, panels)

    def buffers(self, call: Call) -> dict[str, Array]:
        """Every input and output."""
        return {
            **self.activation_buffers(call.spec, call.x),
            **self.weights_of(call.spec, call.w),
            **call.result_buffers,
        }

    def emulate(self, lowered: Lowered, call: Call) -> None:
        self.emulate_on(lowered, call.spec, self.buffers(call) | call.sizes)

    def emulate_on(self, lowered: Lowered, spec: Linear, given: Mapping[str, Any]) -> None:
        """On the kernel's own buffers and sizes, by name."""
        from tilewright.targets import emulation

        workspace = allocate(
            (min(spec.workspace_elements, WORKSPACE_ELEMENTS + given["y"].size),), spec.workspace
        )
        values: dict[str, Any] = {**given, "workspace": workspace, "thread": 0, "threads": 1}
        # Packed weights hold narrow floats as their codes.
        arguments = [
            values[a.name].view(a.dtype) if a.is_buffer else values[a.name]
            for a in self.arguments(spec)
        ]
        emulation.call(lowered(spec, spec.name), arguments, vscale=self.vscale)

    def emulate_groups(self, lowered: Lowered, calls: Sequence[Call]) -> None:
        for call in calls:
            self.emulate(lowered, call)
