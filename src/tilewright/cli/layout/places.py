"""A record's layouts in terms of registers and bits, which every kind of output reads."""

import colorsys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tilewright.formats.dtypes import DType
from tilewright.isa.catalog import INSTRUCTIONS, NVIDIA
from tilewright.isa.instruction import Instruction
from tilewright.isa.nvidia import blackwell, mma_sync as nvidia

# A `wgmma` whose A is in shared memory has the same name as one whose A has lanes.
DRAWN = tuple(each for each in INSTRUCTIONS if "a" in each.layouts)

IN_SHARED_MEMORY = "a descriptor finds it in shared memory, where it lies in rows along k"

# A record's field: the name that users know, and what its rows and columns count.
_ROLES = {
    "a": ("A", "m", "k"),
    "scale_a": ("scaleA", "m", "block"),
    "b": ("B", "k", "n"),
    "scale_b": ("scaleB", "block", "n"),
    "c": ("D", "m", "n"),
}


class Place(NamedTuple):
    """Registers count from the operand's first. Bits past a register's last go on in the next."""

    matrix: str
    row: int
    column: int
    lane: int
    register: int
    first_bit: int
    bits: int


@dataclass(frozen=True)
class Matrix:
    name: str
    type: str
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    places: Sequence[Place]  # lane by lane, from the lowest bit up
    prefix: str  # of a register's name
    register_bits: int
    stride: int  # the bits that an element takes, with any padding

    @property
    def is_transposed(self) -> bool:
        """It is shown so that a lane's neighbouring elements stand side by side."""
        first, second = self.places[:2]
        is_run_down = first.lane == second.lane and first.column == second.column
        return self.name.endswith("B") or (self.name == "D" and is_run_down)

    @property
    def shown_axes(self) -> tuple[str, ...]:
        """What counts down, and what counts across."""
        return self.axes[::-1] if self.is_transposed else self.axes

    def caption(self) -> str:
        (down, across), size = self.shown_axes, "×".join(map(str, self.shape))
        name = "C and D" if self.name == "D" else self.name
        return f"{name}[{','.join(self.axes)}]: {size} of {self.type}, {down} down, {across} across"

    def lines(self) -> list[list[list[Place]]]:
        """As shown: each line is cut into the runs that lie side by side in one lane."""
        lines: dict[int, list[list[Place]]] = {}
        flip = -1 if self.is_transposed else 1
        for place in sorted(self.places, key=lambda each: (each.row, each.column)[::flip]):
            runs = lines.setdefault((place.row, place.column)[::flip][0], [])
            last = runs[-1][-1] if runs else None
            if last and (last.lane, self._bit(last) + self.stride) == (
                place.lane,
                self._bit(place),
            ):
                runs[-1].append(place)
            else:
                runs.append([place])
        return list(lines.values())

    def cell(self, run: Sequence[Place]) -> str:
        return f"L{run[0].lane} {self.registers(run)}"

    def registers(self, run: Sequence[Place]) -> str:
        """Such as v0-v3, v1[7:4], or v0[31:30] v1[3:0] for what crosses from one to the next."""
        width, start = self.register_bits, self._bit(run[0])
        stop = start + run[0].bits
        if len(run) > 1:  # with the padding
            start -= start % self.stride
            stop = start + len(run) * self.stride
        numbers = range(start // width, (stop - 1) // width + 1)
        if start % width == stop % width == 0:
            return "-".join(f"{self.prefix}{n}" for n in sorted({numbers[0], numbers[-1]}))
        return " ".join(
            f"{self.prefix}{n}[{min(stop - n * width, width) - 1}:{max(start - n * width, 0)}]"
            for n in numbers
        )

    def _bit(self, place: Place) -> int:
        return place.register * self.register_bits + place.first_bit


def type_name(record: Instruction, role: str) -> str:
    """As short as is clear: f16, i8, e4m3."""
    dtype: DType = getattr(record, role).element
    if record in NVIDIA:
        factors = blackwell.SCALE_NAMES if role.startswith("scale") else nvidia.FACTOR_NAMES
        return (nvidia.TOTAL_NAMES if role == "c" else factors)[dtype]
    if "_" in dtype.name:
        return dtype.name.partition("_")[2].removesuffix("fn").removesuffix("fnu")
    return dtype.name.replace("float", "f").replace("int", "i")


def matrices_of(record: Instruction) -> Iterator[Matrix]:
    for role, (name, *axes) in _ROLES.items():
        if (layout := record.layouts.get(role)) is None:
            continue
        operand = getattr(record, role)
        bits, stride, first = operand.bits, operand.padded_bits, operand.first_bit or 0
        width = max(bits, 32)
        places = []
        for (lane, i), row in np.ndenumerate(layout.rows):
            column = int(layout.columns[lane, i])
            register, first_bit = divmod(i * stride + first, width)
            if layout.lane[row, column] == lane:  # of the lanes that hold a scale, one is read
                places.append(Place(name, int(row), column, lane, register, first_bit, bits))
        prefix = "r" if record in NVIDIA else "v"
        type = type_name(record, role)
        yield Matrix(name, type, layout.lane.shape, tuple(axes), places, prefix, width, stride)


def in_shared_memory(record: Instruction) -> list[str]:
    """The names of the factors that no lane holds."""
    return [_ROLES[role][0] for role in "ab" if getattr(record, role).is_in_shared_memory]


def heading(record: Instruction) -> list[str]:
    a, b, c = (type_name(record, role) for role in "abc")
    is_shared = sum(each.name == record.name for each in DRAWN) > 1
    return [
        record.name,
        f"{a} × {b} → {c}, {record.lanes} lanes, on {', '.join(record.chips)}"
        + " (--types chooses other types)" * is_shared,
        f"evidence: {record.evidence.value} ({record.source})",
    ]


def legend(record: Instruction) -> list[str]:
    lines = ["L17 v0-v3 is lane 17, whose registers these elements fill from the lowest bit up."]
    for name, operand in ("A", record.a), ("B", record.b):
        if operand.is_in_shared_memory:
            lines += [f"{name} has no lanes: {IN_SHARED_MEMORY}."]
        if operand.first_bit is not None:
            low, high = operand.first_bit, operand.first_bit + operand.bits - 1
            lines += [f"Each element of {name} takes bits [{high}:{low}] of a byte; others are 0."]
    if record.b.is_in_shared_memory:
        lines += ["A may lie there too. Lanes count through the four warps of a warpgroup."]
    if record.block:
        shown = "for byte-id 0 and thread-id 0"
        if record not in NVIDIA:
            shown = "in byte 0; op_sel picks the byte"
        lines += [f"A block is {record.block} k. Scales are shown {shown}."]
    return lines


def colour(lane: int, lanes: int) -> str:
    """A pale hue that follows the lane. Neighbours alternate in lightness."""
    channels = colorsys.hls_to_rgb(0.85 * lane / lanes, 0.8 + 0.07 * (lane % 2), 0.75)
    return "#" + "".join(f"{round(255 * each):02x}" for each in channels)
