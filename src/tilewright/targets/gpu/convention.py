"""What GPU targets share for their kernels: arguments, packing, the manifest and emulation."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.formats.arrays import allocate, dense, row_chunks
from tilewright.formats.dtypes import E4M3, F32, Array
from tilewright.formats.panels import PANEL, Panels, pack, unpack
from tilewright.formats.parts import Parts
from tilewright.formats.quantize import as_activations, encode_activations
from tilewright.formats.record import Format
from tilewright.formats.tiles import Packing
from tilewright.isa.nvidia.descriptors import CHUNK
from tilewright.kernels.gpu.linear import build_linear, mapped_planes, shared_bytes
from tilewright.kernels.gpu.planes import Plane
from tilewright.kernels.gpu.schedule import Plan, Schedule
from tilewright.runtime.gpu_groups import joined, launch_for_groups
from tilewright.runtime.gpu_signature import (
    ALIGNMENT,
    LARGEST_SIZE,
    Launch,
    buffer_name,
    expert_arguments,
    gpu_arguments,
    launch_for,
)
from tilewright.runtime.signature import Argument, Linear
from tilewright.targets.convention import Call, Convention, Lowered

EMULATED_MULTIPROCESSORS = 2  # so few that a persistent block has several tiles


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
        if spec.is_grouped:
            offsets = [each.name for each in expert_arguments(spec)]
            general["groups"] = {"offsets": offsets, "row_multiple": plan.row_multiple}
        return general | {"variants": variants}

    def packings(self, spec: Linear) -> tuple[Packing | None, Packing | None]:
        """Of x and of w."""
        return (plan := self.plan(spec)).x_packing, plan.w_packing

    def weight_buffers(self, spec: Linear, w: Panels) -> dict[str, Array]:
        return _packed(w, spec.weights, self.plan(spec).w_packing, "w")

    def activation_buffers(self, spec: Linear, x: Array) -> dict[str, Array]:
        format = spec.activations
        if format.is_plain:
            return super().activation_buffers(spec, x)
        rounded = pack(
            as_activations(format), x.shape, lambda rows: encode_activations(x[rows], format)
        )
        return _packed(rounded, format, self.plan(spec).x_packing, "x")

    def emulate(self, lowered: Lowered, call: Call) -> None:
        fields = self.launch_fields(call.spec)
        launch = launch_for(fields, **call.sizes, multiprocessors=EMULATED_MULTIPROCESSORS)
        self.launch(lowered, call.spec, launch, self.buffers(call) | call.sizes)

    def emulate_groups(self, lowered: Lowered, calls: Sequence[Call]) -> None:
        with as_one_call(calls) as whole:
            spec, (_, n, k) = whole.spec, whole.sizes.values()
            values: dict[str, Any] = self.activation_buffers(spec, whole.x) | whole.result_buffers
            experts = [self.weights_of(spec, call.w) | call.result_buffers for call in calls]
            offsets = {}
            for name in (each.name for each in expert_arguments(spec)):
                values[name], offsets[name] = joined([each[name] for each in experts])
            sizes = [len(call.y) for call in calls]
            launch, table = launch_for_groups(
                self.launch_fields(spec), sizes, offsets, n, k, EMULATED_MULTIPROCESSORS
            )
            values |= {"tile_table": table, "row_tiles": len(table), "n": n, "k": k}
            self.launch(lowered, spec, launch, values)

    def launch(
        self, lowered: Lowered, spec: Linear, launch: Launch, values: Mapping[str, Any]
    ) -> None:
        from tilewright.targets import emulation

        function = lowered(spec, launch.entry)
        arguments = [values[argument.name] for argument in self.arguments(spec)]
        emulation.launch(
            function, arguments, launch, numerics=self.numerics, check_accesses=self.check_accesses
        )


def grouped(spec: Linear, formats: Sequence[Format]) -> Linear:
    """The kernel for experts in these variants of a format. The catalog's holds any of them."""
    weights = formats[0] if len(set(formats)) == 1 else formats[0].general
    return replace(spec, weights=weights, is_grouped=True)


@contextmanager
def as_one_call(calls: Sequence[Call]) -> Iterator[Call]:
    """With the grouped kernel and the rows of all in turn. Each then gets its rows of y."""
    first, x = calls[0], np.concatenate([call.x for call in calls])
    assert not first.operands, "no caller gives groups an epilogue with operands"
    y = allocate((len(x), first.y.shape[1]), first.y.dtype)
    spec = grouped(first.spec, [call.spec.weights for call in calls])
    yield replace(first, spec=spec, x=x, bias=None, y=y)
    for call in calls:
        call.y[...], y = np.split(y, [len(call.y)])


def _entry_fields(spec: Linear, plan: Plan, entry: str, schedule: Schedule) -> dict[str, Any]:
    tiles = [{"size": "m", "tile": schedule.tile.m}, {"size": "n", "tile": schedule.tile.n}]
    fields = {
        "max_m": schedule.max_m or LARGEST_SIZE,
        "entry": entry,
        "grid": [tiles, [], []],
        "block": [schedule.threads, 1, 1],
        "shared_memory": shared_bytes(spec, plan, schedule),
    }
    if spec.is_grouped:
        tiles[0] = {"size": "row_tiles", "tile": 1}
        fields["tile_rows"] = schedule.tile.m
    if maps := [_map_fields(plane) for plane in mapped_planes(spec, plan, schedule)]:
        fields |= {"blocks_per_multiprocessor": schedule.blocks, "tensor_maps": maps}
    return fields


def _map_fields(plane: Plane) -> dict[str, Any]:
    outer = [axis._asdict() for axis in plane.outer_axes]
    return {
        "buffer": plane.name,
        "element_bytes": plane.cell.itemsize,
        "shape": [
            {"size": "m" if plane.name.startswith("x") else "n", "tile": plane.panel},
            {"size": "k", "tile": plane.span, "times": plane.cells},
        ],
        "box": list(plane.map_box),
        "swizzle": 0 if plane.swizzle == CHUNK else plane.swizzle,
    } | ({"outer_axes": outer} if outer else {})


def _packed(
    source: Panels, format: Format, packing: Packing | None, operand: str
) -> dict[str, Array]:
    """The buffers of "x" or "w", for a kernel that reads this variant of its format."""
    if packing is not None:
        planes = packing.pack(_unsigned(source), format)
    else:
        planes = {"elements": allocate(source.shape, format.element)}
        for rows in row_chunks(source.shape, PANEL):
            planes["elements"][rows] = unpack(source, rows)["elements"]
    if (plane := format.row_factor) is not None:
        planes[plane.name] = dense(source.sides[plane.name].reshape(-1)[: source.shape[0]], F32)
    buffers = {buffer_name(operand, format.planes[name]): each for name, each in planes.items()}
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
