"""What GPU targets share for their kernels: arguments, packing, the manifest and emulation."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.formats.arrays import allocate, dense, row_chunks
from tilewright.formats.dtypes import E4M3, F32, Array
from tilewright.formats.panels import PANEL, Panels, pack, unpack
from tilewright.formats.parts import Parts
from tilewright.formats.quantize import as_activations, encode_activations
from tilewright.formats.tiles import Packing
from tilewright.isa.nvidia.descriptors import CHUNK
from tilewright.kernels.gpu.linear import build_linear, mapped_planes, shared_bytes
from tilewright.kernels.gpu.planes import Plane
from tilewright.kernels.gpu.schedule import Plan, Schedule
from tilewright.runtime.gpu_signature import (
    ALIGNMENT,
    LARGEST_SIZE,
    W_NAMES,
    X_NAMES,
    gpu_arguments,
    launch_for,
)
from tilewright.runtime.signature import Argument, Linear
from tilewright.targets.convention import Call, Convention

_MULTIPROCESSORS = 2  # in the emulator: so few that a persistent block has several tiles


@dataclass(frozen=True, kw_only=True)
class GpuConvention(Convention):
    plan: Callable[[Linear], Plan]
    numerics: str | None = None  # the chip whose accumulation is emulated
    check_accesses: bool = False  # against NVIDIA's banks and alignments
    qualifier: ClassVar[str] = (
        "/* A GPU kernel. Its manifest gives the grid, the block and the shared memory. */\n"
        "#if defined(__CUDACC__) || defined(__HIP__)\n__global__\n#endif\n"
    )

    def build(self, spec: Linear) -> ModuleOp:
        """For `Target.build`."""
        return build_linear(spec, self.plan(spec))

    def arguments(self, spec: Linear) -> list[Argument]:
        return gpu_arguments(spec)

    def workspace_bytes(self, spec: Linear) -> int:
        return 0

    def alignment(self, spec: Linear) -> int:
        return ALIGNMENT

    def launch_fields(self, spec: Linear) -> Mapping[str, Any]:
        plan = self.plan(spec)
        *variants, general = (
            _entry_fields(spec, plan, *entry) for entry in plan.entries(spec).items()
        )
        del general["max_m"]
        return general | {"variants": variants}

    def weight_buffers(self, spec: Linear, w: Panels) -> dict[str, Array]:
        return _packed(w, self.plan(spec).w_packing, W_NAMES)

    def activation_buffers(self, spec: Linear, x: Array) -> dict[str, Array]:
        format = spec.activations
        if format.is_plain:
            return super().activation_buffers(spec, x)
        rounded = pack(
            as_activations(format), x.shape, lambda rows: encode_activations(x[rows], format)
        )
        return _packed(rounded, self.plan(spec).x_packing, X_NAMES)

    def emulate(self, lowered: Callable[[str], Any], call: Call) -> None:
        from tilewright.targets import emulation

        spec, values = call.spec, self.buffers(call) | call.sizes
        launch = launch_for(
            self.launch_fields(spec), **call.sizes, multiprocessors=_MULTIPROCESSORS
        )
        function = lowered(launch.entry)
        arguments = [values[argument.name] for argument in self.arguments(spec)]
        emulation.launch(
            function, arguments, launch, numerics=self.numerics, check_accesses=self.check_accesses
        )


def _entry_fields(spec: Linear, plan: Plan, entry: str, schedule: Schedule) -> dict[str, Any]:
    tiles = [{"size": "m", "tile": schedule.tile.m}, {"size": "n", "tile": schedule.tile.n}]
    fields = {
        "max_m": schedule.max_m or LARGEST_SIZE,
        "entry": entry,
        "grid": [tiles, [], []],
        "block": [schedule.threads, 1, 1],
        "shared_memory": shared_bytes(spec, plan, schedule),
    }
    if maps := [_map_fields(plane) for plane in mapped_planes(spec, plan, schedule)]:
        fields |= {"blocks_per_multiprocessor": schedule.blocks, "tensor_maps": maps}
    return fields


def _map_fields(plane: Plane) -> dict[str, Any]:
    return {
        "buffer": plane.name,
        "element_bytes": plane.cell.itemsize,
        "shape": [
            {"size": "m" if plane.name in X_NAMES else "n", "tile": plane.panel},
            {"size": "k", "tile": plane.span, "times": plane.cells},
        ],
        "box": list(plane.box),
        "swizzle": 0 if plane.swizzle == CHUNK else plane.swizzle,
    }


def _packed(source: Panels, packing: Packing | None, names: tuple[str, ...]) -> dict[str, Array]:
    elements, block_scales, row_scales = names
    if packing is not None:
        buffers = dict(zip((elements, block_scales), packing.pack(_unsigned(source)), strict=True))
    else:
        buffers = {elements: allocate(source.shape, source.format.element)}
        for rows in row_chunks(source.shape, PANEL):
            buffers[elements][rows] = unpack(source, rows)["elements"]
    if (plane := source.format.row_factor) is not None:
        buffers[row_scales] = dense(source.sides[plane.name].reshape(-1)[: source.shape[0]], F32)
    for buffer in buffers.values():
        buffer.flags.writeable = False
    return buffers


def _unsigned(source: Panels) -> Panels:
    """The same values with no negative block scale, since no instruction reads a scale's sign."""
    format, scales = source.format, source.sides["scales"]
    if scales.dtype != E4M3 or not np.signbit(scales).any():
        return source

    def read(rows: slice) -> Parts:
        parts = unpack(source, rows)
        elements, scales = parts["elements"], parts["scales"]
        flips = np.signbit(scales).repeat(format.block, axis=1)[:, : source.shape[1]]
        return parts | {"elements": np.where(flips, -elements, elements), "scales": abs(scales)}

    return pack(format, source.shape, read)
